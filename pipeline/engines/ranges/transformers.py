"""A range of layers on transformers."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
import transformers

from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.ranges.base import LayerRange
from tracemill.pipeline.engines.ranges.weights import range_folder
from tracemill.pipeline.engines.transformers import PackedModel, load_pretrained
from tracemill.pipeline.proofs.requests import Span
from tracemill.tasks.errors import InputError


class TransformersRange(LayerRange):
    def __init__(self, spec: EngineSpec, layers: range) -> None:
        self.name = f"transformers {transformers.__version__}"
        self.cache_tokens = (spec.unpaged_batch_size or spec.batch_size) * spec.context
        self.model = _load_range(spec, layers)
        self._packed = PackedModel(self.model, spec)

    def forward(self, spans: Sequence[Span], inputs: torch.Tensor) -> torch.Tensor:
        return self._packed.forward(spans, inputs)

    def forget(self, sequences: Iterable[str]) -> None:
        self._packed.forget(sequences)

    @torch.inference_mode()
    def logits(self, rows: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.model.lm_head(rows)
        return logits


class _Skipped(torch.nn.Module):
    def forward(self, hidden: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        return hidden


def _load_range(spec: EngineSpec, layers: range) -> Any:
    with range_folder(spec, layers) as folder:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        is_last = layers.stop == config.num_hidden_layers
        config.tie_word_embeddings = is_last and config.tie_word_embeddings
        whole = transformers.MODEL_FOR_CAUSAL_LM_MAPPING[type(config)]

        def build(model: Any, config: Any) -> None:
            """Runs before any weight has memory, so what is dropped here is never read."""
            whole.__init__(model, config)
            for number in set(range(config.num_hidden_layers)) - set(layers):
                model.model.layers[number] = _Skipped()
            if layers.start and not config.tie_word_embeddings:
                model.model.embed_tokens = _Skipped()
            if not is_last:
                model.model.norm, model.lm_head = _Skipped(), _Skipped()

        # transformers finds a model's conversions and attention by its class's name and module.
        members = {
            "__init__": build,
            "__module__": whole.__module__,
            "_keys_to_ignore_on_load_unexpected": [".*"],
        }
        partial_class = type(whole.__name__, (whole,), members)
        model, missing = load_pretrained(partial_class, folder, spec, config=config)
    if missing:
        raise InputError(f"The weights of {spec.name} lack {min(missing)}. Download them again.")
    return model
