"""The embedded engine: continuous batching on transformers, for machines without vLLM."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
import transformers

from tracemill.pipeline.engines.base import Engine, EngineSpec, Finished, Generate, Prefill, Request
from tracemill.pipeline.engines.machine import accelerator_name, compute_dtype, weights_folder
from tracemill.pipeline.engines.packed_attention import KeyValues, Span, packed_attention
from tracemill.pipeline.engines.sampler import draw
from tracemill.pipeline.proofs.recorder import Recorder
from tracemill.tasks.errors import InputError

_PREFILL_TOKENS_PER_STEP = 512
_ATTENTION = "tracemill_packed"


@dataclass
class _Sequence:
    request: Request
    tokens: list[int]
    computed: int = 0
    cache: KeyValues = field(default_factory=KeyValues)


class TransformersEngine(Engine):
    def __init__(self, spec: EngineSpec) -> None:
        self.name = f"transformers {transformers.__version__}"
        self.accelerator = accelerator_name(spec)
        self._spec = spec
        self._device = torch.device("cuda" if spec.gpus else "cpu")
        self.model = _load_model(spec).to(self._device)
        self.model.base_model.register_forward_hook(self._keep_hidden)
        self._hidden = torch.empty(0)
        self._recorder = Recorder()
        self._waiting: deque[_Sequence] = deque()
        self._running: list[_Sequence] = []

    def add(self, requests: Sequence[Request]) -> None:
        for request in requests:
            if isinstance(request, Prefill):
                self._waiting.appendleft(_Sequence(request, request.tokens))
            else:
                self._waiting.append(_Sequence(request, list(request.input_ids)))
            if self._spec.proofs:
                self._recorder.watch(
                    request.id, request.first_position, isinstance(request, Prefill)
                )

    @torch.inference_mode()
    def step(self) -> list[Finished]:
        batch = self._schedule()
        if not batch:
            return []
        logits = self._forward(batch)
        finished = []
        for (sequence, span), row in zip(batch, logits.float().cpu().numpy(), strict=True):
            sequence.computed += span.length
            if sequence.computed < len(sequence.tokens):
                continue
            request = sequence.request
            if isinstance(request, Generate):
                position = sequence.computed - 1
                sequence.tokens.append(draw(row, request.sampling, request.seed, position))
                if self._has_ended(sequence, request):
                    finished.append(
                        self._finish(request, sequence.tokens[len(request.input_ids) :])
                    )
            else:
                finished.append(self._finish(request, request.output_ids))
        ended = {result.id for result in finished}
        self._running = [each for each in self._running if each.request.id not in ended]
        return finished

    def _schedule(self) -> list[tuple[_Sequence, Span]]:
        while self._waiting and len(self._running) < self._spec.batch_size:
            self._running.append(self._waiting.popleft())
        batch, budget = [], _PREFILL_TOKENS_PER_STEP
        for sequence in self._running:
            length = len(sequence.tokens) - sequence.computed
            if length > 1:
                length = min(length, budget)
                budget -= length
            if length:
                batch.append((sequence, Span(sequence.cache, sequence.computed, length)))
        return batch

    def _forward(self, batch: list[tuple[_Sequence, Span]]) -> torch.Tensor:
        """The logits after each span's last token."""
        spans = [span for _, span in batch]
        lengths = [span.length for span in spans]
        places = [
            (sequence.tokens[position], position)
            for sequence, span in batch
            for position in range(span.start, span.start + span.length)
        ]
        tokens, positions = torch.tensor(places, device=self._device).T
        logits: torch.Tensor = self.model(
            input_ids=tokens[None],
            position_ids=positions[None],
            use_cache=False,
            logits_to_keep=torch.tensor(lengths, device=self._device).cumsum(0) - 1,
            spans=spans,
        ).logits[0]
        requests = [sequence.request.id for sequence, _ in batch]
        self._recorder.record(self._hidden, requests, [span.start for span in spans], lengths)
        return logits

    def _keep_hidden(self, module: Any, inputs: Any, output: Any) -> None:
        self._hidden = output.last_hidden_state[0]

    def _has_ended(self, sequence: _Sequence, request: Generate) -> bool:
        generated = len(sequence.tokens) - len(request.input_ids)
        return (
            sequence.tokens[-1] in self._spec.stop_ids or generated >= request.sampling.max_tokens
        )

    def _finish(self, request: Request, output_ids: list[int]) -> Finished:
        peaks = self._recorder.finish(request.id, len(output_ids)) if self._spec.proofs else None
        return Finished(request.id, output_ids, peaks)


def _load_model(spec: EngineSpec) -> Any:
    transformers.logging.disable_progress_bar()
    transformers.AttentionInterface.register(_ATTENTION, packed_attention)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        weights_folder(spec),
        dtype=compute_dtype(spec),
        attn_implementation=_ATTENTION,
        use_safetensors=True,
        trust_remote_code=False,
    )
    # Other layers keep a state of their own, which would leak between packed sequences.
    layers = set(getattr(model.config, "layer_types", None) or ())
    if not model.is_backend_compatible() or layers - {"full_attention", "sliding_attention"}:
        raise InputError(
            f"The transformers engine cannot batch a {model.config.model_type} model. "
            "Set engine: vllm."
        )
    return model.eval()
