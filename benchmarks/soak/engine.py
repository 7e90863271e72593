"""A stand-in engine that writes the script's answers, with real proofs, at the soak's pace."""

import secrets
import time
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.soak import script
from tests.support.doubles import DIGITS, ScriptedEngine, scripted_peaks
from tracemill.pipeline.proofs.requests import Finished, Generate

_IDLE_STEP_SECONDS, _TRACE_SECONDS = 0.1, 0.4


def gate_of(gates, model):
    """While this file exists, the model's engines audit but finish no trace."""
    return gates / model.replace("/", "-")


def mark_of(output_ids):
    digits = [str(DIGITS.index(each)) for each in output_ids[:40] if each in DIGITS]
    return "".join(digits[: script.MARK_DIGITS])


@dataclass(frozen=True)
class StandIn:
    """Loads the engine. After `honest_traces`, its proofs are those of other weights."""

    gates: Path
    honest_traces: float = float("inf")

    def __call__(self, spec):
        return StandInEngine(self, spec.engine)


class StandInEngine(ScriptedEngine):
    def __init__(self, loader, spec):
        super().__init__()
        file = hf_hub_download(spec.name, "tokenizer.json", revision=spec.revision)
        self.tokenizer, self.stop_id = Tokenizer.from_file(file), spec.stop_ids[0]
        self.gate, self.honest_left = gate_of(loader.gates, spec.name), loader.honest_traces
        self.trace_due = 0

    def step(self):
        self.queue.sort(key=lambda request: isinstance(request, Generate))
        request = self.queue[0]
        if not isinstance(request, Generate) or request.id == "trial":
            return super().step()
        if self.gate.exists() or time.monotonic() < self.trace_due:
            time.sleep(_IDLE_STEP_SECONDS)
            return []
        self.trace_due = time.monotonic() + _TRACE_SECONDS
        return [self._write(self.queue.pop(0))]

    def _write(self, request):
        self.honest_left -= 1
        cheats = self.honest_left < 0
        digits = "".join(secrets.choice("0123456789") for _ in range(script.MARK_DIGITS - 1))
        mark = (script.CHEATED if cheats else script.HONEST) + digits
        prompt = self.tokenizer.decode(request.input_ids)
        text = script.turn(
            script.problem_in(prompt), request.seed, mark, len(script.marks_in(prompt))
        )
        ids = [*self.tokenizer.encode(text).ids, self.stop_id][: request.sampling.max_tokens]
        return Finished(request.id, ids, scripted_peaks(request.input_ids, ids, int(cheats)))
