"""Trains a model for a step, patches an engine, and compares it with one that loaded the result.

Usage: python -m tests.support.reload_probe FOLDER ENGINE DTYPE
"""

import json
import sys
import tempfile
from dataclasses import replace

import torch
from transformers import AutoModelForCausalLM

from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.proofs.requests import Generate
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.trainers.tensors import checkpoint_tensors
from tracemill.pipeline.weights.patch import Patch
from tracemill.pipeline.weights.snapshot import Snapshot

# Longer than a block of vLLM's cache, so that a stale prefix would show.
_REQUEST = Generate("a", list(range(3, 143)), Sampling(max_tokens=8), 0)


def spec_of(folder, engine, dtype):
    small = {"kv_cache_memory_bytes": 2**27} if engine == "vllm" else {}
    return EngineSpec(engine, str(folder), "", (), 512, 4, dtype=dtype, vllm_args=small)


def _trace(engine):
    (finished,) = engine.complete([_REQUEST])
    return finished.output_ids, build_proof(finished.peaks)


def _weights(engine):
    if hasattr(engine, "model"):
        return engine.model.state_dict()
    return engine.llm.collective_rpc(_in_vllms_kernels)[0]


def _in_vllms_kernels(worker):
    """Its CPU build packs a layer's weights away, so they are read as a product with identity."""
    model = worker.get_model()
    weights = {name: each for name, each in model.named_parameters() if each.numel()}
    for name, layer in model.named_modules():
        if hasattr(layer, "cpu_linear"):
            width = getattr(layer, "input_size", None) or layer.embedding_dim
            weights[name] = layer.cpu_linear(torch.eye(width), layer.weight, None)
    return weights


def probe(folder, engine_name, dtype):
    model = AutoModelForCausalLM.from_pretrained(folder, dtype="float32")
    old, copy = (Snapshot.of(checkpoint_tensors(model, model.state_dict())) for _ in range(2))
    ids = torch.tensor([_REQUEST.input_ids[:32]])
    model(ids, labels=ids).loss.backward()
    torch.optim.AdamW(model.parameters(), lr=1e-3).step()
    new = Snapshot.of(checkpoint_tensors(model, model.state_dict()))
    patch = Patch.between(old, new, old.version(), new.version())
    with tempfile.TemporaryDirectory() as saved:
        model.bfloat16().save_pretrained(saved)
        spec = spec_of(folder, engine_name, dtype)
        engine, fresh = load_engine(spec), load_engine(replace(spec, name=saved))
        engine.reload(copy)
        before = _trace(engine)
        patch.apply(copy)
        engine.reload(copy)
        ours, theirs, after = _weights(engine), _weights(fresh), _trace(engine)
        found = {
            "changed": after != before,
            "same_weights": all(ours[n].equal(theirs[n]) for n in theirs),
            "same_trace": after == _trace(fresh),
        }
    patch.apply(copy, backwards=True)
    engine.reload(copy)
    return found | {"same_again": _trace(engine) == before}


if __name__ == "__main__":
    print(json.dumps(probe(*sys.argv[1:])))
