"""Runs ranges of layers on vLLM in a process of its own, since the runner is chosen at import.

Usage: python -m tests.support.range_probe RUNNER FOLDER...
It prints, for each model, how far each range is from the same one on transformers.
"""

import json
import sys
from dataclasses import replace

import torch

from tests.support.vllm_probe import use_gpu_runner
from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.load import load_layers
from tracemill.pipeline.proofs.requests import Span

THIRDS = range(2), range(2, 3), range(3, 4)
# Sequences take turns, in any order, and one begins in the place of another that has ended.
STEPS = [
    [Span("a", 0, 130), Span("b", 0, 3)],
    [Span("c", 0, 5)],
    [Span("a", 130, 20), Span("c", 5, 1), Span("b", 3, 1)],
    [Span("d", 0, 7), Span("a", 150, 1)],
]


def spec_of(folder, engine="transformers"):
    args = {"kv_cache_memory_bytes": 2**25} if engine == "vllm" else {}
    return EngineSpec(engine, str(folder), "", (), context=256, batch_size=3, vllm_args=args)


def token_steps():
    ids = torch.randint(512, (200,), generator=torch.Generator().manual_seed(0))
    return [torch.cat([ids[span.start : span.end] for span in spans]) for spans in STEPS]


def run_steps(layers, inputs):
    outputs = []
    for spans, rows in zip(STEPS, inputs, strict=True):
        if spans is STEPS[-1]:
            layers.forget(["b"])
        outputs.append(layers.forward(spans, rows))
    return outputs


def errors_of(folder):
    inputs, errors = token_steps(), []
    for layers in THIRDS:
        on_vllm = load_layers(spec_of(folder, "vllm"), layers)
        reference = load_layers(replace(spec_of(folder), batch_size=4), layers)
        found, inputs = run_steps(on_vllm, inputs), run_steps(reference, inputs)
        found, wanted = torch.cat(found), torch.cat(inputs)
        if layers is THIRDS[-1]:
            found, wanted = on_vllm.logits(found), reference.logits(wanted)
        errors.append(float(((found - wanted).norm(dim=1) / wanted.norm(dim=1)).max()))
    return errors


if __name__ == "__main__":
    if sys.argv[1] == "V2":
        use_gpu_runner()
    print(json.dumps([errors_of(folder) for folder in sys.argv[2:]]))
