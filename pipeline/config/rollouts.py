"""The `rollouts` section of a config, and the settings that it rules out."""

from typing import TYPE_CHECKING

from pydantic import Field

from tracemill.pipeline.config.types import Whole
from tracemill.verifiers.settings import Section

if TYPE_CHECKING:
    from tracemill.pipeline.config.run import Config


class RolloutSettings(Section):
    lag: Whole = Field(default=1, ge=0, le=2)
    """How many batches generation runs ahead of training."""
    replace_equal: Whole = Field(default=0, ge=0, le=16)
    """How often a group with equal scores is replaced."""
    share_weights: bool = False
    """Lets contributors download the trained weights."""
    port: Whole | None = Field(default=None, ge=1, le=65535)
    """The trainer's, on loopback. By default any."""


def conflict(config: "Config") -> str | None:
    """Returns what a run of rollouts cannot do in this config, and the fix."""
    assert config.rollouts is not None
    model = config.models[0]
    sampling = config.sampling_for(model)
    conflicts = {
        "need one model, which is not at an endpoint. List only the one that is trained": (
            len(config.models) > 1 or model.endpoint
        ),
        "are written by the trainer's bf16 weights. Remove quantization": model.quantization,
        "need each worker on one node. Remove workers.nodes": any(
            (group.nodes or 1) > 1 for group in model.workers
        ),
        "are sampled as the trainer asks. Remove samples, goal and questions": (
            config.samples or config.goal or config.questions
        ),
        "are all audited. Remove audit.proofs and audit.rate": config.audit.share < 1,
        "need a gold answer for each task. Remove answers: vote": any(
            source.answers == "vote" for source in config.tasks.sources()
        ),
        "cannot be judged by the model that is trained. Set verify.judge.endpoint": (
            config.verify.judge and not config.judge_endpoint
        ),
        "need a sampling.temperature above 0, and no min_p or penalty. Change sampling": (
            not sampling.temperature or sampling.added_keys
        ),
        "from contributors show them the trained weights. Set rollouts.share_weights: true, or "
        "remove gateway": config.gateway and not config.rollouts.share_weights,
    }
    return next((f"rollouts {text}" for text, found in conflicts.items() if found), None)
