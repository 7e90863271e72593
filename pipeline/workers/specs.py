"""Fits a model to a node's GPUs, and builds the spec that each worker starts from."""

import math
from dataclasses import dataclass, replace

from tracemill.pipeline.config.models import WorkerGroup
from tracemill.pipeline.engines.base import MOST_HEADROOM, EngineSpec
from tracemill.pipeline.engines.endpoint.key import read_key
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.proofs.requests import Generate
from tracemill.pipeline.proofs.toploc import CHUNK_TOKENS
from tracemill.pipeline.workers.worker import EndpointSpec, WorkerSpec

GB = 10**9
_GIB = 2**30
# vLLM's default share of a card, and what its activations and graphs take of that.
_USABLE, _OVERHEAD = 0.9, 1.5 * GB
_LEAST_CONTEXTS = 4
_UNPAGED_BATCH, _CPU_BATCH = 128, 32
# The most traces and tokens in one step, as vLLM's `LLM()` has them.
_LARGE_CARD, _SMALL_CARD = (1024, 16_384), (256, 8192)
_LARGE_CARD_GB = 70
_MOST_THREADS = 16
_TRIAL_PROMPT = "Count from one to fifty in words."
_TRIAL_TOKENS = CHUNK_TOKENS + 8


@dataclass(frozen=True)
class Node:
    """A machine's resources, None where unknown. `gpu_gb` is one card's memory in GiB."""

    id: str
    cpus: int
    gpus: int = 0
    accelerator: str | None = None
    gpu_gb: float | None = None
    memory_bytes: float | None = None


@dataclass(frozen=True)
class Shape:
    """One worker: `gpus` on each of `nodes`, as `stages` of `shards` processes each."""

    gpus: int
    nodes: int
    stages: int
    shards: int
    batch_size: int
    unpaged_batch_size: int | None = None


def weight_bytes(model: Model, group: WorkerGroup, on_gpus: bool = True) -> float:
    settings = model.settings
    dtype = group.dtype or settings.dtype
    wide = dtype == "float32" or (dtype == "auto" and not on_gpus)
    own = model.footprint.weight_bytes * (0.5 if settings.quantization else 2 if wide else 1)
    drafter = model.drafters.get(group.speculation)
    drafts = drafter.weight_bytes * (2 if wide else 1) if drafter else 0
    return (settings.weights_gb * GB if settings.weights_gb else own) + drafts


def shape_on_cpu(model: Model, group: WorkerGroup, node: Node) -> Shape | None:
    if not node.cpus or weight_bytes(model, group, False) > (node.memory_bytes or math.inf):
        return None
    return Shape(0, 1, group.pipeline_parallel or 1, 1, group.batch_size or _CPU_BATCH)


def shape_on_gpus(model: Model, group: WorkerGroup, node: Node, nodes: int) -> Shape | None:
    """Picks the fewest GPUs that hold the weights and a few contexts, or one if `gpus` is set."""
    model = _with_drafts_cached(model, group)
    sizes = [node.gpus] if nodes > 1 else [2**n for n in range(node.gpus.bit_length())]
    for gpus in [group.gpus] if group.gpus else [*sizes, node.gpus]:
        if not 0 < gpus <= node.gpus or not (split := _split(model, group, gpus, nodes)):
            continue
        if node.gpu_gb is None:
            return Shape(gpus, nodes, *split, group.batch_size or _UNPAGED_BATCH)
        room = _cache_room(model, group, node.gpu_gb, *split)
        if batch_sizes := _batch_sizes(model, group, node.gpu_gb, room):
            return Shape(gpus, nodes, *split, *batch_sizes)
    return None


def _with_drafts_cached(model: Model, group: WorkerGroup) -> Model:
    """Adds the drafter's own cache, and the recurrent state that vLLM keeps for each draft."""
    if not (drafter := model.drafters.get(group.speculation)):
        return model
    cache = model.footprint.cache_bytes + drafter.cache_bytes
    state = model.footprint.state_bytes * (1 + drafter.tokens)
    return replace(model, footprint=replace(model.footprint, cache_bytes=cache, state_bytes=state))


