"""Writes the `traces` subset, and notes on the way what the other subsets are chosen by."""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tracemill.pipeline.config.release import SftSettings
from tracemill.pipeline.release.credit import Credit
from tracemill.pipeline.release.merge import MergedRuns
from tracemill.pipeline.release.report import Contributor
from tracemill.pipeline.release.snapshot import RunSnapshot, rows_at
from tracemill.pipeline.release.subsets.flaws import FLAWS, to_inspect
from tracemill.pipeline.release.subsets.scrub import Scrubber
from tracemill.pipeline.release.subsets.shards import SubsetWriter
from tracemill.pipeline.release.task_index import TaskIndex
from tracemill.pipeline.store.graded_with import AGREEMENT, vote_agreements
from tracemill.pipeline.store.judge_names import JUDGE_NAMED
from tracemill.pipeline.store.parts.arrays import (
    Mask,
    Rows,
    as_mask,
    flat_field,
    generated_tokens,
    list_sums,
)
from tracemill.pipeline.store.parts.read import Part, reading
from tracemill.pipeline.store.pass_rates import is_measured, is_undecided_sample, mean_by_task
from tracemill.pipeline.trace.ids import model_keys
from tracemill.pipeline.trace.schema import TRACE_SCHEMA, WIDE_SCHEMA, conform, schema_for
from tracemill.pipeline.trace.trace import LOOPED
from tracemill.pipeline.trace.worker_names import is_contributor
from tracemill.verifiers.families.catalog import UNCHECKED
from tracemill.verifiers.reasoning.formats import CLOSE

_LABELS = ("model", "model_revision", "status", "audit", "judge")
# An endpoint's rows have no token ids. Few tokenizers need more tokens than this suggests.
_BYTES_PER_TOKEN = 2.5

Regrade = Callable[[pa.Table, slice], pa.Table]
"""Gives a batch fresh verdicts. The slice is the batch's place among the released traces."""


class Labels:
    """A column with few distinct values."""

    def __init__(self, values: pa.Array) -> None:
        encoded = values.dictionary_encode()
        self.names: list[str] = encoded.dictionary.to_pylist()
        self.codes: Rows = np.asarray(encoded.indices, np.intp)

    def among(self, names: Sequence[str]) -> Mask:
        return np.array([name in names for name in self.names], bool)[self.codes]

    def counts(self) -> dict[str, int]:
        counts = np.bincount(self.codes, minlength=len(self.names)).tolist()
        return {
            name: count for name, count in sorted(zip(self.names, counts, strict=True)) if count
        }


@dataclass(frozen=True)
class Facts:
    """Each array has an entry for each released trace."""

    run: Rows
    task: Rows
    family: Labels
    model: Labels
    model_revision: Labels
    model_key: Labels
    """It also covers the chat template and its arguments."""
    status: Labels
    audit: Labels
    judge: Labels
    """Empty where none gave a score."""
    score: NDArray[np.float64]
    """NaN where there is none."""
    sampled: Mask
    """Pass rates count it."""
    seed: NDArray[np.int64]
    tokens: Rows
    budget: Rows
    """Its `max_tokens`, or 0 if it had none."""
    cut_off: Mask
    prompt_tokens: Rows
    """All that the model did not write."""
    tools: Mask
    """Its task has tools or an environment."""
    episode: Mask
    """It has an `episode`, so it may call any function, or be answered as by a user."""
    size: Rows
    """Bytes in the conversation."""
    characters: Rows
    """In the model's messages. They are counted only where `sft.prefer` needs them."""
    verified: Mask
    flaw: Rows
    """Of a verified or unverified trace, its first flaw that is not allowed, counted from 1."""
    looped: Mask
    """It was ended as a loop, here or by the server that wrote it."""
    silent: Mask
    """It is unverified, and gives no answer."""
    agreement: NDArray[np.float64]
    """That of its task's vote: 0 if no answer has won, and NaN if there is none."""

    @property
    def unverified(self) -> Mask:
        """Its task has no check. Where a check could not tell, the trace is likely wrong."""
        unchecked: Mask = self.family.among(UNCHECKED) | (self.agreement == 0)
        return self.status.among(["unverified"]) & unchecked

    @property
    def correct(self) -> Mask:
        return self.status.among(["correct"])

    def mean_by_task(
        self, values: NDArray[Any], tasks: int, traces: Mask | bool = True
    ) -> NDArray[np.float64]:
        """Averages over those of `traces` that pass rates count. NaN where a task has none."""
        return mean_by_task(self.task, values, self.sampled & traces, tasks)


