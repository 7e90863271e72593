"""One live group as the gateway sees it: what it has computed, and who is overdue."""

import hashlib
from collections.abc import Sequence, Set
from typing import NamedTuple

from tracemill.pipeline.contributors.protocol import Seat
from tracemill.pipeline.contributors.relay.messages import Computed, Ending
from tracemill.pipeline.store.registry import Entry
from tracemill.pipeline.trace.packed_ids import pack


class Patience(NamedTuple):
    """The seconds that a group is given."""

    request: float
    loading: float
    trace: float


class _Unsubmitted(NamedTuple):
    digest: bytes
    since: float


class LiveGroup:
    def __init__(
        self, name: str, entries: Sequence[Entry], seats: Sequence[Seat], now: float
    ) -> None:
        self.name, self.entries, self.seats = name, entries, seats
        self.id = seats[0].group
        self.model = seats[0].holds.model
        self.leader = len(seats) - 1
        self.heard_at = [now] * len(seats)
        self.cache_tokens: dict[int, int] = {}
        """By place, that of each stage that has loaded its layers."""
        self._strikes = [entry.strikes for entry in entries]
        self._formed_at = self._asked_at = self._useful_at = now
        self._leases: Set[str] = set()
        self._computed: dict[str, _Unsubmitted] = {}

    @property
    def loading(self) -> list[int]:
        return [place for place in range(len(self.seats)) if place not in self.cache_tokens]

    @property
    def struck(self) -> list[Entry]:
        """The stages that have got a strike since it formed."""
        before = zip(self.entries, self._strikes, strict=True)
        return [entry for entry, strikes in before if entry.strikes > strikes]

    def note_loaded(self, place: int, cache_tokens: int, now: float) -> None:
        if self.loading:
            self._asked_at = self._useful_at = now
        self.cache_tokens[place] = cache_tokens

    def note_asking(self, leases: Set[str], now: float) -> list[str]:
        """Takes the leases that it holds after its leader has asked. Returns the new ones."""
        new = list(leases - self._leases)
        self._leases = set(leases)
        self._computed = {name: each for name, each in self._computed.items() if name in leases}
        self._asked_at = now
        if not leases:
            self._useful_at = now  # there is nothing for it to do
        return new

    def note_computed(self, computed: Computed, now: float) -> None:
        if computed.lease in self._leases:
            self._computed[computed.lease] = _Unsubmitted(computed.digest, now)

    def take_trace(self, lease: str, tokens: Sequence[int], now: float) -> bool:
        """Returns whether these are the tokens that its stages computed for the lease."""
        self._useful_at = now
        computed = self._computed.pop(lease, None)
        # A trace's last token is never an input.
        digest = hashlib.sha256(pack(tokens[:-1])).digest()
        return computed is not None and computed.digest == digest

    def overdue(self, patience: Patience, now: float) -> Ending | None:
        """Says why it must end, for the delays that the relay cannot see."""
        late = [place for place, at in enumerate(self.heard_at) if now - at > patience.request]
        if now - self._formed_at > patience.loading:
            late += self.loading
        owed_since = min([self._asked_at, *(each.since for each in self._computed.values())])
        if not self.loading and now - owed_since > patience.request:
            late.append(self.leader)
        if late:
            return Ending(self.id, f"stage {late[0] + 1} is overdue", absent=late[0])
        return None

    def is_fruitless(self, patience: Patience, now: float) -> bool:
        """Whether it has had work for a whole lease's term, and written nothing."""
        return not self.loading and now - self._useful_at > patience.trace
