"""Sums up a run or a release, for the viewer's first page and for notebooks."""

from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemill.pipeline.models.model import IMPORTED
from tracemill.pipeline.release.report import REJECTED_TRACES, ReleaseReport, read_report
from tracemill.pipeline.results.selection import Filters, Scan
from tracemill.pipeline.store.folder import RunFolder, stamp_of
from tracemill.pipeline.store.graded_with import AGREEMENT
from tracemill.pipeline.store.measures.compute import measure_run
from tracemill.pipeline.store.measures.estimate import Estimate, headlines
from tracemill.pipeline.store.parts.arrays import Mask, as_mask
from tracemill.pipeline.store.parts.catalog import Catalog, Snapshot
from tracemill.pipeline.store.parts.read import Part
from tracemill.pipeline.store.removals import read_removals
from tracemill.pipeline.store.solved import count_solved
from tracemill.pipeline.store.status import Status, find_status
from tracemill.pipeline.store.trace_counts import TraceCounts, add_labels, trace_counts
from tracemill.pipeline.terminal import dollars, percent
from tracemill.pipeline.trace.group_names import Member, members_of, shared_by_layers
from tracemill.pipeline.trace.ids import task_keys
from tracemill.pipeline.trace.trace import LOOPED, REJECTED
from tracemill.tasks.errors import InputError

_BINS = 32
# The overview refreshes itself, so it measures no more traces than take about a second.
_MOST_MEASURED = 20_000
_CORRECT = Filters().narrowed({"status": "correct"})
_WITHDRAWALS = pa.schema({"key": pa.string(), "withdrawn": pa.string()})


@dataclass(frozen=True)
class Totals(TraceCounts):
    """The counts of a run, as `tracemill status` gives them, or of a release, as its card does."""

    tasks: int
    solved: int
    """Tasks that have `correct_to_solve` correct traces."""
    correct_to_solve: int


def totals_of(catalog: Catalog) -> Totals:
    return _totals(catalog.now(), find_status(catalog.folder), _report(catalog.folder))