def write_traces(
    runs: Sequence[RunSnapshot],
    merged: MergedRuns,
    tasks: TaskIndex,
    regrade: Regrade,
    settings: SftSettings,
    writer: SubsetWriter,
    show: Callable[[int], None],
) -> tuple[Facts, list[Contributor]]:
    task = tasks.numbers_of(merged.ids)
    known = [audit_metadata(run) for run in runs]
    metadata = [{"tracemill": json.dumps(each)} for each in known]
    is_wide = any(schema_for(each["models"]) is WIDE_SCHEMA for each in known)
    types = WIDE_SCHEMA if is_wide else TRACE_SCHEMA
    scrubbers = [Scrubber(run.config) for run in runs]
    noted, credit, vouched = [], Credit(), Counter[str]()
    for run, span, table in rows_at(runs, types.names, merged.positions):
        table = regrade(conform(table, types), span).set_column(0, "trace_id", merged.ids[span])
        table = scrubbers[run].rows(table)
        if tasks.voted.any():
            table = table.append_column(AGREEMENT, vote_agreements(table))
        published = tasks.columns.added_to(table, task[span])
        writer.write(published.replace_schema_metadata(metadata[run]), tasks.held[task[span]])
        noted.append(_note(table, run, settings))
        credit.add(table)
        unaudited = table["worker"].filter(pc.equal(table["audit"], "vouched"))
        vouched.update(
            {n["values"] or "": n["counts"] for n in pc.value_counts(unaudited).to_pylist()}
        )
        show(span.stop)
    notes = pa.concat_tables(noted).unify_dictionaries()
    columns: dict[str, Any] = {
        name: Labels(notes[name].combine_chunks()) if name in _LABELS else np.asarray(notes[name])
        for name in notes.column_names
    }
    columns["sampled"] = columns["sampled"] & ~np.isin(task, task[columns.pop("undecided")])
    family = Labels(tasks.families.dictionary_encode().take(task))
    model_key = Labels(model_keys(merged.ids))
    facts = Facts(task=task, family=family, model_key=model_key, **columns)
    _credit_held_back(credit, runs, merged)
    return facts, [
        Contributor(name=n, traces=credit.traces[n], tokens=credit.tokens[n], vouched=vouched[n])
        for n in sorted(credit.tokens, key=lambda name: (-credit.tokens[name], name))
    ]


def _credit_held_back(credit: Credit, runs: Sequence[RunSnapshot], merged: MergedRuns) -> None:
    """Contributors keep the credit for accepted traces that are not released."""
    more = Credit()
    for _, _, table in rows_at(runs, ["segments"], merged.held_back):
        more.add(table)
    for name in filter(is_contributor, more.traces):
        credit.traces[name] += more.traces[name]
        credit.tokens[name] += more.tokens[name]


