"""Finds the gold answers and tests that have been corrected since a run took in its tasks."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace

from tracemill.pipeline.config import Config, TaskSettings
from tracemill.pipeline.intake.tasks import admit_tasks
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.task_table import StoredTask
from tracemill.tasks.errors import InputError
from tracemill.tasks.sources import STARTER, local_files
from tracemill.tasks.task import Task, digest
from tracemill.verifiers.families import JUDGED
from tracemill.verifiers.registry import Verifiers

_log = logging.getLogger(__name__)
_FILE = "corrections.jsonl"


class Corrections:
    """The run's own task files count first, then what `--tasks` gave before, then `source`.

    What `--tasks` gives is kept in the folder, or the next regrade would undo it.
    """

    def __init__(
        self, config: Config, folder: RunFolder, ledger: Ledger, source: str | None
    ) -> None:
        self._folder, self._ledger, self._verifiers = folder, ledger, Verifiers(config.verify)
        self.changed: dict[str, StoredTask] = {}
        self._given = self._given_before()
        if own := _files_at_hand(config.tasks):
            for task in self._tasks_of_the_run(own):
                self._correct(task)
        for task in self._given.values():
            self._correct(task)
        if source:
            self._take(source)

    def task(self, key: str) -> Task:
        return (self.changed.get(key) or self._ledger.tasks.get(key)).task

    def save(self) -> None:
        if self._given:
            lines = (json.dumps(vars(task)) + "\n" for task in self._given.values())
            self._folder.write_text(_FILE, "".join(lines))
        with self._ledger.transaction():
            for stored in self.changed.values():
                self._ledger.tasks.put(stored)
        self._ledger.tasks.export(self._folder)

    def _take(self, source: str) -> None:
        known = 0
        for task in self._tasks_of_the_run(TaskSettings(source=[source], remove_duplicates="none")):
            known += 1
            if _check(task) != _check(self.task(task.key)):
                self._given[task.key] = task
                self._correct(task)
        if not known:
            raise InputError(
                f"{source} holds no task of this run. A corrected row needs the source, "
                "problem_id and prompt that it had."
            )

    def _correct(self, task: Task) -> None:
        stored = self._ledger.tasks.get(task.key)
        self.changed.pop(task.key, None)
        if _check(task) != _check(stored.task):
            mended = replace(
                stored.task,
                task_type=task.task_type,
                verification_info=task.verification_info,
                gold_standard_solution=task.gold_standard_solution
                or stored.task.gold_standard_solution,
            )
            need = self._verifiers.for_family(task.task_type).need(mended)
            self.changed[task.key] = replace(stored, task=mended, need=need)

    def _tasks_of_the_run(self, settings: TaskSettings) -> Iterator[Task]:
        admitted = admit_tasks(settings, self._verifiers, lambda *_: None, "remove the row")
        return (each.task for each in admitted if self._has(each.task))

    def _has(self, task: Task) -> bool:
        query = "SELECT 1 FROM tasks WHERE key = ?"
        return self._ledger.transaction().execute(query, (task.key,)).fetchone() is not None

    def _given_before(self) -> dict[str, Task]:
        path = self._folder.path / _FILE
        try:
            lines = path.read_bytes().splitlines() if path.exists() else []
            tasks = [Task(**json.loads(line)) for line in lines if line.strip()]
        except (ValueError, TypeError):
            raise InputError(f"{path} is damaged. Remove it, and give --tasks again.") from None
        return {task.key: task for task in tasks if self._has(task)}


def _files_at_hand(settings: TaskSettings) -> TaskSettings | None:
    """A Hub data set is not fetched again, and a pipe cannot be."""
    found = []
    for source in settings.sources():
        path = source.path
        if path == STARTER or any(file.is_file() for file in local_files(path)):
            found.append(source)
        else:
            _log.info("%s is no file here, so its gold answers stay as the run has them.", path)
    return settings.model_copy(update={"source": found}) if found else None


def _check(task: Task) -> str:
    """As JSON, in which 1, 1.0 and true differ."""
    reference = task.gold_standard_solution if task.task_type == JUDGED else None
    return digest(task.task_type, task.verification_info, reference)
