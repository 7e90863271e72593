"""Trains SmolLM2, sizes each step's patch, and audits the first version's traces by later ones.

Each step is a policy gradient on two of those traces. The audits use the shipped thresholds: of
fp32 for traces that were written in fp32, and of all setups for those in bf16.
"""

import random
import time

import tracemill
from benchmarks.audits.stages import table
from benchmarks.rollouts.training import ROWS, Policy, recipe_config
from tests.support.models import audit, engine_spec
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.models.resolve import resolve_model
from tracemill.pipeline.proofs.requests import Generate
from tracemill.pipeline.proofs.thresholds import shipped_calibration
from tracemill.pipeline.weights.patch import Patch
from tracemill.pipeline.weights.snapshot import Snapshot

TRACES = 16


def failures(auditor, requests, traces, thresholds):
    prefills = [r.prefill(r.id, t.output_ids) for r, t in zip(requests, traces, strict=True)]
    cases = zip(requests, traces, auditor.complete(prefills), strict=True)
    return sum(not audit(*case, thresholds).passed for case in cases)


def main(args, folder):
    config, rows = recipe_config(folder), ROWS[:TRACES]
    model, hint = resolve_model(config, config.models[0]), config.prompt.instructions
    prompts = (model.prompt(f"{row['question']}\n\n{hint['verifiable_math']}") for row in rows)
    requests = [Generate(str(n), p.input_ids, model.sampling, n) for n, p in enumerate(prompts)]
    auditor, shipped = load_engine(engine_spec(batch_size=TRACES)), shipped_calibration(model.key)
    in_fp32 = [fit for fit in shipped.fits if {each.dtype for each in fit.pair} == {"float32"}]
    in_bf16 = load_engine(engine_spec(batch_size=TRACES, dtype="bfloat16")).complete(requests)
    written = [
        (auditor.complete(requests), shipped.with_fits(in_fp32).thresholds()),
        (in_bf16, shipped.thresholds()),
    ]
    rollouts = []
    for row, request, trace in zip(rows, requests, written[0][0], strict=True):
        verdict = tracemill.verify(row, model.chat.backend.decode(trace.output_ids))
        rollouts.append((request.input_ids, trace.output_ids, verdict.score))

    policy, rng, lines = Policy(args.rate), random.Random(0), []
    first, copy = Snapshot.of(policy.weights()), Snapshot.of(policy.weights())
    print("Failures under their own version:", [failures(auditor, requests, *w) for w in written])
    for step in range(1, args.steps + 1):
        is_shown = step.bit_count() == 1
        old = Snapshot.of(policy.weights()) if is_shown else None
        policy.step(rng.sample(rollouts, 2))
        if not is_shown:
            continue
        started = time.process_time()
        new = Snapshot.of(policy.weights())
        patch = Patch.between(old, new, "", version := new.version())
        seconds = time.process_time() - started
        copy.bits[:] = old.bits
        patch.apply(copy)
        auditor.reload(copy)
        held = auditor.model.state_dict()
        assert copy.version() == version
        assert all(held[name].equal(w.bfloat16().float()) for name, w in policy.weights().items())
        shares = [f"{(each.bits != new.bits).mean():.2%}" for each in (old, first)]
        size = f"{len(patch.data) / 1e6:.2f}", round(new.size / len(patch.data)), f"{seconds:.1f}"
        lines.append([step, *shares, *size, *(failures(auditor, requests, *w) for w in written)])
    header = ["step", "changed in it", "since the first", "patch, MB", "times smaller", "CPU s"]
    table([*header, f"of {TRACES}, failed in fp32", "in bf16"], lines)
