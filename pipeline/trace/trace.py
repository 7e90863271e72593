"""The Trace: a model's response to a task, from the end of its lease to its row in a part."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple, Self

from tracemill.pipeline.trace.episode import Episode
from tracemill.pipeline.trace.slot import Slot

if TYPE_CHECKING:  # `tracemill status` starts without numpy
    import numpy as np
    from numpy.typing import NDArray

ACCEPTED = ("passed", "vouched")
REJECTED = ("failed", "revoked")
"""The values of `audit` whose traces go to `rejected/`."""
NO_BUDGET = 2**31
IN_A_LOOP = NO_BUDGET + 1
LOOPED = "repetition"
"""The `finish_reason` of a trace that was ended early, because it was stuck in a loop."""
CUT_OFF = ("length", LOOPED)
"""The values of `finish_reason` whose traces have no end token."""


class TraceState(StrEnum):
    """What a trace waits for. The values are stored in the ledger."""

    AUDIT = "audit"
    VERIFY = "verify"
    READY = "ready"
    """It has its verdict, and waits for a part."""
    FLUSHING = "flushing"
    STORED = "stored"
    REVOKING = "revoking"
    """It is stored in `traces/`, and is due to move to `rejected/`."""


@dataclass(frozen=True)
class Segment:
    """The span of `output_ids` that one worker generated, and the span of `proof` for it."""

    start: int
    tokens: int
    worker: str
    proof_start: int
    proof_bytes: int

    @property
    def end(self) -> int:
        return self.start + self.tokens

    def split(self, input_ids: list[int], output_ids: list[int]) -> tuple[list[int], list[int]]:
        """Returns the ids that its worker was given, and those that it generated."""
        return input_ids + output_ids[: self.start], output_ids[self.start : self.end]

    def proof_in(self, proof: bytes | None) -> bytes:
        return (proof or b"")[self.proof_start : self.proof_start + self.proof_bytes]


@dataclass(kw_only=True)
class Trace:
    """One field for each column of `TRACE_SCHEMA`. `docs/traces.md` says what each means."""

    # Known when the lease is granted
    trace_id: str
    problem_id: str
    task_type: str
    source: str
    prompt: str
    messages: list[dict[str, str]]
    """Those before its last turn, which is `response`."""
    tools: Sequence[str] | None = None
    tool_calls: list[dict[str, Any]] | None = None
    episode: Episode | None = None
    reasoning_open: bool
    model: str
    model_revision: str
    sample: int
    planned: bool
    seed: int
    sampling: dict[str, Any]
    extra_body: str | None = None
    input_ids: "NDArray[np.int32] | None" = None
    """An endpoint's trace has no ids and no proof."""

    # From generation
    output_ids: "NDArray[np.int32] | None" = None
    proof: bytes | None = None
    segments: list[Segment]
    finish_reason: str
    server_finish_reason: str | None = None
    worker: str
    stages: list[dict[str, Any]] | None = None
    accelerator: str
    engine: str
    created_at: int
    """In milliseconds."""
    generation_seconds: float

    # From its audit
    audit: str | None = None
    audit_reason: str | None = None
    audit_drift: dict[str, float] | None = None
    auditor: str | None = None
    audit_seconds: float | None = None

    # From grading
    response: str | None = None
    score: float | None = None
    status: str | None = None
    reason: str | None = None
    extracted: str | None = None
    verifier_version: str | None = None
    verify_seconds: float | None = None
    graded_with: str | None = None

    @classmethod
    def from_columns(cls, columns: dict[str, Any]) -> Self:
        columns["segments"] = [Segment(**each) for each in columns["segments"]]
        return cls(**columns)

    def as_row(self) -> dict[str, Any]:
        """Returns the row that a part stores."""
        return vars(self) | {
            "messages": [*self.messages, {"role": "assistant", "content": self.response}],
            "segments": list(map(vars, self.segments)),
        }

    @property
    def slot(self) -> Slot:
        return Slot.of_trace(self.trace_id)

    def last_turn(self) -> bytes | str:
        """Returns its packed token ids, or an endpoint's text."""
        from tracemill.pipeline.trace.packed_ids import pack  # it imports numpy

        if self.output_ids is None:
            return self.response or ""
        return pack(self.output_ids[turn_spans(self.segments)[-1][0] :])

    def ids(self) -> tuple[list[int], list[int]]:
        """Returns `input_ids` and `output_ids` as lists, which are empty for an endpoint."""
        if self.input_ids is None or self.output_ids is None:
            return [], []
        return self.input_ids.tolist(), self.output_ids.tolist()


class TraceEntry(NamedTuple):
    """The ledger's index entry of a trace. Queues hold these, since traces can be megabytes."""

    number: int
    """Traces are numbered in the order they came."""
    trace_id: str
    task: int
    """The task's number."""
    model: str
    """The model's key."""
    worker: str
    state: TraceState
    audit: str | None
    status: str | None
    tokens: int
    continued: bool
    """It was cut off, and its slot is open for a trace that will take its place."""
    continues: int | None
    """The number of the trace whose place it will take."""
    size: int
    """The bytes that the ledger holds of it."""
    part: str
    """Empty until it is flushed."""

    @property
    def slot(self) -> Slot:
        return Slot.of_trace(self.trace_id)

    @property
    def rejected(self) -> bool:
        return self.audit in REJECTED


def turn_spans(segments: Sequence[Segment]) -> list[tuple[int, int]]:
    """Returns where each turn starts and ends in `output_ids`. Tool results lie between."""
    spans = [(0, segments[0].tokens)]
    for last, segment in pairwise(segments):
        start = spans.pop()[0] if segment.start == last.end else segment.start
        spans.append((start, segment.end))
    return spans


def cut_at(finish_reason: str, sampling: Mapping[str, Any]) -> int | None:
    """Returns the budget that a trace ran into, if it did, or `NO_BUDGET` if it had none.

    One that was ended as a loop has `IN_A_LOOP`, which no larger budget reaches.
    """
    if finish_reason == LOOPED:
        return IN_A_LOOP
    return (sampling["max_tokens"] or NO_BUDGET) if finish_reason == "length" else None
