"""Withdraws the tasks that a run's sources no longer hold, or that cleaning now removes.

A withdrawn task gets no leases and is in no release. Its traces stay, in case it comes back.
"""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace

from tracemill.pipeline.config.tasks import TaskSettings
from tracemill.pipeline.ingest.admitted import Admitted
from tracemill.pipeline.ingest.cleaning import Cleaner, every_row
from tracemill.pipeline.store.ledger.tasks import TaskTable
from tracemill.tasks.cleaning.findings import RowFinding
from tracemill.tasks.errors import BadTask, InputError, LeftOut
from tracemill.tasks.layouts.columns import given_id, with_plain_names
from tracemill.tasks.layouts.read import asked_in
from tracemill.tasks.sources.find import local_files
from tracemill.tasks.sources.rows import PlacedRow
from tracemill.tasks.task import Task, digest
from tracemill.verifiers.registry import Verifiers

_log = logging.getLogger(__name__)
GONE = "its row is gone from its source"
REMOVED = {
    "contaminated": "it is in a benchmark",
    "proof_question": "it asks for a proof",
    "bad_reference": "its own solution fails",
    "conflicting_answer": "another row gives it another answer",
}
_UNUSABLE = {
    "bad_row": "its row can no longer be read or graded",
    "needs_picture": "it needs a picture",
    "no_gold_answer": "its row has no real gold answer",
    "proof_question": REMOVED["proof_question"],
    "marked_invalid": "its source marks it as invalid",
    "unsupported_task": "it is of a kind that cannot be graded",
}
_GONE_OR_BAD = "its row is gone from its source, or can no longer be read"
_NOT_IN_SOURCE = (GONE, _GONE_OR_BAD, *(_UNUSABLE[kind] for kind in _UNUSABLE.keys() - REMOVED))
DUPLICATE = "it repeats another task"
_ONLY_CLEANING_UNDOES = (DUPLICATE, REMOVED["bad_reference"], REMOVED["conflicting_answer"])
_FEW, _SHARE = 20, 0.1


