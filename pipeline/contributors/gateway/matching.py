"""Picks the stages of a new group from the contributors who wait for one."""

import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from tracemill.pipeline.contributors.gateway.layer_split import Machine, split_layers
from tracemill.pipeline.contributors.protocol import MOST_STAGES, Volunteering
from tracemill.pipeline.models.layer_sizes import LayerSizes
from tracemill.pipeline.store.registry import Entry

_MOST_CONSIDERED = 32
# After a restart, the others of its group are back within moments.
_REUNION_SECONDS = 20


@dataclass
class Candidate:
    entry: Entry
    offer: Volunteering
    heard_at: float
    since: float

    def machine(self, model: str) -> Machine:
        offer, holds = self.offer, self.offer.holds
        room = offer.weight_bytes / (2 if offer.dtype == "float32" else 1)
        return Machine(room, offer.speed, holds.layers if holds and holds.model == model else None)


Lineup = list[tuple[Candidate, range]]


@dataclass(frozen=True)
class Matcher:
    model: str
    sizes: LayerSizes
    are_apart: Callable[[Entry, Entry], bool]
    rng: random.Random

    def match(self, free: Sequence[Candidate], now: float) -> Lineup | None:
        """Returns as few stages as can hold the model, and if it can, with no reloading."""
        able = [each for each in free if self._room(each) >= self.sizes.layer_bytes]
        since = now - _REUNION_SECONDS
        may_reload = [each for each in able if not each.offer.holds or each.since <= since]
        for candidates, keeps in ((able, True), (may_reload, False)):
            for shortlist in self._shortlists(candidates):
                for start in range(len(shortlist)):
                    if lineup := self._gather(shortlist[start:], keeps):
                        return lineup
        return None

    def _room(self, candidate: Candidate) -> float:
        return candidate.machine(self.model).room

    def _shortlists(self, candidates: Sequence[Candidate]) -> Iterator[list[Candidate]]:
        """Yields the preferred ones. Since those may never fit together, others get a turn too."""
        largest = sorted(candidates, key=self._room, reverse=True)
        preferred = sorted(largest, key=lambda each: (each.entry.strikes, not each.offer.holds))
        yield preferred[:_MOST_CONSIDERED]
        if len(largest) > _MOST_CONSIDERED:
            half = _MOST_CONSIDERED // 2
            yield largest[:half] + self.rng.sample(largest[half:], half)

    def _gather(self, candidates: Sequence[Candidate], keeps: bool) -> Lineup | None:
        """Takes candidates in turn until they hold the model. With `keeps`, none reloads."""
        chosen: list[Candidate] = []
        machines: list[Machine] = []
        for candidate in candidates:
            machine = candidate.machine(self.model)
            loaded = {layer for each in machines for layer in each.holds or ()}
            overlaps = keeps and not loaded.isdisjoint(machine.holds or ())
            is_apart = any(self.are_apart(candidate.entry, each.entry) for each in chosen)
            if overlaps or is_apart or len(chosen) == MOST_STAGES:
                continue
            chosen.append(candidate)
            machines.append(machine)
            if not (split := split_layers(machines, self.sizes)):
                continue
            pairs = zip(machines, split, strict=True)
            if not keeps or all(each.holds in (None, own) for each, own in pairs):
                return sorted(zip(chosen, split, strict=True), key=lambda stage: stage[1].start)
        return None