def _batch_sizes(
    model: Model, group: WorkerGroup, card_gb: float, room: float
) -> tuple[int, int] | None:
    """Returns the most traces at once on vLLM and on transformers. None if too few would fit."""
    sizes, context = model.footprint, model.context
    most, step_tokens = _LARGE_CARD if card_gb >= _LARGE_CARD_GB else _SMALL_CARD
    # transformers keeps every token in every layer, in 16 bits.
    unpaged = room / max(1, (sizes.cache_bytes + sizes.window_bytes) * context)
    if (group.engine or model.settings.engine) == "transformers":
        contexts = unpaged
    elif room < _trace_bytes(model, context, in_flight=2 * step_tokens):
        return None  # vLLM would not start
    else:
        contexts = room / _trace_bytes(model, context)
    if contexts < (1 if group.gpus else _LEAST_CONTEXTS):
        return None
    if group.batch_size:
        return group.batch_size, group.batch_size
    # vLLM begins no more than this, even in an empty cache.
    short_traces = room / _trace_bytes(model, min(MOST_HEADROOM, context // 2))
    # A trace is on average half-way through its budget.
    return int(min(most, short_traces)), max(1, int(min(_UNPAGED_BATCH, 2 * unpaged)))


def threads_for(shape: Shape, node: Node, workers: int = 1) -> int:
    """Shares out the cores but one, since a thread that waits for a core stalls the rest."""
    return 1 if shape.gpus else max(1, min(_MOST_THREADS, (node.cpus - 1) // workers))


def _split(model: Model, group: WorkerGroup, gpus: int, nodes: int) -> tuple[int, int] | None:
    """Returns (stages, shards). Shards must divide the heads, and are too slow between nodes."""
    total, heads = gpus * nodes, model.footprint.heads
    stages = group.pipeline_parallel or total // math.gcd(gpus, heads)
    shards, rest = divmod(total, stages)
    return None if rest or heads % shards else (stages, shards)


def usable_bytes(card_gb: float, share: float = _USABLE) -> float:
    """Returns what a card has for weights and cache."""
    return card_gb * _GIB * share - _OVERHEAD


def _cache_room(
    model: Model, group: WorkerGroup, card_gb: float, stages: int, shards: int
) -> float:
    """Returns the bytes that are left for one copy of the cache."""
    share = group.vllm.get("gpu_memory_utilization")
    usable = usable_bytes(card_gb, share if isinstance(share, float) else _USABLE)
    left = usable * stages * shards - weight_bytes(model, group)
    return left / max(1, shards / (model.footprint.cache_heads or shards))


def _trace_bytes(model: Model, tokens: int, in_flight: int = 0) -> float:
    """Returns the cache that vLLM needs for a trace, of which `in_flight` are being prefilled."""
    sizes = model.footprint
    windowed = min(tokens, sizes.window + in_flight)
    cached = sizes.cache_bytes * tokens + sizes.window_bytes * windowed
    return max(1, cached / (2 if model.settings.kv_cache_dtype else 1) + sizes.state_bytes)


def engine_spec(
    model: Model, group: WorkerGroup, shape: Shape, threads: int, proofs: bool
) -> EngineSpec:
    settings = model.settings
    return EngineSpec(
        engine=group.engine or settings.engine,
        name=model.location,
        revision=model.revision,
        stop_ids=model.stop_ids,
        context=model.context,
        batch_size=shape.batch_size,
        gpus=shape.gpus,
        nodes=shape.nodes,
        stages=shape.stages,
        shards=shape.shards,
        threads=threads,
        proofs=proofs,
        dtype=group.dtype or settings.dtype,
        quantization=settings.quantization,
        kv_cache_dtype=settings.kv_cache_dtype,
        file_bytes=model.footprint.file_bytes,
        files=model.files,
        drafter=model.drafters.get(group.speculation),
        vllm_args=group.vllm,
        unpaged_batch_size=shape.unpaged_batch_size,
    )


def worker_spec(
    name: str, model: Model, group: WorkerGroup, shape: Shape, threads: int, proofs: bool
) -> WorkerSpec:
    engine = engine_spec(model, group, shape, threads, proofs)
    budget = min(_TRIAL_TOKENS, model.sampling.max_tokens)
    prompt = model.prompt(_TRIAL_PROMPT).input_ids[budget - model.context :]
    trial = Generate("trial", prompt, model.sampling.model_copy(update={"max_tokens": budget}), 0)
    return WorkerSpec(name, model.key, engine, group.audits, trial, model.settings.drift_ceiling)


def endpoint_spec(name: str, model: Model) -> EndpointSpec:
    settings = model.settings.endpoint
    assert settings is not None
    return EndpointSpec(
        name, model.key, model.location, settings, read_key(settings), model.reasoning
    )
