"""The ledger: which slots are filled, and every trace that is not yet in a part.

Changes count once the caller's `transaction` ends, and are then durable.
"""

import secrets
import sqlite3
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from tracemill.pipeline.store.ledger import fast_json
from tracemill.pipeline.store.ledger.contributions import OF_CONTRIBUTOR, Contributions
from tracemill.pipeline.store.ledger.counter import LedgerCounter
from tracemill.pipeline.store.ledger.cut_offs import CutOffTraces
from tracemill.pipeline.store.ledger.group_traces import GroupTraces
from tracemill.pipeline.store.ledger.notes import Notes
from tracemill.pipeline.store.ledger.parts import PartTable
from tracemill.pipeline.store.ledger.slots import SlotTable
from tracemill.pipeline.store.ledger.tasks import TaskTable
from tracemill.pipeline.store.ledger.trace_rows import (
    CURRENT,
    IN_STATE,
    NOT_WITHDRAWN,
    STANDING,
    TraceRows,
)
from tracemill.pipeline.store.ledger.turns import HeldTurn, PartialTrace, Turns
from tracemill.pipeline.trace.packed_ids import pack, unpack
from tracemill.pipeline.trace.trace import (
    LOOPED,
    REJECTED,
    Trace,
    TraceEntry,
    TraceState,
    cut_at,
)
from tracemill.pipeline.trace.worker_names import is_contributor

