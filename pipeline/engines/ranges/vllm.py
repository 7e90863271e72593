"""A range of layers on vLLM.

The model is built and run as one rank of vLLM's own pipeline parallelism, so it has only the
weights and the cache of its layers. The runner around it takes it for a whole model. The group's
leader decides what each step holds, so vLLM's scheduler only lends its cache blocks, and steps are
handed to the worker as vLLM's own warm-up does. It runs without CUDA graphs.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import torch

from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.ranges.base import LayerRange
from tracemill.pipeline.engines.ranges.weights import range_folder
from tracemill.pipeline.engines.vllm.engine import engine_args, import_vllm
from tracemill.pipeline.engines.vllm.start import start_engine
from tracemill.pipeline.models.layer_sizes import holds_weight
from tracemill.pipeline.proofs.frames import PREFILL_ROWS
from tracemill.pipeline.proofs.requests import Span
from tracemill.tasks.errors import InputError

_LOAD_FORMAT = "tracemill_layers"


class VllmRange(LayerRange):
    holds_its_process = True

    def __init__(self, spec: EngineSpec, layers: range) -> None:
        self._vllm = import_vllm(spec.nodes)
        self.name = f"vllm {self._vllm.__version__}"
        self._layers = layers
        self._context = spec.context
        self._requests: dict[str, Any] = {}
        self._ended: set[str] = set()
        self._free_places = list(range(spec.batch_size))
        self._step: tuple[torch.Tensor, torch.Tensor] | None = None
        """The step's inputs, and by place what turns a position into an index of them."""
        self._outputs = torch.empty(0)
        self._register_loader()
        with range_folder(spec, layers) as folder:
            args = engine_args(replace(spec, name=folder)) | {
                "load_format": _LOAD_FORMAT,
                "enforce_eager": True,
                "async_scheduling": False,
                "enable_prefix_caching": False,
                "max_num_batched_tokens": PREFILL_ROWS + spec.batch_size,
            }
            self._llm = start_engine(self._vllm.EngineArgs(**args), spec.proofs)
        (self._worker,) = self._llm.collective_rpc(lambda worker: worker)
        self._scheduler = self._llm.engine_core.engine_core.scheduler
        self._blocks = self._scheduler.kv_cache_manager
        # Each sequence wastes less than a block, and vLLM keeps one for itself.
        spare = (spec.batch_size + 1) * self._scheduler.block_size
        tokens = self._llm.vllm_config.cache_config.kv_cache_size_tokens
        self.cache_tokens = max(spec.context, tokens - spare)

    @torch.inference_mode()
    def forward(self, spans: Sequence[Span], inputs: torch.Tensor) -> torch.Tensor:
        step = self._scheduler_output(spans)
        offsets, row = [0] * (len(self._free_places) + len(self._requests)), 0
        for span in spans:
            offsets[self._place_of(span.sequence)] = row - span.start
            row += span.length
        device = self._worker.model_runner.device
        self._step = inputs.to(device), torch.tensor(offsets, device=device)
        if self._worker.execute_model(step) is None:
            self._worker.sample_tokens(None)  # which also ends the runner's step
        return self._outputs

    def forget(self, sequences: Iterable[str]) -> None:
        for name in self._requests.keys() & sequences:
            self._free_places.append(self._place_of(name))
            self._blocks.free(self._requests.pop(name))
            self._ended.add(name)

    @torch.inference_mode()
    def logits(self, rows: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self._compute_logits(rows) if len(rows) else rows
        return logits

    def _place_of(self, sequence: str) -> int:
        return int(self._requests[sequence].prompt_token_ids[0])

    def _scheduler_output(self, spans: Sequence[Span]) -> Any:
        """Each sequence is an endless prefill, whose every token id is its place in the batch.

        A runner orders a step's rows as it likes, and those ids tell whose each one is.
        """
        from vllm.v1.core.sched.output import NewRequestData, SchedulerOutput
        from vllm.v1.request import Request

        step = SchedulerOutput.make_empty()
        step.finished_req_ids, self._ended = self._ended, set()
        step.total_num_scheduled_tokens = sum(span.length for span in spans)
        cached = step.scheduled_cached_reqs
        for name, start, length in spans:
            if not start:
                prompt = [self._free_places.pop()] * (self._context - 1)
                params = self._vllm.SamplingParams(temperature=0, max_tokens=1)
                self._requests[name] = Request(name, prompt, params, None)
            request = self._requests[name]
            if (blocks := self._blocks.allocate_slots(request, length)) is None:
                raise MemoryError("the step does not fit the cache")
            if start:
                cached.req_ids.append(name)
                cached.new_block_ids.append(blocks.get_block_ids(allow_none=True))
                cached.num_computed_tokens.append(start)
                cached.num_output_tokens.append(0)
            else:
                step.scheduled_new_reqs.append(
                    NewRequestData.from_request(request, blocks.get_block_ids(), prompt)
                )
            step.num_scheduled_tokens[name] = length
            request.num_computed_tokens += length
        step.num_common_prefix_blocks = [0] * self._blocks.num_kv_cache_groups
        step.new_block_ids_to_zero = self._scheduler._get_new_block_ids_to_zero()
        return step

    def _register_loader(self) -> None:
        from vllm.model_executor.model_loader import DefaultModelLoader, register_model_loader

        layers, adopt = self._layers, self._adopt

        class RangeLoader(DefaultModelLoader):  # type: ignore[misc]
            def __init__(self, config: Any) -> None:
                super().__init__(replace(config, load_format="safetensors"))

            def load_model(self, vllm_config: Any, model_config: Any, **named: Any) -> Any:
                with _as_pipeline_rank(layers, model_config.hf_config.num_hidden_layers):
                    model = super().load_model(vllm_config, model_config, **named)
                adopt(model, model_config)
                return model

            def load_weights(self, model: Any, model_config: Any) -> None:
                """Some models build the last norm on every rank, and never use it."""
                load, config = model.load_weights, model_config.hf_config.to_dict()
                names = (name for name, _ in model.named_parameters())
                unused = {name for name in names if not holds_weight(name, layers, config)}
                model.load_weights = lambda weights: load(weights) | unused
                super().load_weights(model, model_config)

        register_model_loader(_LOAD_FORMAT)(RangeLoader)

    def _adopt(self, model: Any, config: Any) -> None:
        """Has the model take a step's inputs from us, and give the runner only stand-ins."""
        forward, count = model.forward, config.hf_config.num_hidden_layers

        def run_layers(inputs: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
            stream = None
            if self._layers.start:
                stream = model.make_empty_intermediate_tensors(
                    len(inputs), config.dtype, inputs.device
                )
                if not stream.tensors.keys() <= {"hidden_states", "residual"}:
                    raise InputError(
                        "This vLLM cannot divide the model. Use --engine transformers."
                    )
                stream["hidden_states"].copy_(inputs)
            with _as_pipeline_rank(self._layers, count):
                outputs = forward(None if self._layers.start else inputs, positions, stream)
            if self._layers.stop < count:
                # The next layer would begin by adding the two, and their sum is half the bytes.
                outputs = sum(outputs.tensors.values())
            rows: torch.Tensor = outputs
            return rows

        def step(input_ids: torch.Tensor, positions: torch.Tensor, **_: Any) -> torch.Tensor:
            if self._step is None:  # vLLM is measuring its memory
                shape = len(positions), config.get_hidden_size()
                blank = torch.zeros(shape, device=positions.device)
                return run_layers(blank if self._layers.start else input_ids, positions)
            inputs, offsets = self._step
            order = offsets[input_ids] + positions
            rows = run_layers(inputs[order], positions)
            self._outputs = torch.empty_like(rows).index_copy_(0, order, rows)
            return rows

        self._compute_logits = model.compute_logits
        model.forward = step
        model.compute_logits = lambda rows: rows.new_zeros(len(rows), config.get_vocab_size())


@contextmanager
def _as_pipeline_rank(layers: range, count: int) -> Iterator[None]:
    from vllm.distributed import parallel_state, utils

    real = parallel_state._PP, utils.get_pp_indices
    is_first, is_last = layers.start == 0, layers.stop == count
    parallel_state._PP = SimpleNamespace(
        is_first_rank=is_first,
        is_last_rank=is_last,
        rank_in_group=int(not is_first),
        world_size=3 - is_first - is_last,
    )
    utils.get_pp_indices = lambda *_: (layers.start, layers.stop)
    try:
        yield
    finally:
        parallel_state._PP, utils.get_pp_indices = real
