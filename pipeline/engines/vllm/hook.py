"""Runs inside vLLM's workers, and shows the recorder each step's LM-head inputs.

No public API returns those, so a private method of the model runner is wrapped.

The V2 runner, which GPUs use, keeps its own sampler. Rows are keyed by request and position, so
chunked prefill, prefix caching, preemption and refused drafts change nothing. The old runner of CPU
builds lacks that sampler, so an adapter draws its tokens. Rows stay on the device, and only their
peaks are copied to the host.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from safetensors import safe_open

from tracemill.pipeline.engines.load import VLLM_VERSIONS
from tracemill.pipeline.engines.vllm.seeded_drafts import (
    accept_only_seeded_draws,
    draft_with_seeded_noise,
)
from tracemill.pipeline.proofs.penalties import next_token
from tracemill.pipeline.proofs.recorder import Recorder
from tracemill.pipeline.proofs.replay import Shortlist
from tracemill.pipeline.proofs.requests import Generate, Prefill, Request
from tracemill.pipeline.proofs.shortlist import Shortlister
from tracemill.pipeline.proofs.toploc import Peaks
from tracemill.tasks.errors import InputError

Record = Callable[[torch.Tensor, Sequence[str], Sequence[int], Sequence[int]], None]
"""Takes a step's hidden states, with the name, start and length of each request in them."""
Recorded = dict[str, tuple[Peaks, Shortlist | None]]


@dataclass
class RequestDraws:
    request: Generate
    tokens: list[int] = field(default_factory=list)

    def force(self, logits: torch.Tensor, index: int, drafts: Sequence[int]) -> None:
        """Makes each row's draw its largest logit, from token `index` to the first wrong draft."""
        for row, draft in zip(logits, [*drafts, None], strict=True):
            if index == len(self.tokens):  # after a preemption, a token may be asked for again
                own = row.to("cpu", torch.float32, copy=True)
                self.tokens.append(next_token(own, self.request, self.tokens))
            row[self.tokens[index]] = torch.finfo(row.dtype).max
            if draft != self.tokens[index]:
                return
            index += 1


def adapt_old_runner(runner: Any, records: list[Record], draws: Mapping[str, RequestDraws]) -> None:
    """Draws each token here and makes it the largest logit, for a runner that decodes greedily."""
    from vllm.distributed import get_pp_group

    if runner.speculative_config and runner.use_async_scheduling:
        raise InputError(
            "vLLM's old runner can speculate only with workers.vllm.async_scheduling: false. "
            "Set that, or remove workers.speculation."
        )
    if not get_pp_group().is_first_rank and runner.intermediate_tensors is None:
        # A later stage's buffers are made in the warm-up, which an eager CPU build leaves out.
        runner.intermediate_tensors = runner.get_model().make_empty_intermediate_tensors(
            batch_size=runner.max_num_tokens, dtype=runner.model_config.dtype, device=runner.device
        )
    sample_tokens = runner.sample_tokens

    @torch.inference_mode()
    def record_and_draw(*args: Any, **named: Any) -> Any:
        if (state := runner.execute_model_state) is not None:
            requests, step = runner.input_batch.req_ids, state.scheduler_output
            starts = runner.input_batch.num_computed_tokens_cpu[: len(requests)].tolist()
            lengths = [step.num_scheduled_tokens[name] for name in requests]
            for record in records:
                record(state.hidden_states, requests, starts, lengths)
            row = 0
            for name, start, length in zip(requests, starts, lengths, strict=True):
                drafts = step.scheduled_spec_decode_tokens.get(name, ())
                logits = state.logits[row : row + 1 + len(drafts)]
                row += len(logits)
                if own := draws.get(name):
                    index = start + length - len(drafts) - len(own.request.input_ids)
                    if index >= 0:
                        own.force(logits, index, drafts)
        return sample_tokens(*args, **named)

    runner.sample_tokens = record_and_draw


