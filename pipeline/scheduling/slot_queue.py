"""One model's open slots, in the order they are leased."""

from collections import deque
from collections.abc import Set

from tracemill.pipeline.store.contributions import is_contributor
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.slot import Slot

_PAGE, _TRIES_BY_CONTRIBUTORS = 512, 3


class SlotQueue:
    def __init__(self, ledger: Ledger, model: str) -> None:
        self._ledger, self._model = ledger, model
        # Slots that a goal opens from here on are leased at once.
        self._after, self._until = 0, ledger.slots.last()
        self._fresh: deque[Slot] = deque()
        self._returned: dict[tuple[str, str, int], Slot] = {}
        self._failed_by: dict[tuple[str, str, int], list[str]] = {}

    def take(self, worker: str, workers: Set[str]) -> Slot | None:
        """A slot that has failed goes to another worker, while one of the owner's has not tried it.

        Contributors get only its first few tries.
        """
        stranger = is_contributor(worker)
        for place in self._returned:
            failed_by = self._failed_by.get(place, [])
            if stranger and (worker in failed_by or len(failed_by) >= _TRIES_BY_CONTRIBUTORS):
                continue
            if worker not in failed_by or workers <= set(failed_by):
                return self._returned.pop(place)
        while not self._fresh and self._after < self._until:
            page = self._ledger.slots.next_open(self._model, self._after, self._until, _PAGE)
            self._after = page[-1][0] if page else self._until
            # A slot from before a resume can be rejected while it is still ahead of the cursor.
            self._fresh.extend(slot for _, slot in page if slot.place not in self._failed_by)
        return self._fresh.popleft() if self._fresh else None

    def withhold(self, slot: Slot) -> None:
        """It is leased already, although the cursor has yet to reach it."""
        self._failed_by.setdefault(slot.place, [])

    def put_back(self, slot: Slot) -> None:
        self._returned[slot.place] = slot

    def withdraw(self) -> list[Slot]:
        returned, self._returned = self._returned, {}
        return list(returned.values())

    def note_failure(self, slot: Slot, author: str) -> list[str]:
        """Gives the authors of all the slot's rejected traces."""
        self._failed_by.setdefault(slot.place, []).append(author)
        return self._failed_by[slot.place]
