"""Moves finished traces from the ledger into Parquet parts, so that no crash loses or doubles one.

A part's name and traces are recorded, the file is written elsewhere, synced and renamed, and only
then are the payloads dropped. Every step can be taken again.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import pyarrow as pa

from tracemill.pipeline.config.store import StoreSettings
from tracemill.pipeline.store.folder import FORMAT, RunFolder
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.parts.arrays import table_of
from tracemill.pipeline.store.parts.file import (
    by_part,
    new_part_names,
    rewrite_part,
    upgrade_parts,
    writing_part,
)
from tracemill.pipeline.store.parts.revocation import move_revoked
from tracemill.pipeline.trace.schema import schema_for
from tracemill.pipeline.trace.slot import Place, Slot
from tracemill.pipeline.trace.trace import TraceEntry, TraceState
from tracemill.verifiers.ordered_map import in_order

MB = 2**20
METADATA = "metadata"
"""The note with which a release describes traces that are not yet in a part."""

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
        self._note_metadata()

    def _note_metadata(self) -> None:
        with self._ledger.transaction():
            self._ledger.notes.set(METADATA, {"format": FORMAT, **self._metadata()})

    def upgrade(self) -> None:
        upgrade_parts(self._folder, self._schema())

    def flush_if_due(self, now: float) -> None:
        if self._ledger.bytes_at[TraceState.REVOKING]:
            # One part at a time, so that workers are served in between.
            move_revoked(self._folder, self._ledger, most_parts=1)
            return
        ready = self._ledger.bytes_at[TraceState.READY]
        if not ready:
            return
        if self._waiting_since is None:
            self._waiting_since = now
            self._note_metadata()
        # Waiting for a full part must not be what holds up leasing.
        enough = min(self._settings.part_mb, self._settings.backlog_mb / 2) * MB
        if ready >= enough or now - self._waiting_since >= self._settings.flush_seconds:
            self.flush()

    def flush(self) -> None:
        """Writes every finished trace, and any part that a crash left unwritten."""
        # Revoked rows leave first, or a slot would have two rows in traces/.
        move_revoked(self._folder, self._ledger)
        ready = self._ledger.waiting(TraceState.READY)
        if continuations := [each for each in ready if each.continues and not each.rejected]:
            self._replace_cut_off(continuations)
            ready = self._ledger.waiting(TraceState.READY)
        self._begin_parts(ready)
        for name, traces in by_part(self._ledger.waiting(TraceState.FLUSHING)).items():
            self._write(name, traces)
        move_revoked(self._folder, self._ledger)
        self._waiting_since = None

    def _begin_parts(self, ready: Sequence[TraceEntry]) -> None:
        names = new_part_names(self._ledger.parts.states())
        with self._ledger.transaction():
            for place, rejected in ((self._folder.traces, False), (self._folder.rejected, True)):
                traces = [trace for trace in ready if trace.rejected == rejected]
                # A part is due once it is full, so a little more than that must still fit.
                for part in _split(traces, 1.25 * self._settings.part_mb * MB):
                    self._ledger.parts.begin(f"{place.name}/{next(names)}", part)

    def _write(self, name: str, traces: Sequence[TraceEntry]) -> None:
        schema = self._schema()
        with writing_part(self._folder, name, schema) as writer, ThreadPoolExecutor(1) as thread:
            # One row group is compressed while the next is read from the ledger.
            groups = row_groups(self._ledger, traces, schema)
            for _ in in_order((thread.submit(writer.write_table, each) for each in groups), 1):
                pass
        # A ban may have come between a crash and now.
        late = [trace.number for trace in traces if trace.rejected and name.startswith("traces/")]
        reasons = {number: self._ledger.changes(number)["audit_reason"] for number in late}
        with self._ledger.transaction():
            self._ledger.parts.finish(name, traces)
            for number, reason in reasons.items():
                self._ledger.revoke(number, reason)

    def _replace_cut_off(self, continuations: Sequence[TraceEntry]) -> None:
        """Puts each in its old row's part, so that one rename both removes and adds."""
        ledger, schema = self._ledger, self._schema()
        parts: dict[str, dict[TraceEntry, TraceEntry]] = defaultdict(dict)
        with ledger.transaction():
            for new in continuations:
                old = ledger.entry(new.continues or 0)
                parts[old.part][old] = new
                kept_some = len(ledger.load(new.number).segments) > 1
                if kept_some and (old.audit, new.audit) == ("vouched", "passed"):
                    partly = {"audit": "vouched", "audit_reason": "its last segment passed"}
                    ledger.update(new.number, partly)
        for name, replaced in parts.items():
            by_slot = {new.slot.place: new for new in replaced.values()}
            rewrite_part(self._folder, name, partial(_with_rows, ledger, by_slot), schema)
            with ledger.transaction():
                for old, new in replaced.items():
                    ledger.cut_offs.supersede(old, new.number)
                ledger.parts.finish(name, list(replaced.values()))

    def _schema(self) -> pa.Schema:
        metadata = {"format": FORMAT, **self._metadata()}
        schema = schema_for(metadata.get("models", {}))
        return schema.with_metadata({"tracemill": json.dumps(metadata)})


def row_groups(
    ledger: Ledger, traces: Sequence[TraceEntry], schema: pa.Schema
) -> Iterator[pa.Table]:
    """Reads finished traces from the ledger, as tables of a bounded size."""
    return (_table(ledger, group, schema) for group in _split(traces, _ROW_GROUP_BYTES))


def _table(ledger: Ledger, traces: Iterable[TraceEntry], schema: pa.Schema) -> pa.Table:
    return table_of([ledger.load(trace.number).as_row() for trace in traces], schema)


def _with_rows(ledger: Ledger, by_slot: Mapping[Place, TraceEntry], group: pa.Table) -> pa.Table:
    """Replaces rows by their slot, so doing this twice changes nothing."""
    places = [Slot.of_trace(each).place for each in group["trace_id"].to_pylist()]
    new = _table(ledger, (by_slot[place] for place in places if place in by_slot), group.schema)
    return pa.concat_tables([group.filter([place not in by_slot for place in places]), new])


def _split(traces: Sequence[TraceEntry], most_bytes: float) -> Iterator[list[TraceEntry]]:
    group, size = [], 0
    for trace in traces:
        group.append(trace)
        size += trace.size
        if size >= most_bytes:
            yield group
            group, size = [], 0
    if group:
        yield group
