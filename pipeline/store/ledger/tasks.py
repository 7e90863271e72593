"""A run's tasks: in the ledger for look-up, and in `tasks.parquet` for readers and rebuilds."""

import json
import math
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from datetime import UTC, datetime
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger import fast_json
from tracemill.pipeline.store.ledger.notes import Notes
from tracemill.pipeline.store.parts.arrays import table_of
from tracemill.tasks.sources.batches import STREAMING, small_batches
from tracemill.tasks.task import Task
from tracemill.tasks.voting import IN_JSON, is_voted_on, keeping_vote

_AS_JSON = ("verification_info", "metadata")
_RARE = {"history": "[]", "tools": "[]", "extra": "{}"}
_OWN = ("key", "origin", "need", "message")
_JOINED = ("source_id", "withdrawn", "corrected_at")
_SCHEMA = pa.schema(
    (name, pa.string())
    for name in (
        *("problem_id", "task_type", "prompt", "source", "gold_standard_solution", "difficulty"),
        *_AS_JSON,
        *_OWN,
        *_RARE,
        *_JOINED,
    )
)
COLUMNS = _SCHEMA.names
GRADED = "graded with"
"""The note that no stored verdict is stale."""

# A task's tests can be megabytes.
_BATCH_ROWS, _BATCH_BYTES = 2048, 16 * 2**20


@dataclass(frozen=True)
class StoredTask:
    """`message` is fixed when the task joins, so that a new default instruction changes no run."""

    task: Task
    origin: str
    need: str | None
    message: str
    size: int = field(default=0, compare=False)
    """Its bytes in the ledger."""
    corrected_at: str | None = field(default=None, compare=False)
    """When its gold answer or tests last changed in this run."""

    @property
    def source(self) -> str:
        return self.task.source or self.origin