def _note(table: pa.Table, run: int, settings: SftSettings) -> pa.Table:
    if settings.min_score is None:
        verified = as_mask(pc.equal(table["status"], "correct"))
    else:
        verified = as_mask(pc.greater_equal(table["score"], settings.min_score))
    unverified = as_mask(pc.equal(table["status"], "unverified"))
    flaw, candidates = np.zeros(len(table), np.int8), to_inspect(table, verified | unverified)
    for number, (name, (_, find)) in reversed(list(enumerate(FLAWS.items(), 1))):
        if name not in settings.allow and len(candidates):
            flaw[np.flatnonzero(verified | unverified)[find(candidates)]] = number
    size = list_sums(table["messages"], pc.binary_length(flat_field(table["messages"], "content")))
    asked = size - np.asarray(pc.binary_length(table["response"]).fill_null(0))
    tokens = generated_tokens(table["segments"])
    given, written = (
        np.asarray(pc.list_value_length(table[name]).fill_null(0))
        for name in ("input_ids", "output_ids")
    )
    counted = given + np.maximum(0, written - tokens)
    has_episode = as_mask(pc.is_valid(table["episode"]))
    scored = pc.if_else(pc.is_valid(table["score"]), table["verifier_version"], "")
    table = table.append_column("judge", pc.struct_field(pc.extract_regex(scored, JUDGE_NAMED), 0))
    return pa.table(
        {
            **{name: table[name].fill_null("").dictionary_encode() for name in _LABELS},
            "score": table["score"],
            "seed": table["seed"].fill_null(0),
            "sampled": is_measured(table),
            "undecided": is_undecided_sample(table),
            "run": np.full(len(table), run, np.int32),
            "tokens": tokens,
            "budget": pc.struct_field(table["sampling"], "max_tokens").fill_null(0),
            "cut_off": as_mask(pc.equal(table["finish_reason"], "length")),
            "tools": as_mask(pc.greater(pc.list_value_length(table["tools"]), 0)) | has_episode,
            "episode": has_episode,
            "prompt_tokens": np.where(counted, counted, asked / _BYTES_PER_TOKEN + 64).astype("i4"),
            "size": size,
            "characters": _characters(table) if settings.prefer == "shortest" else 0 * size,
            "verified": verified,
            "flaw": flaw,
            "looped": as_mask(pc.equal(table["finish_reason"], LOOPED))
            | as_mask(pc.equal(table["server_finish_reason"], LOOPED)),
            "silent": _silent(table, unverified),
            "agreement": vote_agreements(table),
        }
    )


def _characters(table: pa.Table) -> Rows:
    roles, texts = (flat_field(table["messages"], name) for name in ("role", "content"))
    written = pc.if_else(pc.equal(roles, "assistant"), pc.utf8_length(texts), 0)
    return list_sums(table["messages"], written)


def _silent(table: pa.Table, unverified: Mask) -> Mask:
    """Marks the unverified traces that end with their reasoning, or that cast no vote."""
    silent = unverified & as_mask(
        pc.and_(vote_agreements(table).is_valid(), table["extracted"].is_null())
    )
    responses = table["response"].filter(unverified).fill_null("")
    silent[unverified] |= as_mask(pc.match_substring_regex(responses, rf"(^|{CLOSE})\s*$"))
    return silent


def audit_metadata(run: RunSnapshot) -> dict[str, Any]:
    """Merges the metadata of a run's parts, keeping every calibration and the largest budget."""
    merged: dict[str, Any] = {}
    models: dict[str, Any] = {}
    fits: dict[str, list[Any]] = {}
    budgets: dict[str, int] = {}
    for part in run.traces:
        merged |= (own := _parsed_metadata(part))
        models |= own.get("models", {})
        for label, model in own.get("models", {}).items():
            if budget := (model.get("sampling") or {}).get("max_tokens"):
                budgets[label] = model["sampling"]["max_tokens"] = max(
                    budget, budgets.get(label, 0)
                )
            known = fits.setdefault(label, [])
            known += [f for f in (model.get("calibration") or {}).get("fits", []) if f not in known]
    for label, model in models.items():
        if model.get("calibration"):
            model["calibration"]["fits"] = fits[label]
    return merged | {"models": models}


def _parsed_metadata(part: Part) -> dict[str, Any]:
    with reading(part.path):
        return dict(json.loads(part.metadata()))
