"""One model's open slots, in the order they are leased."""

from collections import deque
from collections.abc import Callable, Iterator, Set

from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.trace.slot import Place, Slot
from tracemill.pipeline.trace.worker_names import is_contributor

_PAGE, _TRIES_BY_CONTRIBUTORS = 512, 3
_Suits = Callable[[Slot], bool]


class SlotQueue:
    def __init__(self, ledger: Ledger, model: str) -> None:
        self._ledger, self._model = ledger, model
        # Slots that a goal opens from here on are leased at once.
        self._after, self._until = 0, ledger.slots.last()
        self._fresh: deque[Slot] = deque()
        self._returned: dict[Place, Slot] = {}
        self._tools = ledger.tasks.allow_tools()
        self._begun = {slot.place: slot for slot in ledger.turns.open_slots(model)}
        self._failed_by: dict[Place, list[str]] = {}

    @property
    def begun(self) -> int:
        """The slots that wait for their next tool turn."""
        return len(self._begun)

    def returned_for(self, worker: str, workers: Set[str]) -> Iterator[Slot]:
        """Yields the slots that were put back and that this worker may take, in that order."""
        return (slot for slot in self._returned.values() if self._may_take(worker, workers, slot))

    def take_begun(self, worker: str, workers: Set[str]) -> Slot | None:
        return self._take_again(self._begun, worker, workers)

    def take(self, worker: str, workers: Set[str], suits: _Suits = lambda _: True) -> Slot | None:
        """`suits` chooses among the slots that were put back."""
        if slot := self._take_again(self._returned, worker, workers, suits):
            return slot
        while not self._fresh and self._after < self._until:
            page = self._ledger.slots.next_open(self._model, self._after, self._until, _PAGE)
            self._after = page[-1][0] if page else self._until
            # A slot from before a resume can be rejected while it is still ahead of the cursor.
            fresh = (slot for _, slot in page if slot.place not in self._failed_by)
            self._fresh.extend(slot for slot in fresh if not self.has_turns(slot))
        return self._fresh.popleft() if self._fresh else None

    def _take_again(
        self,
        slots: dict[Place, Slot],
        worker: str,
        workers: Set[str],
        suits: _Suits = lambda _: True,
    ) -> Slot | None:
        for slot in slots.values():
            if self._may_take(worker, workers, slot) and suits(slot):
                return slots.pop(slot.place)
        return None

    def _may_take(self, worker: str, workers: Set[str], slot: Slot) -> bool:
        """A slot that has failed goes to another worker, while one of the owner's has not tried it.

        Contributors get only its first few tries.
        """
        if not (failed_by := self._failed_by.get(slot.place)):
            return True
        if is_contributor(worker):
            return worker not in failed_by and len(failed_by) < _TRIES_BY_CONTRIBUTORS
        return worker not in failed_by or workers <= set(failed_by)

    def has_turns(self, slot: Slot) -> bool:
        return self._tools and self._ledger.turns.holds(slot)

    def withhold(self, slot: Slot) -> None:
        """It is leased already, although the cursor has yet to reach it."""
        self._failed_by.setdefault(slot.place, [])
        self._begun.pop(slot.place, None)

    def put_back(self, slot: Slot) -> None:
        (self._begun if self.has_turns(slot) else self._returned)[slot.place] = slot

    def withdraw(self) -> list[Slot]:
        returned, self._returned = self._returned, {}
        return list(returned.values())

    def note_failure(self, slot: Slot, author: str) -> list[str]:
        """Gives the authors of all the slot's rejected traces."""
        self._failed_by.setdefault(slot.place, []).append(author)
        return self._failed_by[slot.place]
