"""One model's open slots, in the order they are leased."""

from collections import deque
from collections.abc import Set

from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.slot import Slot

_PAGE = 512
_TRIES, _MOST_TRIES = 3, 8


class SlotQueue:
    def __init__(self, ledger: Ledger, model: str) -> None:
        self._ledger, self._model = ledger, model
        self._after = 0
        self._fresh: deque[Slot] = deque()
        self._returned: dict[tuple[str, str, int], Slot] = {}
        self._failed_by: dict[tuple[str, str, int], list[str]] = {}

    def take(self, worker: str, workers: Set[str]) -> Slot | None:
        """A slot that failed its audit goes to another of `workers`, while one has not tried it."""
        for place in self._returned:
            failed_by = self._failed_by.get(place, [])
            if worker not in failed_by or workers <= set(failed_by):
                return self._returned.pop(place)
        while not self._fresh and (page := self._ledger.next_open(self._model, self._after, _PAGE)):
            self._after = page[-1][0]
            # A slot from before a resume can be rejected while it is still ahead of the cursor.
            self._fresh.extend(slot for _, slot in page if slot.place not in self._failed_by)
        return self._fresh.popleft() if self._fresh else None

    def put_back(self, slot: Slot) -> None:
        self._returned[slot.place] = slot

    def retry(self, slot: Slot, author: str, workers: Set[str]) -> bool:
        """Queues a slot whose trace was rejected, unless it has had its tries."""
        failed_by = self._failed_by.setdefault(slot.place, [])
        failed_by.append(author)
        if len(failed_by) >= (_TRIES if workers <= set(failed_by) else _MOST_TRIES):
            return False
        self.put_back(slot)
        return True
