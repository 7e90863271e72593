"""An owner's real engine that leaves the writing to its contributors for a time."""

import time
from dataclasses import dataclass
from pathlib import Path

from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.proofs.requests import Generate


@dataclass(frozen=True)
class AuditsOnly:
    """While `gate` exists it audits, and keeps its few leases waiting."""

    gate: Path

    def __call__(self, spec):
        engine, waiting = load_engine(spec.engine), []
        add, step = engine.add, engine.step

        def add_audits(requests):
            for request in requests:
                is_lease = isinstance(request, Generate) and request.id != "trial"
                waiting.append(request) if is_lease else add([request])

        def gated_step():
            while waiting and not self.gate.exists():
                add([waiting.pop()])
            finished = step()
            time.sleep(0 if engine.written() else 0.1)
            return finished

        engine.add, engine.step, engine.places = add_audits, gated_step, lambda: 1
        return engine