class TaskTable:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db, self._notes = database, Notes(database)

    def put(
        self, stored: StoredTask, source_id: str | None = None
    ) -> Literal["added", "same", "corrected"]:
        outcome = self._put(stored)
        if at := time_now() if outcome == "corrected" else stored.corrected_at:
            query = "INSERT OR REPLACE INTO corrected VALUES (?, ?)"
            self._db.execute(query, (stored.task.key, at))
        if source_id:
            moved = self._db.execute(
                "INSERT INTO task_sources SELECT rowid, ?2 FROM tasks WHERE key = ?1 "
                "ON CONFLICT DO UPDATE SET source = ?2 WHERE source != ?2",
                (stored.task.key, source_id),
            )
            if moved.rowcount and outcome != "added":
                self._notes.set("tasks to export", True)
        return outcome

    def put_vote(self, stored: StoredTask) -> None:
        """Stores a new count, which is no correction."""
        self._put(stored)

    def _put(self, stored: StoredTask) -> Literal["added", "same", "corrected"]:
        task, key = stored.task, stored.task.key
        old = self._db.execute("SELECT task FROM tasks WHERE key = ?", (key,)).fetchone()
        if is_voted_on(task):
            self._notes.set("votes", True)
            task = keeping_vote(Task(**json.loads(old["task"])), task) if old else task
        text = json.dumps(task.as_row())
        if old and old["task"] == text:
            return "same"
        cohort = stored.source, _level(task.difficulty)
        self._db.execute(
            "INSERT INTO tasks VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) ON CONFLICT (key) "
            "DO UPDATE SET task_type = ?3, need = ?4, task = ?6, level = ?8",
            (key, stored.origin, task.task_type, stored.need, stored.message, text, *cohort),
        )
        self._db.execute("INSERT OR IGNORE INTO notes VALUES ('tasks to export', 'true')")
        if task.tools:
            self.note_turns()
        if old is None:
            return "added"
        self._notes.set(GRADED, None)
        was = Task(**json.loads(old["task"]))
        return "same" if _gold(was) == _gold(task) else "corrected"

    def get(self, key: str) -> StoredTask:
        query = (
            "SELECT tasks.*, at FROM tasks LEFT JOIN corrected ON corrected.task = key "
            "WHERE key = ?"
        )
        row = self._db.execute(query, (key,)).fetchone()
        task, size = Task(**fast_json.loads(row["task"])), len(row["task"])
        return StoredTask(task, row["origin"], row["need"], row["message"], size, row["at"])

    def has(self, key: str) -> bool:
        return self._db.execute("SELECT 1 FROM tasks WHERE key = ?", (key,)).fetchone() is not None

    def keys(self) -> set[str]:
        return {row[0] for row in self._db.execute("SELECT key FROM tasks")}

    def source_id(self, key: str) -> str | None:
        query = "SELECT source FROM task_sources WHERE task = ?"
        return next((row[0] for row in self._db.execute(query, (self.number(key),))), None)

    def withdrawn(self) -> dict[str, str]:
        """By key, the reason."""
        return dict(self._db.execute("SELECT * FROM withdrawn"))

    def withdraw(self, reasons: Mapping[str, str]) -> None:
        """Exactly these tasks are withdrawn from now on."""
        if reasons != self.withdrawn():
            self._db.execute("DELETE FROM withdrawn")
            self._db.executemany("INSERT INTO withdrawn VALUES (?, ?)", reasons.items())
            self._notes.set(GRADED, None)
            self._notes.set("tasks to export", True)

    def note_turns(self) -> None:
        self._notes.set("tools", True)

    def allow_tools(self) -> bool:
        """Whether any task has tools or an environment."""
        return bool(self._notes.get("tools"))

    def tool_sets(self) -> list[list[str]]:
        """Returns each list of tools that some task names."""
        query = "SELECT DISTINCT json_extract(task, '$.tools') FROM tasks"
        rows = self._db.execute(query) if self.allow_tools() else ()
        return [json.loads(row[0]) for row in rows if row[0]]

    def have_votes(self) -> bool:
        """Whether any task is voted on, or has been."""
        return bool(self._notes.get("votes"))

    def voted_on(self) -> Iterator[Task]:
        """The tasks whose gold answer this run's samples decide, unless they are withdrawn."""
        query = (
            "SELECT task FROM tasks WHERE instr(task, ?) "
            "AND key NOT IN (SELECT withdrawn.task FROM withdrawn)"
        )
        rows = self._db.execute(query, (IN_JSON,)) if self.have_votes() else ()
        return filter(is_voted_on, (Task(**fast_json.loads(row[0])) for row in rows))

    def key(self, number: int) -> str:
        query = "SELECT key FROM tasks WHERE rowid = ?"
        return str(self._db.execute(query, (number,)).fetchone()[0])

    def number(self, key: str) -> int:
        return int(self._db.execute("SELECT rowid FROM tasks WHERE key = ?", (key,)).fetchone()[0])

    def cohorts(self) -> list[tuple[str, float | str | None, NDArray[np.int64]]]:
        """Each source and stated difficulty, with the numbers of its tasks."""
        query = "SELECT source, level, group_concat(rowid) FROM tasks GROUP BY 1, 2"
        return [(row[0], row[1], numbers_in(row[2])) for row in self._db.execute(query)]

    def count(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM tasks").fetchone()[0])

    def spread(self, count: int) -> list[str]:
        """The messages of up to `count` tasks, taken evenly from all."""
        query = "SELECT message FROM tasks WHERE rowid % ? = 0 ORDER BY rowid LIMIT ?"
        return [row[0] for row in self._db.execute(query, (max(1, self.count() // count), count))]

    def needs(self) -> list[tuple[str, str | None]]:
        """Each task type in the run, with what its verifier needs of a machine."""
        # Each step jumps along the index, where DISTINCT would read all of it.
        after = "SELECT min(task_type) FROM tasks WHERE task_type > ?"
        found, kind = list[tuple[str, str | None]](), ""
        while kind := self._db.execute(after, (kind,)).fetchone()[0]:
            needless = "SELECT 1 FROM tasks WHERE task_type = ? AND need IS NULL LIMIT 1"
            found += [(kind, None) for _ in self._db.execute(needless, (kind,))]
            least = "SELECT min(need) FROM tasks WHERE task_type = ? AND need {} ?"
            need = self._db.execute(least.format(">="), (kind, "")).fetchone()[0]
            while need is not None:
                found.append((kind, need))
                need = self._db.execute(least.format(">"), (kind, need)).fetchone()[0]
        return found

    def export(self, folder: RunFolder) -> None:
        if folder.tasks.exists() and not self._notes.get("tasks to export"):
            return
        rows = self._db.execute(
            "SELECT tasks.*, task_sources.source AS source_id, reason AS withdrawn, "
            "at AS corrected_at FROM tasks LEFT JOIN corrected ON corrected.task = key "
            "LEFT JOIN task_sources ON task_sources.task = tasks.rowid "
            "LEFT JOIN withdrawn ON withdrawn.task = key ORDER BY tasks.rowid"
        )
        with (
            folder.replacing(folder.tasks) as draft,
            pq.ParquetWriter(draft, _SCHEMA, compression="zstd") as writer,
        ):
            for batch in _batches(rows):
                writer.write_table(table_of(list(map(_exported, batch)), _SCHEMA))
        with self._db:
            self._db.execute("DELETE FROM notes WHERE name = 'tasks to export'")

    def restore(self, folder: RunFolder) -> None:
        withdrawn: dict[str, str] = {}
        for batch in small_batches(pq.ParquetFile(folder.tasks, **STREAMING)):
            for row in batch.to_pylist():
                self.put(from_columns(row), row.get("source_id"))
                withdrawn |= {row["key"]: row["withdrawn"]} if row.get("withdrawn") else {}
        self.withdraw(withdrawn)


def from_columns(row: Mapping[str, Any]) -> StoredTask:
    """Takes a row of `tasks.parquet`."""
    values = {each.name: row.get(each.name) for each in fields(Task)}
    values |= {name: json.loads(row.get(name) or empty) for name, empty in _RARE.items()}
    values |= {name: json.loads(row[name]) for name in _AS_JSON}
    task, at = Task(**values), row.get("corrected_at")  # type: ignore[arg-type]
    return StoredTask(task, row["origin"], row["need"], row["message"], corrected_at=at)


def time_now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def _gold(task: Task) -> tuple[object, ...]:
    return task.task_type, task.verification_info, task.gold_standard_solution


def _batches(rows: Iterable[sqlite3.Row]) -> Iterator[list[sqlite3.Row]]:
    batch, size = [], 0
    for row in rows:
        batch.append(row)
        size += len(row["task"])
        if len(batch) == _BATCH_ROWS or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def numbers_in(joined: str | None) -> NDArray[np.int64]:
    """Reads a `group_concat`, which brings a million numbers far sooner than a million rows."""
    return np.fromstring(joined or "", dtype=np.int64, sep=",")


def _level(difficulty: float | str | None) -> float | str | None:
    """Rounded, so that a difficulty that is measured finely still makes few cohorts."""
    if difficulty is None:
        return None
    try:
        level = float(f"{float(difficulty):.3g}")
    except (ValueError, OverflowError):
        return str(difficulty).encode(errors="replace").decode()
    return level if math.isfinite(level) else None


def _exported(row: sqlite3.Row) -> dict[str, Any]:
    task: dict[str, Any] = fast_json.loads(row["task"])
    difficulty = None if task["difficulty"] is None else str(task["difficulty"])
    as_json = {name: json.dumps(task[name]) for name in (*_AS_JSON, *_RARE) if name in task}
    own = {name: row[name] for name in (*_OWN, *_JOINED)}
    return task | as_json | own | {"difficulty": difficulty}
