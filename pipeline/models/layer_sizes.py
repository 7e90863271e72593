"""What it takes to hold a range of a model's layers: how much memory, and which weights."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tracemill.pipeline.models.layers import size_in

DIVISIBLE = frozenset(
    ("llama", "mistral", "qwen2", "qwen3", "qwen3_moe", "glm4_moe", "deepseek_v3")
)
"""The `model_type`s whose layers pass on only the residual stream, and the same in both engines."""

_LAYER = re.compile(r"(?:^|\.)layers\.(\d+)\.")


@dataclass(frozen=True)
class LayerSizes:
    """Bytes are those of `Footprint.weight_bytes`."""

    layers: int
    width: int
    layer_bytes: int
    """Of the largest layer."""
    embedding_bytes: int
    """The head takes as many."""
    dense_layers: int = 0
    """Those that open a mixture of experts. vLLM runs no range that has only these."""
    is_fp8: bool = False

    def bytes_of(self, layers: range) -> int:
        ends = layers.start == 0, layers.stop == self.layers
        return len(layers) * self.layer_bytes + sum(ends) * self.embedding_bytes


def layer_sizes(config: Mapping[str, Any], weight_bytes: int) -> LayerSizes | None:
    """Reads them from config.json. None if the model cannot be divided among contributors."""
    layers, width = size_in(config, "num_hidden_layers"), size_in(config, "hidden_size")
    # Only block-wise FP8 scales each token apart from its batch.
    quantised = config.get("quantization_config")
    in_blocks = isinstance(quantised, dict) and quantised.get("weight_block_size")
    is_known = config.get("model_type") in DIVISIBLE and "text_config" not in config
    if not is_known or layers < 2 or (quantised and not in_blocks):
        return None
    embedding = 2 * size_in(config, "vocab_size") * width
    in_layers = weight_bytes - embedding * (1 if config.get("tie_word_embeddings") else 2)
    # The dense layers that open a mixture of experts are far smaller than the rest.
    dense = min(layers - 1, size_in(config, "first_k_dense_replace"))
    layer_bytes = max(1, in_layers // (layers - dense))
    return LayerSizes(layers, width, layer_bytes, embedding, dense, is_fp8=bool(quantised))


def holds_weight(name: str, layers: range, config: Mapping[str, Any]) -> bool:
    """Whether a range of layers needs the checkpoint's tensor of this name."""
    if found := _LAYER.search(name):
        return int(found[1]) in layers
    is_last = layers.stop == size_in(config, "num_hidden_layers")
    if "embed_tokens" in name:
        return layers.start == 0 or (is_last and bool(config.get("tie_word_embeddings")))
    return is_last
