"""Regrades a run's traces a part at a time, for `tracemill regrade` and for a resume.

A part is marked in the ledger, replaced by one rename, and only then unmarked. Whoever next opens
the run takes a marked part's verdicts from its file, so the two agree after a crash at any step.
"""

import json
import logging
import sys
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from functools import lru_cache, partial

import pyarrow as pa

from tracemill.pipeline.commands.votes import TaskOf, recount_run
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.grade.judge.queue import judged_version
from tracemill.pipeline.grade.judge.rows import GradedRow
from tracemill.pipeline.grade.stored import (
    READ,
    VERDICT,
    Grade,
    Row,
    by_rule,
    judgement_kept,
    storable,
)
from tracemill.pipeline.ingest.corrections import Corrections
from tracemill.pipeline.results.selection import Filters
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.graded_with import Origin, Origins, rule_settings
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.tasks import GRADED
from tracemill.pipeline.store.parts.arrays import Rows
from tracemill.pipeline.store.parts.catalog import OUTLINE, Catalog
from tracemill.pipeline.store.parts.file import rewrite_part, with_changes
from tracemill.pipeline.store.parts.read import Part
from tracemill.pipeline.terminal import pacer
from tracemill.pipeline.trace.ids import task_key
from tracemill.pipeline.trace.trace import TraceEntry, TraceState
from tracemill.tasks.task import digest
from tracemill.tasks.voting import is_voted_on

_DECIDING = ["trace_id", "status", "verifier_version", "graded_with"]
_AT_ONCE = 512
_log = logging.getLogger(__name__)


