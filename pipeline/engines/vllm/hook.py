"""Runs inside vLLM's workers, and shows the recorder each step's LM-head inputs.

No public API returns those, so a private method of the model runner is wrapped.
"""

from typing import Any

import torch

from tracemill.pipeline.engines.base import Generate, Prefill, Request
from tracemill.pipeline.engines.load import VLLM_VERSIONS
from tracemill.pipeline.engines.vllm.old_runner import adapt_old_runner
from tracemill.pipeline.proofs.recorder import Recorder
from tracemill.pipeline.proofs.toploc import Peaks


class Hook:
    """vLLM mixes this class into its worker, hence the prefixed names."""

    model_runner: Any

    def tracemill_install(self, proofs: bool) -> str:
        """Wraps the runner, and says which one it is."""
        from vllm.distributed import get_pp_group, get_tp_group

        runner = self.model_runner
        # Every rank of the last stage holds the same rows; one of them is enough.
        records = proofs and get_pp_group().is_last_rank and get_tp_group().is_first_rank
        self._tracemill_recorder = Recorder() if records else None
        self._tracemill_draws: dict[str, Generate] = {}
        if hasattr(runner, "sample"):
            if self._tracemill_recorder:
                _wrap_v2_runner(runner, self._tracemill_recorder)
            return "V2"
        if not hasattr(runner, "_sample"):
            raise RuntimeError(f"This vLLM's runner is unknown. Install 'vllm{VLLM_VERSIONS}'.")
        adapt_old_runner(runner, self._tracemill_recorder, self._tracemill_draws)
        return "old"

    def tracemill_watch(self, requests: dict[str, Request]) -> None:
        for name, request in requests.items():
            if isinstance(request, Generate):
                self._tracemill_draws[name] = request
            if self._tracemill_recorder:
                prefill = isinstance(request, Prefill)
                self._tracemill_recorder.watch(name, request.first_position, prefill)

    def tracemill_finish(self, token_counts: dict[str, int]) -> dict[str, Peaks]:
        for name in token_counts:
            self._tracemill_draws.pop(name, None)
        if (recorder := self._tracemill_recorder) is None:
            return {}
        return {name: recorder.finish(name, count) for name, count in token_counts.items()}


def _wrap_v2_runner(runner: Any, recorder: Recorder) -> None:
    sample = runner.sample

    def record_and_sample(hidden_states: torch.Tensor, batch: Any, *args: Any, **named: Any) -> Any:
        # These arrays live on the host, so nothing here waits for the GPU.
        count = batch.num_reqs
        starts = batch.num_computed_tokens_np[:count].tolist()
        lengths = batch.num_scheduled_tokens[:count].tolist()
        recorder.record(hidden_states, batch.req_ids[:count], starts, lengths)
        return sample(hidden_states, batch, *args, **named)

    runner.sample = record_and_sample
