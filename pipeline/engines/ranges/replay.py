"""Replays each stage of a group on its signed input, for `proofs/blame.py` to judge.

It runs on transformers and the CPU, a few layers at a time, whatever engine the auditor has. So it
needs none of the GPUs' memory, and is the same reference on every auditor.
"""

from dataclasses import replace

import numpy as np
import torch

from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.batching import Batcher
from tracemill.pipeline.engines.ranges.rows import unpack_hidden
from tracemill.pipeline.engines.ranges.transformers import TransformersRange
from tracemill.pipeline.proofs.blame import Boundary, Head, Replayed, ReplayJob
from tracemill.pipeline.proofs.frames import PREFILL_ROWS
from tracemill.pipeline.proofs.measure import Measures, measure
from tracemill.pipeline.proofs.requests import Finished, Prefill, Span
from tracemill.pipeline.proofs.sampler import Floats
from tracemill.pipeline.proofs.toploc import build_proof


def replay_stages(spec: EngineSpec, job: ReplayJob) -> Replayed:
    specs = [
        replace(spec, gpus=0, dtype=dtype, batch_size=1, proofs=True)
        for dtype in ("float32", "bfloat16")
    ]
    inputs, boundaries = torch.tensor(job.tokens), []
    for layers, rows in zip(job.layers, job.boundaries, strict=False):
        signed = unpack_hidden(rows, len(job.tokens), job.dtype)
        exact, rounded = (_run(each, layers, job.layers_at_once, inputs)[0] for each in specs)
        boundaries.append(Boundary(_distances(signed, exact), _distances(rounded, exact)))
        inputs = signed
    if job.prefill is None:
        return Replayed(boundaries, None)
    precise, coarse = (_recompute(each, job, job.prefill, inputs) for each in specs)
    assert coarse.peaks is not None
    in_bf16 = measure(job.prefill, job.proof, coarse)
    head = Head(
        signed=measure(job.prefill, job.proof, precise),
        rounded=measure(job.prefill, build_proof(coarse.peaks), precise),
        rounded_gaps=in_bf16.gaps if isinstance(in_bf16, Measures) else np.zeros(0),
    )
    return Replayed(boundaries, head)


def _run(
    spec: EngineSpec, layers: range, at_once: int, rows: torch.Tensor
) -> tuple[torch.Tensor, TransformersRange | None]:
    """Returns the layers' output, and the last few of them."""
    held = None
    for first in layers[::at_once]:
        held = None  # its memory is free before the next are loaded
        held = TransformersRange(spec, range(first, min(layers.stop, first + at_once)))
        starts = range(0, len(rows), PREFILL_ROWS)
        steps = zip(starts, torch.split(rows, PREFILL_ROWS), strict=True)
        rows = torch.cat([held.forward([Span("", at, len(part))], part) for at, part in steps])
    return rows, held


def _recompute(spec: EngineSpec, job: ReplayJob, prefill: Prefill, rows: torch.Tensor) -> Finished:
    hidden, held = _run(spec, job.layers[-1], job.layers_at_once, rows)
    assert held is not None
    if not hidden.isfinite().all():
        raise OverflowError("the last stage's replay is not finite")
    batcher, count = Batcher(spec, held.logits), len(prefill.tokens)
    batcher.add([prefill])
    (finished,) = batcher.complete(batcher.schedule(count), hidden[:count])
    return finished


def _distances(rows: torch.Tensor, exact: torch.Tensor) -> Floats:
    rows, exact = rows.double(), exact.double()
    distances: Floats = ((rows - exact).norm(dim=1) / exact.norm(dim=1)).numpy()
    return distances
