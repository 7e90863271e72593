"""Which models a group may share, and when that beats a smaller model that fits."""

from collections import Counter
from collections.abc import Mapping

from tracemill.pipeline.models.model import Model
from tracemill.pipeline.proofs.frames import VALUE_BYTES

# Across the internet, four stages write a fifth of what one machine that held the model would.
_PACE_OF_A_STAGE = 0.05
_FEWEST_VERDICTS = 32


def can_be_shared(model: Model, dtype: str) -> bool:
    """Whether its stages can be replayed. `dtype` is the one that it is offered in."""
    settings = model.settings
    is_plain = not (settings.quantization or settings.kv_cache_dtype)
    return bool(model.layer_sizes) and is_plain and dtype in VALUE_BYTES


def solves_more_shared(large: Model, small: Model, counts: Mapping[str, Counter[str]]) -> bool:
    """Whether a machine solves more as a stage of `large` than with all of `small`, so far."""
    verdicts = (
        sum(count for name, count in counts[model.key].items() if name.startswith("status:"))
        for model in (large, small)
    )
    if min(verdicts) < _FEWEST_VERDICTS:
        return False
    return _PACE_OF_A_STAGE * _solved(large, counts) > _solved(small, counts)


def _solved(model: Model, counts: Mapping[str, Counter[str]]) -> float:
    """Returns the correct traces for each token and byte of weights, which is what takes time."""
    own = counts[model.key]
    return (own["status:correct"] + 1) / max(1, own["tokens"] * model.footprint.weight_bytes)
