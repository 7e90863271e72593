"""A price for each model's tokens, at which the work that suits it just fills its time."""

from dataclasses import dataclass

import numpy as np

from tracemill.pipeline.routing.estimates import Floats

# Models whose values for a bucket differ by about this much for each token share it.
BLUR = 0.03
_ROUNDS = 16


@dataclass(frozen=True)
class Outlook:
    """The work that is left. Arrays are indexed by group, stage and model."""

    wanted: Floats
    """Correct traces still wanted, in each bucket."""
    rate: Floats
    tokens: Floats
    supply: Floats
    """Each model's share of the fleet's tokens."""

    def follow(self, share: Floats) -> tuple[Floats, float]:
        """The tokens spent in each cell and the traces won, if buckets are shared out so."""
        reach = self.wanted.copy()
        rate = (share * self.rate).sum(2)
        for stage in range(1, reach.shape[1]):
            reach[:, stage] += reach[:, stage - 1] * (1 - rate[:, stage - 1])
        return reach[:, :, None] * share * self.tokens, float((reach * rate).sum())

    def blind(self) -> tuple[Floats, float]:
        """`follow`, if every attempt goes to whichever worker is free."""
        attempts = self.supply / self.tokens
        return self.follow(attempts / attempts.sum(2, keepdims=True))


class Prices:
    """Prices are in tokens of the average model. Each search starts where the last one ended."""

    def __init__(self, models: int) -> None:
        self._log_price = np.zeros(models)
        self._step = np.full(models, 0.3)

    def settle(self, outlook: Outlook, worth: float) -> tuple[Floats, Floats]:
        """Each cell's value for each token, and the tokens planned for it.

        `worth` is what a correct trace is worth, in tokens.
        """
        step, last = (self._step * 4).clip(0.01, 0.3), np.zeros_like(self._step)
        for _ in range(_ROUNDS):
            self._log_price -= np.log(np.exp(self._log_price) @ outlook.supply)
            value, share = _choose(outlook, np.exp(self._log_price), worth)
            planned, _ = outlook.follow(share)
            demand = planned.sum((0, 1))
            # Demand is nearly a step function of price, so only the sign of the excess is used.
            excess = np.sign(demand - outlook.supply * demand.sum())
            step = (step * np.where(excess * last < 0, 0.5, 1.2)).clip(max=0.5)
            self._log_price = (self._log_price + excess * step).clip(-8, 8)
            last = excess
        self._step = step
        return value, planned


def _choose(outlook: Outlook, price: Floats, worth: float) -> tuple[Floats, Floats]:
    """Works back from the last stage: an attempt wins its worth, or else the next stage's value."""
    length = outlook.tokens.mean(2, keepdims=True)
    value = outlook.rate * worth - outlook.tokens * price
    absent = np.where(outlook.supply > 0, 0, -np.inf)
    for stage in range(value.shape[1] - 2, -1, -1):
        later = (value[:, stage + 1] + absent).max(1, keepdims=True)
        value[:, stage] += (1 - outlook.rate[:, stage]) * later
    value /= length
    offered = value + absent
    share = np.exp((offered - offered.max(2, keepdims=True)) / BLUR)
    return value, share / share.sum(2, keepdims=True)
