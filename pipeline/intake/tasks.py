"""Reads a config's tasks, and lets through those that a verifier can grade."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain

import tracemill
from tracemill.pipeline.intake.task_settings import TaskSettings
from tracemill.tasks.errors import BadTask, InputError
from tracemill.tasks.layouts import task_from_row
from tracemill.tasks.rows import ReadOptions
from tracemill.tasks.sources import read_rows, source_version
from tracemill.tasks.task import Task, digest
from tracemill.verifiers.registry import Verifiers
from tracemill.verifiers.settings import VerifierSettings


@dataclass(frozen=True)
class Admitted:
    task: Task
    origin: str
    need: str | None


def require_sources(settings: TaskSettings) -> None:
    """Refuses a missing file without reading a row, so before a run folder is made."""
    for source in settings.source:
        read_rows(source)


def fingerprint(settings: TaskSettings, verify: VerifierSettings) -> str | None:
    """While this stays the same, reading the sources again would give the same tasks."""
    versions = [source_version(source, settings.revision) for source in settings.source]
    if None in versions:
        return None
    return digest(tracemill.__version__, settings.model_dump(), verify.code.model_dump(), versions)


def admit_tasks(
    settings: TaskSettings,
    verifiers: Verifiers,
    on_skip: Callable[[str, str], None],
    skip_setting: str = "set tasks.on_bad_row: skip",
) -> Iterator[Admitted]:
    """`on_skip` gets the place and cause of each row left out."""
    hub = ReadOptions(settings.subset, settings.split, settings.revision)
    golds: dict[int, int] = {}  # as numbers, a million take half the memory
    for row in chain.from_iterable(read_rows(source, hub) for source in settings.source):
        try:
            if row.problem:
                raise BadTask(row.problem)
            task = task_from_row(row.values)
            verifier = verifiers.for_family(task.task_type)
            verifier.check(task)
            key, gold = int(task.key, 16), int(digest(task.task_type, task.verification_info), 16)
            if golds.get(key, gold) != gold:
                raise BadTask("an earlier row has this task with another answer. Remove one.")
        except BadTask as error:
            if settings.on_bad_row == "stop":
                cause = str(error).rstrip(".")
                raise InputError(f"{row.place}: {cause}, or {skip_setting}.") from None
            on_skip(row.place, str(error))
            continue
        if key in golds:
            on_skip(row.place, "it repeats an earlier row.")
            continue
        golds[key] = gold
        yield Admitted(task, row.origin, verifier.need(task))
        if len(golds) == settings.limit:
            return
    if not golds:
        raise InputError(f"{', '.join(settings.source)} holds no usable task. Add some.")
