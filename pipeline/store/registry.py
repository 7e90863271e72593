"""Who has joined, who is banned, and who is invited: files that outlive a lost ledger."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, TypeAdapter, ValidationError

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.trace.worker_names import fingerprint, key_of
from tracemill.tasks.errors import InputError

BY_THE_OWNER = "a decision of the run's owner"
_PASSES_FOR_A_STRIKE = 20


class Entry(BaseModel):
    key: str
    name: str
    invitation: str | None = None
    """The first characters of the token that it came with."""
    delivered: int = 0
    dropped: int = 0
    """Leases that it handed back or let run out."""
    banned: str | None = None
    strikes: int = 0
    """Its groups that ended in a fault which may have been its own."""
    passes: int = 0
    """Its groups' passed audits that count towards taking a strike off."""
    parted_from: set[str] = set()
    """The fingerprints of those with whom it shared such a group."""

    def is_parted_from(self, other: "Entry") -> bool:
        """A pardon of either lets them meet again."""
        own, theirs = fingerprint(self.key), fingerprint(other.key)
        return theirs in self.parted_from and own in other.parted_from

    @property
    def worker(self) -> str:
        return f"{self.name}@{fingerprint(self.key)}"


class Order(BaseModel):
    action: Literal["ban", "pardon"]
    key: str


_ENTRIES = TypeAdapter(list[Entry])


class Registry:
    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._path = folder.path / "contributors.json"
        self._orders = folder.path / "gateway" / "orders"
        self.invitations = folder.path / "gateway" / "invitations.txt"
        self.certificate = folder.path / "gateway" / "certificate-and-key.pem"
        try:
            entries = _ENTRIES.validate_json(self._path.read_bytes()) if self._path.exists() else []
        except ValidationError:
            raise InputError(f"{self._path} is damaged. Restore it: it holds the bans.") from None
        self.entries = {fingerprint(entry.key): entry for entry in entries}

    def keys(self) -> list[str]:
        return [entry.key for entry in self.entries.values()]

    def of_worker(self, worker: str) -> Entry | None:
        return self.entries.get(key_of(worker))

    def save(self) -> None:
        if self.entries:
            text = _ENTRIES.dump_json(list(self.entries.values())).decode()
            self.folder.write_text(self._path, text)

    def note_ban(self, worker: str, reason: str) -> None:
        if (entry := self.of_worker(worker)) and not entry.banned:
            entry.banned = reason
            self.save()

    def part(self, members: Sequence[str], suspects: Sequence[str], strikes: bool = True) -> None:
        """Keeps each suspect out of the other members' groups, and may give it a strike."""
        entries = {name: entry for name in members if (entry := self.of_worker(name))}
        for suspect in entries.keys() & suspects:
            entries[suspect].strikes += strikes
            for other in entries.keys() - {suspect}:
                entries[suspect].parted_from.add(key_of(other))
                entries[other].parted_from.add(key_of(suspect))
        self.save()

    def note_pass(self, members: Sequence[str]) -> None:
        for entry in map(self.of_worker, members):
            if entry and entry.strikes:
                earned, entry.passes = divmod(entry.passes + 1, _PASSES_FOR_A_STRIKE)
                entry.strikes -= earned

    def place(self, order: Order) -> Path:
        """Whoever holds the folder carries it out, and then deletes it."""
        self._orders.mkdir(parents=True, exist_ok=True)
        draft = self._orders / f"{time.time_ns()}.draft"
        draft.write_text(order.model_dump_json())
        return draft.replace(draft.with_suffix(".json"))

    def shut_out(self) -> list[str]:
        """The workers that are banned, or about to be."""
        ordered = {order.key for _, order in self._pending() if order.action == "ban"}
        return [each.worker for each in self.entries.values() if each.banned or each.key in ordered]

    def carry_out_orders(self) -> Iterator[Entry]:
        """Bans or pardons each key that has an order, and yields it before the order is deleted."""
        for path, order in self._pending():
            for entry in [each for each in self.entries.values() if each.key == order.key]:
                entry.banned = (entry.banned or BY_THE_OWNER) if order.action == "ban" else None
                if order.action == "pardon":
                    entry.strikes = 0
                    entry.parted_from.clear()
                self.save()
                yield entry
            self.folder.remove(path)

    def _pending(self) -> Iterator[tuple[Path, Order]]:
        for path in sorted(self._orders.glob("*.json")):
            try:
                order = Order.model_validate_json(path.read_bytes())
            except (FileNotFoundError, ValidationError):
                continue
            yield path, order