class Regrader:
    """Replaces verdicts with those of `grade`, which returns None for one that stands.

    `report` gets each change once it is stored. With `dry_run`, nothing is written.
    """

    def __init__(
        self,
        folder: RunFolder,
        ledger: Ledger,
        grade: Callable[[Sequence[Row]], list[Row | None]],
        report: Callable[[Row], object] = lambda _: None,
        dry_run: bool = False,
    ) -> None:
        self._folder, self._ledger, self._grade = folder, ledger, grade
        self._report, self._dry_run = report, dry_run
        self._line_due = pacer()
        self.counts = Counter(graded=0, changed=0, now_correct=0, no_longer_correct=0, errors=0)
        self.first_error: str | None = None

    def run(self, filters: Filters, is_due: Callable[[Row], bool] | None = None) -> None:
        snapshot, states = Catalog(self._folder).now(), self._ledger.parts.states()
        for part in snapshot.parts:
            name = part.path.relative_to(self._folder.path).as_posix()
            # A part that is only begun will be written again, from the ledger.
            if states.get(name) == "written":
                self._part(name, filters.matches(part.outline).nonzero()[0], is_due)
        waiting = self._ledger.waiting(TraceState.READY, TraceState.FLUSHING)
        for start in range(0, len(waiting), _AT_ONCE):
            traces = waiting[start : start + _AT_ONCE]
            rows = [self._ledger.load(trace.number).as_row() for trace in traces]
            wanted = filters.matches(pa.Table.from_pylist(rows, OUTLINE)).nonzero()[0]
            wanted = wanted[[not is_due or is_due(rows[at]) for at in wanted]]
            self._unflushed([traces[at] for at in wanted], [rows[at] for at in wanted])

    def _part(self, name: str, wanted: Rows, is_due: Callable[[Row], bool] | None) -> None:
        fresh: dict[str, Row] = {}
        changes: list[Row] = []
        with Part(self._folder.path / name) as part:
            if is_due:
                rows = [
                    row for _, table in part.take(wanted, _DECIDING) for row in table.to_pylist()
                ]
                wanted = wanted[list(map(is_due, rows))]
            for _, table in part.take(wanted, READ):
                for batch in table.to_batches(_AT_ONCE):
                    fresh |= self._verdicts(batch.to_pylist(), changes)
        if fresh and not self._dry_run:
            self._append_history(changes)
            with self._ledger.transaction():
                self._ledger.parts.mark(name, "regrading")
            rewrite_part(self._folder, name, partial(with_changes, fresh))
            with self._ledger.transaction():
                self._ledger.regraded({each: row["status"] for each, row in fresh.items()})
                self._ledger.parts.mark(name, "written")
        self._report_all(changes)

    def _unflushed(self, traces: Sequence[TraceEntry], rows: Sequence[Row]) -> None:
        changes: list[Row] = []
        fresh = self._verdicts(rows, changes)
        if not self._dry_run:
            self._append_history(changes)
            with self._ledger.transaction():
                for trace in (trace for trace in traces if trace.trace_id in fresh):
                    self._ledger.update(trace.number, fresh[trace.trace_id])
        self._report_all(changes)

    def _verdicts(self, rows: Sequence[Row], changes: list[Row]) -> dict[str, Row]:
        """Grades the rows, and returns the verdicts that differ in any column, by `trace_id`."""
        fresh = {}
        for old, new in zip(rows, self._grade(rows), strict=True):
            if new is None:
                self.counts["judged_before"] += 1
                continue
            self.counts["graded"] += 1
            new = storable(new)
            if new["status"] == "error":
                self.counts["errors"] += 1
                self.first_error = self.first_error or f"{old['problem_id']}: {new['reason']}"
                if old["status"] != "error":
                    continue  # a fault of ours must not cost a trace its verdict
            if any(old.get(name) != new[name] for name in VERDICT):
                fresh[old["trace_id"]] = {name: new[name] for name in VERDICT}
            if (old["status"], old["score"]) != (new["status"], new["score"]):
                changes.append(_change(old, new))
                was, now = old["status"] == "correct", new["status"] == "correct"
                self.counts.update(changed=1, now_correct=now > was, no_longer_correct=was > now)
        if self._line_due():
            graded, changed = self.counts["graded"], self.counts["changed"]
            _log.info(f"{graded:,} traces graded, {changed:,} verdicts changed.")
        return fresh

    def _report_all(self, changes: Sequence[Row]) -> None:
        for change in changes:
            self._report(change)
        sys.stdout.flush()

    def _append_history(self, changes: Sequence[Row]) -> None:
        """Records the changes before they are made, so a crash can repeat a line but lose none."""
        if not changes:
            return
        at = datetime.now(UTC).isoformat(timespec="seconds")
        lines = (json.dumps(change | {"at": at}) + "\n" for change in changes)
        self._folder.note_regraded("".join(lines))


def _change(old: Row, new: Row) -> Row:
    verdict = ("status", "score", "reason")
    return {
        **{name: old[name] for name in ("trace_id", "problem_id", "model")},
        **{f"old_{name}": old[name] for name in verdict},
        **{name: new[name] for name in verdict},
    }


def with_judge(
    config: Config,
    grade: Grade,
    judge: Callable[[Iterable[GradedRow]], Iterator[GradedRow]],
    judge_again: Callable[[str], bool],
    rows: Sequence[Row],
) -> list[Row | None]:
    """Returns each row's fresh columns, or None where a judge's verdict still stands.

    Judging costs tokens and may vary, so it is repeated only if `judge_again(task_key)` says so.
    """
    due = {
        at: new
        for at, (old, new) in enumerate(zip(rows, grade(rows), strict=True))
        if judge_again(task_key(old["trace_id"])) or not _judgement_stands(config, old, new)
    }
    settled = dict(zip(due, judge(due.values()), strict=True))
    return [settled[at].line if at in due else None for at in range(len(rows))]


def _judgement_stands(config: Config, old: Row, new: GradedRow) -> bool:
    """Whether the same judge, with the same pass mark, has answered the same question."""
    if not new.judge_request or not config.verify.judge or not judgement_kept(old, new):
        return False
    version = judged_version(config, new.judge_request, new.line["verifier_version"])
    return bool(old["verifier_version"] == version)


