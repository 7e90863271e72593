"""Finds the task that crashes one model's engines, among those that shared its batch.

Each crash narrows the company that its tasks may keep, until one crashes an engine alone.
"""

from collections import Counter
from collections.abc import Sequence

from tracemill.pipeline.scheduling.member import Member
from tracemill.pipeline.store.slot import Slot

_SOLE_SUSPECT, _ALONE = 2, 3
_SHARE_OF_BATCH = 4


class Suspects:
    def __init__(self) -> None:
        self._crashes: Counter[str] = Counter()
        self.waiting: list[Slot] = []
        self._draining: Member | None = None
        self.convicted: dict[str, str] = {}
        """By task, why it is set aside."""

    def note_crash(self, slots: Sequence[Slot], alone: bool, cause: str) -> None:
        tasks = {slot.task for slot in slots}
        self._crashes.update(tasks)
        for task in tasks:
            if alone and self._crashes[task] >= _ALONE:
                self.convicted[task] = f"it crashed an engine {self._crashes[task]} times: {cause}."
        self.waiting = sorted([*self.waiting, *slots], key=lambda slot: self._crashes[slot.task])

    def clear(self, task: str) -> None:
        self._crashes.pop(task, None)

    def forget(self, member: Member) -> None:
        if self._draining is member:
            self._draining = None

    def withdraw(self) -> list[Slot]:
        waiting, self.waiting = self.waiting, []
        return waiting

    def isolates(self, member: Member) -> bool:
        """Whether the worker must get nothing else for now."""
        if self._draining is member and not self.waiting:
            self._draining = None
        return self._draining is member or max(self._held(member), default=0) >= _ALONE

    def take(self, member: Member) -> Slot | None:
        if not self.waiting:
            return None
        crashes, held = self._crashes[self.waiting[0].task], self._held(member)
        if self.waiting[0].task in self.convicted or not crashes:
            allowed = True
        elif crashes >= _ALONE:
            allowed, self._draining = not member.held, self._draining or member
        elif max([crashes, *held]) >= _SOLE_SUSPECT:
            allowed = not held
        else:
            allowed = len(held) * _SHARE_OF_BATCH < member.capacity
        if not allowed:
            return None
        self._draining = None
        return self.waiting.pop(0)

    def _held(self, member: Member) -> list[int]:
        if not self._crashes or member.contributor:
            return []
        return [n for each in member.leases.values() if (n := self._crashes[each.slot.task])]
