"""Finds the gold answers and tests that have been corrected since a run took in its tasks."""

import logging
from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.config.tasks import Source, TaskSettings
from tracemill.pipeline.ingest.admitted import Admitted
from tracemill.pipeline.ingest.imports.rows import tasks_in
from tracemill.pipeline.ingest.load import admit_tasks
from tracemill.pipeline.ingest.matching import TaskMatcher
from tracemill.pipeline.store.corrections import read_corrections, write_corrections
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.imports import imports_in
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.tasks import StoredTask, time_now
from tracemill.pipeline.trace.schema import WIDE_SCHEMA
from tracemill.tasks.errors import BadTask, InputError
from tracemill.tasks.layouts.columns import ABSENT, look_up, with_plain_names
from tracemill.tasks.layouts.traces import TRACE_COLUMNS
from tracemill.tasks.sources.find import STARTER, local_files, read_rows
from tracemill.tasks.sources.rows import ReadOptions
from tracemill.tasks.task import Task, digest
from tracemill.tasks.voting import keeping_vote
from tracemill.verifiers.registry import Verifiers

_log = logging.getLogger(__name__)
_PENDING = "corrected tasks"
_OF_A_TRACE = TRACE_COLUMNS.union(WIDE_SCHEMA.names)
_NEEDS = "A corrected row needs the prompt that its traces show, and their problem_id or source."


class Corrections:
    """Collects corrected tasks. `source` outranks earlier `--tasks`, and they the run's own files.

    What `--tasks` gives is kept in the folder, or the next regrade would undo it.
    """

    def __init__(
        self, config: Config, folder: RunFolder, ledger: Ledger, source: str | None
    ) -> None:
        self._folder, self._ledger, self._verifiers = folder, ledger, config.verifiers()
        self.changed: dict[str, StoredTask] = {}
        self._given = read_corrections(folder)
        if config.imported:
            self._take_imported()
        elif not config.questions:  # or the files hold only seeds
            self._take_own(_files_at_hand(config.tasks))
        for task in filter(self._has, self._given.values()):
            self._correct(task)
        if source:
            self._take(_read_like(config, source))

    def pending(self) -> set[str]:
        """The keys of the tasks that were corrected since a regrade last went over every trace."""
        return {*self._ledger.notes.get(_PENDING, ()), *self.changed}

    def settle(self) -> None:
        with self._ledger.transaction():
            self._ledger.notes.set(_PENDING, [])

    def stored(self, key: str) -> StoredTask:
        return self.changed.get(key) or self._ledger.tasks.get(key)

    def save(self) -> None:
        if self._given:
            write_corrections(self._folder, self._given.values())
        with self._ledger.transaction():
            self._ledger.notes.set(_PENDING, sorted(self.pending()))
            for stored in self.changed.values():
                self._ledger.tasks.put(stored)
        self._ledger.tasks.export(self._folder)

    def _take_own(self, sources: list[Source]) -> None:
        """Reads the run's own task files. A bad row only warns: the run may have skipped it too."""
        unread: list[str] = []
        if sources:
            rows = self._admitted(sources, "skip", lambda *row: unread.append(": ".join(row)))
            tasks = filter(self._has, (each.task for each in rows))
            for task in islice(tasks, self._ledger.tasks.count()):
                self._correct(task, whole=True)
        if unread:
            _log.warning(
                "Task rows that are passed over: %d. The first is %s", len(unread), unread[0]
            )

    def _take_imported(self) -> None:
        """Reads the files that the traces came from. Each task's first row counts, as it did."""
        met, source_of = set[str](), self._ledger.tasks.source_id
        for record in imports_in(self._folder.manifest()):
            if not all(map(_is_at_hand, (record.source.path, *record.tasks))):
                continue
            identity = record.source.identity()
            for task in tasks_in(record):
                key = task.key
                if key not in met and self._has(task) and source_of(key) == identity:
                    met.add(key)
                    with suppress(BadTask):
                        self._verifiers.check(task)
                        # The row's remaining columns are its trace's.
                        extra = _among(task.extra, self.stored(key).task.extra)
                        self._correct(replace(task, extra=extra))

    def _take(self, source: Source) -> None:
        matcher, known, strangers = TaskMatcher(self._ledger.tasks), 0, list[str]()
        for row in self._admitted([source], "stop", lambda *_: None):
            if not (keys := matcher.keys_for(row.task)):
                strangers.append(row.place)
            known += len(keys)
            for key in keys:
                self._give(key, row.task)
        if not known:
            raise InputError(f"{source.path} holds no task of this run. {_NEEDS}")
        if strangers:
            _log.warning(
                f"Rows that name no task of this run, or several: {len(strangers):,}. "
                f"The first is {strangers[0]}. {_NEEDS}"
            )

    def _give(self, key: str, row: Task) -> None:
        """Keeps only the other columns that corrections name, so the rest follow the source."""
        old = self.stored(key).task
        names = row.extra.keys() - _OF_A_TRACE
        if "trace_id" not in row.extra:  # or its `score` is the trace's, and not the task's
            names |= old.extra.keys()
        row = replace(row, extra=_among(row.extra, names))
        if self._verifiers.is_custom(row.task_type) and not row.verification_info:
            row = replace(row, verification_info=old.verification_info)
        if fixed := with_gold_of(old, row, self._verifiers):
            earlier = self._given.get(key, row)
            self._given[key] = replace(
                fixed,
                verification_info=row.verification_info,
                metadata=earlier.metadata | row.metadata,
                extra=earlier.extra | row.extra,
            )
            self._correct(self._given[key])

    def _correct(self, task: Task, whole: bool = False) -> None:
        """With `whole`, a column that `task` lacks is removed."""
        stored = self._ledger.tasks.get(task.key)
        base = self.changed.pop(task.key, stored).task
        if whole and self._verifiers.is_custom(task.task_type):
            base = task
        fixed = replace(stored.task, metadata=base.metadata, extra=base.extra)
        fixed = with_gold_of(fixed, task, self._verifiers) or fixed
        if _differ(fixed, stored.task):
            need = self._verifiers.for_family(task.task_type).need(fixed)
            self.changed[task.key] = replace(stored, task=fixed, need=need, corrected_at=time_now())

    def _admitted(
        self,
        sources: list[Source],
        on_bad_row: Literal["stop", "skip"],
        on_skip: Callable[[str, str], None],
    ) -> Iterator[Admitted]:
        """Yields the sources' tasks, without cleaning them again."""
        settings = TaskSettings(source=[*sources], on_bad_row=on_bad_row, remove_duplicates="none")
        return admit_tasks(settings, self._verifiers, on_skip, "remove the row")

    def _has(self, task: Task) -> bool:
        return self._ledger.tasks.has(task.key)


