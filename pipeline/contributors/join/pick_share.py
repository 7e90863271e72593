"""Finds the offered models of which this machine could hold some layers, as a stage of a group."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from tracemill.pipeline.config.gateway import MOST_LEASES
from tracemill.pipeline.config.models import WorkerGroup
from tracemill.pipeline.contributors.join.pick_model import (
    JoinOptions,
    ModelChoice,
    choose,
    resolve_offer,
)
from tracemill.pipeline.contributors.protocol import OfferedModel
from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.workers.specs import GB, Node, Shape, threads_for, usable_bytes, worker_spec
from tracemill.tasks.errors import InputError

# The rest of a card is for the cache.
_SHARE_FOR_WEIGHTS = 0.75
_GPU_BATCH, _CPU_BATCH = 128, 32
_TIMED_WIDTH, _TIMED_ROWS, _TIMINGS = 4096, 16, 5


def weight_room(node: Node, options: JoinOptions) -> float:
    """Returns the bytes that a stage's weights may take. A stage uses one GPU."""
    room = _SHARE_FOR_WEIGHTS * usable_bytes(node.gpu_gb) if node.gpu_gb else node.memory_bytes or 0
    return min(room, options.memory_gb * GB) if options.memory_gb else room


def choose_work(
    offers: Sequence[OfferedModel], node: Node, options: JoinOptions
) -> tuple[ModelChoice | None, list[ModelChoice]]:
    """Returns the model to run alone, if one fits, and those to volunteer for first."""
    try:
        alone = choose(offers, node, options)
    except InputError:
        if shared := _to_share(offers, node, options, None):
            return None, shared
        raise
    return alone, _to_share(offers, node, options, alone)


def _to_share(
    offers: Sequence[OfferedModel], node: Node, options: JoinOptions, alone: ModelChoice | None
) -> list[ModelChoice]:
    choices = []
    for offered in offers:
        is_wanted = alone is None or alone.offered.id in offered.shared_beats
        if offered.shared and is_wanted and options.model in (None, offered.name):
            with suppress(InputError):
                choices.append(_as_a_stage(offered, node, options))
    return choices


def _as_a_stage(offered: OfferedModel, node: Node, options: JoinOptions) -> ModelChoice:
    model, width = resolve_offer(offered, node, options), 1 if node.gpus else 2
    if not model.layer_sizes or width * model.layer_sizes.layer_bytes > weight_room(node, options):
        raise InputError("not even one of its layers fits")
    batch_size = min(MOST_LEASES, options.batch_size or (_GPU_BATCH if node.gpus else _CPU_BATCH))
    shape = Shape(min(1, node.gpus), nodes=1, stages=1, shards=1, batch_size=batch_size)
    spec = worker_spec("here", model, WorkerGroup(), shape, threads_for(shape, node), proofs=True)
    return ModelChoice(offered, model, spec)


def stage_spec(choice: ModelChoice, layers: range, node: Node) -> EngineSpec:
    """Fits the cache of transformers, which is not paged, to what these layers leave of a card."""
    model, spec = choice.model, choice.spec.engine
    if not (node.gpu_gb and (sizes := model.layer_sizes)):
        return spec
    token_bytes = model.footprint.cache_bytes + model.footprint.window_bytes
    trace_bytes = max(1, model.context * token_bytes * len(layers) / sizes.layers)
    traces = (usable_bytes(node.gpu_gb) - sizes.bytes_of(layers)) // trace_bytes
    return replace(spec, unpaged_batch_size=max(1, int(traces)))


def measure_speed(spec: EngineSpec) -> float:
    """Returns the billions of weights that this machine applies to a small batch in a second."""
    import torch

    torch.set_num_threads(spec.threads)
    device, dtype = ("cuda", torch.bfloat16) if spec.gpus else ("cpu", torch.float32)
    weights = torch.ones(_TIMED_WIDTH, _TIMED_WIDTH, device=device, dtype=dtype)
    timings = []
    for _ in range(_TIMINGS):
        began = time.perf_counter()
        (weights[:_TIMED_ROWS] @ weights)[0, 0].item()
        timings.append(time.perf_counter() - began)
    return weights.numel() / min(timings) / 1e9
