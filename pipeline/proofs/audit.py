"""Judges a proof: was this trace honestly generated?"""

from dataclasses import asdict, dataclass

from tracemill.pipeline.config import Thresholds
from tracemill.pipeline.proofs.toploc import Drift, MalformedProof, Peaks, measure_drift


@dataclass(frozen=True)
class Finding:
    passed: bool
    reason: str
    drift: Drift | None = None


def judge_proof(proof: bytes, recomputed: Peaks, thresholds: Thresholds) -> Finding:
    try:
        drift = measure_drift(proof, recomputed)
    except MalformedProof as error:
        return Finding(False, str(error))
    measures = [
        (name.replace("_", " "), value, getattr(thresholds, name))
        for name, value in asdict(drift).items()
    ]
    exceeded = [measure for measure in measures if measure[1] > measure[2]]
    reason = ", ".join(
        f"{name} {value:.3g} (limit {limit:g})" for name, value, limit in exceeded or measures
    )
    return Finding(not exceeded, reason, drift)
