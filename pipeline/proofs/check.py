"""Decides whether a trace was honestly generated."""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import ArrayLike

from tracemill.pipeline.proofs.measure import Draws, Measures
from tracemill.pipeline.proofs.sampler import Floats
from tracemill.pipeline.proofs.thresholds import Thresholds

# A trace offers a few places to end plausibly, however long it is.
_ENDINGS = 4
# Honest tails are heavy in the worst chunk or token, so only whole-trace measures can be gross.
_GROSS_MANTISSA, _GROSS_GAP = 3, 5


@dataclass(frozen=True)
class Drift:
    """A trace's measured drift, as stored in `audit_drift`."""

    chunk_mismatches: float
    chunk_mantissa: float
    trace_mantissa: float
    token_gap: float
    trace_gap: float


@dataclass(frozen=True)
class Finding:
    passed: bool
    reason: str
    drift: Drift | None = None
    gross: bool = False
    """No rounding could have caused this failure."""
    draws: Draws = field(default_factory=Draws, compare=False, repr=False)
    """It is weighed with the worker's other traces, and is not stored."""
    logprobs: Floats | None = field(default=None, compare=False, repr=False)


def defect(
    output_ids: ArrayLike,
    budget: int,
    stop_ids: Collection[int],
    vocabulary: int,
    looped: bool = False,
) -> str | None:
    """Returns why no engine could have written these tokens, or None if one could.

    `looped` says that they end in a loop, at which the engine was allowed to stop.
    """
    output_ids = np.asarray(output_ids)
    if not 0 < len(output_ids) <= budget:
        return f"it has {len(output_ids)} tokens, on a budget of {budget}"
    if output_ids.min() < 0 or output_ids.max() >= vocabulary:
        return "it has a token outside the vocabulary"
    if any((output_ids[:-1] == stop).any() for stop in stop_ids):
        return "it goes on after an end token"
    if output_ids[-1] not in stop_ids and len(output_ids) < budget and not looped:
        return "it ends with neither an end token nor the full budget"
    return None


def judge(measures: Measures | str, thresholds: Thresholds, stopped: bool) -> Finding:
    """Checks measures against thresholds. `stopped` says that the last token is an end token."""
    if isinstance(measures, str):
        return Finding(False, measures, gross=True)
    tokens, chunks = len(measures.gaps), len(measures.mantissas)
    drift = Drift(
        chunk_mismatches=float(measures.mismatches.max()),
        chunk_mantissa=float(measures.mantissas.max()),
        trace_mantissa=measures.trace_mantissa,
        token_gap=float(measures.gaps.max()),
        trace_gap=float(measures.gaps.sum()),
    )
    mantissa_limit, gap_limit = thresholds.trace_mantissa(tokens), thresholds.trace_gap(tokens)
    overall = [
        ("mantissa error", drift.trace_mantissa, mantissa_limit),
        ("sampling gap", drift.trace_gap, gap_limit),
    ]
    worst = [
        ("mismatches in a chunk", drift.chunk_mismatches, thresholds.chunk_mismatches.at(chunks)),
        ("mantissa error in a chunk", drift.chunk_mantissa, thresholds.chunk_mantissa.at(chunks)),
        ("gap of one token", drift.token_gap, thresholds.token_gap.at(tokens)),
    ]
    if stopped:
        end_limit = thresholds.token_gap.at(_ENDINGS)
        worst.append(("gap of the end token", float(measures.gaps[-1]), end_limit))
    exceeded = [check for check in overall + worst if not check[1] <= check[2]]
    reason = ", ".join(
        f"{name} {value:.3g} (limit {limit:.3g})" for name, value, limit in exceeded or overall
    )
    gross = (
        drift.trace_mantissa > _GROSS_MANTISSA * mantissa_limit
        or drift.trace_gap > _GROSS_GAP * gap_limit
    )
    return Finding(not exceeded, reason, drift, gross, measures.draws, measures.logprobs)
