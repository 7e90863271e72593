"""Moves finished traces from the ledger into Parquet parts, so that no crash loses or doubles one.

A part's name and traces are recorded, the file is written elsewhere, synced and renamed, and only
then are the payloads dropped. Every step can be taken again.
"""

import json
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tracemill.pipeline.config import StoreSettings
from tracemill.pipeline.store.database import rebuild_advice
from tracemill.pipeline.store.folder import FORMAT, RunFolder
from tracemill.pipeline.store.ledger import REJECTED, Ledger
from tracemill.pipeline.store.part_file import new_part_names, writing_part
from tracemill.pipeline.store.revocation import move_revoked
from tracemill.pipeline.store.schema import TRACE_SCHEMA
from tracemill.tasks.errors import InputError, first_line

MB = 2**20
_ROW_GROUP_BYTES = 16 * MB


class PartWriter:
    def __init__(
        self,
        folder: RunFolder,
        ledger: Ledger,
        settings: StoreSettings,
        metadata: Callable[[], Mapping[str, Any]],
    ) -> None:
        self._folder, self._ledger, self._settings = folder, ledger, settings
        self._metadata = metadata
        self._waiting_since: float | None = None

    def flush_if_due(self, now: float) -> None:
        if self._ledger.bytes_at["revoking"]:
            # One part at a time, so that workers are served in between.
            move_revoked(self._folder, self._ledger)
            return
        ready = self._ledger.bytes_at["ready"]
        if not ready:
            return
        if self._waiting_since is None:
            self._waiting_since = now
        # Waiting for a full part must not be what holds up leasing.
        enough = min(self._settings.part_mb, self._settings.backlog_mb / 2) * MB
        if ready >= enough or now - self._waiting_since >= self._settings.flush_seconds:
            self.flush()

    def flush(self) -> None:
        """Writes every finished trace, and any part that a crash left unwritten."""
        # Revoked rows leave first, or a slot would have two rows in traces/.
        while move_revoked(self._folder, self._ledger):
            pass
        ready, names = self._ledger.waiting("ready"), new_part_names(self._ledger.parts())
        with self._ledger.transaction():
            for place, rejected in ((self._folder.traces, False), (self._folder.rejected, True)):
                traces = [trace for trace in ready if (trace["audit"] in REJECTED) == rejected]
                # A part is due once it is full, so a little more than that must still fit.
                for part in _split(traces, 1.25 * self._settings.part_mb * MB):
                    name = f"{place.name}/{next(names)}"
                    self._ledger.begin_part(name, [trace["id"] for trace in part])
        pending: dict[str, list[sqlite3.Row]] = {}
        for trace in self._ledger.waiting("flushing"):
            pending.setdefault(trace["part"], []).append(trace)
        for name, part in pending.items():
            self._write(name, part)
            with self._ledger.transaction():
                self._ledger.finish_part(name, [trace["id"] for trace in part])
        self._waiting_since = None

    def _write(self, name: str, traces: Sequence[sqlite3.Row]) -> None:
        metadata = json.dumps({"format": FORMAT, **self._metadata()})
        schema = TRACE_SCHEMA.with_metadata({"tracemill": metadata})
        with writing_part(self._folder, name, schema) as writer:
            for group in _split(traces, _ROW_GROUP_BYTES):
                rows = [self._ledger.row(trace["id"]) for trace in group]
                for row in rows:
                    row["messages"].append({"role": "assistant", "content": row["response"]})
                writer.write_table(pa.Table.from_pylist(rows, schema))


def _split(traces: Sequence[sqlite3.Row], most_bytes: float) -> Iterator[list[sqlite3.Row]]:
    group, size = [], 0
    for trace in traces:
        group.append(trace)
        size += trace["bytes"]
        if size >= most_bytes:
            yield group
            group, size = [], 0
    if group:
        yield group


def reconcile(folder: RunFolder, ledger: Ledger) -> None:
    """Rebuilds a missing ledger from the folder, and refuses one that disagrees with it."""
    found = {
        f"{place.name}/{path.name}"
        for place in (folder.traces, folder.rejected)
        for path in place.glob(f"part-{'[0-9]' * 6}*.parquet")
        if path.stem.removeprefix("part-").isdecimal()
    }
    if found and not ledger.tasks.count():
        _rebuild(folder, ledger, sorted(found))
    known, advice = ledger.parts(), rebuild_advice(folder.ledger)
    for name in sorted(found - known.keys()):
        raise InputError(f"{folder.ledger} does not know {name}. {advice}")
    for name, state in known.items():
        if state == "written" and name not in found:
            raise InputError(
                f"{folder.path / name} is missing. Put it back. Or, to generate it again: {advice}"
            )


def _rebuild(folder: RunFolder, ledger: Ledger, names: Sequence[str]) -> None:
    path = folder.tasks
    try:
        with ledger.transaction():
            ledger.tasks.restore(folder)
            for name in names:
                path = folder.path / name
                ledger.restore_part(name, _outlines(path))
    except (OSError, pa.ArrowException, sqlite3.IntegrityError) as error:
        raise InputError(
            f"The ledger cannot be rebuilt from {path}: {first_line(error)}. Restore that file."
        ) from None
    ledger.recount()


def _outlines(path: Path) -> Iterator[dict[str, Any]]:
    wanted = ["trace_id", "worker", "audit", "status"]
    for batch in pq.ParquetFile(path).iter_batches(1024, columns=[*wanted, "output_ids"]):
        tokens = pc.list_value_length(batch["output_ids"])
        yield from batch.select(wanted).append_column("tokens", tokens).to_pylist()
