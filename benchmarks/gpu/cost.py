"""What proofs and audits cost in wall time, on a model with Qwen3-8B's shape and random weights."""

import random
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest.mock import patch

import torch
import transformers

from benchmarks.audits.__main__ import table
from benchmarks.audits.stages import stage
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.proofs.requests import Generate
from tracemill.pipeline.proofs.toploc import build_proof

_SHAPE = {
    "architectures": ["Qwen3ForCausalLM"],
    "vocab_size": 151_936,
    "hidden_size": 4096,
    "intermediate_size": 12_288,
    "num_hidden_layers": 36,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
_PROMPT, _TRACE, _ROUNDS = 100, 10_000, 3
# For each engine: the batch size, and the least and greatest budget.
_LOADS = {"vllm": (256, (64, 384)), "transformers": (8, (32, 64))}


def random_model(attention="sdpa"):
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(
            transformers.Qwen3Config(**_SHAPE), dtype=torch.bfloat16, attn_implementation=attention
        )


def random_engine(name):
    def load(_, attn_implementation, **options):
        return random_model(attn_implementation), {"missing_keys": ()}

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(transformers.AutoModelForCausalLM, "from_pretrained", load),
    ):
        transformers.Qwen3Config(**_SHAPE).save_pretrained(folder)
        spec = EngineSpec(name, folder, "", (), _PROMPT + _TRACE + 1, _LOADS[name][0], gpus=1)
        return load_engine(replace(spec, vllm_args={"load_format": "dummy"}))


def set_proofs(engine, proofs):
    """Both are timed on one engine, since two would differ in more than this."""
    engine._spec = replace(engine._spec, proofs=proofs)
    if engine._spec.engine == "vllm":
        engine.llm.collective_rpc(lambda worker: vars(worker.model_runner).pop("sample", None))
        engine._call_hook("install", proofs)
    else:
        engine._batcher.spec = engine._spec


def tokens(count):
    """New each time, so that no cache holds them."""
    return random.choices(range(_SHAPE["vocab_size"]), k=count)


def timed(function, *args):
    """The result, the seconds, and the most memory that was taken meanwhile."""
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    held, started = torch.cuda.memory_allocated(), time.perf_counter()
    result = function(*args)
    torch.cuda.synchronize()
    return result, time.perf_counter() - started, torch.cuda.max_memory_allocated() - held


def write(engine, budgets):
    """As in a worker, proofs are built on another thread."""
    # Random weights give flat logits, so top-k stands in for a real model's short nucleus.
    samplings = [Sampling(top_k=20, max_tokens=budget) for budget in budgets]
    engine.add([Generate(str(n), tokens(_PROMPT), each, n) for n, each in enumerate(samplings)])
    left = len(budgets)
    with ThreadPoolExecutor(1) as builder:
        while left:
            for trace in engine.step():
                left -= 1
                if trace.peaks:
                    builder.submit(build_proof, trace.peaks)


def generation(engine):
    """Tokens/s in each round, with proofs on and off."""
    batch, span = _LOADS[engine._spec.engine]
    rng, speeds = random.Random(0), {True: [], False: []}
    budgets = [rng.randint(*span) for _ in range(2 * batch if batch > 8 else batch)]
    write(engine, [span[0] - n % 16 for n in range(batch)])
    for proofs in (True, False, False, True, True, False):
        set_proofs(engine, proofs)
        speeds[proofs].append(sum(budgets) / timed(write, engine, budgets)[1])
    return speeds


def audits(engine):
    """The median seconds and bytes of a plain pass and an audit's, and the seconds of a replay."""
    plain = random_model() if engine._spec.engine == "transformers" else None

    @torch.inference_mode()
    def forward(ids):
        if plain:
            return plain(torch.tensor([ids], device="cuda"), use_cache=False, logits_to_keep=1)
        return engine.complete([Generate("plain", ids, Sampling(max_tokens=1), 0)])

    rounds = []
    for _ in range(1 + _ROUNDS):
        set_proofs(engine, False)
        _, *passing = timed(forward, tokens(_PROMPT + _TRACE - 1))
        set_proofs(engine, True)
        prefill = Generate("", tokens(_PROMPT), Sampling(), 0).prefill("audit", tokens(_TRACE))
        (again,), *auditing = timed(engine.complete, [prefill])
        # The replay's time depends on the tokens, so it gets likely ones, as in an honest trace.
        listed = again.shortlist
        likely = replace(listed, claimed=listed.logits[:, 0], likelier=0 * listed.likelier)
        prefill = replace(prefill, output_ids=listed.tokens[:, 0].tolist())
        proof, again = build_proof(again.peaks), replace(again, shortlist=likely)
        rounds.append((*passing, *auditing, timed(measure, prefill, proof, again)[1]))
    return [statistics.median(column) for column in zip(*rounds[1:], strict=True)]


def costs(name):
    engine = random_engine(name)
    return engine.name, generation(engine), audits(engine)


def report(folder, engines):
    columns = {}
    for name in engines:
        label, speeds, audited = stage(folder, f"cost {name}", costs, name)
        forward, forward_bytes, audit, audit_bytes, replay = audited
        on, off = (statistics.median(speeds[proofs]) for proofs in (True, False))
        ratios = sorted(a / b for a, b in zip(speeds[True], speeds[False], strict=True))
        columns[label] = {
            "tokens/s, proofs on": f"{on:,.0f}",
            "tokens/s, proofs off": f"{off:,.0f}",
            "ratio, and its range": f"{on / off:.3f} ({ratios[0]:.3f} to {ratios[-1]:.3f})",
            "a plain pass": f"{forward * 1000:.0f} ms, {forward_bytes / 1e9:.2f} GB",
            "an audit's pass": f"{audit * 1000:.0f} ms, {audit_bytes / 1e9:.2f} GB",
            "audit over plain pass": f"{audit / forward:.2f}",
            "audit over generation": f"{audit * on / _TRACE:.3f}",
            "proof check and replay, on the host": f"{replay * 1000:.0f} ms",
        }
    names = next(iter(columns.values()))
    table(["", *columns], [[name, *(each[name] for each in columns.values())] for name in names])
