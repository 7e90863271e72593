"""What passes between the coordinator and its workers and verifiers."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tracemill.pipeline.engines.chat import Chat, Overhead, Refusal, Reply
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.proofs.blame import Replayed, ReplayJob
from tracemill.pipeline.proofs.check import Finding, defect
from tracemill.pipeline.proofs.measure import Measures
from tracemill.pipeline.proofs.requests import Generate, Prefill
from tracemill.pipeline.proofs.thresholds import Setup
from tracemill.pipeline.proofs.toploc import proof_defect
from tracemill.pipeline.trace.packed_ids import pack, unpack
from tracemill.pipeline.weights.working_copy import Fetch
from tracemill.tasks.task import Task
from tracemill.verifiers.judge.request import JudgeRequest
from tracemill.verifiers.verdict import Verdict

Lease = Generate
"""Prompt ids, sampling and a seed. A worker never sees the gold answer or the tests."""


@dataclass(frozen=True)
class AuditJob:
    prefill: Prefill
    proof: bytes

    @property
    def id(self) -> str:
        return self.prefill.id

    @property
    def version(self) -> str | None:
        return self.prefill.version


@dataclass(frozen=True)
class Reload:
    """Has a worker load a version of a trainer's weights, so that it can be leased its slots."""

    version: str


Job = Lease | Chat | AuditJob | ReplayJob | Reload


@dataclass(frozen=True)
class Submission:
    lease: str
    packed_ids: bytes
    """As a list, a long trace's ids would cost the coordinator more than all else."""
    proof: bytes | None
    seconds: float

    @classmethod
    def of(cls, lease: str, ids: Sequence[int], proof: bytes | None, seconds: float) -> Self:
        return cls(lease, pack(ids), proof, seconds)

    @property
    def ids(self) -> NDArray[np.int32]:
        return unpack(self.packed_ids)

    def defect(self, lease: Lease, model: Model, proofs: bool, looped: bool = False) -> str | None:
        ids = self.ids
        found = defect(ids, lease.sampling.max_tokens, model.stop_ids, model.vocabulary, looped)
        return found or (proof_defect(self.proof, len(ids)) if proofs else None)


@dataclass(frozen=True)
class AuditResult:
    job: str
    measures: Measures | str
    seconds: float


@dataclass(frozen=True)
class ReplayResult:
    job: str
    replayed: Replayed | None
    """None if the replay could not be run."""


@dataclass(frozen=True)
class Trial:
    """A worker's first act: a short trace, audited on the spot if proofs are on."""

    engine: str
    dtype: str
    accelerator: str
    tokens: int
    finding: Finding | None
    numerics: str = ""
    cache_tokens: int | None = None

    @property
    def setup(self) -> Setup:
        return Setup.of(self.engine, self.dtype, self.accelerator, self.numerics)


@dataclass(frozen=True)
class Report:
    """Also the heartbeat: leases live as long as `steps` grows."""

    steps: int = 0
    trial: Trial | None = None
    submissions: list[Submission] = field(default_factory=list)
    audits: list[AuditResult] = field(default_factory=list)
    replies: list[Reply] = field(default_factory=list)
    refusals: list[Refusal] = field(default_factory=list)
    error: str | None = None
    final: bool = False
    """The error is no crash: starting the worker again would not fix it."""
    deferred: list[str] = field(default_factory=list)
    """Leases that an endpoint gives back, since their next try has to be paid for anew."""
    overhead: list[Overhead] = field(default_factory=list)
    places: int | None = None
    """How many leases it should hold now, if its engine says."""
    written: dict[str, int] | None = None
    """The tokens so far of each lease that has begun, if its engine says."""
    version: str | None = None
    """The trainer's weights that its engine holds."""
    reloaded: bool = False
    """It has carried out a Reload."""
    fetch: Fetch | None = None
    """Its engine waits for this piece of a trainer's weights."""
    replays: list[ReplayResult] = field(default_factory=list)


REJECTED_UNGRADED = Verdict(None, "unverified", "the trace was rejected")


@dataclass(frozen=True)
class VerifyJob:
    """With a `verdict` already given, the trace is only decoded."""

    trace: int
    model: str
    task: Task
    output: bytes | str
    """The last turn: packed token ids, or an endpoint's text."""
    finish_reason: str
    reasoning_open: bool
    verdict: Verdict | None = None


@dataclass(frozen=True)
class VerifyResult:
    trace: int
    response: str | None
    """The text, if it had to be decoded."""
    verdict: Verdict
    verifier_version: str | None
    seconds: float
    judge_request: JudgeRequest | None = None
    """With one, the verdict stands only until a judge has answered."""
