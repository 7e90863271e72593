"""One moment of each run, which stays readable while the run replaces or deletes its parts."""

import json
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import yaml

from tracemill.pipeline.config.load import parse_yaml
from tracemill.pipeline.open_files import allow_open_files
from tracemill.pipeline.store.corrections import read_corrections
from tracemill.pipeline.store.folder import RunFolder, find_run
from tracemill.pipeline.store.held_traces import HeldTraces, hold_traces
from tracemill.pipeline.store.ledger.tasks import COLUMNS
from tracemill.pipeline.store.parts.arrays import Rows, flat_field, split_rows
from tracemill.pipeline.store.parts.read import Part, batches_of
from tracemill.pipeline.store.question_yield import QuestionYield, read_yield
from tracemill.pipeline.store.registry import Registry
from tracemill.pipeline.trace.group_names import parties_to
from tracemill.pipeline.trace.worker_names import key_of
from tracemill.tasks.errors import InputError, first_line

_log = logging.getLogger(__name__)
_TASK_SCHEMA = pa.schema(dict.fromkeys(COLUMNS, pa.string()))
_SMALLEST_BATCH = 4 * 2**20
_KIND = re.compile(rb'"kind":\s*"(\w+)"')


@dataclass(frozen=True, kw_only=True)
class RunSnapshot(HeldTraces):
    tasks: Part
    manifest: dict[str, Any]
    config: dict[str, Any]
    """It holds addresses and paths, which must not be published."""
    corrections: list[str]
    """The keys of the tasks that `regrade --tasks` has corrected."""
    skipped: dict[str, int]
    """By kind, the rows of its sources that did not become tasks."""
    questions: QuestionYield | None = None
    """If a model wrote its tasks."""

    @property
    def began(self) -> int:
        """When its first trace was written, in milliseconds."""
        return int(_first_trace(self)["created_at"].cast(pa.int64())[0].as_py() or 0)


def run_folders(names: Sequence[str | Path]) -> list[RunFolder]:
    return list({folder.path: folder for folder in map(find_run, names)}.values())


def open_tasks(folder: RunFolder) -> Part:
    return Part(folder.tasks, _TASK_SCHEMA).require(COLUMNS)


@contextmanager
def snapshot(folders: Sequence[RunFolder]) -> Iterator[list[RunSnapshot]]:
    """Holds the runs' files open. The oldest run comes first, however they were named."""
    with ExitStack() as stack:
        # A key that one run has banned is banned in all, under any name.
        registries = list(map(Registry, folders))
        keys = {key_of(name) for each in registries for name in each.shut_out()}
        workers = {entry.worker for each in registries for entry in each.entries.values()}
        banned = sorted(name for name in workers if key_of(name) in keys)
        yield sorted((_hold_run(folder, banned, stack) for folder in folders), key=_age)


def _hold_run(folder: RunFolder, banned: list[str], stack: ExitStack) -> RunSnapshot:
    if folder.in_use():
        _log.info("%s is still running. Its traces so far are released.", folder.path)
    try:
        allow_open_files(len(folder.parts()))
        held = hold_traces(folder, stack)
        if not any(part.rows for part in held.traces):
            raise InputError(f"{folder.path} has no traces yet. Release it once it has some.")
        held.revoking.extend(_written_by(held.traces, banned))
        return RunSnapshot(
            **vars(held),
            tasks=stack.enter_context(open_tasks(folder)),
            manifest=folder.manifest(),
            config=_config(folder),
            corrections=list(read_corrections(folder)),
            skipped=_skipped(folder),
            questions=read_yield(folder),
        )
    except OSError as error:
        raise InputError(
            f"{folder.path} cannot be read: {first_line(error)}. "
            "Restore that file, or raise `ulimit -n` if too many are open."
        ) from None


def _config(folder: RunFolder) -> dict[str, Any]:
    try:
        return dict(parse_yaml(folder.config.read_text("utf-8-sig")))
    except (yaml.YAMLError, TypeError, ValueError):
        raise InputError(
            f"{folder.config} is damaged. Resume the run, which writes it again."
        ) from None


def _skipped(folder: RunFolder) -> dict[str, int]:
    if not (path := folder.path / "skipped.jsonl").exists():
        return dict(sorted(folder.manifest().get("skipped", {}).items()))
    kinds = Counter[str]()
    with path.open("rb") as lines:
        for line in filter(bytes.strip, lines):
            if not (found := _KIND.search(line)):
                raise InputError(f"{path} is damaged, and the card counts its lines. Restore it.")
            kinds[found[1].decode()] += 1
    return dict(sorted(kinds.items()))


def _written_by(parts: list[Part], banned: list[str]) -> Iterator[str]:
    """Yields the ids of banned workers' traces, which a run that stopped may not have revoked."""
    for table in batches_of(parts if banned else (), ["trace_id", "worker", "segments"]):
        ids, segments = table["trace_id"], table["segments"]
        workers = flat_field(segments, "worker")
        names = pc.unique(workers).drop_null().to_pylist()
        shut_out = pa.array(banned + [n for n in names if set(parties_to(n)) & set(banned)])
        spans = pc.is_in(workers, shut_out)
        yield from ids.take(pc.list_parent_indices(segments).filter(spans)).to_pylist()
        yield from ids.filter(pc.is_in(table["worker"], shut_out)).to_pylist()


def _first_trace(run: RunSnapshot) -> pa.Table:
    return next(batches_of(run.traces, ["created_at", "trace_id"]))[:1]


def _age(run: RunSnapshot) -> tuple[int, str, list[int]]:
    content = json.dumps([_first_trace(run)["trace_id"][0].as_py(), run.manifest], sort_keys=True)
    return run.began, content, [part.rows for part in run.traces]


def rows_at(
    runs: Sequence[HeldTraces], columns: Sequence[str], positions: Rows
) -> Iterator[tuple[int, slice, pa.Table]]:
    """Yields the traces at ascending positions: each batch with its run and span of `positions`."""
    first = done = 0
    for number, run in enumerate(runs):
        sizes = [part.rows for part in run.traces]
        tables = (
            table
            for index, start, rows in split_rows(positions - first, sizes)
            for _, table in run.traces[index].take(rows - start, columns)
        )
        for table in gathered(tables):
            yield number, slice(done, done + len(table)), table
            done += len(table)
        first += sum(sizes)


def gathered(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Joins small tables, since a slow run has a few rows in each of thousands of parts."""
    waiting, size = [], 0
    for table in tables:
        waiting.append(table)
        size += table.nbytes
        if size >= _SMALLEST_BATCH:
            yield pa.concat_tables(waiting)
            waiting, size = [], 0
    if waiting:
        yield pa.concat_tables(waiting)
