"""Counts the ledger's slots, traces, tokens and bytes."""

import sqlite3
from collections import Counter, defaultdict
from typing import Literal, get_args

import numpy as np
from numpy.typing import NDArray

from tracemill.pipeline.store.ledger.tasks import numbers_in
from tracemill.pipeline.store.ledger.trace_rows import CURRENT, IN_STATE
from tracemill.pipeline.store.ledger.turns import Turns
from tracemill.pipeline.store.trace_counts import add_labels
from tracemill.pipeline.trace.trace import (
    IN_A_LOOP,
    REJECTED,
    TraceEntry,
    TraceState,
)

Attempt = Literal["pending", "correct", "failed", "void"]
"""What an attempt has come to. One that is `void` has no verdict, and will get none."""

_ATTEMPTS: dict[str | None, Attempt] = {
    None: "pending",
    "correct": "correct",
    "error": "void",
    "unverified": "void",
}
_CUT_OFF_AND_LOOPED = f"count(nullif(cut_at, {IN_A_LOOP})), sum(cut_at IS {IN_A_LOOP})"


def attempt_of(status: str | None) -> Attempt:
    return _ATTEMPTS.get(status, "failed")


class LedgerCounter:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.bytes_at: Counter[str] = Counter()

    def recount(self) -> None:
        self.counts.clear()
        for state in ("open", "aside"):
            query = f"SELECT model, count(*) FROM slots WHERE state = '{state}' GROUP BY 1"
            for model, count in self._db.execute(query):
                self.counts[model][state] = count
        for model, audit, status, count, tokens, current, cut, looped in self._db.execute(
            f"SELECT model, audit, status, count(*), sum(tokens), sum({CURRENT}), "
            f"{_CUT_OFF_AND_LOOPED} FROM traces GROUP BY 1, 2, 3"
        ):
            self.counts[model].update(generated=count, tokens=tokens, filled=current)
            if audit not in REJECTED:
                self.counts[model].update(cut_off=cut, looped=looped)
            self.count(model, audit, status, count)
        for model, tokens in Turns(self._db).tokens_by_model().items():
            self.counts[model]["tokens"] += tokens
        self.recount_bytes()

    def count(self, model: str, audit: str | None, status: str | None, count: int) -> None:
        add_labels(self.counts[model], audit, status, count)

    def uncount_cut_off(self, trace: TraceEntry) -> None:
        """Takes a trace out of `cut_off` and `looped`, before it is rejected or deleted."""
        if not trace.rejected:
            query = f"SELECT {_CUT_OFF_AND_LOOPED} FROM traces WHERE id = ?"
            cut, looped = self._db.execute(query, (trace.number,)).fetchone()
            self.counts[trace.model].subtract({"cut_off": cut, "looped": looped or 0})

    def recount_bytes(self) -> None:
        query = "SELECT stage, sum(bytes) FROM traces WHERE stage != 'stored' GROUP BY 1"
        self.bytes_at.clear()
        self.bytes_at.update(dict(self._db.execute(query)))

    def attempts(self, model: str) -> dict[Attempt, NDArray[np.int64]]:
        """Returns the task's number for each of the model's traces, by what it has come to."""
        # One list, of numbers that hold both the task and the kind, takes half the time of four.
        kinds = get_args(Attempt)
        cases = " ".join(f"WHEN '{s or ''}' THEN {kinds.index(k)}" for s, k in _ATTEMPTS.items())
        kind = f"CASE coalesce(status, '') {cases} ELSE {kinds.index('failed')} END"
        query = (
            f"SELECT group_concat(task * {len(kinds)} + {kind}) FROM traces NOT INDEXED "
            f"WHERE model = ? AND {CURRENT}"
        )
        codes = numbers_in(self._db.execute(query, (model,)).fetchone()[0])
        tasks, found = np.divmod(codes, len(kinds))
        return {name: tasks[found == number] for number, name in enumerate(kinds)}

    def unverified_tasks(self) -> list[int]:
        query = f"SELECT DISTINCT task FROM traces WHERE status = 'unverified' AND {CURRENT}"
        some = any(counts["status:unverified"] for counts in self.counts.values())
        return [row[0] for row in self._db.execute(query)] if some else []

    def withdrawn_statuses(self) -> Counter[str | None]:
        """Counts the traces of withdrawn tasks."""
        query = (
            "SELECT status, count(*) FROM withdrawn CROSS JOIN traces "
            f"ON trace_id BETWEEN withdrawn.task AND withdrawn.task || '~' WHERE {CURRENT} "
            "GROUP BY 1"
        )
        return Counter(dict(self._db.execute(query)))

    def waiting(self, state: TraceState) -> int:
        query = f"SELECT count(*) FROM traces WHERE {IN_STATE}"
        return int(self._db.execute(query, (state,)).fetchone()[0])

    def bytes_unaudited(self, model: str) -> int:
        query = f"SELECT total(bytes) FROM traces WHERE {IN_STATE} AND model = ?"
        return int(self._db.execute(query, (TraceState.AUDIT, model)).fetchone()[0])

    def add_speed(self, model: str, tokens: int, seconds: float) -> None:
        self._db.execute(
            "INSERT INTO speeds VALUES (?1, ?2, ?3) "
            "ON CONFLICT DO UPDATE SET tokens = tokens + ?2, seconds = seconds + ?3",
            (model, tokens, seconds),
        )

    def speeds(self) -> dict[str, tuple[int, float]]:
        """Returns each model's tokens, and the seconds in which they were generated."""
        return {row[0]: (row[1], row[2]) for row in self._db.execute("SELECT * FROM speeds")}
