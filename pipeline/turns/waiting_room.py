"""Holds the jobs of environments that are full or out of reach, and lets a few try again."""

from collections import defaultdict, deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

_RETRY_SECONDS = 0.25
PATIENCE_SECONDS = 300


@dataclass
class _Line:
    jobs: deque[int] = field(default_factory=deque)
    reason: str = ""
    since: float = 0
    """When the environment last took a turn."""
    next_try: float = 0
    trying: set[int] = field(default_factory=set)


class WaitingRoom:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lines: defaultdict[str, _Line] = defaultdict(_Line)

    def is_crowded(self, environment: str) -> bool:
        return self.count(environment) > 0

    def count(self, environment: str) -> int:
        line = self._lines.get(environment)
        return len(line.jobs) + len(line.trying) if line else 0

    def add(self, environment: str, job: int, begun: bool, reason: str | None = None) -> None:
        """An episode that has `begun` goes before those that have not."""
        line, now = self._lines[environment], self._clock()
        if not self.is_crowded(environment):
            line.since = now
        if reason:
            line.reason, line.next_try = reason, now + _RETRY_SECONDS
        line.trying.discard(job)
        (line.jobs.appendleft if begun else line.jobs.append)(job)

    def answered(self, environment: str, job: int, freed: bool, stepped: bool) -> list[int]:
        """Returns the jobs that may go on, now that one got through or an episode has ended."""
        if (line := self._lines.get(environment)) is None:
            return []
        got_in = job in line.trying
        line.since = self._clock() if stepped else line.since
        line.trying.discard(job)
        return self._let_in(line, 2 if got_in else int(freed))

    def due(self) -> list[int]:
        """Returns a job of each environment that has not been tried for a while."""
        now = self._clock()
        idle = (line for line in self._lines.values() if not line.trying and now >= line.next_try)
        return [job for line in idle for job in self._let_in(line, 1)]

    def reasons(self) -> dict[str, str]:
        return {name: line.reason for name, line in self._lines.items() if self.is_crowded(name)}

    def given_up(self, playing: Collection[str]) -> dict[str, str]:
        """Returns the environments that have long been silent, other than those `playing`."""
        for name in self._lines.keys() & playing:
            self._lines[name].since = self._clock()
        moment = self._clock() - PATIENCE_SECONDS
        return {
            name: why for name, why in self.reasons().items() if self._lines[name].since < moment
        }

    def _let_in(self, line: _Line, count: int) -> list[int]:
        jobs = [line.jobs.popleft() for _ in range(min(count, len(line.jobs)))]
        line.trying.update(jobs)
        return jobs
