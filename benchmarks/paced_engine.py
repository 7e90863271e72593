"""An engine with a GPU's pace and no model, so that slow CPUs cannot hide the pipeline's cost.

A step takes the same time however full the batch is, so a batch that refills late costs tokens.
The real recorder runs during the step, as the host does while a GPU computes. A finished trace's
peaks are taken after it, since that waits for the GPU.
"""

import random
import time
from collections import deque
from dataclasses import dataclass

import torch

from tests.support.doubles import certain_shortlist
from tracemill.pipeline.engines.base import Engine
from tracemill.pipeline.proofs.recorder import Recorder
from tracemill.pipeline.proofs.requests import Finished, Generate

_ROWS = 512


@dataclass(frozen=True)
class Paced:
    """Loads the engine. `text` is the token ids whose end each trace repeats."""

    peak_rate: float
    width: int
    text: list[int]

    def __call__(self, spec):
        return PacedEngine(self, spec.engine)


class PacedEngine(Engine):
    name, dtype, accelerator = "paced", "bfloat16", "none"

    def __init__(self, pace, spec):
        torch.set_num_threads(1)
        self.spec, self.text = spec, pace.text
        self.step_seconds = spec.batch_size / pace.peak_rate
        self.rows = torch.randn(_ROWS, pace.width).bfloat16()
        self.recorder, self.waiting, self.running = Recorder(spec.batch_size), deque(), {}

    def add(self, requests):
        for request in requests:
            ids = self.tokens_for(request) if isinstance(request, Generate) else request.output_ids
            self.waiting.append((request.id, request.first_position, ids))
            if self.spec.proofs:
                self.recorder.watch(request.id, request.first_position, prefill=False)

    def tokens_for(self, request):
        budget = request.sampling.max_tokens
        length = random.Random(request.seed).randint(budget // 5, budget)
        return [*self.text[1 - length :], self.spec.stop_ids[0]]

    def while_the_gpu_works(self):
        """Returns the requests that it finishes meanwhile."""
        return []

    def step(self):
        ends = time.perf_counter() + self.step_seconds
        while self.waiting and len(self.running) < self.spec.batch_size:
            name, position, ids = self.waiting.popleft()
            self.running[name] = [position, position + len(ids), ids]
        names, positions = list(self.running), [each[0] for each in self.running.values()]
        hidden = self.rows[torch.tensor(positions, dtype=torch.long) % _ROWS]
        if self.spec.proofs and names:
            self.recorder.record(hidden, names, positions, [1] * len(names))
        finished = self.while_the_gpu_works()
        time.sleep(max(0, ends - time.perf_counter()))
        for name in names:
            state = self.running[name]
            state[0] += 1
            if state[0] == state[1]:
                ids = self.running.pop(name)[2]
                peaks = self.recorder.finish(name, len(ids)) if self.spec.proofs else None
                audited = name == "trial-audit"
                finished.append(
                    Finished(name, ids, peaks, certain_shortlist(ids) if audited else None)
                )
        return finished
