"""One moment of each run, which stays readable while the run replaces or deletes its parts.

The files are held open. That needs no lock and no right to write, and leaves nothing behind if the
process is killed.
"""

import json
import logging
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from numpy.typing import NDArray

from tracemill.pipeline.gateway.registry import Registry
from tracemill.pipeline.open_files import allow_open_files
from tracemill.pipeline.release.held_file import HeldFile, gathered
from tracemill.pipeline.store.folder import RunFolder, find_run
from tracemill.pipeline.store.peeking import peek
from tracemill.pipeline.store.schema import TRACE_SCHEMA
from tracemill.tasks.errors import InputError, first_line

_log = logging.getLogger(__name__)

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Run:
    traces: list[HeldFile]
    rejected: list[HeldFile]
    revoking: list[str]
    """Revoked traces that the run has yet to move out of `traces/`."""
    tasks: HeldFile
    manifest: dict[str, Any]
    config: dict[str, Any]
    """It holds addresses and paths, which must not be published."""


def run_folders(names: Sequence[str | Path]) -> list[RunFolder]:
    return list({folder.path: folder for folder in map(find_run, names)}.values())


@contextmanager
def snapshot(folders: Sequence[RunFolder]) -> Iterator[list[Run]]:
    """The oldest run comes first, however they were named."""
    with ExitStack() as stack:
        yield sorted((_hold_run(folder, stack) for folder in folders), key=_age)


def _hold_run(folder: RunFolder, stack: ExitStack) -> Run:
    if folder.in_use():
        _log.info("%s is still running. Its traces so far are released.", folder.path)
    try:
        # In this order: a row is in rejected/ before the ledger or traces/ lets go of it.
        traces, revoking = _hold(folder.traces, stack), _revoking(folder)
        rejected = _hold(folder.rejected, stack)
        revoking += _written_by(traces, Registry(folder).shut_out())
        if not any(part.rows for part in traces):
            raise InputError(f"{folder.path} has no traces yet. Release it once it has some.")
        tasks = HeldFile(folder.tasks, stack.enter_context(pa.OSFile(str(folder.tasks))))
        config = dict(yaml.safe_load(folder.config.read_bytes()))
    except OSError as error:
        raise InputError(
            f"{folder.path} cannot be read: {first_line(error)}. "
            "Restore that file, or raise `ulimit -n` if too many are open."
        ) from None
    except InputError:
        raise
    except (yaml.YAMLError, TypeError, ValueError):
        raise InputError(
            f"{folder.config} is damaged. Resume the run, which writes it again."
        ) from None
    return Run(traces, rejected, revoking, tasks, folder.manifest(), config)


def _written_by(parts: list[HeldFile], banned: list[str]) -> list[str]:
    """A ban is saved before its traces are revoked, and the run may have stopped in between."""
    if not banned:
        return []
    found, columns = list[str](), ["trace_id", "worker", "segments", "tool_calls"]
    for table in (table for part in parts for table in part.read(columns, TRACE_SCHEMA)):
        segments = table["segments"].combine_chunks()
        spans = pc.is_in(segments.flatten().field("worker"), pa.array(banned))
        shared = table.take(segments.value_parent_indices().filter(spans))
        own = table.filter(pc.is_in(table["worker"], pa.array(banned)))
        turns = shared.filter(shared["tool_calls"].is_valid())
        found += {*own["trace_id"].to_pylist(), *turns["trace_id"].to_pylist()}
    return sorted(found)


def _revoking(folder: RunFolder) -> list[str]:
    if not folder.ledger.exists():
        return []
    query = "SELECT trace_id FROM traces WHERE stage != 'stored' AND stage = 'revoking'"
    try:
        return [name for (name,) in peek(folder, query)]
    except sqlite3.Error as error:
        _log.warning(
            "%s cannot be read (%s), so only the traces in rejected/ are known to be revoked.",
            *(folder.ledger, error),
        )
        return []


def _hold(place: Path, stack: ExitStack) -> list[HeldFile]:
    paths, held = sorted(place.glob("[!.]*.parquet")), []
    allow_open_files(len(paths))
    for path in paths:
        with suppress(FileNotFoundError):  # all of its rows were revoked just now
            held.append(HeldFile(path, stack.enter_context(pa.OSFile(str(path)))))
    return held


def _age(run: Run) -> tuple[int, str, list[int]]:
    columns = ["created_at", "trace_id"]
    first = next(batch for part in run.traces for batch in part.read(columns, TRACE_SCHEMA))
    began = first["created_at"].cast(pa.int64())[0].as_py() or 0
    content = json.dumps([first["trace_id"][0].as_py(), run.manifest], sort_keys=True)
    return began, content, [part.rows for part in run.traces]


def rows_at(
    runs: Sequence[Run], columns: Sequence[str], positions: Rows, types: pa.Schema = TRACE_SCHEMA
) -> Iterator[tuple[int, slice, pa.Table]]:
    """The traces at rising positions: each batch with its run, and its span of `positions`."""
    first = done = 0
    for number, run in enumerate(runs):
        for table in gathered(_taken(run.traces, columns, positions - first, types)):
            yield number, slice(done, done + len(table)), table
            done += len(table)
        first += sum(part.rows for part in run.traces)


def _taken(
    parts: Sequence[HeldFile], columns: Sequence[str], at: Rows, types: pa.Schema
) -> Iterator[pa.Table]:
    end = 0
    for part in parts:
        start, end = end, end + part.rows
        if at.searchsorted(start) == at.searchsorted(end):
            continue
        for table in part.read(columns, types):
            rows = at[at.searchsorted(start) : at.searchsorted(start + len(table))] - start
            start += len(table)
            if len(rows):
                yield table if len(rows) == len(table) else table.take(rows)
