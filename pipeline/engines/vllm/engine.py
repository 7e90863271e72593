"""vLLM behind the engine interface."""

import os
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from tracemill.pipeline.config.vllm import described
from tracemill.pipeline.engines.base import Engine, EngineSpec
from tracemill.pipeline.engines.device import accelerator_name, compute_dtype, weights_folder
from tracemill.pipeline.engines.vllm.admission import WATERMARK, Admission, CacheUse
from tracemill.pipeline.engines.vllm.speculation import require_context, with_drafter
from tracemill.pipeline.engines.vllm.start import start_engine
from tracemill.pipeline.engines.vllm.stream import Streams
from tracemill.pipeline.proofs.requests import Finished, Generate, Prefill, Request
from tracemill.pipeline.weights.snapshot import Snapshot
from tracemill.tasks.errors import InputError, suggest

_HOOK = "tracemill.pipeline.engines.vllm.hook.Hook"
_CPU_CACHE_BYTES = 2**31
# A longer step is no faster on a CPU, and the trial has to exceed it.
_CPU_STEP_TOKENS = 512


def import_vllm(nodes: int | None = None) -> Any:
    if nodes == 1:  # nothing needs to listen beyond this node
        os.environ.setdefault("VLLM_HOST_IP", "127.0.0.1")
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    # The engine core stays in this process, so that a request is watched before it is scheduled.
    os.environ["VLLM_ENABLE_V1_MULTIPROCESSING"] = "0"
    os.environ["VLLM_NO_USAGE_STATS"] = "1"
    # Asking torch for the GPUs has started CUDA, which a forked worker could not use.
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "spawn"
    os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    os.environ.setdefault("VLLM_LOGGING_LEVEL", "WARNING")
    os.environ.setdefault("VLLM_LOGGING_STREAM", "ext://sys.stderr")
    import vllm

    return vllm


def runs_on_cpu() -> bool:
    import_vllm()
    from vllm.platforms import current_platform

    return bool(current_platform.is_cpu())


def engine_args(spec: EngineSpec) -> dict[str, Any]:
    args: dict[str, Any] = {
        "model": weights_folder(spec),
        "dtype": compute_dtype(spec),
        "quantization": spec.quantization,
        "kv_cache_dtype": spec.kv_cache_dtype or "auto",
        "max_model_len": spec.context,
        "max_num_seqs": spec.batch_size,
        "watermark": WATERMARK,
        "scheduling_policy": "priority",  # so that an audit need not wait behind preempted traces
        "tensor_parallel_size": spec.shards,
        "pipeline_parallel_size": spec.stages,
        # The model's own defaults, such as a repetition penalty, would change the draws.
        "generation_config": "vllm",
        # Or it would prefer a `consolidated` file, which no other engine reads and no hash covers.
        "load_format": "safetensors",
        "config_format": "hf",
        "skip_tokenizer_init": True,
        # A multimodal wrapper would load its encoders and processor, which need the tokenizer.
        "language_model_only": True,
        "disable_log_stats": True,
        "use_tqdm_on_load": False,
    }
    if spec.nodes > 1:
        args["distributed_executor_backend"] = "ray"  # in the actor's placement group
        if not Path(spec.name).is_absolute():  # each node has a cache of its own
            args |= {"model": spec.name, "revision": spec.revision}
    elif spec.stages * spec.shards > 1:
        args["distributed_executor_backend"] = "mp"  # the actor already holds the GPUs
    if not spec.gpus:
        args |= {
            "enforce_eager": True,
            "kv_cache_memory_bytes": _CPU_CACHE_BYTES,
            "gpu_memory_utilization": 0.2,
            "max_num_batched_tokens": max(_CPU_STEP_TOKENS, spec.batch_size),
        }
    return args | spec.vllm_args


