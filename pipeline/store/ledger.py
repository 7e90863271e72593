"""The ledger: which slots are filled, and every trace that is not yet in a part.

Changes count once the caller's `transaction` ends, and are then durable.
"""

import json
import secrets
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from tracemill.pipeline.store.slot import Slot
from tracemill.pipeline.store.task_table import TaskTable

REJECTED = ("failed", "revoked")
"""The audits whose traces go to `rejected/`."""

_SLOT = "task = ? AND model = ? AND sample = ?"
# SQLite uses the index of unstored traces only if a query repeats its condition.
_AT_STAGE = "stage != 'stored' AND stage = ?"
_ID_TYPE = np.dtype("<i4")


class Ledger:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        self.tasks = TaskTable(database)
        self.counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
        """For each model: slots by state, traces by `audit:` and `status:`, and totals."""
        self.bytes_at: Counter[str] = Counter()
        """Payload bytes at each stage."""
        self.recount()

    def transaction(self) -> sqlite3.Connection:
        return self._db

    def recount(self) -> None:
        self.counts.clear()
        for model, state, count in self._db.execute(
            "SELECT model, state, count(*) FROM slots GROUP BY 1, 2"
        ):
            self.counts[model][state] = count
        for model, audit, status, count, tokens in self._db.execute(
            "SELECT model, audit, status, count(*), sum(tokens) FROM traces GROUP BY 1, 2, 3"
        ):
            self.counts[model].update({"generated": count, "tokens": tokens})
            self._count(model, audit, status, count)
        self._recount_bytes()

    def _count(self, model: str, audit: str | None, status: str | None, count: int) -> None:
        if audit:
            self.counts[model][f"audit:{audit}"] += count
        if status and audit not in REJECTED:
            self.counts[model][f"status:{status}"] += count

    def _recount_bytes(self) -> None:
        query = "SELECT stage, sum(bytes) FROM traces WHERE stage != 'stored' GROUP BY 1"
        self.bytes_at = Counter(dict(map(tuple, self._db.execute(query))))

    def has_traces(self, task: str = "") -> bool:
        """Whether the run, or one task of it, has any trace."""
        query = "SELECT 1 FROM traces WHERE trace_id BETWEEN ? AND ? LIMIT 1"
        return self._db.execute(query, (task, f"{task}~")).fetchone() is not None

    def forget_tasks(self) -> None:
        self._db.execute("DELETE FROM slots")
        self._db.execute("DELETE FROM tasks")

    def audit_secret(self) -> bytes:
        with self._db:
            self._db.execute(
                "INSERT OR IGNORE INTO notes VALUES ('audit_secret', ?)", (secrets.token_bytes(32),)
            )
        query = "SELECT value FROM notes WHERE name = 'audit_secret'"
        return bytes(self._db.execute(query).fetchone()[0])

    # Slots

    def open_slots(self, models: Iterable[str], samples: int) -> None:
        """Adds the slots that are missing, and gives those set aside another chance."""
        for model in models:
            self._db.execute(
                "WITH RECURSIVE samples(n) AS "
                "(SELECT 0 UNION ALL SELECT n + 1 FROM samples LIMIT ?) "
                "INSERT OR IGNORE INTO slots (task, model, sample) "
                "SELECT key, ?, n FROM tasks NOT INDEXED CROSS JOIN samples",
                (samples, model),
            )
        self._db.execute("UPDATE slots SET state = 'open', reason = NULL WHERE state = 'aside'")
        self.recount()

    def next_open(self, model: str, after: int, limit: int) -> list[tuple[int, Slot]]:
        """Open slots in the order they were added, each with the `after` that follows it."""
        rows = self._db.execute(
            "SELECT rowid, task, model, sample, attempt FROM slots INDEXED BY open_slots "
            "WHERE state = 'open' AND model = ? AND rowid > ? ORDER BY rowid LIMIT ?",
            (model, after, limit),
        )
        return [(row[0], Slot(*row[1:])) for row in rows]

    def set_aside(self, slot: Slot, reason: str) -> None:
        self._move_slot(slot, "open", "aside", reason)

    def reopen(self, slot: Slot) -> None:
        self._move_slot(slot, "filled", "open")

    def slots_aside(self) -> list[tuple[Slot, str]]:
        query = "SELECT task, model, sample, attempt, reason FROM slots WHERE state = 'aside'"
        return [(Slot(*row[:4]), row[4]) for row in self._db.execute(query)]

    def _move_slot(self, slot: Slot, old: str, new: str, reason: str | None = None) -> None:
        moved = self._db.execute(
            f"UPDATE slots SET state = ?, reason = ?, attempt = ? WHERE {_SLOT} AND state = ?",
            (new, reason, slot.attempt, *slot.place, old),
        )
        if moved.rowcount != 1:
            raise RuntimeError(f"the slot of {slot.trace_id} is not {old}")
        self.counts[slot.model].update({old: -1, new: 1})

    # Traces

    def add_trace(
        self,
        slot: Slot,
        input_ids: Sequence[int],
        output_ids: Sequence[int],
        proof: bytes | None,
        columns: Mapping[str, Any],
    ) -> int:
        """Fills the slot with a trace that waits for its audit, and gives the trace's number."""
        self._move_slot(slot, "open", "filled")
        payload = [np.array(ids, _ID_TYPE).tobytes() for ids in (input_ids, output_ids)]
        size = sum(map(len, payload)) + len(proof or b"")
        trace = self._db.execute(
            "INSERT INTO traces (trace_id, model, worker, stage, tokens, bytes) "
            "VALUES (?, ?, ?, 'audit', ?, ?)",
            (slot.trace_id, slot.model, columns["worker"], len(output_ids), size),
        ).lastrowid
        assert trace is not None
        self._db.execute("INSERT INTO payloads VALUES (?, ?, ?, ?)", (trace, *payload, proof))
        self.bytes_at["audit"] += size
        self.counts[slot.model].update({"generated": 1, "tokens": len(output_ids)})
        self.advance(trace, "audit", columns)
        return trace

    def advance(self, trace: int, stage: str, columns: Mapping[str, Any]) -> None:
        """Adds a stage's columns to the trace, and moves it on to `stage`."""
        text = json.dumps(columns)
        old = self._db.execute("SELECT * FROM traces WHERE id = ?", (trace,)).fetchone()
        audit, status = (columns.get(name, old[name]) for name in ("audit", "status"))
        size = old["bytes"] + len(text)
        self._db.execute("INSERT INTO columns VALUES (?, ?)", (trace, text))
        self._db.execute(
            "UPDATE traces SET stage = ?, audit = ?, status = ?, bytes = ? WHERE id = ?",
            (stage, audit, status, size, trace),
        )
        self.bytes_at[old["stage"]] -= old["bytes"]
        self.bytes_at[stage] += size
        self._count(old["model"], old["audit"], old["status"], -1)
        self._count(old["model"], audit, status, 1)

    def bytes_unaudited(self, model: str) -> int:
        query = f"SELECT total(bytes) FROM traces WHERE {_AT_STAGE} AND model = ?"
        return int(self._db.execute(query, ("audit", model)).fetchone()[0])

    def last_trace(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(id), 0) FROM traces").fetchone()[0])

    def written_by(self, worker: str) -> list[sqlite3.Row]:
        """The worker's traces that have not been rejected."""
        query = "SELECT * FROM traces WHERE worker = ? AND coalesce(audit, '') NOT IN (?, ?)"
        return self._db.execute(query, (worker, *REJECTED)).fetchall()

    def is_revoked(self, trace_id: str) -> bool:
        query = "SELECT 1 FROM traces WHERE trace_id = ? AND audit = 'revoked'"
        return self._db.execute(query, (trace_id,)).fetchone() is not None

    def waiting(self, stage: str) -> list[sqlite3.Row]:
        query = f"SELECT * FROM traces WHERE {_AT_STAGE} ORDER BY id"
        return self._db.execute(query, (stage,)).fetchall()

    def columns(self, trace: int) -> dict[str, Any]:
        """Those that are not yet in a part."""
        columns: dict[str, Any] = {}
        query = "SELECT json FROM columns WHERE trace = ? ORDER BY rowid"
        for (text,) in self._db.execute(query, (trace,)):
            columns |= json.loads(text)
        return columns

    def row(self, trace: int) -> dict[str, Any]:
        """All that a trace has so far. Its ids are numpy arrays."""
        payload = self._db.execute("SELECT * FROM payloads WHERE trace = ?", (trace,)).fetchone()
        ids = {name: np.frombuffer(payload[name], _ID_TYPE) for name in ("input_ids", "output_ids")}
        return self.columns(trace) | ids | {"proof": payload["proof"]}

    def add_speed(self, model: str, tokens: int, seconds: float) -> None:
        self._db.execute(
            "INSERT INTO speeds VALUES (?1, ?2, ?3) "
            "ON CONFLICT DO UPDATE SET tokens = tokens + ?2, seconds = seconds + ?3",
            (model, tokens, seconds),
        )

    def speeds(self) -> dict[str, tuple[int, float]]:
        """For each model, tokens and the seconds in which they were generated."""
        return {row[0]: (row[1], row[2]) for row in self._db.execute("SELECT * FROM speeds")}

    # Parts

    def parts(self) -> dict[str, str]:
        """Each part's path within the run, and its state."""
        return dict(map(tuple, self._db.execute("SELECT * FROM parts")))

    def set_part(self, name: str, state: str) -> None:
        self._db.execute("INSERT OR REPLACE INTO parts VALUES (?, ?)", (name, state))

    def forget_part(self, name: str) -> None:
        self._db.execute("DELETE FROM parts WHERE name = ?", (name,))

    def begin_part(self, name: str, traces: Iterable[int]) -> None:
        self.set_part(name, "begun")
        self._db.executemany(
            "UPDATE traces SET stage = 'flushing', part = ? WHERE id = ?",
            [(name, trace) for trace in traces],
        )
        self._recount_bytes()

    def finish_part(self, name: str, traces: Iterable[int]) -> None:
        ids = [(trace,) for trace in traces]
        self._db.executemany("DELETE FROM payloads WHERE trace = ?", ids)
        self._db.executemany("DELETE FROM columns WHERE trace = ?", ids)
        self._db.executemany(
            "UPDATE traces SET stage = 'stored', bytes = 0, part = ? WHERE id = ?",
            [(name, trace) for (trace,) in ids],
        )
        self.set_part(name, "written")
        self._recount_bytes()

    def restore_part(self, name: str, rows: Iterable[Mapping[str, Any]]) -> None:
        """Takes in a part that is already on disk, when the ledger is rebuilt."""
        self.set_part(name, "written")
        for row in rows:
            if self.is_revoked(row["trace_id"]):
                self.set_part(name, "stale")  # a crash left the row in rejected/ and here
                continue
            slot, failed = Slot.of_trace(row["trace_id"]), row["audit"] in REJECTED
            self._db.execute(
                "INSERT INTO slots (task, model, sample, attempt, state) VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT DO UPDATE SET attempt = max(attempt, excluded.attempt), "
                "state = iif(state = 'filled', state, excluded.state)",
                (*slot.place, slot.attempt + failed, "open" if failed else "filled"),
            )
            self._db.execute(
                "INSERT INTO traces (trace_id, model, worker, stage, audit, status, tokens, part) "
                "VALUES (:trace_id, :model, :worker, 'stored', :audit, :status, :tokens, :part)",
                {**row, "model": slot.model, "part": name},
            )