def _read_like(config: Config, path: str) -> Source:
    """Returns a file of corrections as a source. It may have the run's own names for columns."""
    names = {k: v for each in config.tasks.sources() for k, v in each.columns.items()}
    first = next(read_rows(path, ReadOptions(), list(names.values())), None) if names else None
    row = with_plain_names(first.values) if first else {}
    columns = {ours: theirs for ours, theirs in names.items() if look_up(row, theirs) is not ABSENT}
    return Source(path=path, task_type=config.tasks.task_type, columns=columns)


def _files_at_hand(settings: TaskSettings) -> list[Source]:
    """The sources that are local files. Hub data sets and pipes are not read again."""
    found = (source for source in settings.sources() if _is_at_hand(source.path))
    return [source.model_copy(update={"limit": None, "weight": None}) for source in found]


def _is_at_hand(path: str) -> bool:
    if path == STARTER or any(file.is_file() for file in local_files(path)):
        return True
    _log.info("%s is no file here, so its gold answers stay as the run has them.", path)
    return False


def with_gold_of(old: Task, new: Task, verifiers: Verifiers) -> Task | None:
    """`old` with the gold answer and tests of `new`, or None if that changes nothing.

    For a user's own verifier, these may be in `metadata` or any other column.
    """
    solution = new.gold_standard_solution or old.gold_standard_solution
    fixed = replace(
        old,
        task_type=new.task_type,
        verification_info=keeping_vote(old, new).verification_info,
        gold_standard_solution=solution,
    )
    if verifiers.is_custom(new.task_type):
        fixed = replace(fixed, metadata=old.metadata | new.metadata, extra=old.extra | new.extra)
    return fixed if _differ(fixed, old) else None


def _differ(one: Task, other: Task) -> bool:
    """Compares them as JSON, in which 1, 1.0 and true differ."""
    return digest(vars(one)) != digest(vars(other))


def _among(columns: dict[str, Any], names: Container[str]) -> dict[str, Any]:
    return {name: value for name, value in columns.items() if name in names}