def regrade_stale(config: Config, folder: RunFolder, ledger: Ledger) -> dict[str, GradedRow]:
    """Counts votes, regrades stale rows and `error` rows, and returns those that need the judge."""
    update_votes(config, folder, ledger)
    origins = Origins(config.verify)
    versions = [origins.version(task_type) for task_type, _ in ledger.tasks.needs()]
    state = digest(rule_settings(config.verify).model_dump(mode="json"), versions)
    errors = sum(counts["status:error"] for counts in ledger.counts.values())
    if ledger.notes.get(GRADED) == state and errors <= ledger.counter.withdrawn_statuses()["error"]:
        return {}
    for_the_judge, failed = _regrade(origins, folder, ledger)
    with ledger.transaction():
        ledger.notes.set(GRADED, None if for_the_judge or failed else state)
    return for_the_judge


def update_votes(config: Config, folder: RunFolder, ledger: Ledger) -> bool:
    """Stores the counts that have changed, which makes their verdicts stale. Says if any has."""
    keys, changed = [task.key for task in ledger.tasks.voted_on()], False
    with ledger.transaction():
        for stored in recount_run(config, folder, keys, ledger.tasks.get):
            ledger.tasks.put_vote(stored)
            changed = True
    if changed:
        ledger.tasks.export(folder)
    return changed


def tasks_as_recounted(
    config: Config, folder: RunFolder, ledger: Ledger, corrections: Corrections, dry_run: bool
) -> TaskOf:
    """Counts the votes for `tracemill regrade`, and gives the tasks to grade with."""
    if not dry_run:  # the corrections are saved
        update_votes(config, folder, ledger)
        return ledger.tasks.get
    keys = {*corrections.changed, *(task.key for task in ledger.tasks.voted_on())}
    voted = (key for key in keys if is_voted_on(corrections.stored(key).task))
    counted = {new.task.key: new for new in recount_run(config, folder, voted, corrections.stored)}
    return lambda key: counted.get(key) or corrections.stored(key)


def regrade_votes(config: Config, folder: RunFolder, ledger: Ledger) -> dict[str, GradedRow] | None:
    """Like `regrade_stale`, for the voted tasks alone. Returns None if no count has changed."""
    if not update_votes(config, folder, ledger):
        return None
    voted = {task.key for task in ledger.tasks.voted_on()}
    return _regrade(Origins(config.verify), folder, ledger, voted)[0]


def _regrade(
    origins: Origins, folder: RunFolder, ledger: Ledger, tasks: Container[str] | None = None
) -> tuple[dict[str, GradedRow], bool]:
    """Returns the rows that need the judge, and whether any could not be graded."""
    withdrawn, for_the_judge = ledger.tasks.withdrawn(), dict[str, GradedRow]()

    @lru_cache(maxsize=100_000)
    def wanted(key: str) -> tuple[Origin, str]:
        stored = ledger.tasks.get(key)
        return origins.of(stored), stored.task.task_type

    def is_due(row: Row) -> bool:
        key = task_key(row["trace_id"])
        if key in withdrawn or (tasks is not None and key not in tasks):
            return False
        return row["status"] == "error" or origins.is_stale(row, *wanted(key))

    def fresh(old: Row, new: GradedRow) -> Row | None:
        if not new.judge_request:
            return new.line
        if not (kept := judgement_kept(old, new)):
            for_the_judge[old["trace_id"]] = new
        return kept

    with by_rule(origins, ledger.tasks.get) as grade:
        regrader = Regrader(folder, ledger, lambda rows: list(map(fresh, rows, grade(rows))))
        regrader.run(Filters(), is_due)
    if changed := regrader.counts["changed"]:
        _log.info(f"Verdicts that changed: {changed:,}. They are listed in {folder.regraded}.")
    if regrader.first_error:
        errors, first = regrader.counts["errors"], regrader.first_error
        _log.warning("Traces that could not be graded again: %d. The first is of %s", errors, first)
    return for_the_judge, bool(regrader.first_error)
