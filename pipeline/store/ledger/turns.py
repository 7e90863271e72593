"""The ledger's tool turns: the text of traces that are between two, and who wrote each.

A turn enters as a trace, and is audited as one. Once its calls are answered it moves here, and its
slot opens again. The trace that at last fills the slot holds every turn.
"""

import sqlite3
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tracemill.pipeline.models.model import Prompt
from tracemill.pipeline.models.tool_calls import Answered, as_column
from tracemill.pipeline.store.ledger import fast_json
from tracemill.pipeline.trace.episode import Episode
from tracemill.pipeline.trace.slot import Place, Slot
from tracemill.pipeline.trace.trace import Segment, Trace, TraceEntry


@dataclass(frozen=True)
class PartialTrace:
    """The start of a trace that goes on: it was cut off, or its last turn was answered."""

    trace: int | None = None
    """The stored trace that was cut off, whose place the new one takes."""
    prompt: Prompt | None = None
    """The first turn's ids, and all messages before the turn that is to be written."""
    output_ids: list[int] = field(default_factory=list)
    proof: bytes = b""
    segments: list[Segment] = field(default_factory=list)
    tool_calls: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0
    created_at: int | None = None
    """Some templates print the date, and an audit takes it from here."""
    episode: Episode | None = None

    @classmethod
    def of(cls, trace: Trace, replaces: int | None) -> "PartialTrace":
        input_ids, output_ids = trace.ids()
        return cls(
            replaces,
            Prompt(trace.messages, input_ids, trace.reasoning_open),
            output_ids,
            trace.proof or b"",
            trace.segments,
            trace.tool_calls or [],
            trace.generation_seconds,
            trace.created_at,
            trace.episode,
        )

    @property
    def spent(self) -> int:
        """The tokens of the budget that it has used. An endpoint's trace has no ids."""
        return len(self.output_ids) or sum(segment.tokens for segment in self.segments)

    def after(self, turn: str, answered: Answered) -> "PartialTrace":
        assert self.prompt is not None
        earlier = self.prompt.messages
        results = ({"role": answered.role, "content": result} for result in answered.results)
        messages = [*earlier, {"role": "assistant", "content": turn}, *results]
        return replace(
            self,
            prompt=Prompt(messages, self.prompt.input_ids, answered.reasoning_open),
            output_ids=self.output_ids + answered.bridge_ids,
            tool_calls=self.tool_calls + as_column(answered.calls, len(earlier)),
        )


EMPTY = PartialTrace()


_SLOT = "task = ? AND model = ? AND sample = ?"


class HeldTurn(NamedTuple):
    number: int
    model: str
    trace: int | None
    """The finished trace that holds it, once there is one."""


