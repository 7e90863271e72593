"""Measures a trace's drift from its proof, and the noise that its tokens show.

A proof can be made afresh by one honest prefill, so only the tokens bind the generation. Where the
seeded draw is a close call, rounding decides it, and wrong weights or a hidden prompt decide wider
calls too. The *noise* is the scale, in logits, of a Laplace error in the lead of one token over
another: a rival that is `gap` from being drawn is drawn with a chance of exp(-gap / noise) / 2.
A position with no close rival says nothing, so easy text neither hides a cheat nor excuses one.
"""

from dataclasses import dataclass, field

import numpy as np

from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.proofs.replay import replay, rival_gaps
from tracemill.pipeline.proofs.requests import Finished, Prefill
from tracemill.pipeline.proofs.sampler import Floats
from tracemill.pipeline.proofs.toploc import CHUNK_TOKENS, MalformedProof, measure_drift

_NOISES = 0.02 * 2 ** (np.arange(57) / 8)
_OPENING_TOKENS = 8
# The replay's own float error.
_NO_GAP = 1e-4
# bf16 holds logits from 16 to 32 in steps of an eighth. Rounding two of them, on the author's side
# and the auditor's, is a noise of 0.4 steps.
_USUAL_STEP, _NOISE_OF_A_STEP = 0.125, 0.4


@dataclass(frozen=True, eq=False)
class Likelihood:
    """The log-likelihood of some draws under each noise. Those of separate draws add up."""

    values: Floats

    def __add__(self, other: "Likelihood") -> "Likelihood":
        return Likelihood(self.values + other.values)

    def ratio(self, noise: float, other: float) -> float:
        """Returns the log-odds of `noise` against `other`."""
        first, second = np.interp(np.log([noise, other]), np.log(_NOISES), self.values)
        return float(first - second)

    def bounds(self, errors: float = 2) -> tuple[float, float]:
        """Returns the confidence interval of the noise, at `errors` standard errors."""
        slack = self.values - self.values.max() + errors**2 / 2
        inside = np.flatnonzero(slack >= 0)

        def edge(at: int, beyond: int) -> float:
            if not 0 <= beyond < len(slack):
                return float(_NOISES[at])
            share = slack[at] / (slack[at] - slack[beyond])
            return float(_NOISES[at] * (_NOISES[beyond] / _NOISES[at]) ** share)

        return edge(inside[0], inside[0] - 1), edge(inside[-1], inside[-1] + 1)


NO_DRAWS = Likelihood(np.zeros(len(_NOISES)))


@dataclass(frozen=True)
class Draws:
    """The likelihood of one trace's tokens under each noise."""

    whole: Likelihood = NO_DRAWS
    opening: Likelihood = NO_DRAWS
    """Its first tokens, which a hidden prompt moves most, however long the trace is."""


def weigh_draws(gaps: Floats, rivals: Floats, largest: Floats, sampling: Sampling) -> Draws:
    """Computes the likelihoods from each token's gap, its rivals' gaps and the largest logit."""
    # A penalty below 1 multiplies logits, and their error with them.
    shrink = min(1, sampling.repetition_penalty or 1)
    gaps, rivals, largest = gaps * shrink, rivals * shrink, np.abs(largest) * shrink
    steps = np.ldexp(1.0, np.frexp(largest)[1] - 8)
    coarser = _NOISE_OF_A_STEP**2 * np.maximum(0, steps**2 - _USUAL_STEP**2)

    def in_noises(values: Floats, rows: np.ndarray) -> Floats:
        scaled: Floats = values[:, None] / np.sqrt(_NOISES**2 + coarser[rows, None])
        return scaled

    upset = np.flatnonzero(gaps > _NO_GAP)
    held, columns = np.nonzero((gaps <= _NO_GAP)[:, None] & np.isfinite(rivals))
    terms = np.concatenate(
        [
            -in_noises(gaps[upset], upset),
            np.log1p(-np.exp(-in_noises(rivals[held, columns], held)) / 2),
        ]
    )
    opening = np.concatenate([upset, held]) < _OPENING_TOKENS
    return Draws(Likelihood(terms.sum(axis=0)), Likelihood(terms[opening].sum(axis=0)))


@dataclass(frozen=True)
class Measures:
    mismatches: Floats
    """For each chunk, how many of its peaks differ from the proof in sign or exponent."""
    mantissas: Floats
    """For each chunk, the mean mantissa error of the other peaks."""
    gaps: Floats
    """For each token, how far it is from the replayed draw."""
    draws: Draws = field(default_factory=Draws)
    logprobs: Floats | None = None
    """For each token of a rollout: at its temperature, and before top-k and top-p."""

    @property
    def trace_mantissa(self) -> float:
        return float(np.average(self.mantissas, weights=_rows(len(self.gaps))))


def measure(request: Prefill, proof: bytes, recomputed: Finished) -> Measures | str:
    """Measures a trace against its recomputation, or returns why its proof is malformed."""
    assert recomputed.peaks is not None and recomputed.shortlist is not None
    try:
        mismatches, mantissas = measure_drift(proof, recomputed.peaks)
    except MalformedProof as error:
        return str(error)
    shortlist, sampling = recomputed.shortlist, request.sampling
    drawn = shortlist, request.output_ids, sampling, request.seed, request.first_position
    gaps = replay(*drawn)
    # An engine that overflowed must not pass a trace because NaN exceeds no limit.
    gaps = np.nan_to_num(gaps, nan=1e3, posinf=1e3).astype(np.float32)
    draws = weigh_draws(gaps, rival_gaps(*drawn), shortlist.logits[:, 0], sampling)
    # A short last chunk has smaller peaks, which honestly drift more.
    allowance = (CHUNK_TOKENS / _rows(len(gaps))) ** 0.25
    logprobs = shortlist.logprobs(sampling.temperature) if request.version else None
    return Measures(mismatches / allowance, mantissas / allowance, gaps, draws, logprobs)


def _rows(tokens: int) -> Floats:
    return np.minimum(CHUNK_TOKENS, np.arange(tokens, 0, -CHUNK_TOKENS, dtype=np.float64))