class Hook:
    """vLLM mixes this class into its worker, hence the prefixed names."""

    model_runner: Any
    reload_weights: Callable[..., None]

    def init_worker_extension(self) -> None:
        """From 0.35 vLLM calls this, before it captures the drafter's CUDA graphs."""
        draft_with_seeded_noise(self.model_runner)

    def tracemill_install(self, proofs: bool) -> str:
        """Wraps the runner, and says which one it is."""
        from vllm.distributed import get_pp_group, get_tp_group

        runner = self.model_runner
        # Every rank of the last stage holds the same rows, so one records them. Each holds a slice
        # of the head, so all of them compute an audit's logits.
        has_rows = proofs and get_pp_group().is_last_rank
        keeps_rows = has_rows and get_tp_group().is_first_rank
        recorder = Recorder(runner.max_num_reqs) if keeps_rows else None
        shortlister = Shortlister(runner.get_model().compute_logits) if has_rows else None
        self._tracemill_recorder, self._tracemill_shortlister = recorder, shortlister
        self._tracemill_draws: dict[str, RequestDraws] = {}
        if hasattr(runner, "sample"):
            if runner.speculative_config and get_pp_group().is_last_rank:
                accept_only_seeded_draws(runner)
                draft_with_seeded_noise(runner)
            if shortlister:
                _wrap_v2_runner(runner, recorder, shortlister)
            return "V2"
        if not hasattr(runner, "_sample"):
            raise RuntimeError(f"This vLLM's runner is unknown. Install 'vllm{VLLM_VERSIONS}'.")
        records: list[Record] = [each.record for each in (recorder, shortlister) if each]
        adapt_old_runner(runner, records, self._tracemill_draws)
        return "old"

    def tracemill_reload(self, path: str) -> None:
        from vllm.model_executor.layers.vocab_parallel_embedding import UnquantizedEmbeddingMethod

        with safe_open(path, "pt") as file:
            names = file.keys()
            self.reload_weights(weights_iterator=((name, file.get_tensor(name)) for name in names))
        # A CPU build computes logits from a packed copy of the head. A tied head has no weights of
        # its own to load, so vLLM would leave that copy as it was.
        for layer in self.model_runner.get_model().modules():
            method: Any = getattr(layer, "quant_method", None)
            if isinstance(method, UnquantizedEmbeddingMethod):
                method.process_weights_after_loading(layer)

    def tracemill_watch(self, requests: dict[str, Request]) -> None:
        for name, request in requests.items():
            if isinstance(request, Generate):
                self._tracemill_draws[name] = RequestDraws(request)
            elif self._tracemill_shortlister:
                self._tracemill_shortlister.watch(name, request)
            if self._tracemill_recorder:
                prefill = isinstance(request, Prefill)
                self._tracemill_recorder.watch(name, request.first_position, prefill)

    def tracemill_finish(self, token_counts: dict[str, int]) -> Recorded:
        recorder, shortlister, recorded = self._tracemill_recorder, self._tracemill_shortlister, {}
        for name, count in token_counts.items():
            self._tracemill_draws.pop(name, None)
            shortlist = shortlister.finish(name) if shortlister else None
            if recorder:
                recorded[name] = recorder.finish(name, count), shortlist
        return recorded


def _wrap_v2_runner(runner: Any, recorder: Recorder | None, shortlister: Shortlister) -> None:
    sample, speculates = runner.sample, runner.speculative_config is not None

    def record_and_sample(hidden_states: torch.Tensor, batch: Any, *args: Any, **named: Any) -> Any:
        # These arrays live on the host, so nothing here waits for the GPU.
        count = batch.num_reqs
        starts = batch.num_computed_tokens_np[:count].tolist()
        lengths = batch.num_scheduled_tokens[:count].tolist()
        step = hidden_states, batch.req_ids[:count], starts, lengths
        if recorder:
            recorder.record(*step, positions=batch.positions if speculates else None)
        shortlister.record(*step)
        return sample(hidden_states, batch, *args, **named)

    runner.sample = record_and_sample
