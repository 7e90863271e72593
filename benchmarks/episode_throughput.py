"""Tokens/s of a paced engine whose episodes call a slow tool, beside the bare engine.

    python -m benchmarks.episode_throughput

Each episode has four turns, of which three call a function that sleeps for a second. About 200
are open at once: in the engine's batch, in a call, or waiting for either. Every turn has a proof
and is audited. An audit's forward pass takes no time here, but its host work does. The bare engine
writes turns of the same lengths, with no proofs, tools or Ray.

The steady rate is taken from the first turn until the last episode has begun. The whole run's also
has the last episodes' calls, during which no engine could be kept busy.
"""

import argparse
import json
import multiprocessing
import random
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow.parquet as pq
import torch

from benchmarks.paced_engine import Paced, PacedEngine
from benchmarks.pipeline_throughput import ENDING, MODEL, SOLUTION, bare, write_tasks
from tests.support.doubles import certain_shortlist
from tests.support.placement import place
from tracemill.pipeline.cluster.connect import connect
from tracemill.pipeline.cluster.nodes import Nodes
from tracemill.pipeline.config.load import load_config
from tracemill.pipeline.models.resolve import resolve_model
from tracemill.pipeline.proofs.recorder import Recorder
from tracemill.pipeline.proofs.requests import Finished, Generate
from tracemill.pipeline.run import execute

TURNS = 4
CALL = '<tool_call>\n{"name": "wait", "arguments": {"seconds": 1}}\n</tool_call>'
TOOL = '''\
import time


def wait(seconds: float) -> str:
    """Waits.

    Args:
        seconds: How long.
    """
    time.sleep(seconds)
    return "Done."
'''


@dataclass(frozen=True)
class PacedCaller(Paced):
    """`call` is the text whose end a turn with a call repeats. Steps are noted in `log`."""

    call: list[int]
    turn_tokens: int
    log: Path

    def __call__(self, spec):
        return CallingEngine(self, spec.engine)


class CallingEngine(PacedEngine):
    def __init__(self, pace, spec):
        super().__init__(pace, spec)
        self.pace, self.audits, self.last_turns = pace, [], set()
        self.begun = self.ended = 0
        self.recorder = Recorder(spec.batch_size + 1)
        self.log = pace.log.open("a", buffering=1)

    def add(self, requests):
        self.audits += [each for each in requests if not isinstance(each, Generate)]
        super().add([each for each in requests if isinstance(each, Generate)])

    def tokens_for(self, request):
        if request.sampling.max_tokens < 2 * self.pace.turn_tokens:  # a trial or a calibration
            return super().tokens_for(request)
        # The system prompt and the question end with one each, and so do a turn and its result.
        turn = request.input_ids.count(self.spec.stop_ids[0]) // 2
        self.begun += turn == 1
        self.last_turns |= {request.id} if turn == TURNS else set()
        share = random.Random(request.seed + turn).uniform(0.5, 1.5)
        text = self.pace.call if turn < TURNS else self.text
        return [*text[1 - int(share * self.pace.turn_tokens) :], self.spec.stop_ids[0]]

    def step(self):
        finished = super().step()
        self.ended += sum(each.id in self.last_turns for each in finished)
        return finished

    def while_the_gpu_works(self):
        audits, self.audits = self.audits, []
        if self.begun:
            print(
                time.time(), len(self.running), self.begun, self.begun - self.ended, file=self.log
            )
        return list(map(self.prefilled, audits))

    def prefilled(self, request):
        name, first, ids = request.id, request.first_position, request.output_ids
        self.recorder.watch(name, first, prefill=True)
        hidden = self.rows[torch.arange(first, first + len(ids)) % len(self.rows)]
        self.recorder.record(hidden, [name], [first], [len(ids)])
        return Finished(name, ids, self.recorder.finish(name, len(ids)), certain_shortlist(ids))


def rates(log):
    """Returns the steady tokens/s, those of the whole run, and the usual number of episodes."""
    steps = [tuple(map(float, line.split())) for line in log.read_text().splitlines()]
    steady = [step for step in steps if step[2] < steps[-1][2]]
    speeds = (
        sum(step[1] for step in span) / (span[-1][0] - span[0][0]) for span in (steady, steps)
    )
    return *speeds, statistics.median(step[3] for step in steady)


def one_round(config, load):
    model = resolve_model(config, config.models[0])
    with connect(config.cluster):
        (placement,) = place([model], Nodes().live(), proofs=True)
        summary = execute(config, lambda *_: None, load)
    rows = pq.read_table(summary.traces).to_pylist()
    assert [(row["audit"], len(row["segments"])) for row in rows] == [("passed", TURNS)] * len(rows)
    piped = rates(load.log)
    load.log.unlink()
    spec = replace(placement.spec, engine=replace(placement.spec.engine, proofs=False))
    requests = [Generate(r["trace_id"], r["input_ids"], model.sampling, r["seed"]) for r in rows]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        fresh.submit(bare, spec, load, requests[: 4 * spec.engine.batch_size]).result()
    # It has all its requests at once, so it is timed while its batch is full.
    steps = [line.split() for line in load.log.read_text().splitlines()]
    full = [float(at) for at, running, *_ in steps if int(running) == spec.engine.batch_size]
    load.log.unlink()
    return piped, spec.engine.batch_size * (len(full) - 1) / (full[-1] - full[0])


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--tasks", type=int, default=450)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--rate", type=int, default=6400, help="the paced engine's tokens/s")
    parser.add_argument("--turn-tokens", type=int, default=200)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tasks(folder / "tasks.jsonl", args.tasks)
        (folder / "slow.py").write_text(TOOL)
        source = {"source": f"{folder}/tasks.jsonl", "remove_duplicates": "none", "tools": "wait"}
        config = load_config(
            {
                "tasks": source,
                "tools": {"custom": {"wait": f"{folder}/slow.py:wait"}},
                "models": [{"name": MODEL, "workers": {"count": 1, "batch_size": args.batch}}],
                "sampling": {"max_tokens": 4 * TURNS * args.turn_tokens},
                "audit": {"calibration_traces": 4, "calibration_tokens": args.turn_tokens},
            }
        )
        encode = resolve_model(config, config.models[0]).tokenizer.encode
        texts = encode(SOLUTION + ENDING), encode(SOLUTION + CALL)
        load = PacedCaller(args.rate, 576, *texts, args.turn_tokens, folder / "steps")
        ratios = []
        for number in range(args.rounds):
            own = config.model_copy(update={"out": f"{folder}/{number}"})
            (steady, whole, at_once), alone = one_round(own, load)
            ratios.append(steady / alone)
            figures = {"steady": steady, "whole run": whole, "bare": alone}
            figures["episodes at once"] = at_once
            print(json.dumps({name: round(each) for name, each in figures.items()}), flush=True)
    print(f"median ratio {statistics.median(ratios):.3f} (target 0.95)")


if __name__ == "__main__":
    main()
