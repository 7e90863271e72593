"""What each model should work on first, given what is known and what is left."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tracemill.pipeline.routing.cohorts import Groups
from tracemill.pipeline.routing.estimates import Estimates, Floats
from tracemill.pipeline.routing.prices import BLUR, Outlook, Prices

_STAGES = 8
_WORTH = 4.0  # of a correct trace, as a multiple of what one has cost on average
_MARGIN = 1.5  # on the time that a chain of attempts takes
_TRIALS = 48


@dataclass(frozen=True)
class Advice:
    value: Floats
    """For each bucket and model, the gain from an attempt. Only differences in a row matter."""
    urgency: NDArray[np.intp]
    """For each bucket. A higher one goes first, whatever its value."""


class Policy:
    def __init__(self, groups: Groups, depth: int, models: int) -> None:
        """`depth` is the attempts that there are for each correct trace wanted."""
        self._groups, self._depth, self._models = groups, depth, models
        self.stages = min(depth, _STAGES)
        self.buckets = len(groups.size) * self.stages
        self.estimates = Estimates(groups, self.stages, models)
        self._prices = Prices(models)

    def ladder(self, present: NDArray[np.intp]) -> Advice:
        """For too few tasks to learn from: start by stated level, and climb a model a failure."""
        start = (np.ceil(self._groups.position * len(present)) - 1).clip(0).astype(np.intp)
        rung = (start[:, None] + np.arange(self.stages)).clip(max=len(present) - 1)
        above = np.arange(self._models) - present[rung.ravel(), None]
        return Advice(np.minimum(above, -0.9 * above), np.zeros(self.buckets, dtype=np.intp))

    def plan(self, wanted: list[int], supply: Floats, places: int) -> Advice:
        outlook = self._outlook(wanted, supply)
        spent, won = outlook.blind()
        cost = self.estimates.tokens_for_each_correct() or spent.sum() / max(won, 1e-9)
        value, planned = self._prices.settle(outlook, _WORTH * cost)
        urgency = np.tile(self._urgency(outlook, planned, places), len(self._groups.size))
        return Advice(value.reshape(self.buckets, -1) / BLUR, urgency)

    def trials(self) -> NDArray[np.intp]:
        """For each bucket, the attempts that every model should make there to learn its rate."""
        first = np.minimum(self._groups.size / (100 * self._models), _TRIALS)
        return np.outer(first, 1 / np.arange(1, self.stages + 1)).astype(np.intp).ravel()

    def tokens_left(self, wanted: list[int], supply: Floats) -> float:
        return float(self._outlook(wanted, supply).blind()[0].sum())

    def _outlook(self, wanted: list[int], supply: Floats) -> Outlook:
        rate, tokens = self.estimates.fit()
        # The last stage stands for all the attempts that are left.
        once = rate[:, -1].copy()
        rate[:, -1] = 1 - (1 - once) ** (self._depth - self.stages + 1)
        tokens[:, -1] *= rate[:, -1] / once
        return Outlook(np.array(wanted, dtype=float).reshape(-1, self.stages), rate, tokens, supply)

    def _urgency(self, outlook: Outlook, planned: Floats, places: int) -> NDArray[np.intp]:
        """A stage is pressing once the later ones could not fill the fleet while its chains end."""
        work = planned.sum((0, 2))
        length = (work + 1) / ((planned / outlook.tokens).sum((0, 2)) + 1)
        later_work, later_chain = (np.cumsum(each[::-1])[::-1] - each for each in (work, length))
        pressing = later_work < _MARGIN * later_chain * places
        return np.cumsum(pressing[::-1])[::-1]
