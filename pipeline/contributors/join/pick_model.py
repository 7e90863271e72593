"""Finds the strongest offered model that this machine can hold, from the model's own files."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec

from tracemill.pipeline.config.gateway import MOST_LEASES
from tracemill.pipeline.config.models import EngineName, ModelSettings, WorkerGroup
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.contributors.protocol import OfferedModel
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.models.resolve import resolve_model
from tracemill.pipeline.workers.specs import (
    GB,
    Node,
    Shape,
    shape_on_cpu,
    shape_on_gpus,
    threads_for,
    weight_bytes,
    worker_spec,
)
from tracemill.pipeline.workers.worker import WorkerSpec
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.paths import user_path

_log = logging.getLogger(__name__)
_SHARE_OF_MEMORY = 0.6


@dataclass(frozen=True)
class JoinOptions:
    engine: EngineName = "auto"
    batch_size: int | None = None
    model: str | None = None
    memory_gb: float | None = None


@dataclass(frozen=True)
class ModelChoice:
    offered: OfferedModel
    model: Model
    spec: WorkerSpec

    @property
    def capacity(self) -> int:
        """The most leases that it ever holds."""
        return min(MOST_LEASES, self.spec.capacity)


def this_machine() -> Node:
    import torch

    cards = [torch.cuda.get_device_properties(n) for n in range(torch.cuda.device_count())]
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return Node(
        id="here",
        cpus=len(os.sched_getaffinity(0)),
        gpus=len(cards),
        accelerator=cards[0].name if cards else None,
        gpu_gb=min((card.total_memory / 2**30 for card in cards), default=None),
        memory_bytes=_SHARE_OF_MEMORY * memory,
    )


def choose(offers: Sequence[OfferedModel], node: Node, options: JoinOptions) -> ModelChoice:
    faults = []
    for offered in reversed(offers):
        try:
            if options.model not in (None, offered.name):
                raise InputError("it is not the one that --model names")
            return _fit(offered, node, options)
        except InputError as error:
            faults.append(f"{offered.name}: {str(error).rstrip('.')}.")
    raise InputError(f"No offered model can run here. {' '.join(faults)}")


def _uses_vllm(options: JoinOptions) -> bool:
    return options.engine != "transformers" and find_spec("vllm") is not None


def resolve_offer(offered: OfferedModel, node: Node, options: JoinOptions) -> Model:
    """Reads an offered model's small files. Raises InputError if it must not or cannot run here."""
    _require_public(offered, named=options.model is not None)
    splits = _uses_vllm(options)
    if offered.quantization and not (splits and node.gpus):
        raise InputError("it is quantised as it loads, which takes vLLM and a GPU")
    settings = ModelSettings(
        name=offered.name,
        revision=offered.revision,
        quantization=offered.quantization,
        kv_cache_dtype=offered.kv_cache_dtype,
        context=offered.context,
        drift_ceiling=offered.drift_ceiling,
        # Leases come as token ids, so only the trial needs one, and the model may ship none.
        chat_template="{{ messages[-1].content }}\nOne, two, three,",
        engine="transformers" if options.engine == "auto" and not splits else options.engine,
        dtype=offered.dtype if node.gpus else "float32",
    )
    config = Config.model_validate({"tasks": {"source": "-"}, "models": [settings]})
    return resolve_model(config, settings)


def _fit(offered: OfferedModel, node: Node, options: JoinOptions) -> ModelChoice:
    model, group = resolve_offer(offered, node, options), WorkerGroup(batch_size=options.batch_size)
    needed_gb = weight_bytes(model, group, bool(node.gpus)) / GB
    if options.memory_gb and needed_gb > options.memory_gb:
        raise InputError(f"its {needed_gb:,.2f} GB of weights are over --memory-gb")
    if (shape := _shape(model, group, node, _uses_vllm(options))) is None:
        has = f"{node.gpus} x {node.gpu_gb:.0f} GB" if node.gpus else "this machine's memory"
        weights = model.footprint.weight_bytes / GB
        raise InputError(f"its {weights:,.1f} GB of weights and its cache do not fit {has}")
    if shape.gpus < node.gpus:
        _log.warning(
            "%d of %d GPUs are used. For the others, join again with CUDA_VISIBLE_DEVICES and "
            "another --home.",
            *(shape.gpus, node.gpus),
        )
    # Places that no gateway could fill would only take memory from the cache.
    shape = replace(shape, batch_size=min(shape.batch_size, MOST_LEASES))
    threads = threads_for(shape, node)
    return ModelChoice(
        offered, model, worker_spec("here", model, group, shape, threads, proofs=True)
    )


def _shape(model: Model, group: WorkerGroup, node: Node, splits: bool) -> Shape | None:
    if not node.gpus:
        return shape_on_cpu(model, group, node)
    return shape_on_gpus(
        model, group.model_copy(update={"gpus": node.gpus if splits else 1}), node, 1
    )


def _require_public(offered: OfferedModel, named: bool) -> None:
    """Or a gateway could have this machine run its owner's private model, and read the answers."""
    from huggingface_hub import model_info
    from huggingface_hub.errors import OfflineModeIsEnabled

    private = user_path(offered.name).exists()
    try:
        private = private or bool(model_info(offered.name, timeout=10).private)
    except OfflineModeIsEnabled:
        pass  # the user has chosen the cache
    except Exception as error:  # a cached private model also gets here, once its token has gone
        if not named:
            raise InputError(
                f"the Hub does not say that it is public ({first_line(error)}). "
                "To serve it from your cache all the same, name it with --model"
            ) from None
    if private:
        raise InputError("it names a private model or a folder of yours, which is never served")
