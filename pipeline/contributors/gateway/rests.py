"""How long the stages of a broken group wait for the next, and for each other."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations

from tracemill.pipeline.store.registry import Entry

_GROWTH, _MOST_FAULTS = 4, 10
_LONGEST_REST, _LONGEST_SHARED_REST = 3600, 300


def _rest_for(faults: int) -> float:
    return float(min(_LONGEST_REST, _GROWTH ** (min(_MOST_FAULTS, faults) - 1)))


def _pairs(names: Iterable[str]) -> list[frozenset[str]]:
    return list(map(frozenset, combinations(names, 2)))


class Rests:
    """Each fault makes a wait four times as long. A lapse is a group that was left or held up."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lapses = Counter[str | frozenset[str]]()
        """Those of each contributor and each pair, since it last had a part in a trace."""
        self._until: dict[str | frozenset[str], float] = {}

    def is_resting(self, name: str) -> bool:
        return name in self._until and self._until[name] > self._clock()

    def are_apart(self, one: str, other: str) -> bool:
        pair = frozenset((one, other))
        return pair in self._until and self._until[pair] > self._clock()

    def note_trace(self, names: Sequence[str]) -> None:
        for each in (*names, *_pairs(names)):
            del self._lapses[each]

    def note_lapse(self, names: Sequence[str], absent: Entry | None) -> None:
        """Keeps the absent stage from the others for a time, or if none is named, all from all.

        A neighbour may have caused it, so only the first lapse in some company counts against it.
        """
        pairs = [pair for pair in _pairs(names) if absent is None or absent.worker in pair]
        if absent and not any(self._lapses[pair] for pair in pairs):
            self._lapses[absent.worker] += 1
            self.rest(absent)
        for pair in pairs:
            self._lapses[pair] += 1
            self._until[pair] = self._clock() + _rest_for(self._lapses[pair])

    def rest(self, entry: Entry, is_shared: bool = False) -> None:
        """Has it wait after a fault. `is_shared` says that the fault may be a neighbour's."""
        seconds = _rest_for(entry.strikes + self._lapses[entry.worker])
        longest = _LONGEST_SHARED_REST if is_shared else _LONGEST_REST
        self._until[entry.worker] = self._clock() + min(longest, seconds)
