"""How many tokens a worker could choose for itself without leaving the slack of the replay."""

from dataclasses import replace

import numpy as np

from tracemill.pipeline.proofs.replay import replay

_CANDIDATES = 8


def cheapest_changes(case, shortlist):
    """For each position, the least gap of any token other than the honest one."""
    request, ids, gaps = case.request, np.array(case.output_ids), []
    weights = np.exp((shortlist.logits - shortlist.logits[:, :1]) / request.sampling.temperature)
    for rank in range(_CANDIDATES):
        tokens = shortlist.tokens[:, rank]
        claimed, likelier = shortlist.logits[:, rank], weights[:, :rank].sum(axis=1)
        other = replace(shortlist, claimed=claimed, likelier=likelier)
        gap = replay(other, tokens, request.sampling, request.seed, request.first_position)
        gaps.append(np.where(tokens == ids, np.inf, gap))
    return np.min(gaps, axis=0)


def slack(changes, thresholds):
    """The positions at which one change passes, and how many changes pass together."""
    open_to_change = np.sort(changes[changes <= thresholds.token_gap.at(len(changes))])
    affordable = open_to_change.cumsum() <= thresholds.trace_gap(len(changes))
    return len(open_to_change), int(affordable.sum())