class VllmEngine(Engine):
    def __init__(self, spec: EngineSpec) -> None:
        self._vllm = import_vllm(spec.nodes)
        self._spec = spec
        self.llm = start_engine(self._engine_args(), spec.proofs)
        # vLLM shortens the context to what its drafter can take.
        require_context(self.llm.model_config.max_model_len, spec)
        self._scheduler = self.llm.engine_core.engine_core.scheduler
        measured = self.llm.vllm_config.cache_config.kv_cache_size_tokens
        # A model without attention keeps no tokens, so all of a batch fits.
        self.cache_tokens: int = measured or spec.batch_size * spec.context
        self._admission = Admission(spec.batch_size)
        self._streams = Streams(self.llm)
        self.prefill_chunk = self.llm.vllm_config.scheduler_config.max_num_batched_tokens
        self.numerics = described(spec.vllm_args)
        runner, *_ = self._call_hook("install", spec.proofs)
        self._samples_itself = runner == "V2"
        split = f", {spec.stages} x {spec.shards} processes" * (spec.stages * spec.shards > 1)
        self.name = f"vllm {self._vllm.__version__} ({runner} runner{split})"
        self.accelerator = accelerator_name(spec)
        self.dtype = compute_dtype(spec)
        # By our id: the request, and vLLM's id for it, which carries a random suffix.
        self._requests: dict[str, tuple[Request, str]] = {}

    def _engine_args(self) -> Any:
        known = {field.name for field in fields(self._vllm.EngineArgs)}
        if name := min(self._spec.vllm_args.keys() - known, default=None):
            version = self._vllm.__version__
            raise InputError(
                f'workers.vllm: vLLM {version} has no "{name}". {suggest(name, known)}'
            )
        args = engine_args(self._spec) | {"worker_extension_cls": _HOOK, "stream_interval": 1}
        if "swa_bounded_replay" in known:
            # With it, DeepSeek-V4.1 computes only the last rows of a prefill.
            args["swa_bounded_replay"] = False
        return with_drafter(self._vllm.EngineArgs(**args), self._spec)

    def add(self, requests: Sequence[Request]) -> None:
        self._admission.add(requests)

    def reload(self, weights: Snapshot) -> None:
        if self._spec.nodes > 1:
            raise InputError("a worker across nodes cannot load a trainer's weights. Use one node")
        self._call_hook("reload", weights.path)
        if not self.llm.reset_prefix_cache():
            raise RuntimeError("vLLM has kept the cache of its old weights")

    def places(self) -> int:
        return self._admission.places(self._cache_use())

    def written(self) -> dict[str, int]:
        inside = self._scheduler.requests
        return {
            name: inside[internal_id].num_output_tokens
            for name, (_, internal_id) in self._requests.items()
            if internal_id in inside
        }

    def _cache_use(self) -> CacheUse:
        free_share = 1 - self._scheduler.get_kv_cache_usage()
        return CacheUse(free_share * self.cache_tokens, self._scheduler.get_request_counts()[1])

    def _admit(self) -> None:
        added = {}
        for request in self._admission.take(self._cache_use()):
            tokens = request.tokens if isinstance(request, Prefill) else request.input_ids
            prompt = {"type": "token", "prompt_token_ids": tokens}
            params, priority = self._params(request), -1 if isinstance(request, Prefill) else 0
            internal_id = self.llm.add_request(request.id, prompt, params, priority=priority)
            self._requests[request.id] = request, internal_id
            added[internal_id] = request
        if added:
            self._call_hook("watch", added)

    def step(self) -> list[Finished]:
        self._admit()
        ended = []
        for output in self.llm.step():
            if (written := self._streams.result(output)) is None:
                continue
            request, internal_id = self._requests.pop(output.request_id)
            self._admission.finish(request)
            ids = written if isinstance(request, Generate) else request.output_ids
            ended.append((request.id, internal_id, ids))
        if not ended:
            return []
        answers = self._call_hook("finish", {internal: len(ids) for _, internal, ids in ended})
        recorded: dict[str, Any] = next((answer for answer in answers if answer), {})
        return [
            Finished(name, ids, *recorded.get(internal, (None, None)))
            for name, internal, ids in ended
        ]

    def _params(self, request: Request) -> Any:
        params: dict[str, Any] = {"temperature": 0}
        if isinstance(request, Prefill):
            # Cached positions would not be computed, and so not be seen.
            params |= {"max_tokens": 1, "skip_reading_prefix_cache": True}
        else:
            params["max_tokens"] = request.sampling.max_tokens
            if self._samples_itself:
                params |= {
                    "temperature": request.sampling.temperature,
                    "top_p": request.sampling.top_p,
                    "top_k": request.sampling.top_k or 0,
                    "seed": request.seed,
                    **request.sampling.added_keys,
                }
        return self._vllm.SamplingParams(
            **params,
            ignore_eos=True,
            stop_token_ids=list(self._spec.stop_ids),
            detokenize=False,
            **self._streams.open(request),
        )

    def _call_hook(self, method: str, *args: Any) -> list[Any]:
        """Calls a Hook method in each of vLLM's workers, and returns their answers."""
        return list(self.llm.collective_rpc(f"tracemill_{method}", args=args))
