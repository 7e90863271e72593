"""Replays a trace's sampling, and measures how far each token is from the one its seed draws.

A token's gap is the least change to the auditor's logits that would have made it the draw: it has
to be inside min-p, top-k and top-p, and each rival has to be either beaten or outside them. So a
token at the edge of the nucleus, which honest rounding moves in and out, has a small gap either
way.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.proofs.sampler import Floats, gumbel_noise

RIVALS = 128
"""A token is compared with this many of the likeliest, and with `top_k` more."""

BLOCK_ROWS = 256
# A token that crosses min-p changes the mass that top-p is a share of by a step, not gradually.
_FLOOR_SHIFTS = [sign * 2.0**power for power in range(-10, 1) for sign in (-1, 1)]
_CLOSE_RIVALS = 3
# No rounding moves a logit this far, so a rival that is further behind is not replayed.
_REACH = 3.0


@dataclass(frozen=True)
class Shortlist:
    """The likeliest tokens at each position. Weights are exp((logit - largest) / temperature)."""

    tokens: NDArray[np.int32]
    logits: Floats
    """Those of `tokens`, the largest first."""
    claimed: Floats
    """The logit of the token that the trace holds."""
    total: Floats
    """The weight of all tokens that min-p leaves."""
    likelier: Floats
    """The weight of those that are likelier than the claimed one."""

    def logprobs(self, temperature: float) -> Floats:
        """Returns those of the claimed tokens."""
        logprobs: Floats = (self.claimed - self.logits[:, 0]) / temperature - np.log(self.total)
        return logprobs

    def rows(self, rows: slice | NDArray[np.intp]) -> "Shortlist":
        return Shortlist(*(column[rows] for column in vars(self).values()))


def replay(
    shortlist: Shortlist,
    output_ids: Sequence[int],
    sampling: Sampling,
    seed: int,
    first_position: int,
) -> Floats:
    """Returns each token's gap in logits, which is 0 where the auditor draws the same token."""
    if sampling.temperature == 0:
        return shortlist.logits[:, 0] - shortlist.claimed
    ids, gaps = np.array(output_ids), []
    positions = first_position + np.arange(len(ids))
    for at in range(0, len(ids), BLOCK_ROWS):
        rows = slice(at, at + BLOCK_ROWS)
        block = shortlist.rows(rows)
        noise = gumbel_noise(
            seed, positions[rows, None], np.column_stack([ids[rows], block.tokens])
        )
        gaps.append(least_gaps(block, noise[:, 1:] - noise[:, :1], sampling))
    return np.concatenate(gaps) * sampling.temperature


def least_gaps(block: Shortlist, luck: Floats, sampling: Sampling) -> Floats:
    """Returns gaps in scaled logits. `luck` is each rival's noise minus the claimed token's."""
    if not sampling.min_p:
        return _scaled_gaps(block, luck, sampling, None)
    floor = math.log(sampling.min_p)
    gaps = _scaled_gaps(block, luck, sampling, floor)
    for shift in _FLOOR_SHIFTS if sampling.top_p < 1 else ():
        if len(rows := np.flatnonzero(gaps > abs(shift))):
            shifted = _scaled_gaps(block.rows(rows), luck[rows], sampling, min(0, floor + shift))
            gaps[rows] = np.minimum(gaps[rows], shifted + abs(shift))
    return gaps


def _scaled_gaps(block: Shortlist, luck: Floats, sampling: Sampling, floor: float | None) -> Floats:
    """Computes the gaps for one `floor`, the lowest scaled logit that min-p keeps."""
    largest = block.logits[:, :1].astype(np.float64)
    scaled = (block.logits - largest) / sampling.temperature
    ahead = scaled - (block.claimed[:, None] - largest) / sampling.temperature
    weights, total = np.exp(scaled), block.total[:, None]
    gaps, lead = np.zeros(len(scaled)), ahead + luck
    likelier = block.likelier
    if floor is not None:
        weights = np.where(scaled >= floor, weights, 0)
        # Only where min-p leaves more than the shortlist is the engine's own sum needed.
        listed = scaled[:, -1] < floor
        total = np.where(listed[:, None], weights.sum(axis=1, keepdims=True), total)
        likelier = np.where(listed, (weights * (ahead > 0)).sum(axis=1), likelier)
        gaps = np.maximum(gaps, ahead[:, 0] + floor)
        lead = np.minimum(lead, scaled - floor)
    if (top_k := sampling.top_k) and top_k < scaled.shape[1]:
        total = weights[:, :top_k].sum(axis=1, keepdims=True)
        gaps = np.maximum(gaps, ahead[:, top_k - 1])
        lead = np.minimum(lead, scaled - scaled[:, top_k, None])
    if sampling.top_p < 1:
        shares = weights / total
        through = shares.cumsum(axis=1)
        past_edge = _past(through - shares, sampling.top_p)
        # The claimed token gets in where it stands, or by first overtaking some others.
        overtaking = np.maximum(ahead, past_edge).min(axis=1)
        standing = _past(likelier / total[:, 0], sampling.top_p)
        gaps = np.maximum(gaps, np.minimum(standing, overtaking))
        # A rival drops out once enough others have overtaken it.
        lead[past_edge >= 0] = 0
        rows, rivals = np.nonzero(lead > 0)
        behind = np.arange(scaled.shape[1]) >= rivals[:, None]
        others = through[rows] - behind * shares[rows, rivals, None]
        fall = scaled[rows, rivals, None] - scaled[rows]
        dropping = np.maximum(fall, -_past(others, sampling.top_p)).min(axis=1)
        lead[rows, rivals] = np.minimum(lead[rows, rivals], dropping)
    worst: Floats = np.maximum(gaps, lead.max(axis=1))
    return worst