_PAYLOAD = ("input_ids", "output_ids", "proof")


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        self._rows = TraceRows(database)
        self.counter = LedgerCounter(database)
        self.counts = self.counter.counts
        """For each model: slots by state, traces by `audit:` and `status:`, and totals."""
        self.bytes_at = self.counter.bytes_at
        """The bytes of the traces in each state."""
        self.tasks = TaskTable(database)
        self.notes = Notes(database)
        self.slots = SlotTable(database, self.counts)
        self.contributions = Contributions(database)
        self.group_traces = GroupTraces(database)
        self.turns = Turns(database)
        self.parts = PartTable(database, self.counter)
        self.cut_offs = CutOffTraces(database, self.counter)
        self.recount()

    def transaction(self) -> AbstractContextManager[object]:
        return self._db

    def rollback(self) -> None:
        self._db.rollback()

    def audit_secret(self) -> bytes:
        if not self.notes.get("audit secret"):
            with self._db:
                self.notes.set("audit secret", secrets.token_hex(32))
        return bytes.fromhex(self.notes.get("audit secret"))

    def forget_tasks(self) -> None:
        for table in ("slots", "tasks", "task_sources", "withdrawn", "corrected"):
            self._db.execute(f"DELETE FROM {table}")
        self._db.execute("DELETE FROM notes WHERE name LIKE 'slots of %' OR name = 'tools'")
        self.counts.clear()

    def recount(self) -> None:
        self.counter.recount()
        self.contributions.recount()

    def total(self, *names: str) -> int:
        """Adds up these counts over all models."""
        return sum(counts[name] for counts in self.counts.values() for name in names)

    def has_traces(self, task: str = "") -> bool:
        """Whether the run, or one task of it, has any trace."""
        query = "SELECT 1 FROM traces WHERE trace_id BETWEEN ? AND ? LIMIT 1"
        return self._db.execute(query, (task, f"{task}~")).fetchone() is not None

    # Finding traces

    def last_number(self) -> int:
        return self._rows.last_number()

    def entry(self, number: int) -> TraceEntry:
        return self._rows.select("id = ?", number)[0]

    def find(self, number: int) -> TraceEntry | None:
        """None if a continuation has taken its place."""
        return next(iter(self._rows.select("id = ?", number)), None)

    def named(self, trace_id: str) -> TraceEntry | None:
        return next(iter(self._rows.select("trace_id = ?", trace_id)), None)

    def waiting(self, *states: TraceState) -> list[TraceEntry]:
        query = f"{IN_STATE} ORDER BY id"
        return [entry for state in states for entry in self._rows.select(query, state)]

    def written_by(self, worker: str) -> list[TraceEntry]:
        """Returns the worker's traces that have not been rejected."""
        whose = OF_CONTRIBUTOR if is_contributor(worker) else "worker = ?"
        return self._rows.select(f"{whose} AND {STANDING}", worker)

    def errors(self) -> list[TraceEntry]:
        """Returns the stored traces with the status `error`, unless their task is withdrawn."""
        return self._rows.select(
            f"status = 'error' AND stage = 'stored' AND {CURRENT} AND {NOT_WITHDRAWN}"
        )

    def amended(self) -> list[TraceEntry]:
        """Returns the stored traces that have had an audit or a judgement since."""
        return self._rows.select("id IN (SELECT trace FROM columns) AND stage = 'stored'")

    def load(self, number: int) -> Trace:
        """Reads a trace that is not yet in a part."""
        columns = self.changes(number)
        query = "SELECT input_ids, output_ids, proof FROM payloads WHERE trace = ?"
        if row := self._db.execute(query, (number,)).fetchone():
            columns |= {"input_ids": unpack(row[0]), "output_ids": unpack(row[1]), "proof": row[2]}
        return Trace.from_columns(columns)

    def changes(self, number: int) -> dict[str, Any]:
        """Returns the columns of a trace that its part does not yet show."""
        columns: dict[str, Any] = {}
        query = "SELECT json FROM columns WHERE trace = ? ORDER BY rowid"
        for (text,) in self._db.execute(query, (number,)):
            columns |= fast_json.loads(text)
        return columns

    # Changing traces

    def add(self, trace: Trace, continues: int | None) -> int:
        """Fills a slot with a trace that waits for its audit, and returns the trace's number."""
        slot = trace.slot
        self.slots.move(slot, "open", "filled")
        text = fast_json.dumps(
            {k: v for k, v in vars(trace).items() if v is not None and k not in _PAYLOAD}
        )
        ids = [pack(each) for each in (trace.input_ids, trace.output_ids) if each is not None]
        size = len(text) + sum(map(len, ids)) + len(trace.proof or b"")
        tokens = trace.segments[-1].tokens
        number = self._rows.insert(
            slot,
            worker=trace.worker,
            stage=TraceState.AUDIT,
            tokens=tokens,
            prompt_tokens=0 if trace.input_ids is None else len(trace.input_ids),
            cut_at=cut_at(trace.finish_reason, trace.sampling),
            bytes=size,
            continues=continues,
        )
        if ids:
            self._db.execute("INSERT INTO payloads VALUES (?,?,?,?)", (number, *ids, trace.proof))
        self._db.execute("INSERT INTO columns VALUES (?, ?)", (number, text))
        self.bytes_at[TraceState.AUDIT] += size
        self.counts[slot.model]["generated"] += 1
        self.counts[slot.model]["tokens"] += tokens
        self.counts[slot.model]["cut_off"] += trace.finish_reason == "length"
        self.counts[slot.model]["looped"] += trace.finish_reason == LOOPED
        return number

    def update(
        self, number: int, columns: Mapping[str, Any], state: TraceState | None = None
    ) -> TraceEntry:
        """Sets a trace's columns, and moves it to `state`. Returns its entry as it was."""
        old = self.entry(number)
        state = state or old.state
        text = fast_json.dumps(columns)
        audit, status = columns.get("audit", old.audit), columns.get("status", old.status)
        size = 0 if state is TraceState.STORED else old.size + len(text)
        self.contributions.count(old, audit)
        if audit in REJECTED:
            self.counter.uncount_cut_off(old)
        self._db.execute("INSERT INTO columns VALUES (?, ?)", (number, text))
        self._db.execute(
            "UPDATE traces SET stage = ?, audit = ?, status = ?, bytes = ? WHERE id = ?",
            (state, audit, status, size, number),
        )
        self.bytes_at[old.state] -= old.size
        self.bytes_at[state] += size
        self.counter.count(old.model, old.audit, old.status, -1)
        self.counter.count(old.model, audit, status, 1)
        return old

    def revoke(self, number: int, reason: str) -> TraceEntry:
        """Rejects a trace in any state. Returns its entry as it was."""
        onwards = {TraceState.AUDIT: TraceState.VERIFY, TraceState.STORED: TraceState.REVOKING}
        state = onwards.get(self.entry(number).state)
        old = self.update(number, {"audit": "revoked", "audit_reason": reason}, state)
        if old.continued:  # its slot is open already, and now starts afresh
            self._db.execute("UPDATE traces SET continued = 0 WHERE id = ?", (number,))
            self.turns.drop(old.slot)
        return old

    def revoke_all(
        self, traces: Iterable[TraceEntry], turns: Iterable[HeldTurn], reason: str
    ) -> list[TraceEntry]:
        """Revokes the traces, those that hold the turns, and their continuations under way."""
        numbers = {trace.number for trace in traces}
        for number in self.turns.doubt(turns, reason):
            numbers.update(
                each.number for each in self._rows.select(f"id = ? AND {STANDING}", number)
            )
        continuations = self._rows.select(f"stage != 'stored' AND continues AND {STANDING}")
        numbers |= {each.number for each in continuations if each.continues in numbers}
        return [self.revoke(number, reason) for number in sorted(numbers)]

    def hold_as_turn(self, trace: TraceEntry, partial_trace: PartialTrace) -> None:
        """Saves a finished tool turn, and reopens its slot. Its tokens still count."""
        self.turns.hold(trace, partial_trace)
        self.counter.uncount_cut_off(trace)
        for table, key in (("traces", "id"), ("payloads", "trace"), ("columns", "trace")):
            self._db.execute(f"DELETE FROM {table} WHERE {key} = ?", (trace.number,))
        self.slots.move(trace.slot, "filled", "open")
        self.bytes_at[trace.state] -= trace.size
        self.counts[trace.model]["generated"] -= 1
        self.counter.count(trace.model, trace.audit, None, -1)
        self.contributions.count_as_turn(trace)

    def regraded(self, statuses: Mapping[str, str]) -> None:
        """Takes new statuses by `trace_id`. A part is marked `regrading` until this is done."""
        for trace_id, status in statuses.items():
            if (old := self.named(trace_id)) and old.status != status:
                self._db.execute("UPDATE traces SET status = ? WHERE id = ?", (status, old.number))
                self.counter.count(old.model, old.audit, old.status, -1)
                self.counter.count(old.model, old.audit, status, 1)
