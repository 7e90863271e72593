"""Steps an hour at each lag, when an engine and a trainer take the same time for a batch.

All else is real: Ray, proofs, audits, verifiers, the ledger, and patches of four million weights.
The pace is that of a bare engine, so its audits and reloads come on top.
"""

import random
import time
from dataclasses import dataclass

import torch

from benchmarks.rollouts.training import batches, recipe_config, started
from tests.support.doubles import DIGITS, certain_shortlist, scripted_peaks
from tracemill.pipeline.engines.base import Engine
from tracemill.pipeline.proofs.requests import Finished, Generate

TOKENS, GROUPS, SIZE = 200, 4, 8
RELOAD_SHARE = 0.025
WARM_UP = 2


@dataclass(frozen=True)
class Pace:
    seconds: float

    def __call__(self, spec):
        return ReloadingEngine(self.seconds, spec.engine.stop_ids[0])


class ReloadingEngine(Engine):
    """Writes a token of every trace in a step, and does an audit in one. Its proofs follow the
    weights, so a trace that was audited under another version would fail."""

    name, dtype, accelerator = "paced", "bfloat16", "none"

    def __init__(self, seconds, stop_id):
        self.seconds, self.stop_id = seconds, stop_id
        self.weights, self.running, self.due = 0, [], 0

    def reload(self, weights):
        self.weights = int(weights.bits.sum())
        time.sleep(RELOAD_SHARE * self.seconds)

    def add(self, requests):
        if not self.running:
            self.due = time.monotonic()
        for request in requests:
            if isinstance(request, Generate):
                budget = request.sampling.max_tokens
                length = min(budget, random.Random(request.seed).randint(budget // 5, 2 * budget))
                self.running.append([length, request, [DIGITS[1]] * (length - 1) + [self.stop_id]])
            else:
                self.running.append([1, request, request.output_ids])

    def step(self):
        self.due += self.seconds / TOKENS
        time.sleep(max(0, self.due - time.monotonic()))
        for each in self.running:
            each[0] -= 1
        ended = [each[1:] for each in self.running if not each[0]]
        self.running = [each for each in self.running if each[0]]
        return [
            Finished(
                r.id, ids, scripted_peaks(r.input_ids, ids, self.weights), certain_shortlist(ids)
            )
            for r, ids in ended
        ]


def step_seconds(args, folder, lag):
    config = recipe_config(
        folder / f"lag-{lag}",
        rollouts__lag=lag,
        sampling__max_tokens=TOKENS,
        audit={"calibration_traces": 4, "calibration_tokens": 8},
        models__0__workers={"count": args.workers, "batch_size": GROUPS * SIZE},
    )
    weights, ends = {"w": torch.randn(4_000_000)}, []
    with started(config, Pace(args.seconds)) as client:
        for groups in batches(client, lambda: weights, WARM_UP + args.steps, GROUPS, SIZE):
            assert sum(len(group.rollouts) for group in groups) == GROUPS * SIZE
            weights["w"][torch.randint(4_000_000, [40_000])] += 0.1
            time.sleep(args.seconds)
            ends.append(time.monotonic())
    assert not any((folder / f"lag-{lag}" / "rejected").iterdir())
    return (ends[-1] - ends[WARM_UP - 1]) / args.steps


def main(args, folder):
    seconds = [step_seconds(args, folder, lag) for lag in (0, 1)]
    for lag, each in enumerate(seconds):
        print(f"lag {lag}: {each:.2f} s a step, {3600 / each:.0f} steps an hour")
    print(f"{seconds[0] / seconds[1]:.2f} times, with paced steps of {args.seconds:g} s")
