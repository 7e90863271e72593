"""The ledger's record of groups' traces that are not settled, and whose frames are still needed."""

import sqlite3
from typing import NamedTuple


class GroupTrace(NamedTuple):
    number: int
    model: str
    group: str
    lease: str
    doubted_tokens: int | None = None
    """Once its audit has cast doubt on it, how many of its first tokens are to be replayed."""
    accuser: str | None = None


class GroupTraces:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._db = database

    def put(self, trace: GroupTrace) -> None:
        self._db.execute("INSERT OR REPLACE INTO group_traces VALUES (?, ?, ?, ?, ?, ?)", trace)

    def find(self, number: int) -> GroupTrace | None:
        return next(iter(self._select("trace = ?", number)), None)

    def doubted(self, model: str) -> list[GroupTrace]:
        return self._select("model = ? AND doubted_tokens NOTNULL", model)

    def settle(self, number: int) -> None:
        self._db.execute("DELETE FROM group_traces WHERE trace = ?", (number,))

    def unsettled(self) -> list[GroupTrace]:
        """Returns those that wait for an audit or a replay, and forgets the others."""
        waits = "EXISTS (SELECT 1 FROM traces WHERE id = trace AND stage = 'audit')"
        for trace in self._select(f"doubted_tokens ISNULL AND NOT {waits}"):
            self.settle(trace.number)
        return self._select("1")

    def _select(self, condition: str, *values: object) -> list[GroupTrace]:
        rows = self._db.execute(f"SELECT * FROM group_traces WHERE {condition}", values)
        return [GroupTrace(*row) for row in rows]