class Turns:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def hold(self, turn: TraceEntry, partial_trace: PartialTrace) -> None:
        slot = turn.slot
        facts = turn.number, *slot.place, turn.worker, turn.tokens
        self._db.execute("INSERT INTO turns VALUES (?, ?, ?, ?, ?, ?, NULL, NULL)", facts)
        self.save(slot, partial_trace)

    def save(self, slot: Slot, partial_trace: PartialTrace) -> None:
        assert partial_trace.prompt is not None
        text = fast_json.dumps(
            vars(partial_trace) | {"proof": None, "prompt": vars(partial_trace.prompt)}
        )
        query = "INSERT OR REPLACE INTO beginnings VALUES (?, ?, ?, ?, ?)"
        self._db.execute(query, (*slot.place, text, partial_trace.proof))

    def partial_trace(self, slot: Slot) -> PartialTrace | None:
        query = f"SELECT json, proof FROM beginnings WHERE {_SLOT}"
        if (row := self._db.execute(query, slot.place).fetchone()) is None:
            return None
        kept = fast_json.loads(row["json"])
        kept |= {"prompt": Prompt(**kept["prompt"]), "proof": row["proof"]}
        return PartialTrace(**kept | {"segments": [Segment(**each) for each in kept["segments"]]})

    def holds(self, slot: Slot) -> bool:
        query = f"SELECT 1 FROM beginnings WHERE {_SLOT}"
        return self._db.execute(query, slot.place).fetchone() is not None

    def any_held(self) -> bool:
        return self._db.execute("SELECT 1 FROM beginnings LIMIT 1").fetchone() is not None

    def open_slots(self, model: str) -> list[Slot]:
        query = (
            "SELECT task, model, sample, attempt FROM beginnings CROSS JOIN slots "
            "USING (task, model, sample) WHERE model = ? AND state = 'open'"
        )
        return [Slot(*row) for row in self._db.execute(query, (model,))]

    def places_going_on(self) -> set[Place]:
        query = (
            "SELECT task, model, sample FROM beginnings CROSS JOIN slots "
            "USING (task, model, sample) WHERE state IN ('open', 'filled')"
        )
        return set(map(tuple, self._db.execute(query)))

    def note_calls(self, trace: int) -> bool:
        """Notes that a turn's calls are about to be run. Returns whether that was noted before."""
        return not self._db.execute("INSERT OR IGNORE INTO calls VALUES (?)", (trace,)).rowcount

    def forget_calls(self, trace: int) -> None:
        self._db.execute("DELETE FROM calls WHERE trace = ?", (trace,))

    def end(self, slot: Slot, trace: int) -> None:
        """The slot's held turns are now part of this trace."""
        if self._db.execute(f"DELETE FROM beginnings WHERE {_SLOT}", slot.place).rowcount:
            query = f"UPDATE turns SET trace = ? WHERE {_SLOT} AND trace IS NULL"
            self._db.execute(query, (trace, *slot.place))

    def drop(self, slot: Slot) -> None:
        """Forgets the slot's held turns."""
        self._db.execute(f"DELETE FROM beginnings WHERE {_SLOT}", slot.place)
        self._db.execute(f"DELETE FROM turns WHERE {_SLOT} AND trace IS NULL", slot.place)

    def drop_unwritten(self) -> None:
        """Forgets the episodes that have started and have no turn yet, so they start afresh."""
        place = "(task, model, sample)"
        self._db.execute(
            f"DELETE FROM beginnings WHERE {place} NOT IN (SELECT task, model, sample FROM turns "
            f"WHERE trace IS NULL) AND {place} NOT IN (SELECT task, model, sample FROM leases) "
            "AND NOT EXISTS (SELECT 1 FROM slots WHERE state = 'filled' AND "
            "(task, model, sample) = (beginnings.task, beginnings.model, beginnings.sample))"
        )

    def hand_over(self, old: int, new: int) -> None:
        self._db.execute("UPDATE turns SET trace = ? WHERE trace = ?", (new, old))

    def restore(self, slot: Slot, trace: int, segments: Iterable[Mapping[str, Any]]) -> None:
        """Takes in a stored trace's earlier turns. Their numbers are below every trace's."""
        self._db.executemany(
            "INSERT INTO turns SELECT min(0, coalesce(min(id), 0)) - 1, ?, ?, ?, ?, ?, ?, NULL "
            "FROM turns",
            [(*slot.place, each["worker"], each["tokens"], trace) for each in segments],
        )

    def tokens(self, trace: int) -> int:
        query = "SELECT total(tokens) FROM turns WHERE trace = ?"
        return int(self._db.execute(query, (trace,)).fetchone()[0])

    def tokens_by_model(self) -> dict[str, int]:
        return dict(self._db.execute("SELECT model, sum(tokens) FROM turns GROUP BY 1"))

    def written_by(self, worker: str) -> list[HeldTurn]:
        query = "SELECT id, model, trace FROM turns WHERE worker = ? AND doubt IS NULL"
        return [HeldTurn(*row) for row in self._db.execute(query, (worker,))]

    def doubt(self, turns: Iterable[HeldTurn], reason: str) -> set[int]:
        """Gives the finished traces that hold them. The others are revoked when next graded."""
        turns = list(turns)
        query = "UPDATE turns SET doubt = ? WHERE id = ?"
        self._db.executemany(query, [(reason, turn.number) for turn in turns])
        return {turn.trace for turn in turns if turn.trace}

    def doubted(self, slot: Slot) -> tuple[str, str] | None:
        """Returns the worker of a held turn that has since been removed, and why."""
        query = f"SELECT worker, doubt FROM turns WHERE {_SLOT} AND trace IS NULL AND doubt NOTNULL"
        row = self._db.execute(query, slot.place).fetchone()
        return (row[0], row[1]) if row else None
