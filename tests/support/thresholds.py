"""Thresholds of the size that SmolLM2-135M calibrates to."""

from tracemill.pipeline.proofs.thresholds import Limit, Thresholds, loosest

FP32 = loosest([])
BF16 = Thresholds(
    chunk_mismatches=Limit(base=13, growth=1.3),
    chunk_mantissa=Limit(base=2.8, growth=0.17),
    token_gap=Limit(base=0.5, growth=0.1),
    mantissa_mean=1.3,
    mantissa_spread=0.2,
    gap_share=0.013,
    gap_mean=0.1,
    noise=0.075,
)
