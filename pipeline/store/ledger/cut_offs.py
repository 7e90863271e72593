"""Finds the traces that a token budget cut off, and puts continuations in their place."""

import sqlite3

from tracemill.pipeline.store.ledger.counter import LedgerCounter
from tracemill.pipeline.store.ledger.slots import SlotTable
from tracemill.pipeline.store.ledger.trace_rows import CURRENT, NOT_WITHDRAWN, STANDING, TraceRows
from tracemill.pipeline.store.ledger.turns import Turns
from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.trace import (
    IN_A_LOOP,
    TraceEntry,
)
from tracemill.pipeline.trace.worker_names import is_contributor


class CutOffTraces:
    def __init__(self, database: sqlite3.Connection, counter: LedgerCounter) -> None:
        self._db, self._counter = database, counter
        self._rows = TraceRows(database)
        self._slots = SlotTable(database, counter.counts)
        self._turns = Turns(database)

    def continuable(self, model: str, max_tokens: int, context: int) -> list[TraceEntry]:
        """Returns the stored traces that ran into a smaller budget, and have room to go on."""
        condition = (
            "model = ? AND cut_at < ? AND cut_at + prompt_tokens < ? AND stage = 'stored' AND "
            f"{CURRENT} AND {NOT_WITHDRAWN}"
        )
        return self._rows.select(condition, model, max_tokens, context)

    def outermost(self, model: str) -> list[tuple[int, int]]:
        """Returns the least and the greatest budget that cut off a trace, with its prompt size."""
        query = (
            "SELECT cut_at, prompt_tokens FROM traces INDEXED BY cut_off WHERE model = ? "
            f"AND cut_at < {IN_A_LOOP} AND {STANDING} ORDER BY cut_at {{}} LIMIT 1"
        )
        rows = (self._db.execute(query.format(way), (model,)).fetchone() for way in ("ASC", "DESC"))
        return [(row[0], row[1]) for row in rows if row]

    def reopen(self, trace: TraceEntry) -> None:
        """Opens a stored trace's slot for its continuation."""
        self._slots.reopen(trace.slot)
        self._db.execute("UPDATE traces SET continued = 1 WHERE id = ?", (trace.number,))

    def being_continued(self, slot: Slot) -> TraceEntry | None:
        found = self._rows.select("trace_id BETWEEN ? AND ? AND continued", *slot.trace_id_range)
        return next(iter(found), None)

    def supersede(self, old: TraceEntry, continuation: int) -> None:
        """Forgets a trace that was cut off. Its tokens become its continuation's."""
        self._counter.uncount_cut_off(old)
        self._db.execute("DELETE FROM traces WHERE id = ?", (old.number,))
        self._db.execute(
            "UPDATE traces SET tokens = tokens + ?, continues = NULL WHERE id = ?",
            (old.tokens, continuation),
        )
        self._turns.hand_over(old.number, continuation)
        if is_contributor(old.worker):
            self._turns.restore(old.slot, continuation, [{"worker": old.worker, "tokens": 0}])
        self._counter.counts[old.model]["generated"] -= 1
        self._counter.count(old.model, old.audit, old.status, -1)
