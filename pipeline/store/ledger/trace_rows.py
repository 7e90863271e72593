"""Selects and inserts rows of the ledger's table of traces."""

import sqlite3

from tracemill.pipeline.trace.ids import TASK_KEY_SQL
from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.trace import (
    REJECTED,
    TraceEntry,
    TraceState,
)

_STATES = {state.value: state for state in TraceState}
STANDING = f"coalesce(audit, '') NOT IN {REJECTED}"
CURRENT = f"{STANDING} AND NOT continued"
NOT_WITHDRAWN = f"{TASK_KEY_SQL} NOT IN (SELECT task FROM withdrawn)"
# SQLite uses the index of unstored traces only if a query repeats its condition.
IN_STATE = "stage != 'stored' AND stage = ?"
_ENTRIES = """
SELECT id, trace_id, task, model, worker, stage, audit, status, tokens, continued, continues, bytes,
    coalesce(part, '') FROM traces WHERE"""
# A tool turn keeps the number that it had as a trace.
_LAST_NUMBER = """
max((SELECT coalesce(max(id), 0) FROM traces), (SELECT coalesce(max(id), 0) FROM turns))"""
_ADD_TRACE = f"""
INSERT INTO traces (
    id, trace_id, task, model, worker, stage, audit, status, tokens, prompt_tokens, cut_at,
    continues, bytes, part)
SELECT {_LAST_NUMBER} + 1, :trace_id, rowid, :model, :worker, :stage, :audit, :status, :tokens,
    :prompt_tokens, :cut_at, :continues, :bytes, :part FROM tasks WHERE key = :task
"""
_UNSET = {"audit": None, "status": None, "continues": None, "bytes": 0, "part": None}


class TraceRows:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def select(self, condition: str, *values: object) -> list[TraceEntry]:
        rows = self._db.execute(f"{_ENTRIES} {condition}", values)
        return [TraceEntry._make((*row[:5], _STATES[row[5]], *row[6:])) for row in rows]

    def insert(self, slot: Slot, **values: object) -> int:
        place = {"trace_id": slot.trace_id, "task": slot.task, "model": slot.model}
        added = self._db.execute(_ADD_TRACE, {**_UNSET, **values, **place})
        if not added.rowcount or added.lastrowid is None:
            raise sqlite3.IntegrityError(f"the task of {slot.trace_id} is unknown")
        return added.lastrowid

    def last_number(self) -> int:
        return int(self._db.execute(f"SELECT {_LAST_NUMBER}").fetchone()[0])
