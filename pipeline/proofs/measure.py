"""What an auditor measures of a trace. Judging it is left to whoever holds the thresholds."""

from dataclasses import dataclass

import numpy as np

from tracemill.pipeline.engines.base import Finished, Prefill
from tracemill.pipeline.engines.sampler import Floats
from tracemill.pipeline.proofs.replay import replay
from tracemill.pipeline.proofs.toploc import ChunkDrift, MalformedProof, measure_drift


@dataclass(frozen=True)
class Measures:
    chunks: ChunkDrift
    gaps: Floats
    """For each token, how far it is from the replayed draw."""


def measure(request: Prefill, proof: bytes, recomputed: Finished) -> Measures | str:
    """The measures, or why the bytes are no proof of this trace."""
    assert recomputed.peaks is not None and recomputed.shortlist is not None
    try:
        chunks = measure_drift(proof, recomputed.peaks)
    except MalformedProof as error:
        return str(error)
    gaps = replay(
        recomputed.shortlist,
        request.output_ids,
        request.sampling,
        request.seed,
        request.first_position,
    )
    # An engine that overflowed must not pass a trace because NaN exceeds no limit.
    return Measures(chunks, np.nan_to_num(gaps, nan=1e3, posinf=1e3).astype(np.float32))
