"""What the ledger keeps for contributors: their leases, their credit, and audits to come."""

import json
import sqlite3
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

from tracemill.pipeline.trace.group_names import members_of, parties_to, shared_by_layers
from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.trace import ACCEPTED, TraceEntry

# SQLite uses the index of contributors' traces only if a query repeats its condition.
OF_CONTRIBUTOR = "instr(worker, '@') AND worker = ?"
VOUCHED = "audit = 'vouched' AND instr(worker, '@') AND NOT instr(worker, '#')"


@dataclass(frozen=True)
class KeptLease:
    id: str
    worker: str
    slot: Slot
    max_tokens: int
    trial: dict[str, Any]


class Contributions:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database
        self._traces, self._tokens = Counter[str](), Counter[str]()
        self._credited_groups: defaultdict[str, set[str]] = defaultdict(set)

    def recount(self) -> None:
        self._traces.clear()
        self._tokens.clear()
        for worker, traces, tokens in self._db.execute(
            "SELECT worker, count(*), sum(tokens) FROM traces INDEXED BY by_contributor "
            f"WHERE instr(worker, '@') AND audit IN {ACCEPTED} GROUP BY 1"
        ):
            self._traces[worker], self._tokens[worker] = traces, tokens
        query = "SELECT worker, sum(tokens) FROM turns WHERE doubt IS NULL GROUP BY 1"
        self._tokens.update(dict(self._db.execute(query)))
        for worker in self._tokens:
            self._note_stages(worker)

    def _note_stages(self, worker: str) -> None:
        for member in members_of(worker):
            self._credited_groups[member.contributor].add(worker)

    def count(self, trace: TraceEntry, audit: str | None) -> None:
        """Takes in a trace's new audit."""
        change = (audit in ACCEPTED) - (trace.audit in ACCEPTED)
        self._traces[trace.worker] += change
        self._tokens[trace.worker] += change * trace.tokens
        self._note_stages(trace.worker)

    def count_as_turn(self, trace: TraceEntry) -> None:
        self._traces[trace.worker] -= trace.audit in ACCEPTED

    def credit(self, worker: str) -> tuple[int, int]:
        """Returns a contributor's traces and tokens, with its share of its groups'."""
        names = worker, *self._credited_groups.get(worker, ())
        tokens = shared_by_layers({name: max(0, self._tokens[name]) for name in names})
        return sum(max(0, self._traces[name]) for name in names), tokens[worker]

    def with_groups(self, worker: str) -> list[str]:
        """Returns the worker, and the groups that have written with it as a stage."""
        query = (
            "SELECT worker FROM traces INDEXED BY by_contributor WHERE instr(worker, '@') "
            "AND instr(worker, ?1) UNION SELECT worker FROM turns WHERE instr(worker, ?1)"
        )
        found = (row[0] for row in self._db.execute(query, (f"{worker}:",)))
        return [worker, *(name for name in found if worker in parties_to(name))]

    def audits(self, worker: str, model: str) -> list[str]:
        """The contributor's traces that were not merely vouched for, in their order."""
        query = (
            f"SELECT audit FROM traces WHERE {OF_CONTRIBUTOR} AND +model = ? "
            "AND audit != 'vouched' ORDER BY id"
        )
        return [row[0] for row in self._db.execute(query, (worker, model))]

    # Leases

    def keep(self, lease: KeptLease) -> None:
        facts = (
            lease.id,
            lease.worker,
            lease.slot.attempt,
            lease.max_tokens,
            json.dumps(lease.trial),
        )
        query = "INSERT OR REPLACE INTO leases VALUES (?, ?, ?, ?, ?, ?, ?, ?)"
        self._db.execute(query, (*lease.slot.place, *facts))

    def forget(self, lease: str) -> None:
        self._db.execute("DELETE FROM leases WHERE id = ?", (lease,))

    def has_leases(self) -> bool:
        return self._db.execute("SELECT 1 FROM leases LIMIT 1").fetchone() is not None

    def take_leases(self) -> list[KeptLease]:
        """Those whose slots still wait for them."""
        rows = self._db.execute(
            "SELECT id, worker, task, model, sample, attempt, max_tokens, trial FROM leases "
            "CROSS JOIN slots USING (task, model, sample, attempt) WHERE state = 'open'"
        ).fetchall()
        self._db.execute("DELETE FROM leases")
        return [KeptLease(r[0], r[1], Slot(*r[2:6]), r[6], json.loads(r[7])) for r in rows]

    # Later audits of vouched traces

    def ask_for_reviews(self, model: str, worker: str | None, last: int) -> int:
        whose, values = (OF_CONTRIBUTOR, (worker,)) if worker else ("1", ())
        return self._db.execute(
            "INSERT OR IGNORE INTO reviews (trace) SELECT id FROM (SELECT id, audit FROM traces "
            f"WHERE {whose} AND +model = ? ORDER BY id DESC LIMIT ?) "
            "WHERE audit = 'vouched' ORDER BY id",
            (*values, model, last),
        ).rowcount

    def ask_for_contributors(self, model: str, most: int) -> int:
        """Of any contributor's vouched traces that have not been asked for."""
        return self._db.execute(
            f"INSERT INTO reviews (trace) SELECT id FROM traces WHERE {VOUCHED} AND +model = ? "
            "AND id NOT IN (SELECT trace FROM reviews) ORDER BY id LIMIT ?",
            (model, most),
        ).rowcount

    def vouched(self) -> int:
        return int(self._db.execute(f"SELECT count(*) FROM traces WHERE {VOUCHED}").fetchone()[0])

    def review(self, traces: list[int]) -> None:
        self._db.executemany("INSERT OR IGNORE INTO reviews (trace) VALUES (?)", zip(traces))

    def reviews(self, model: str, after: int, limit: int) -> list[tuple[int, int]]:
        """Traces that are still vouched for, each with the `after` that follows it."""
        query = (
            "SELECT turn, trace FROM reviews CROSS JOIN traces ON id = trace WHERE turn > ? "
            "AND model = ? AND audit = 'vouched' AND NOT continued ORDER BY turn LIMIT ?"
        )
        return [(row[0], row[1]) for row in self._db.execute(query, (after, model, limit))]
