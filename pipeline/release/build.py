"""Drafts a release from a snapshot: its subsets, its report and the files that the card shows."""

import logging
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from pathlib import Path

import numpy as np

from tracemill.pipeline.config.release import ReleaseSettings
from tracemill.pipeline.models.model import IMPORTED
from tracemill.pipeline.release.card.plots import plots
from tracemill.pipeline.release.cleaning import cleaning_reports
from tracemill.pipeline.release.merge import MergedRuns
from tracemill.pipeline.release.origins import origin_of
from tracemill.pipeline.release.preview import columns_of, example_row
from tracemill.pipeline.release.questions import question_yields
from tracemill.pipeline.release.recipe import (
    import_reports,
    release_recipe,
    run_recipe,
    with_public_where,
)
from tracemill.pipeline.release.report import (
    REJECTED_TRACES,
    SET_ASIDE,
    SUBSETS,
    TEMPLATE,
    ReleaseReport,
    Subset,
)
from tracemill.pipeline.release.snapshot import RunSnapshot
from tracemill.pipeline.release.subsets.chats import PairWriter, read_chats
from tracemill.pipeline.release.subsets.reasoning_field import TAGS
from tracemill.pipeline.release.subsets.rl import write_rl
from tracemill.pipeline.release.subsets.selection import choose
from tracemill.pipeline.release.subsets.shards import SubsetWriter
from tracemill.pipeline.release.subsets.student import Student
from tracemill.pipeline.release.subsets.traces import Facts, Regrade, write_traces
from tracemill.pipeline.release.tallies import (
    could_be_bad,
    credit_table,
    family_tallies,
    model_tallies,
    sources_of,
)
from tracemill.pipeline.release.task_index import TaskIndex
from tracemill.pipeline.release.totals import release_totals
from tracemill.pipeline.release.votes import Votes
from tracemill.pipeline.store.folder import parquet_files
from tracemill.pipeline.store.measures.compute import measure_parts
from tracemill.pipeline.store.parts.arrays import Rows
from tracemill.pipeline.terminal import pacer
from tracemill.version import __version__

_log = logging.getLogger(__name__)
_LONGEST, _LENGTH_STEP = 32, 256
_DENSEST_BYTES = 2
"""For each token, in reasoning that is full of digits."""


