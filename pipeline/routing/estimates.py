"""How often each model solves each bucket's tasks, and in how many tokens.

A bucket is a group of tasks at a stage, which counts their failures. Arrays are indexed by group,
stage and model.
"""

import numpy as np
from numpy.typing import NDArray

from tracemill.pipeline.routing.cohorts import Groups

Floats = NDArray[np.float64]

# Priors, in log odds.
_ABILITY_STEP = 1.5  # from one model to the next
_LEVEL_SPAN = 4.0  # from the easiest stated level to the hardest
_FIRST_FAILURE = 0.8  # what a failure says of a task; the n-th says 1/n as much
# How many verdicts of its own it takes to outweigh a pooled estimate.
_OWN_RATE = 40.0
_OWN_LENGTH = 8.0


class Estimates:
    def __init__(self, groups: Groups, stages: int, models: int) -> None:
        self._groups = groups
        self._shape = (len(groups.size), stages, models)
        self._models = models
        cells = len(groups.size) * stages * models
        self._tries, self._wins, self._tokens = [0] * cells, [0] * cells, [0] * cells
        self._prior_ability = _ABILITY_STEP * (np.arange(models) - (models - 1) / 2)
        self._ability = self._prior_ability.copy()
        self._steps = _FIRST_FAILURE / np.arange(1, stages)
        first = _LEVEL_SPAN * (groups.position - 0.5)
        self._difficulty = first[:, None] + np.concatenate([[0], self._steps.cumsum()])
        self.verdicts = 0

    def record(self, bucket: int, model: int, correct: bool, tokens: int) -> None:
        cell = bucket * self._models + model
        self._tries[cell] += 1
        self._wins[cell] += correct
        self._tokens[cell] += tokens
        self.verdicts += 1

    def tokens_for_each_correct(self) -> float | None:
        wins = sum(self._wins)
        return sum(self._tokens) / wins if wins else None

    def fit(self) -> tuple[Floats, Floats]:
        """The chance that an attempt is correct, and its mean tokens."""
        tries, wins, tokens = (
            np.array(counts, dtype=np.float64).reshape(self._shape)
            for counts in (self._tries, self._wins, self._tokens)
        )
        for _ in range(4):
            self._improve(tries, wins)
        # No model is better by the same odds on every kind of task, so a cell's own record wins.
        rate = (wins + _OWN_RATE * self._pooled_rate()) / (tries + _OWN_RATE)
        return rate.clip(1e-4, 1 - 1e-4), _lengths(tries, tokens)

    def _pooled_rate(self) -> Floats:
        odds_against: Floats = np.exp(self._difficulty[:, :, None] - self._ability)
        return 1 / (1 + odds_against)

    def _improve(self, tries: Floats, wins: Floats) -> None:
        """One Newton step, in abilities and difficulties together since each can mimic the other.

        Both have priors of unit variance. The difficulties' block is diagonal, and is eliminated.
        """
        rate = self._pooled_rate()
        weight, surplus = tries * rate * (1 - rate), wins - tries * rate
        curvature = weight.sum(2) + 1
        slope = self._prior_difficulty(weight.sum(2)[:, 0]) - self._difficulty - surplus.sum(2)
        coupling = weight / curvature[:, :, None]
        ability_step = np.linalg.solve(
            np.diag(weight.sum((0, 1)) + 1) - np.einsum("gsm,gsn->mn", coupling, weight),
            surplus.sum((0, 1))
            + (self._prior_ability - self._ability)
            + np.einsum("gsm,gs->m", coupling, slope),
        ).clip(-1, 1)
        self._ability += ability_step
        self._difficulty += (slope / curvature + (coupling * ability_step).sum(2)).clip(-1, 1)

    def _prior_difficulty(self, evidence: Floats) -> Floats:
        """A first stage follows a line through its source's levels; a later one, the one before."""
        source, level = self._groups.source, self._groups.position - 0.5
        trust = evidence / (evidence + 1)
        excess = self._difficulty[:, 0] - _LEVEL_SPAN * level
        offset = (np.bincount(source, trust * excess) / (np.bincount(source, trust) + 0.5))[source]
        tilt = np.bincount(source, trust * level * (excess - offset)) / (
            np.bincount(source, trust * level**2) + 0.05
        )
        first = offset + (_LEVEL_SPAN + tilt[source]) * level
        return np.column_stack([first, self._difficulty[:, :-1] + self._steps])


def _lengths(tries: Floats, tokens: Floats) -> Floats:
    """A bucket's length times a model's wordiness, giving way to each cell's own mean."""
    overall = max(tokens.sum() / max(tries.sum(), 1), 1)
    wordiness = np.ones(tries.shape[2])
    length = np.empty(tries.shape[:2])
    for _ in range(3):
        seen, written = (tries * wordiness).sum(2), tokens.sum(2)
        prior = overall
        for stage in range(tries.shape[1]):
            prior = (written[:, stage] + _OWN_LENGTH * prior) / (seen[:, stage] + _OWN_LENGTH)
            length[:, stage] = prior
        expected = (tries * length[:, :, None]).sum((0, 1))
        slack = _OWN_LENGTH * overall
        wordiness = (tokens.sum((0, 1)) + slack) / (expected + slack)
    pooled = length[:, :, None] * wordiness
    return np.maximum((tokens + _OWN_LENGTH * pooled) / (tries + _OWN_LENGTH), 1)
