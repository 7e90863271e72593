"""What an engine needs from the machine it loads on: weights, a precision and a device name."""

from pathlib import Path

import torch
from huggingface_hub import snapshot_download

from tracemill.pipeline.engines.base import EngineSpec

# Safetensors only, since pickled weights can run code.
_MODEL_FILES = ["*.safetensors", "*.json"]
_OTHER_FORMATS = ["*/*", "consolidated*"]


def weights_folder(spec: EngineSpec) -> str:
    if Path(spec.name).is_absolute():
        if not Path(spec.name).is_dir():
            raise FileNotFoundError(f"{spec.name} is missing on this node. Copy the model there.")
        return spec.name
    return snapshot_download(
        spec.name,
        revision=spec.revision,
        allow_patterns=_MODEL_FILES,
        ignore_patterns=_OTHER_FORMATS,
    )


def compute_dtype(spec: EngineSpec) -> str:
    """fp32 on a CPU, where bf16 is often emulated and several times slower."""
    if spec.dtype != "auto":
        return spec.dtype
    return "bfloat16" if spec.gpus else "float32"


def accelerator_name(spec: EngineSpec) -> str:
    return torch.cuda.get_device_name() if spec.gpus else "CPU"