class WithdrawalReview:
    """Tracks which of the run's tasks an ingest finds, and decides which others to withdraw."""

    def __init__(self, settings: TaskSettings, verifiers: Verifiers, tasks: TaskTable) -> None:
        self._settings, self._verifiers, self._tasks = settings, verifiers, tasks
        self._absent = tasks.keys()
        self._removed: dict[str, RowFinding] = {}
        # Why rows are no tasks, by a task's key, or by what else is known of the row.
        self._unusable: dict[str, str] = {}
        self._before = len(self._absent)
        self._tool_sets = [[], *tasks.tool_sets()]

    def admitted(self, task: Task) -> None:
        if self._absent:
            self._absent.discard(task.key)

    def removed(self, each: Admitted, finding: RowFinding) -> None:
        for task in self._variants(each.task) if self._absent else ():
            if task.key in self._absent:
                self._removed[task.key] = finding

    def decide(self, follow: Callable[[Admitted], object], confirmed: bool) -> None:
        """Withdraws tasks. `follow` gets those that are unpicked but stay. Raises InputError."""
        before = self._tasks.withdrawn()
        reasons = dict(self._reasons(before, follow)) if self._absent else {}
        withdraw(self._tasks, reasons, self._before, confirmed)
        if displaced := len(self._absent) - len(reasons):
            _log.info(f"Tasks that the settings no longer pick, and that stay: {displaced:,}.")

    def _reasons(
        self, before: dict[str, str], follow: Callable[[Admitted], object]
    ) -> Iterator[tuple[str, str]]:
        with closing(Cleaner(self._settings, self._verifiers, lambda _: None, "")) as cleaner:
            present, twins, is_listed = self._read_all(cleaner, follow)
            for key in sorted(self._absent):
                stored, finding = self._tasks.get(key), self._removed.get(key)
                unfit = cleaner.unfit(Admitted(stored.task, stored.origin, stored.need, ""))
                if (finding := unfit or finding) and finding.kind in REMOVED:
                    yield key, REMOVED[finding.kind]
                elif finding:
                    if not self._only_displaced(key, twins.get(finding.match)):
                        yield key, DUPLICATE
                elif key not in present and is_listed(key, stored.origin):
                    yield key, self._why_absent(stored.task, stored.origin)
                elif (old := before.get(key)) in _ONLY_CLEANING_UNDOES or (
                    old in _NOT_IN_SOURCE and key not in present
                ):
                    yield key, before[key]

    def _read_all(
        self, cleaner: Cleaner, follow: Callable[[Admitted], object]
    ) -> tuple[set[str], dict[str | None, str], Callable[[str, str], bool]]:
        """Reads each source to its end, whatever `limit` and `where` say."""
        present, twins = set[str](), dict[str | None, str]()
        places = {finding.match for finding in self._removed.values()}
        ids, origins = set[str](), set[str]()
        for source in self._settings.sources():
            if not all(path.is_file() for path in local_files(source.path)):
                continue  # a pipe cannot be read again, so nothing is known to be gone from it
            ids.add(identity := source.identity())
            for row, read in every_row(source, self._verifiers.played):
                origins.add(row.origin)
                if isinstance(read, BadTask):
                    self._note_unusable(row, read)
                    continue
                if row.place in places:
                    twins[row.place] = read.key
                for task in self._variants(read):
                    if task.key in self._absent and task.key not in present:
                        try:
                            follow(cleaner.checked(task, row.origin, row.place, identity))
                            present.add(task.key)
                        except BadTask as error:
                            self._unusable[task.key] = _reason_for(error)

        def is_listed(key: str, origin: str) -> bool:
            """Whether the task's source was read. Format 1 stored only its file's name."""
            known = self._tasks.source_id(key)
            return known in ids if known else origin in origins

        return present, twins, is_listed

    def _variants(self, task: Task) -> list[Task]:
        """Returns the task with each of the run's sets of tools, which a setting may have added."""
        return [replace(task, tools=tools) for tools in self._tool_sets]

    def _note_unusable(self, row: PlacedRow, error: BadTask) -> None:
        """Such a row has no key, so it is known by its id or its prompt, or else only its file."""
        prompt = asked_in(with_plain_names(row.values), strict=False).prompt
        if name := given_id(row.values):
            self._unusable[digest(row.origin, "id", name)] = _reason_for(error)
        if prompt:
            self._unusable[digest(row.origin, "prompt", prompt)] = _reason_for(error)
        if not (name or prompt):
            self._unusable[digest(row.origin)] = _GONE_OR_BAD

    def _why_absent(self, task: Task, origin: str) -> str:
        by_id, by_prompt = (
            digest(origin, "id", task.problem_id),
            digest(origin, "prompt", task.prompt),
        )
        marks = task.key, by_id, by_prompt, digest(origin)
        return next(filter(None, map(self._unusable.get, marks)), GONE)

    def _only_displaced(self, key: str, twin: str | None) -> bool:
        """Whether a task lost to a later duplicate only through the shuffle or the source order."""
        tasks = self._tasks
        if twin is None or not tasks.has(twin):
            return True
        same_order = not self._settings.shuffle and tasks.source_id(key) == tasks.source_id(twin)
        return tasks.number(twin) > tasks.number(key) and not same_order


def withdraw(
    tasks: TaskTable, reasons: Mapping[str, str], had: int, confirmed: bool, certain: str = ""
) -> None:
    """Withdraws exactly these of the `had` tasks that the run had before this ingest.

    Raises InputError if too many are new, leaving aside those whose reason is `certain`.
    """
    before = tasks.withdrawn()
    new, back = reasons.keys() - before.keys(), before.keys() - reasons.keys()
    active, doubted = had - len(before), [key for key in new if reasons[key] != certain]
    if len(doubted) > max(_FEW, _SHARE * active) and not confirmed:
        example = tasks.get(first := min(doubted)).task.problem_id
        raise InputError(
            f"{len(doubted):,} of the run's {active:,} tasks would be withdrawn, such as "
            f'"{example}": {reasons[first]}. Nothing was changed. If a source is cut short, '
            "restore it. If this is meant, pass --confirm-withdrawal "
            "(tasks.confirm_withdrawal: true)."
        )
    tasks.withdraw(reasons)
    if new:
        _log.warning(f"Tasks withdrawn: {len(new):,}. Their traces are kept, but not released.")
    if back:
        _log.info(f"Withdrawn tasks that are back: {len(back):,}.")


def _reason_for(error: BadTask) -> str:
    kind = error.kind if isinstance(error, LeftOut) else "bad_row"
    return _UNUSABLE.get(kind, _UNUSABLE["bad_row"])
