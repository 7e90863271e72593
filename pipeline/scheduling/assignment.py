"""A leased slot: what its worker is sent, and what is stored when the trace comes back."""

from dataclasses import dataclass
from typing import Any

from tracemill.pipeline.engines.sampler import NOISE
from tracemill.pipeline.intake.models import Model, Prompt
from tracemill.pipeline.scheduling.protocol import Lease, Submission, Trial
from tracemill.pipeline.store.slot import Slot
from tracemill.pipeline.store.task_table import StoredTask


@dataclass(frozen=True)
class Assignment:
    slot: Slot
    model: Model
    stored: StoredTask
    prompt: Prompt
    lease: Lease

    def valid_ids(self, submission: Submission) -> list[int]:
        vocabulary = self.model.vocabulary
        return [token for token in submission.output_ids if 0 <= token < vocabulary]

    def columns(
        self, submission: Submission, worker: str, trial: Trial, timestamp: float
    ) -> dict[str, Any]:
        task, ids = self.stored.task, self.valid_ids(submission)
        segment = {
            "start": 0,
            "tokens": len(ids),
            "worker": worker,
            "proof_start": 0,
            "proof_bytes": len(submission.proof or b""),
        }
        return {
            "trace_id": self.slot.trace_id,
            "problem_id": task.problem_id,
            "task_type": task.task_type,
            "source": task.source or self.stored.origin,
            "prompt": task.prompt,
            "messages": self.prompt.messages,
            "reasoning_open": self.prompt.reasoning_open,
            "model": self.model.label,
            "model_revision": self.model.revision,
            "sample": self.slot.sample,
            "planned": True,
            "seed": self.lease.seed,
            "sampling": {**self.lease.sampling.model_dump(), "noise": NOISE},
            "finish_reason": "stop" if ids and ids[-1] in self.model.stop_ids else "length",
            "worker": worker,
            "accelerator": trial.accelerator,
            "engine": trial.engine,
            "segments": [segment],
            "created_at": int(timestamp * 1000),
            "generation_seconds": submission.seconds,
        }
