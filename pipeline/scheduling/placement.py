"""Gives each worker a node, so that a model that fits nowhere is an error and not a hang."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tracemill.pipeline.config import WorkerGroup
from tracemill.pipeline.engines.base import EngineSpec, Generate
from tracemill.pipeline.intake.models import Model
from tracemill.pipeline.proofs.toploc import CHUNK_TOKENS
from tracemill.pipeline.worker import WorkerSpec
from tracemill.tasks.errors import InputError

_MOST_THREADS = 16
_TRIAL_PROMPT = "Count from one to fifty in words."
_TRIAL_TOKENS = CHUNK_TOKENS + 8


@dataclass(frozen=True)
class Node:
    id: str
    cpus: int
    gpus: int = 0
    accelerator: str | None = None


@dataclass(frozen=True)
class Placement:
    node: Node
    spec: WorkerSpec


@dataclass
class _Group:
    model: Model
    settings: WorkerGroup
    gpus: int
    nodes: list[Node]


def place(models: Sequence[Model], nodes: Sequence[Node], proofs: bool) -> list[Placement]:
    """Every group gets the workers it must have; then groups without a count share what is left."""
    default_gpus = int(any(node.gpus for node in nodes))
    groups = [
        _Group(model, group, default_gpus if group.gpus is None else group.gpus, [])
        for model in reversed(models)
        for group in model.settings.workers
    ]
    # Choosy and large groups go first, or small workers would break up the nodes that they need.
    groups.sort(key=lambda group: (not group.settings.accelerators, -group.gpus))
    free = {node: node.gpus for node in nodes}
    for group in groups:
        for _ in range(group.settings.count or 1):
            if not _add_worker(group, free):
                raise _does_not_fit(group, nodes)
    growing = [group for group in groups if group.settings.count is None]
    while growing:
        growing = [group for group in growing if _add_worker(group, free)]

    crowd = Counter(node for group in groups for node in group.nodes)
    placements: list[Placement] = []
    for model in models:
        seats = [(each, node) for each in groups if each.model is model for node in each.nodes]
        for number, (group, node) in enumerate(seats):
            # One core is left to the other stages: a thread that waits for a core stalls the rest.
            cores = (node.cpus - 1) // crowd[node]
            threads = 1 if group.gpus else max(1, min(_MOST_THREADS, cores))
            spec = _worker_spec(f"{model.label}#{number}", group, threads, proofs)
            placements.append(Placement(node, spec))
    return placements


def _add_worker(group: _Group, free: dict[Node, int]) -> bool:
    wanted = {name.lower() for name in group.settings.accelerators}
    nodes = [node for node in free if not wanted or (node.accelerator or "").lower() in wanted]
    if group.gpus:
        # The fullest node that still fits keeps whole nodes free for large workers.
        node = min((n for n in nodes if free[n] >= group.gpus), key=free.__getitem__, default=None)
    else:
        shareable = group.settings.count is not None
        usable = (n for n in nodes if n.cpus and (shareable or n not in group.nodes))
        node = min(usable, key=group.nodes.count, default=None)
    if node is None:
        return False
    free[node] -= group.gpus
    group.nodes.append(node)
    return True


def _does_not_fit(group: _Group, nodes: Sequence[Node]) -> InputError:
    kind = " or ".join(group.settings.accelerators)
    wanted = f"{group.gpus} free {kind or 'GPU'}" if group.gpus else f"a CPU {kind}".strip()
    offered = Counter(
        f"{node.gpus} {node.accelerator or 'GPU'}" if node.gpus else "no GPU" for node in nodes
    )
    fleet = ", ".join(f"{count} with {gpus}" for gpus, count in offered.items())
    return InputError(
        f"Worker {len(group.nodes) + 1} of {group.model.label} needs a node with {wanted}, and "
        f"none is left (nodes: {fleet}). Change the model's workers, or add a node."
    )


def _worker_spec(name: str, group: _Group, threads: int, proofs: bool) -> WorkerSpec:
    model, settings = group.model, group.model.settings
    engine = EngineSpec(
        engine=group.settings.engine or settings.engine,
        name=model.location,
        revision=model.revision,
        stop_ids=model.stop_ids,
        context=model.context,
        batch_size=group.settings.batch_size or (128 if group.gpus else 32),
        gpus=group.gpus,
        threads=threads,
        proofs=proofs,
        dtype=group.settings.dtype or settings.dtype,
        quantization=settings.quantization,
        vllm_args=group.settings.vllm,
    )
    budget = min(_TRIAL_TOKENS, model.sampling.max_tokens)
    prompt = model.prompt(_TRIAL_PROMPT).input_ids[budget - model.context :]
    trial = Generate("trial", prompt, model.sampling.model_copy(update={"max_tokens": budget}), 0)
    return WorkerSpec(name, model.key, engine, group.settings.audits, trial)
