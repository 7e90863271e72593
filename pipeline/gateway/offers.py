"""Which models a gateway offers, and how large a request for them can be."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import cast

from tracemill.pipeline.config import Config
from tracemill.pipeline.engines.vllm.arguments import numerics
from tracemill.pipeline.gateway.messages import OfferedModel, Precision
from tracemill.pipeline.intake.models import Model
from tracemill.pipeline.scheduling.member import Member
from tracemill.tasks.errors import InputError

_BYTES_PER_TOKEN, _LEAST_BODY = 24, 2**20


def offerable(config: Config, models: Iterable[Model]) -> list[Model]:
    """A stranger must be able to fetch it, and the owner to audit it."""
    found = [m for m in models if not m.settings.endpoint and not Path(m.location).is_absolute()]
    found = [
        m for m in found if "/" in m.location and (m.settings.writes_data or config.fixed_samples)
    ]
    # No arguments for vLLM go to a stranger, who without them would fail the audits.
    found = [m for m in found if not any(numerics(g.vllm) for g in m.settings.workers if g.audits)]
    if config.gateway and not found:
        raise InputError(
            "The gateway has no model to offer: contributors cannot run an endpoint or a local "
            "folder, nor a model whose workers.vllm changes its numbers. Add a Hub model as "
            "owner/name, or remove gateway."
        )
    return found


def offer_of(model: Model, auditors: Sequence[Member]) -> OfferedModel:
    """Thresholds from float32 alone would fail an honest contributor's 16 bits."""
    precisions = {member.trial.dtype for member in auditors if member.trial}
    least = next((each for each in ("bfloat16", "float16") if each in precisions), "float32")
    return OfferedModel(
        id=model.key,
        name=model.location,
        revision=model.revision,
        quantization=model.settings.quantization,
        context=model.context,
        dtype=cast(Precision, least),
        drift_ceiling=model.settings.drift_ceiling,
    )


def most_body_bytes(models: Iterable[Model]) -> int:
    """Enough for the longest trace, with its proof."""
    return max(_LEAST_BODY, *(_BYTES_PER_TOKEN * model.sampling.max_tokens for model in models))
