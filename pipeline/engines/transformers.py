"""The embedded engine: continuous batching on transformers, for machines without vLLM."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import torch
import transformers
from torch.nn.functional import linear

from tracemill.pipeline.engines.attention import KeyValues, SequenceSpan, packed_attention
from tracemill.pipeline.engines.base import Engine, EngineSpec
from tracemill.pipeline.engines.batching import Batcher
from tracemill.pipeline.engines.device import accelerator_name, compute_dtype, weights_folder
from tracemill.pipeline.engines.reload import load_into
from tracemill.pipeline.proofs.requests import Finished, Request, Span
from tracemill.pipeline.weights.snapshot import Snapshot
from tracemill.tasks.errors import InputError

_PREFILL_TOKENS_PER_STEP = 512
_FEW_ROWS = 4
_ATTENTION = "tracemill_packed"


class PackedModel:
    """Runs a model's layers on spans that are laid end to end, and keeps each sequence's cache."""

    def __init__(self, model: Any, spec: EngineSpec) -> None:
        self.device = torch.device("cuda" if spec.gpus else "cpu")
        self._model = model.to(self.device)
        self._dtype = getattr(torch, compute_dtype(spec))
        new_cache = partial(KeyValues, fp8=spec.kv_cache_dtype == "fp8")
        self._caches: defaultdict[str, KeyValues] = defaultdict(new_cache)

    @torch.inference_mode()
    def forward(self, spans: Sequence[Span], inputs: torch.Tensor) -> torch.Tensor:
        """Takes a token id or a row of the residual stream for each position of the spans."""
        positions = [position for span in spans for position in range(span.start, span.end)]
        if inputs.is_floating_point():
            given = {"inputs_embeds": inputs.to(self.device, self._dtype)[None]}
        else:
            given = {"input_ids": inputs.to(self.device)[None]}
        hidden: torch.Tensor = self._model.base_model(
            **given,
            position_ids=torch.tensor([positions], device=self.device),
            use_cache=False,
            spans=[
                SequenceSpan(self._caches[name], start, length) for name, start, length in spans
            ],
        ).last_hidden_state[0]
        return hidden

    def forget(self, sequences: Iterable[str]) -> None:
        for name in sequences:
            self._caches.pop(name, None)


class TransformersEngine(Engine):
    def __init__(self, spec: EngineSpec) -> None:
        self.name = f"transformers {transformers.__version__}"
        self.accelerator = accelerator_name(spec)
        self.dtype = compute_dtype(spec)
        self.model = _load_model(spec)
        self._spec = spec
        self._packed = PackedModel(self.model, spec)
        self._head = self.model.get_output_embeddings()
        self._require_plain_head()
        self._batcher = Batcher(spec, self._head)

    def add(self, requests: Sequence[Request]) -> None:
        self._batcher.add(requests)

    def reload(self, weights: Snapshot) -> None:
        load_into(self.model, weights.tensors())

    def places(self) -> int:
        return self._batcher.places()

    def written(self) -> dict[str, int]:
        return self._batcher.written()

    def step(self) -> list[Finished]:
        if not (spans := self._batcher.schedule(_PREFILL_TOKENS_PER_STEP)):
            return []
        hidden = self._packed.forward(spans, torch.tensor(self._batcher.tokens(spans)))
        finished = self._batcher.complete(spans, hidden)
        self._packed.forget(each.id for each in finished)
        return finished

    @torch.inference_mode()
    def _require_plain_head(self) -> None:
        """Refuses a model that scales or caps its logits, since only its head is applied here."""
        token = torch.ones((1, 1), dtype=torch.long, device=self._packed.device)
        output = self.model(
            token,
            use_cache=False,
            output_hidden_states=True,
            spans=[SequenceSpan(KeyValues(), 0, 1)],
        )
        plain = self._head(output.hidden_states[-1])
        if not torch.allclose(output.logits.float(), plain.float(), rtol=0.01, atol=1e-3):
            raise _unsupported(self.model)


def _load_model(spec: EngineSpec) -> Any:
    folder = weights_folder(spec)
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    # Mistral 3 exists only inside its multimodal wrapper.
    auto = (
        transformers.AutoModelForCausalLM if is_causal else transformers.AutoModelForImageTextToText
    )
    return load_pretrained(auto, folder, spec)[0]


def load_pretrained(
    model_class: Any, folder: str, spec: EngineSpec, **options: Any
) -> tuple[Any, set[str]]:
    """Loads a model with packed attention. Also returns the weights that its files lack."""
    transformers.logging.disable_progress_bar()
    transformers.AttentionInterface.register(_ATTENTION, packed_attention)
    model, loading = model_class.from_pretrained(
        folder,
        dtype=compute_dtype(spec),
        attn_implementation=_ATTENTION,
        use_safetensors=True,
        trust_remote_code=False,
        output_loading_info=True,
        **options,
    )
    # Other layers keep a state of their own, which would leak between packed sequences.
    layers = set(getattr(model.config.get_text_config(), "layer_types", None) or ())
    if not model.is_backend_compatible() or layers - {"full_attention", "sliding_attention"}:
        raise _unsupported(model)
    if not spec.gpus and model.dtype != torch.float32:
        for layer in model.modules():
            if type(layer) is torch.nn.Linear:
                layer.forward = partial(_linear_through_fp32, layer)  # type: ignore[method-assign]
    return model.eval(), set(loading["missing_keys"])


def _linear_through_fp32(layer: torch.nn.Linear, rows: torch.Tensor) -> torch.Tensor:
    """Rounds as a 16-bit kernel does, which sums in fp32, and is far faster on most CPUs."""
    if rows.numel() < _FEW_ROWS * layer.in_features:
        return linear(rows, layer.weight, layer.bias)
    bias = None if layer.bias is None else layer.bias.float()
    return linear(rows.float(), layer.weight.float(), bias).to(rows.dtype)


def _unsupported(model: Any) -> InputError:
    kind = model.config.model_type
    return InputError(f"The transformers engine cannot run a {kind} model. Set engine: vllm.")
