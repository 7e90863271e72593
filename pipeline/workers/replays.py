"""Runs an auditor's replay of a group's stages beside its engine."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.proofs.blame import Replayed, ReplayJob
from tracemill.pipeline.subprocess_call import call_in_subprocess
from tracemill.pipeline.workers.protocol import ReplayResult

_LEAST_SECONDS, _SECONDS_PER_BYTE = 3600, 60 / 1e9


def run_replay(spec: EngineSpec, job: ReplayJob, beat: Callable[[], None]) -> ReplayResult:
    """Calls `beat` each second until it is done.

    It takes a process of its own, since loading a model changes torch's defaults on every thread.
    """
    seconds = _LEAST_SECONDS + _SECONDS_PER_BYTE * spec.file_bytes
    with ThreadPoolExecutor(1) as thread:
        call = thread.submit(call_in_subprocess, partial(_replay, spec, job), seconds)
        while wait([call], 1).not_done:
            beat()
    return ReplayResult(job.id, call.result())


def _replay(spec: EngineSpec, job: ReplayJob) -> Replayed:
    import torch

    from tracemill.pipeline.engines.ranges.replay import replay_stages

    # An engine on GPUs leaves the node's cores idle.
    torch.set_num_threads(max(1, len(os.sched_getaffinity(0)) // 2) if spec.gpus else spec.threads)
    return replay_stages(spec, job)
