"""A leased slot: what its worker is sent, and what is stored when the trace comes back."""

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from tracemill.pipeline.config.endpoint import public_body
from tracemill.pipeline.engines.chat import Chat, Reply
from tracemill.pipeline.models.model import Model, Prompt
from tracemill.pipeline.proofs.loops import is_stuck
from tracemill.pipeline.proofs.sampler import NOISE
from tracemill.pipeline.store.ledger.contributions import KeptLease
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.tasks import StoredTask
from tracemill.pipeline.store.ledger.turns import PartialTrace
from tracemill.pipeline.trace.group_names import stages_column
from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.trace import LOOPED, Segment, Trace
from tracemill.pipeline.workers.protocol import Lease, Submission

if TYPE_CHECKING:
    from tracemill.pipeline.workers.state import WorkerState


@dataclass(eq=False)
class Assignment:
    slot: Slot
    model: Model
    stored: StoredTask
    prompt: Prompt
    partial_trace: PartialTrace
    planned: bool
    lease: Lease | Chat
    holder: "WorkerState"
    first_step: int
    granted_at: float
    twin: "Assignment | None" = None
    """The same slot on another worker, while it is hedged."""
    beaten: bool = False
    """Its twin has filled the slot."""
    restored: bool = False
    """It was granted before a restart, perhaps under other settings."""

    @property
    def progress(self) -> int:
        """Its tokens so far. Of a worker that reports only steps, it is an estimate."""
        if (written := self.holder.written) is not None:
            return written.get(self.lease.id, 0)
        return self.holder.steps - self.first_step

    def keep(self, ledger: Ledger) -> None:
        assert self.holder.trial is not None
        budget, trial = self.lease.sampling.max_tokens, vars(self.holder.trial)
        ledger.contributions.keep(
            KeptLease(self.lease.id, self.holder.name, self.slot, budget, trial)
        )

    def ended_in_loop(self, sent: Submission) -> bool:
        """Whether the tokens end in a loop at which the worker was allowed to stop."""
        asked = isinstance(self.lease, Lease) and self.lease.ends_loops
        return (asked or (self.restored and not self.planned)) and is_stuck(sent.ids)

    def to_trace(self, sent: Submission | Reply, now: float) -> Trace:
        """Joins what a worker sent to what its lease already held."""
        before, trial, task = self.partial_trace, self.holder.trial, self.stored.task
        assert trial is not None
        version = self.lease.version if isinstance(self.lease, Lease) else None
        trace = Trace(
            trace_id=self.slot.trace_id,
            problem_id=task.problem_id,
            task_type=task.task_type,
            source=self.stored.source,
            prompt=task.prompt,
            messages=self.prompt.messages,
            tools=task.tools or None,
            tool_calls=before.tool_calls or None,
            episode=before.episode,
            reasoning_open=self.prompt.reasoning_open,
            model=self.model.label,
            model_revision=version or self.model.revision,
            sample=self.slot.sample,
            planned=self.planned,
            seed=self.lease.seed,
            sampling={
                **self.lease.sampling.as_sent(self.model.settings.endpoint),
                "max_tokens": before.spent + self.lease.sampling.max_tokens,
                "noise": None,
            },
            segments=list(before.segments),
            finish_reason="length",
            worker=self.holder.name,
            stages=stages_column(self.holder.name),
            accelerator=trial.accelerator,
            engine=trial.engine,
            created_at=before.created_at or int(now * 1000),
            generation_seconds=before.seconds + sent.seconds,
        )
        if isinstance(sent, Reply):
            self._add_text(trace, sent)
        else:
            self._add_ids(trace, sent)
        return trace

    def _add_text(self, trace: Trace, reply: Reply) -> None:
        trace.response = reply.text
        trace.finish_reason = reply.finish_reason
        trace.server_finish_reason = reply.server_finish_reason
        trace.segments.append(self._segment(reply.tokens, b""))
        if not reply.had_budget:
            trace.sampling["max_tokens"] = None
        if (endpoint := self.model.settings.endpoint) and endpoint.extra_body:
            trace.extra_body = json.dumps(public_body(endpoint.extra_body))

    def _add_ids(self, trace: Trace, sent: Submission) -> None:
        before = self.partial_trace
        # An id outside the vocabulary fails the audit, but the trace must still decode.
        ids = sent.ids[(sent.ids >= 0) & (sent.ids < self.model.vocabulary)]
        trace.input_ids = np.array(self.prompt.input_ids, np.int32)
        trace.output_ids = np.concatenate([before.output_ids, ids]) if before.output_ids else ids
        trace.proof = None if sent.proof is None else before.proof + sent.proof
        trace.segments.append(self._segment(len(ids), sent.proof or b""))
        trace.sampling["noise"] = NOISE
        if len(ids) and ids[-1] in self.model.stop_ids:
            trace.finish_reason = "stop"
        elif self.ended_in_loop(sent):
            trace.finish_reason = LOOPED

    def _segment(self, tokens: int, proof: bytes) -> Segment:
        before = self.partial_trace
        return Segment(before.spent, tokens, self.holder.name, len(before.proof), len(proof))
