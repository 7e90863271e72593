"""Decides which stage of a group is to blame, from a replay of each on its signed input.

Each stage is replayed in float32, and again in bfloat16. How far those two differ is what honest
rounding does to these layers on this very input, and so sets the stage's limit. An input that a
neighbour has crafted to magnify rounding therefore raises the limit too.

Only the first stage that departs can be charged, and only if all before it are clearly honest.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tracemill.pipeline.proofs.measure import Measures
from tracemill.pipeline.proofs.requests import Prefill
from tracemill.pipeline.proofs.sampler import Floats
from tracemill.pipeline.proofs.thresholds import Thresholds
from tracemill.pipeline.proofs.toploc import CHUNK_TOKENS

_TIMES_ROUNDING = 3
# The mantissa error of honest bfloat16. A model with more is allowed more.
_BF16_MANTISSA = 1.5
# The relative error of rounding once to bfloat16.
_LEAST_ROUNDING = 2**-9
# An audit's limits fail one honest trace in 10,000, so a charge takes more.
_TIMES_MANTISSA_LIMIT, _TIMES_GAP_LIMIT = 1.5, 5


@dataclass(frozen=True)
class ReplayJob:
    """What the stages signed for the first positions of one trace."""

    id: str
    layers: list[range]
    tokens: list[int]
    boundaries: list[bytes]
    """The rows that each stage but the last sent on, in `dtype`."""
    dtype: str
    prefill: Prefill | None
    """The part of the trace that those positions cover. None if they end before its first proof."""
    proof: bytes
    layers_at_once: int


class Boundary(NamedTuple):
    """For each row that a stage sent on, its relative distance from the float32 replay."""

    signed: Floats
    rounded: Floats
    """That of the bfloat16 replay."""


class Head(NamedTuple):
    """The leader's proof and tokens, measured against replays of only its own layers."""

    signed: Measures | str
    rounded: Measures | str
    """Those of the bfloat16 replay's proof, against the float32 replay."""
    rounded_gaps: Floats
    """The tokens' gaps in the bfloat16 replay."""


@dataclass(frozen=True)
class Replayed:
    boundaries: list[Boundary]
    head: Head | None


class Blame(NamedTuple):
    place: int | None
    """The stage that is charged. None if the evidence does not settle it."""
    reason: str
    strikes: bool = True
    """False if the evidence fell short through no fault of the stages."""


def blame(replayed: Replayed, thresholds: Thresholds) -> Blame:
    factor = _TIMES_ROUNDING * max(1, thresholds.mantissa_mean / _BF16_MANTISSA)
    for place, (signed, rounded) in enumerate(replayed.boundaries):
        if not (np.isfinite(signed).all() and np.isfinite(rounded).all()):
            return Blame(None, f"the replay of stage {place + 1} overflows")
        # A mixture of experts honestly routes a few rows otherwise, which a median passes over.
        errors = _chunk_medians(signed)
        usual = max(_LEAST_ROUNDING, float(np.median(rounded)))
        limits = factor * np.maximum(usual, _chunk_medians(rounded))
        if errors[worst := (errors / limits).argmax()] > limits[worst]:
            if len(signed) < CHUNK_TOKENS:  # the limit holds only for a whole chunk's median
                return Blame(None, f"stage {place + 1} departs, on too few rows to tell")
            return Blame(place, f"relative error {errors[worst]:.3g}, limit {limits[worst]:.3g}")
        if signed.max() > factor * max(usual, rounded.max()):
            return Blame(None, f"a few rows of stage {place + 1} depart from their replay")
    if replayed.head and (reason := _fault_of_leader(replayed.head, thresholds, factor)):
        return Blame(len(replayed.boundaries), reason)
    return Blame(None, "no stage departs far enough from its replay")


def _chunk_medians(errors: Floats) -> Floats:
    chunks = np.array_split(errors, max(1, len(errors) // CHUNK_TOKENS))
    return np.array([np.median(chunk) for chunk in chunks])


def _fault_of_leader(head: Head, thresholds: Thresholds, factor: float) -> str | None:
    signed, rounded, rounded_gaps = head
    if isinstance(rounded, str):
        return None
    if isinstance(signed, str):
        return signed
    tokens = len(signed.gaps)
    limit = max(
        factor * rounded.trace_mantissa, _TIMES_MANTISSA_LIMIT * thresholds.trace_mantissa(tokens)
    )
    if signed.trace_mantissa > limit:
        return f"mantissa error {signed.trace_mantissa:.3g}, limit {limit:.3g}"
    unsure = float(np.abs(signed.gaps - rounded_gaps).sum())
    limit = max(factor * unsure, _TIMES_GAP_LIMIT * thresholds.trace_gap(tokens))
    if (gap := float(signed.gaps.sum())) > limit:
        return f"sampling gap {gap:.3g}, limit {limit:.3g}"
    return None
