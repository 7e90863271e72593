"""The state of each part, and the moves of traces from the ledger into parts."""

import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tracemill.pipeline.store.ledger.counter import LedgerCounter
from tracemill.pipeline.store.ledger.slots import SlotTable
from tracemill.pipeline.store.ledger.trace_rows import TraceRows
from tracemill.pipeline.store.ledger.turns import Turns
from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.trace import (
    REJECTED,
    TraceEntry,
    TraceState,
    cut_at,
)
from tracemill.pipeline.trace.worker_names import is_contributor


class PartTable:
    def __init__(self, database: sqlite3.Connection, counter: LedgerCounter) -> None:
        self._db, self._counter = database, counter
        self._rows = TraceRows(database)
        self._slots = SlotTable(database, counter.counts)
        self._turns = Turns(database)

    def states(self) -> dict[str, str]:
        """Returns each part's path within the run, and its state."""
        return dict(self._db.execute("SELECT * FROM parts"))

    def mark(self, name: str, state: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO parts VALUES (?, ?)", (name, state))

    def forget(self, name: str) -> None:
        self._db.execute("DELETE FROM parts WHERE name = ?", (name,))

    def begin(self, name: str, traces: Sequence[TraceEntry]) -> None:
        self.mark(name, "begun")
        self._db.executemany(
            "UPDATE traces SET stage = 'flushing', part = ? WHERE id = ?",
            [(name, trace.number) for trace in traces],
        )
        self._counter.recount_bytes()

    def finish(self, name: str, traces: Sequence[TraceEntry]) -> None:
        numbers = [(trace.number,) for trace in traces]
        self._db.executemany("DELETE FROM payloads WHERE trace = ?", numbers)
        self._db.executemany("DELETE FROM columns WHERE trace = ?", numbers)
        self._db.executemany(
            "UPDATE traces SET stage = 'stored', bytes = 0, part = ? WHERE id = ?",
            [(name, trace.number) for trace in traces],
        )
        self.mark(name, "written")
        self._counter.recount_bytes()

    def restore(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        """Takes in a part that is already on disk, when the ledger is rebuilt."""
        self.mark(name, "written")
        for row in rows:
            if self._rows.select("trace_id = ? AND audit = 'revoked'", row["trace_id"]):
                self.mark(name, "stale")  # a crash left the row in rejected/ and here
                continue
            slot = Slot.of_trace(row["trace_id"])
            self._slots.restore(slot, row["audit"] in REJECTED)
            *earlier, last = row["segments"]
            tokens = last["tokens"]
            if not (row["tool_calls"] or row.get("episode")):
                # The earlier segments were cut off, and count as its own.
                tokens += sum(each["tokens"] for each in earlier)
                earlier = [e | {"tokens": 0} for e in earlier if is_contributor(e["worker"])]
            number = self._rows.insert(
                slot,
                **{
                    column: row[column] for column in ("worker", "audit", "status", "prompt_tokens")
                },
                stage=TraceState.STORED,
                tokens=tokens,
                cut_at=cut_at(row["finish_reason"], row["sampling"]),
                part=name,
            )
            if earlier and row["audit"] not in REJECTED:
                self._turns.restore(slot, number, earlier)
