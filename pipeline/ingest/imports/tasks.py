"""Finds the run's task for each imported row. A row that repeats a task is one of its samples."""

import logging
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.config.tasks import Source
from tracemill.pipeline.ingest.admitted import Admitted
from tracemill.pipeline.ingest.cleaning import Cleaner, Report
from tracemill.pipeline.ingest.corrections import with_gold_of
from tracemill.pipeline.ingest.same_answer import same_answer
from tracemill.pipeline.ingest.selection import Filter
from tracemill.pipeline.ingest.source_reader import SourceReader
from tracemill.pipeline.ingest.withdrawal import REMOVED
from tracemill.pipeline.store.corrections import read_corrections
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.tasks import StoredTask, TaskTable
from tracemill.pipeline.trace.schema import TRACE_SCHEMA
from tracemill.tasks.cleaning.duplicates import Duplicates
from tracemill.tasks.cleaning.findings import RowFinding
from tracemill.tasks.errors import Contradiction
from tracemill.tasks.instructions import user_message
from tracemill.tasks.layouts.traces import TRACE_COLUMNS
from tracemill.tasks.sources.rows import PlacedRow
from tracemill.tasks.task import Task, digest
from tracemill.tasks.voting import is_voted_on, with_open_vote
from tracemill.verifiers.families.catalog import UNCHECKED
from tracemill.verifiers.registry import Verifiers

_log = logging.getLogger(__name__)
_NO_GOLD, _VOTED, _GIVEN = range(3)
_OF_A_TRACE = TRACE_COLUMNS.union(TRACE_SCHEMA.names)


class TaskIntake:
    """Cleans each task once, together with those that the run already has."""

    def __init__(
        self, config: Config, source: Source, folder: RunFolder, tasks: TaskTable, flag: Report
    ) -> None:
        self._config, self._source, self._tasks, self._flag = config, source, tasks, flag
        self._identity, self.where = source.identity(), Filter(source.where)
        self._verifiers, self._corrections = Verifiers(config.verify), read_corrections(folder)
        self._findings: list[RowFinding] = []
        settings = config.tasks.model_copy(update={"on_bad_row": "skip"})
        self._cleaner = Cleaner(settings, self._verifiers, self._findings.append, "")
        self._key_at: dict[str | None, str] = {}
        self._fates: dict[str, str | RowFinding] = {}
        self._extras: dict[str, str] = {}
        self._unmet = tasks.keys()
        self._withdrawn: dict[str, RowFinding] = {}
        self.newly_withdrawn = 0
        for each in self._stored():
            self._key_at[each.place] = key = each.task.key
            self._findings.clear()
            if not self._cleaner.keeps(each) and self._findings[-1].kind in REMOVED:
                self._withdrawn[key] = self._findings[-1]

    def _stored(self) -> Iterator[Admitted]:
        for key in sorted(self._tasks.keys(), key=self._tasks.number):
            stored = self._tasks.get(key)
            task = with_open_vote(stored.task) if is_voted_on(stored.task) else stored.task
            yield Admitted(task, stored.origin, stored.need, f"the run's task {key}")

    def withdraw(self) -> None:
        """Withdraws the run's tasks that cleaning now removes, once the source has been read."""
        reasons = {key: REMOVED[each.kind] for key, each in self._withdrawn.items()}
        reasons = dict.fromkeys(self._disputed(), REMOVED["conflicting_answer"]) | reasons
        self.newly_withdrawn = len(reasons.keys() - self._tasks.withdrawn().keys())
        if new := self.newly_withdrawn:
            _log.warning(f"Tasks withdrawn: {new:,}. Their traces are kept, but not released.")
        self._tasks.withdraw(reasons)

    def _disputed(self) -> list[str]:
        """Compares the tasks afresh, since this import may have corrected an answer."""
        if not self._cleaner.disputes:
            return []
        with closing(Duplicates("exact", 1, partial(same_answer, self._verifiers))) as seen:
            for each in self._stored():
                with suppress(Contradiction):
                    seen.check(each.task, each.place)
            return [e.task.key for e in self._stored() if seen.disputes.reason(e.task, e.place)]

    def read(self, row: PlacedRow) -> Admitted | RowFinding:
        found = self._cleaner.read(row, SourceReader(self._source), self.where, self._identity)
        if isinstance(found, Admitted) and found.task.extra:
            extra = {k: v for k, v in found.task.extra.items() if k not in _OF_A_TRACE}
            found = replace(found, task=replace(found.task, extra=extra))
        if isinstance(found, Admitted) and self._corrections:
            given = self._corrections.get(found.task.key)
            if task := given and with_gold_of(found.task, given, self._verifiers):
                need = self._verifiers.for_family(task.task_type).need(task)
                return replace(found, task=task, need=need)
        return found

    def has(self, task: Task) -> bool:
        return self._tasks.has(task.key)

    def admit(self, each: Admitted) -> str | RowFinding:
        """Returns the key of the task that the row's traces belong to, or why they are left out."""
        task = each.task
        key = task.key
        mark = digest(key, task.task_type, task.verification_info)
        if mark not in self._fates:
            self._fates[mark] = self._decide(each, key)
        fate = self._fates[mark]
        if fate == key and task.extra:
            self._keep_shared_columns(task)
        return fate if isinstance(fate, str) else replace(fate, place=each.place)

    def _keep_shared_columns(self, task: Task) -> None:
        """Takes from the task any column in which its rows differ, since that is a trace's."""
        mark = digest(task.extra)
        if self._extras.setdefault(task.key, mark) != mark:
            stored = self._tasks.get(task.key)
            shared = {k: v for k, v in stored.task.extra.items() if task.extra.get(k, v) == v}
            self._tasks.put(replace(stored, task=replace(stored.task, extra=shared)))

    def _decide(self, each: Admitted, key: str) -> str | RowFinding:
        if key in self._withdrawn:
            return self._withdrawn[key]
        if self._tasks.has(key):
            is_first = key in self._unmet
            self._unmet.discard(key)
            new, old = _strength(each.task), _strength(self._tasks.get(key).task)
            # A source may correct its own gold answers. Another's that differ are bad rows.
            is_own = is_first and self._tasks.source_id(key) == self._identity
            if new > old or (new == old == _GIVEN and is_own):
                return self._put(each, key)
            if new < _GIVEN:
                return key
        self._findings.clear()
        if not self._cleaner.keeps(each):
            finding = self._findings[-1]
            return self._key_at.get(finding.match, finding) if _repeats(finding) else finding
        for finding in self._findings:
            self._flag(finding)
        self._key_at[each.place] = key
        return self._put(each, key)

    def _put(self, each: Admitted, key: str) -> str:
        message = user_message(each.task, self._config.prompt.instructions)
        self._tasks.put(StoredTask(each.task, each.origin, each.need, message), self._identity)
        return key

    def close(self) -> None:
        self._cleaner.close()


def _repeats(finding: RowFinding) -> bool:
    """Whether the row is the earlier task. One that asks in other words must have its id too."""
    has_its_id = finding.match_id == finding.problem_id
    return finding.kind == "duplicate" or (finding.kind == "near_duplicate" and has_its_id)


def _strength(task: Task) -> int:
    return _NO_GOLD if task.task_type in UNCHECKED else _VOTED if is_voted_on(task) else _GIVEN
