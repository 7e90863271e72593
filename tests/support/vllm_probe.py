"""Runs vLLM under pressure in a process of its own, since the runner is chosen at import.

Usage: python -m tests.support.vllm_probe RUNNER IN.pickle OUT.pickle
"""

import os
import pickle
import sys
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

from tracemill.pipeline.engines.load import load_engine


def use_gpu_runner():
    """Triton's interpreter runs the GPU runner's kernels, its sampler among them, on a CPU."""
    os.environ.update(TRITON_INTERPRET="1", VLLM_USE_V2_MODEL_RUNNER="1", VLLM_NO_USAGE_STATS="1")
    import triton.backends

    idle = SimpleNamespace(is_active=lambda: False)
    triton.backends.backends["cpu"] = SimpleNamespace(driver=idle)
    from vllm.v1.sample.ops import topk_topp_sampler

    # The interpreter cannot run the top-p kernel, so vLLM's own torch version takes its place.
    topk_topp_sampler.HAS_TRITON = False


def count_events(engine):
    """Shows that the test met what it means to: chunked prefill, cache hits and preemption."""
    events, scheduler = Counter(), engine.llm.engine_core.engine_core.scheduler
    schedule = scheduler.schedule

    def counted(*args, **named):
        output = schedule(*args, **named)
        events["preempted"] += len(output.preempted_req_ids or ())
        for new in output.scheduled_new_reqs:
            reached = new.num_computed_tokens + output.num_scheduled_tokens[new.req_id]
            events["chunked"] += reached < len(new.prompt_token_ids)
            events["cached"] += new.num_computed_tokens > 0
        return output

    scheduler.schedule = counted
    return events


if __name__ == "__main__":
    runner, given, wanted = sys.argv[1:]
    if runner == "V2":
        use_gpu_runner()
    spec, requests, foreign = pickle.loads(Path(given).read_bytes())
    engine = load_engine(spec)
    events = count_events(engine)
    traces = engine.complete(requests)
    seen = +events
    audits = engine.complete(
        [
            request.prefill(f"audit-{request.id}", output_ids)
            for request, output_ids in zip(requests, foreign, strict=True)
        ],
    )
    Path(wanted).write_bytes(pickle.dumps((engine.name, seen, traces, audits)))