def build(
    runs: Sequence[RunSnapshot],
    merged: MergedRuns,
    tasks: TaskIndex,
    regrade: Regrade,
    settings: ReleaseSettings,
    student: Student | None,
    draft: Path,
    helper: Executor,
) -> ReleaseReport:
    writers = {name: SubsetWriter(draft, name, settings.shard_mb, helper) for name in SUBSETS}
    show = _progress("Traces", len(merged.ids))
    facts, contributors = write_traces(
        runs, merged, tasks, regrade, settings.sft, writers["traces"], show
    )
    if student and facts.tools.any():
        student.check_turns(bool(facts.episode.any()))

    sft, pairs, paired = choose(runs, facts, tasks, settings)
    examples = {"sft": sft}
    if facts.unverified.any() and "unverified" not in settings.sft.allow:
        examples["sft_unverified"], _, _ = choose(
            runs, facts, tasks, settings, only_unverified=True
        )
    pair_writer = PairWriter(pairs, facts, draft)
    wanted = np.any([sieve.kept for sieve in examples.values()], axis=0)
    wanted[pairs] = True
    place = student.check.reasoning_in if student else TAGS
    show = _progress("Conversations", len(merged.ids))
    for rows, chats in read_chats(runs, merged, facts, np.flatnonzero(wanted), place):
        for name, sieve in examples.items():
            kept = sieve.kept[rows]
            table, own = chats.drop_columns("answer").filter(kept), facts.task[rows[kept]]
            writers[name].write(tasks.columns.added_to(table, own), tasks.held[own])
        pair_writer.add(rows, chats)
        show(int(rows[-1]))
    unpaired = pair_writer.write(writers["preference"], tasks)
    votes = Votes(tasks)
    rl = write_rl(tasks, facts, votes, settings, writers["rl"])

    left_out = {
        "traces": {
            REJECTED_TRACES: merged.rejected,
            "the same trace is in another run": merged.repeated,
            "its task is withdrawn from its run": merged.withdrawn,
            "its task does not meet where": merged.unpicked,
            "a contributor's, and not audited": merged.unaudited,
            "still waits for its audit or verdict": sum(run.unfinished for run in runs),
            SET_ASIDE: sum(run.set_aside for run in runs),
        },
        **{name: sieve.left_out for name, sieve in examples.items()},
        "preference": paired.left_out | dict(unpaired),
        "rl": rl.left_out,
    }
    subsets = {
        name: Subset(
            splits=writer.finish(),
            left_out={reason: count for reason, count in left_out[name].items() if count},
        )
        for name, writer in writers.items()
        if name in left_out
    }
    for subset in subsets.values():
        subset.columns = columns_of(draft, subset)
    trained_on = {name: np.flatnonzero(sieve.kept) for name, sieve in examples.items()}
    for name, rows in (*trained_on.items(), ("preference", pairs.ravel())):
        if subsets[name].splits:
            subsets[name].max_length = _max_length(runs, merged, facts, rows, student)

    hide = tasks.columns.public_where
    about = plots(facts, len(tasks))
    about |= {
        f"about/run-{number}.yaml": run_recipe(run, hide) for number, run in enumerate(runs, 1)
    }
    about |= {TEMPLATE: student.fixed_template} if student and student.fixed_template else {}
    about |= credit_table(contributors)
    (draft / "about").mkdir()
    for name, text in about.items():
        (draft / name).write_text(text, encoding="utf-8")
    return ReleaseReport(
        tracemill=__version__,
        settings=with_public_where(release_recipe(settings), hide),
        task_columns=tasks.columns.names,
        runs=len(runs),
        subsets=subsets,
        about=sorted(about),
        renumbered=merged.renumbered,
        statuses=facts.status.counts(),
        audits=facts.audit.counts(),
        judges={name: count for name, count in facts.judge.counts().items() if name},
        with_tools=int(facts.tools.sum()),
        episodes=int(facts.episode.sum()),
        votes=votes.tally(facts.task[facts.correct]),
        unverified_in_sft=int((sft.kept & facts.unverified).sum()),
        could_be_bad=could_be_bad(runs, contributors),
        models=model_tallies(runs, facts),
        families=family_tallies(facts),
        measures=measure_parts(parquet_files(draft / "traces")),
        sources=sources_of(tasks, settings.source_licenses),
        questions=question_yields(runs, settings.source_licenses),
        contributors=[each for each in contributors if each.name != IMPORTED],
        imports=import_reports(runs, hide),
        student=student.check if student else None,
        origins=[origin_of(run.traces) for run in runs],
        totals=release_totals(runs, merged, tasks, facts),
        cleaning=cleaning_reports(runs),
        example=example_row(draft, subsets),
    )


def _max_length(
    runs: Sequence[RunSnapshot],
    merged: MergedRuns,
    facts: Facts,
    rows: Rows,
    student: Student | None,
) -> int:
    """The `max_length` that fits these rows. To save time, only the longest are tokenised."""
    tokens = facts.tokens[rows] + facts.prompt_tokens[rows]
    # An estimate that is too low would have a trainer cut conversations short.
    imported = facts.model_revision.among([IMPORTED])[rows]
    tokens = np.where(imported, np.maximum(tokens, facts.size[rows] // _DENSEST_BYTES), tokens)
    if student is None:
        length = 1.25 * int(tokens.max())
    else:
        sizes = tokens, facts.size[rows]
        longest = np.union1d(*(rows[np.argsort(by, kind="stable")[-_LONGEST:]] for by in sizes))
        place = student.check.reasoning_in
        batches = (chats for _, chats in read_chats(runs, merged, facts, longest, place))
        length = 1.02 * max(student.tokens(row) for chats in batches for row in chats.to_pylist())
    return int(-(-length // _LENGTH_STEP) * _LENGTH_STEP)


def _progress(what: str, total: int) -> Callable[[int], None]:
    due = pacer()

    def show(done: int) -> None:
        if due():
            _log.info("%s: %d%% written.", what, 100 * done // total)

    return show