def _past(mass: Floats, top_p: float) -> Floats:
    """How far a probability mass is beyond top-p, in log-odds, which is how logits move it."""
    mass = np.clip(mass, 1e-300, 1 - 1e-12, dtype=np.float64)
    past: Floats = np.log(mass / (1 - mass) * ((1 - top_p) / top_p))
    return past


def rival_gaps(
    shortlist: Shortlist,
    output_ids: Sequence[int],
    sampling: Sampling,
    seed: int,
    first_position: int,
) -> Floats:
    """Returns the gaps that each token's closest rivals would have had, or infinity for none."""
    ids = np.array(output_ids)
    if sampling.temperature == 0:
        logits, tokens = shortlist.logits[:, :_CLOSE_RIVALS], shortlist.tokens[:, :_CLOSE_RIVALS]
        return np.where(tokens == ids[:, None], np.inf, logits[:, :1] - logits)
    positions, gaps = first_position + np.arange(len(ids)), []
    for at in range(0, len(ids), BLOCK_ROWS):
        rows = slice(at, at + BLOCK_ROWS)
        block = shortlist.rows(rows)
        noise = gumbel_noise(seed, positions[rows, None], block.tokens.astype(np.intp))
        gaps.append(_block_gaps(block, block.tokens == ids[rows, None], noise, sampling))
    return np.concatenate(gaps) * sampling.temperature


def _block_gaps(
    block: Shortlist, own: NDArray[np.bool_], noise: Floats, sampling: Sampling
) -> Floats:
    scaled = (block.logits - block.logits[:, :1].astype(np.float64)) / sampling.temperature
    weights = np.exp(scaled)
    weights[weights < (sampling.min_p or 0)] = 0
    likelier = weights.cumsum(axis=1) - weights
    inside = _inside(weights, likelier, block.total, sampling)
    scores, reach = scaled + noise, _REACH / sampling.temperature
    behind = np.where(own, scores, -np.inf).max(axis=1, keepdims=True) - scores

    # The runner-up, the likeliest token that only a cut-off kept from winning, and the one that
    # would take the token's place at the cut-off.
    others = np.where(inside & ~own, behind, np.inf)
    runner_up = ~own & inside & (others == others.min(axis=1, keepdims=True))
    kept_out = ~own & ~inside & (behind < 0)
    next_in = np.zeros_like(own)
    next_in[:, 1:] = own[:, :-1] & ~inside[:, 1:] & (-np.diff(scaled) < reach) & ~kept_out[:, 1:]

    gaps = np.full((len(scaled), _CLOSE_RIVALS), np.inf)
    for column, rivals in enumerate((runner_up, kept_out, next_in)):
        if len(rows := np.flatnonzero(rivals.any(axis=1) & own.any(axis=1))):
            at = rows, rivals[rows].argmax(axis=1)
            claiming = replace(block.rows(rows), claimed=block.logits[at], likelier=likelier[at])
            gaps[rows, column] = least_gaps(claiming, noise[rows] - noise[at][:, None], sampling)
    return gaps


def _inside(
    weights: Floats, likelier: Floats, total: Floats, sampling: Sampling
) -> NDArray[np.bool_]:
    """Which tokens min-p, top-k and top-p leave."""
    inside = weights > 0
    if (top_k := sampling.top_k) and top_k < weights.shape[1]:
        inside[:, top_k:] = False
        total = weights[:, :top_k].sum(axis=1)
    if sampling.top_p < 1:
        inside &= likelier < sampling.top_p * total[:, None]
    return inside