class Overview:
    """What the overview shows. Only `total` includes traces that are not yet in a part."""

    def __init__(self, catalog: Catalog) -> None:
        snapshot, folder = catalog.now(), catalog.folder
        report = _report(folder)
        self.name = folder.path.name
        self.is_release = not folder.exists()
        self.status = find_status(folder)
        self.removed = read_removals(folder)
        self.working = {each.name: each for each in self.status.workers} if self.status else {}
        self.total = _totals(snapshot, self.status, report)
        self.done = percent(self.status.progress if self.status else 1)
        self.cost = dollars(self.status.cost if self.status else 0)
        self.stored = _counts_by(snapshot, None)[""]
        self.by = {
            label: _counts_by(snapshot, label, with_rejected=label == "worker")
            for label in ("model", "task_type", "source", "worker")
        }
        self._snapshot = snapshot
        self.about = "≈" * (IMPORTED in self.by["worker"])
        """Marks a figure of tokens that were not all counted here."""
        kept, correct = (each.candidates(snapshot) for each in (Filters(), _CORRECT))
        active = ~_of_withdrawn_tasks(snapshot, folder)
        self.attempted = _tasks_by_model(snapshot, kept & active, 1)
        self.solved = _tasks_by_model(snapshot, correct & active, self.total.correct_to_solve)
        self.correct_by_vote = len(snapshot.outline[AGREEMENT].filter(correct).drop_null())
        tokens = snapshot.outline["tokens"].to_numpy()
        self.bin_tokens = int(tokens.max(initial=0)) // _BINS + 1
        bins = int(tokens.max(initial=0)) // self.bin_tokens + 1
        self.lengths = [
            np.bincount(tokens[traces] // self.bin_tokens, minlength=bins).tolist()
            for traces in (kept, correct)
        ]
        """How many traces fall in each span of `bin_tokens`, and how many correct ones."""
        record = self.status or report
        measures = record.measures if record else None
        if measures is None and len(snapshot.outline) <= _MOST_MEASURED:
            measures = _measured(folder.path, tuple(part.stamp for part in snapshot.parts))
        self.measures = None if measures is None else headlines(measures)

    def stages_of(self, worker: str) -> list[tuple[Member, int]]:
        """Returns a group's stages, each with its share of the tokens that were not rejected."""
        if not (members := members_of(worker)):
            return []
        shares = shared_by_layers({worker: self._credit[worker].tokens})
        return [(member, shares[member.contributor]) for member in members]

    @cached_property
    def _credit(self) -> dict[str, TraceCounts]:
        return _counts_by(self._snapshot, "worker", with_rejected=False)


def _totals(snapshot: Snapshot, status: Status | None, report: ReleaseReport | None) -> Totals:
    counts = _counts_by(snapshot, None)[""]
    if status:
        # The ledger holds traces and revocations that the parts do not show yet.
        if status.counts.generated > counts.generated or status.counts.rejected > counts.rejected:
            counts = status.counts
        return _with_tasks(counts, status.tasks, status.solved, status.correct_to_solve)
    recorded = report and report.totals
    if report:
        rejected = report.subsets["traces"].left_out.get(REJECTED_TRACES, 0)
        failed = recorded.failed if recorded else None
        counts = replace(
            counts,
            generated=counts.generated + rejected,
            audited=counts.audited + (failed or 0),
            rejected=rejected,
            failed=failed,
        )
    if recorded:
        return _with_tasks(counts, recorded.tasks, recorded.solved, recorded.correct_to_solve)
    numbers = snapshot.task_numbers
    tasks = sum(each.tasks for each in report.sources) if report else len(np.unique(numbers))
    solved = count_solved(numbers[Scan(snapshot, _CORRECT).candidates], 1)
    return _with_tasks(counts, tasks, solved, 1)


def _with_tasks(counts: TraceCounts, tasks: int, solved: int, correct_to_solve: int) -> Totals:
    traces = {each.name: getattr(counts, each.name) for each in fields(TraceCounts)}
    return Totals(**traces, tasks=tasks, solved=solved, correct_to_solve=correct_to_solve)


def _report(folder: RunFolder) -> ReleaseReport | None:
    with suppress(InputError):
        return read_report(folder.path)
    return None


def _counts_by(
    snapshot: Snapshot, label: str | None, with_rejected: bool = True
) -> defaultdict[str, TraceCounts]:
    keys = ["status", "audit", "finish_reason", *([label] if label else [])]
    groups = snapshot.tally.group_by(keys).aggregate([("traces", "sum"), ("tokens", "sum")])
    tallies: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for group in groups.to_pylist():
        count, is_kept = group["traces_sum"], group["audit"] not in REJECTED
        if is_kept or with_rejected:
            tally = tallies[group.get(label) or ""]
            tally.update(generated=count, tokens=group["tokens_sum"])
            tally["cut_off"] += count * (is_kept and group["finish_reason"] == "length")
            tally["looped"] += count * (is_kept and group["finish_reason"] == LOOPED)
            add_labels(tally, group["audit"], group["status"], count)
    counts = {name: trace_counts(tally) for name, tally in tallies.items()}
    return defaultdict(lambda: trace_counts(Counter()), counts)


def _tasks_by_model(snapshot: Snapshot, traces: Mask, at_least: int) -> dict[str, int]:
    """For each model, the tasks of which it wrote at least so many of these traces."""
    models = snapshot.outline["model"].combine_chunks()
    codes = np.asarray(models.indices.fill_null(-1))[traces]
    tasks = snapshot.task_numbers[traces]
    return {
        name: count_solved(tasks[codes == code], at_least)
        for code, name in enumerate(models.dictionary.to_pylist())
    }


def _of_withdrawn_tasks(snapshot: Snapshot, folder: RunFolder) -> Mask:
    has_tasks = folder.tasks.exists()
    keys = _withdrawn(folder.tasks, stamp_of(folder.tasks.stat())) if has_tasks else []
    if not keys:
        return np.zeros(len(snapshot.outline), bool)
    return as_mask(pc.is_in(task_keys(snapshot.outline["trace_id"]), pa.array(keys)))


@lru_cache(maxsize=4)
def _withdrawn(tasks: Path, _stamp: object) -> list[str]:
    with Part(tasks, _WITHDRAWALS) as part:
        tables = part.batches(_WITHDRAWALS.names)
        return [key for table in tables for key in table.drop_null()["key"].to_pylist()]


@lru_cache(maxsize=4)
def _measured(path: Path, _stamps: object) -> list[Estimate]:
    """Measures again only when a part has changed."""
    return measure_run(RunFolder(path))
