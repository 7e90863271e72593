"""Writes `rl`: the tasks that have a check, with how each model did on them."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemill.pipeline.config.release import ReleaseSettings
from tracemill.pipeline.release.authors import authors_of
from tracemill.pipeline.release.subsets.chats import conversations
from tracemill.pipeline.release.subsets.selection import (
    SEVERAL_ANSWERS,
    Sieve,
    drop_left_out,
    drop_outside_band,
)
from tracemill.pipeline.release.subsets.shards import SubsetWriter
from tracemill.pipeline.release.subsets.traces import Facts
from tracemill.pipeline.release.subsets.verifier_columns import VerifierColumns
from tracemill.pipeline.release.task_index import TaskIndex
from tracemill.pipeline.release.votes import Votes, as_published
from tracemill.pipeline.store.graded_with import AGREEMENT
from tracemill.pipeline.store.parts.arrays import Rows, as_mask
from tracemill.tasks.layouts.chat import conversation
from tracemill.tasks.layouts.other_columns import EXTRA
from tracemill.verifiers.families.catalog import UNCHECKED

_TASK = [
    *("problem_id", "task_type", "source", "prompt", "verification_info"),
    *("gold_standard_solution", "difficulty", "metadata", "history", "tools"),
]


def write_rl(
    tasks: TaskIndex, facts: Facts, votes: Votes, settings: ReleaseSettings, writer: SubsetWriter
) -> Sieve:
    sieve = _choose(tasks, facts, votes, settings)
    figures = {AGREEMENT: pa.array(votes.agreement, from_pandas=True)} if tasks.voted.any() else {}
    for author in authors_of(facts):
        rewards = facts.mean_by_task(facts.score, len(tasks), author.traces)
        samples = np.bincount(facts.task[facts.sampled & author.traces], minlength=len(tasks))
        figures[f"{author.name}_avg_reward"] = pa.array(rewards, from_pandas=True)
        figures[f"{author.name}_samples"] = pa.array(samples, pa.int32())
    for_verifier = VerifierColumns(tasks, sieve.kept)
    for_verifier.log()
    for run, span, table in tasks.read([*_TASK, "origin", "message", EXTRA]):
        numbers = np.flatnonzero(sieve.kept[span]) + span.start
        if not len(numbers):
            continue
        table = table.filter(sieve.kept[span])
        columns = {name: table[name].combine_chunks() for name in _TASK}
        columns["verification_info"] = as_published(
            columns["verification_info"], ~np.isnan(votes.agreement[numbers])
        )
        columns["source"] = pc.coalesce(table["source"], table["origin"]).combine_chunks()
        system = (run.config.get("prompt") or {}).get("system")
        columns["asked"] = _asked(system, columns["history"], table["message"].combine_chunks())
        others = tasks.columns.of(numbers)
        own = for_verifier.of(run, table)
        if settings.rl.layout == "verl":
            columns = _for_verl(columns, others | own, numbers)
        else:
            columns |= own
        columns |= {name: values.take(numbers) for name, values in figures.items()}
        writer.write(pa.table(columns | others), tasks.held[numbers])
    return sieve


def _choose(tasks: TaskIndex, facts: Facts, votes: Votes, release: ReleaseSettings) -> Sieve:
    sieve, settings = Sieve(len(tasks)), release.rl
    drop_left_out(sieve, tasks)
    sieve.drop("has no check", as_mask(pc.is_in(tasks.families, pa.array(UNCHECKED, pa.string()))))
    played = pa.array(tasks.played, pa.string())
    sieve.drop("needs its environment", as_mask(pc.is_in(tasks.families, played)))
    sieve.drop("no answer has won its vote", votes.agreement == 0)
    drop_outside_band(sieve, votes.agreement, release)
    sieve.drop(SEVERAL_ANSWERS, tasks.several_answers)
    if (settings.min_pass_rate, settings.max_pass_rate) != (0, 1):
        whose = facts.model.among([settings.rated_by]) if settings.rated_by else True
        rates = facts.mean_by_task(facts.correct, len(tasks), whose)
        sieve.drop("has no pass rate", np.isnan(rates))
        sieve.drop("too hard", rates < settings.min_pass_rate)
        sieve.drop("too easy", rates > settings.max_pass_rate)
    return sieve


def _asked(system: str | None, histories: pa.Array, messages: pa.Array) -> pa.ListArray:
    if histories.null_count < len(histories):
        pairs = zip(histories.to_pylist(), messages.to_pylist(), strict=True)
        return pa.array(conversation(system, json.loads(h or "[]"), asked) for h, asked in pairs)
    count, turns = len(messages), 2 if system else 1
    roles = pa.array(["system", "user"][-turns:]).take(np.tile(np.arange(turns), count))
    if system:
        order = np.column_stack([np.full(count, count), np.arange(count)]).ravel()
        messages = pa.concat_arrays([messages, pa.array([system])]).take(order)
    return conversations(np.arange(count + 1) * turns, roles, messages)


def _for_verl(
    columns: dict[str, pa.Array], others: dict[str, pa.Array], numbers: Rows
) -> dict[str, pa.Array]:
    truths = [_ground_truth(info) for info in columns["verification_info"].to_pylist()]
    # verl shows a reward function nothing else, and a verifier may read any part of the task.
    extra = {name: columns[name] for name in _TASK if name != "source"} | others
    return {
        "data_source": columns["source"],
        "prompt": columns["asked"],
        "ability": columns["task_type"],
        "reward_model": pa.StructArray.from_arrays(
            [pa.repeat("rule", len(truths)), pa.array(truths)], ["style", "ground_truth"]
        ),
        "extra_info": pa.StructArray.from_arrays(
            [pa.array(numbers), *extra.values()], ["index", *extra]
        ),
    }


def _ground_truth(verification_info: str) -> str:
    """verl's own graders take a bare answer. Anything richer stays JSON."""
    answer = json.loads(verification_info).get("ground_truth")
    return str(answer) if isinstance(answer, str | int | float) else verification_info
