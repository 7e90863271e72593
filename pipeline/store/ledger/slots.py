"""A run's slots, and which of them are open, filled or set aside."""

import sqlite3
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from tracemill.pipeline.store.ledger.notes import Notes
from tracemill.pipeline.store.ledger.tasks import numbers_in
from tracemill.pipeline.trace.slot import Slot

_SLOT = "task = ? AND model = ? AND sample = ?"
_NOT_BEGUN = (
    "attempt = 0 AND NOT EXISTS (SELECT 1 FROM leases WHERE leases.task = slots.task "
    "AND leases.model = slots.model AND leases.sample = slots.sample) "
    "AND (task, model, sample) NOT IN (SELECT task, model, sample FROM beginnings)"
)
# Beyond any number of fixed samples, so that a redraw never counts as planned.
_REDRAW = 1_000_000


class SlotTable:
    def __init__(self, database: sqlite3.Connection, counts: Mapping[str, Counter[str]]) -> None:
        self._db, self._notes, self._counts = database, Notes(database), counts

    def prepare(self, models: Iterable[str], samples: int) -> None:
        """Adds the fixed samples that are missing, and gives those set aside another chance."""
        last = self._db.execute("SELECT max(rowid) FROM tasks").fetchone()[0]
        for model in models:
            had, until = self._notes.get(f"slots of {model}", (0, 0))
            added = self._db.execute(
                "INSERT OR IGNORE INTO slots (task, model, sample) "
                "SELECT tasks.key, ?, value FROM tasks NOT INDEXED CROSS JOIN json_each(?) "
                "WHERE tasks.rowid > ?",
                (model, str(list(range(samples))), until if had == samples else 0),
            )
            self._notes.set(f"slots of {model}", (samples, last))
            reopened = self._db.execute(
                "UPDATE slots SET state = 'open' WHERE state = 'aside' AND model = ?",
                (model,),
            )
            # What a goal had opened and never filled is for the router to decide anew.
            dropped = self._db.execute(
                "DELETE FROM slots INDEXED BY open_slots "
                f"WHERE state = 'open' AND model = ? AND sample >= ? AND {_NOT_BEGUN}",
                (model, samples),
            )
            opened = added.rowcount + reopened.rowcount - dropped.rowcount
            self._counts[model].update(open=opened, aside=-reopened.rowcount)

    def follow_withdrawals(self) -> int:
        """Closes the open slots of withdrawn tasks, and opens those of tasks that are back."""
        withdrawn = "task IN (SELECT task FROM withdrawn)"
        closed = "SELECT 1 FROM slots WHERE state = 'withdrawn'"
        if not self._db.execute(f"SELECT 1 FROM withdrawn UNION ALL {closed} LIMIT 1").fetchone():
            return 0
        changes = (
            f"state = 'withdrawn' WHERE state = 'open' AND {withdrawn}",
            f"state = 'open' WHERE state = 'withdrawn' AND NOT {withdrawn}",
        )
        return sum(self._db.execute(f"UPDATE slots SET {each}").rowcount for each in changes)

    def hold_back(self, tasks: Iterable[str], first: int) -> None:
        """Closes these tasks' open slots from sample `first` on. The caller recounts."""
        self._db.executemany(
            "UPDATE slots SET state = 'spare' WHERE task = ? AND state = 'open' "
            f"AND sample >= ? AND sample < {_REDRAW} AND {_NOT_BEGUN}",
            ((task, first) for task in tasks),
        )

    def open_spare(self) -> None:
        """Undoes `hold_back`. The caller recounts."""
        self._db.execute(
            "UPDATE slots SET state = 'open' "
            "WHERE state = 'spare' AND task NOT IN (SELECT task FROM withdrawn)"
        )

    def tasks_open_below(self, sample: int) -> set[str]:
        query = "SELECT task FROM slots WHERE state = 'open' AND sample < ?"
        return {row[0] for row in self._db.execute(query, (sample,))}

    def add_redraw(self, slot: Slot) -> bool:
        """Opens a further sample for one that was cut off, unless it has had one."""
        query = "INSERT OR IGNORE INTO slots (task, model, sample) VALUES (?, ?, ?)"
        added = self._db.execute(query, (slot.task, slot.model, slot.sample + _REDRAW)).rowcount
        self._counts[slot.model]["open"] += added
        return bool(added)

    def add(self, task: str, model: str) -> Slot:
        """Opens the model's next sample of the task."""
        query = "SELECT coalesce(max(sample) + 1, 0) FROM slots WHERE task = ? AND model = ?"
        query += f" AND sample < {_REDRAW}"
        slot = Slot(task, model, self._db.execute(query, (task, model)).fetchone()[0])
        self._db.execute("INSERT INTO slots (task, model, sample) VALUES (?, ?, ?)", slot.place)
        self._counts[model]["open"] += 1
        return slot

    def remove(self, slot: Slot) -> None:
        """Undoes `add`."""
        self._db.execute(f"DELETE FROM slots WHERE {_SLOT}", slot.place)
        self._counts[slot.model]["open"] -= 1

    def last(self) -> int:
        return int(self._db.execute("SELECT coalesce(max(rowid), 0) FROM slots").fetchone()[0])

    def next_open(self, model: str, after: int, until: int, limit: int) -> list[tuple[int, Slot]]:
        """Open slots in the order they were added, each with the `after` that follows it."""
        rows = self._db.execute(
            "SELECT rowid, task, model, sample, attempt FROM slots INDEXED BY open_slots "
            "WHERE state = 'open' AND model = ? AND rowid > ? AND rowid <= ? "
            "ORDER BY rowid LIMIT ?",
            (model, after, until, limit),
        )
        return [(row[0], Slot(*row[1:])) for row in rows]

    def open_tasks(self, model: str) -> NDArray[np.int64]:
        """The task's number for each of the model's open slots."""
        query = (
            "SELECT group_concat(tasks.rowid) FROM slots INDEXED BY open_slots "
            "CROSS JOIN tasks ON key = slots.task WHERE state = 'open' AND model = ?"
        )
        return numbers_in(self._db.execute(query, (model,)).fetchone()[0])

    def aside(self) -> list[tuple[Slot, str]]:
        """With those that a resume has opened again, and has yet to fill."""
        query = (
            "SELECT task, model, sample, attempt, reason FROM slots "
            "WHERE reason IS NOT NULL AND state IN ('aside', 'open')"
        )
        return [(Slot(*row[:4]), row[4]) for row in self._db.execute(query)]

    def attempt(self, slot: Slot) -> int:
        query = f"SELECT attempt FROM slots WHERE {_SLOT}"
        return int(self._db.execute(query, slot.place).fetchone()[0])

    def reopen(self, slot: Slot) -> Slot:
        """Opens a filled slot for an attempt that it has not had."""
        slot = replace(slot, attempt=max(slot.attempt, self.attempt(slot)) + 1)
        self.move(slot, "filled", "open")
        return slot

    def move(self, slot: Slot, old: str, new: str, reason: str | None = None) -> None:
        moved = self._db.execute(
            f"UPDATE slots SET state = ?, reason = ?, attempt = ? WHERE {_SLOT} AND state = ?",
            (new, reason, slot.attempt, *slot.place, old),
        )
        if moved.rowcount != 1:
            raise RuntimeError(f"the slot of {slot.trace_id} is not {old}")
        self._counts[slot.model][old] -= 1
        self._counts[slot.model][new] += 1

    def restore(self, slot: Slot, rejected: bool) -> None:
        """Takes in a stored trace's slot, when the ledger is rebuilt."""
        self._db.execute(
            "INSERT INTO slots (task, model, sample, attempt, state) VALUES (?, ?, ?, ?, ?) "
            "ON CONFLICT DO UPDATE SET attempt = max(attempt, excluded.attempt), "
            "state = iif(state = 'filled', state, excluded.state)",
            (*slot.place, slot.attempt + rejected, "open" if rejected else "filled"),
        )
