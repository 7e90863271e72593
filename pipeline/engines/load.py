"""Chooses and loads an engine on the node that will run it."""

import os
import shutil
from dataclasses import replace
from importlib.util import find_spec
from typing import TYPE_CHECKING

from tracemill.pipeline.config.vllm import CHANGE_THE_MODEL, numerics
from tracemill.pipeline.engines.base import Engine, EngineSpec
from tracemill.tasks.errors import InputError

if TYPE_CHECKING:
    from tracemill.pipeline.engines.ranges.base import LayerRange

VLLM_VERSIONS = ">=0.32,<0.37"
INSTALL_VLLM = "Install it in the checkout with: pip install '.[vllm]'"
_GPU_DEVICES = ("/dev/nvidiactl", "/dev/kfd")


def load_engine(spec: EngineSpec) -> Engine:
    spec = _on_this_node(spec)
    if _uses_vllm(spec):
        from tracemill.pipeline.engines.vllm.engine import VllmEngine

        return VllmEngine(spec)
    if spec.stages * spec.shards > 1 or spec.quantization:
        raise InputError(f"Only vLLM can quantise a model or split it over GPUs. {INSTALL_VLLM}")
    if name := next(iter(numerics(spec.vllm_args, CHANGE_THE_MODEL)), None):
        raise InputError(f"Only vLLM can apply workers.vllm.{name}. {INSTALL_VLLM}")
    if spec.drafter:
        raise InputError(f"Only vLLM can apply workers.speculation. {INSTALL_VLLM}")
    from tracemill.pipeline.engines.transformers import TransformersEngine

    return TransformersEngine(replace(spec, batch_size=spec.unpaged_batch_size or spec.batch_size))


def load_layers(spec: EngineSpec, layers: range) -> "LayerRange":
    """Loads only these layers of the model, on the engine that would run all of it."""
    spec = _on_this_node(spec)
    if _uses_vllm(spec):
        from tracemill.pipeline.engines.ranges.vllm import VllmRange

        return VllmRange(spec, layers)
    from tracemill.pipeline.engines.ranges.transformers import TransformersRange

    return TransformersRange(spec, layers)


def _on_this_node(spec: EngineSpec) -> EngineSpec:
    import torch

    torch.set_num_threads(spec.threads)
    return _without_gpus(spec) if spec.gpus and not torch.cuda.is_available() else spec


def _without_gpus(spec: EngineSpec) -> EngineSpec:
    """Falls back to the CPU where a test cluster declares GPUs that it lacks. Broken ones raise."""
    if shutil.which("nvidia-smi") or any(map(os.path.exists, _GPU_DEVICES)):
        raise InputError("torch sees no GPU on this node. Check nvidia-smi and torch's CUDA build.")
    return replace(spec, gpus=0)


def _uses_vllm(spec: EngineSpec) -> bool:
    if spec.engine == "transformers":
        return False
    if spec.engine == "auto" and spec.kv_cache_dtype and not spec.gpus and not spec.quantization:
        return False  # vLLM has an FP8 cache only on CPUs with AVX-512
    if find_spec("vllm") is None:
        if spec.engine == "vllm":
            raise InputError(f"vLLM is not installed on this node. {INSTALL_VLLM}")
        return False
    from tracemill.pipeline.engines.vllm.engine import runs_on_cpu

    if spec.gpus or runs_on_cpu():
        return True
    if spec.engine == "vllm":
        raise InputError("This vLLM needs a GPU and the worker has none. Set engine: transformers.")
    return False
