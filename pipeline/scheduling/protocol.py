"""What passes between the coordinator and its workers and verifiers."""

from dataclasses import dataclass, field

from tracemill.pipeline.config import Thresholds
from tracemill.pipeline.engines.base import Generate, Prefill
from tracemill.pipeline.proofs.audit import Finding
from tracemill.tasks.task import Task
from tracemill.verifiers.verdict import Verdict

Lease = Generate
"""Prompt ids, sampling and a seed. A worker never sees the gold answer or the tests."""


@dataclass(frozen=True)
class AuditJob:
    prefill: Prefill
    proof: bytes
    thresholds: Thresholds

    @property
    def id(self) -> str:
        return self.prefill.id


Job = Lease | AuditJob


@dataclass(frozen=True)
class Submission:
    lease: str
    output_ids: list[int]
    proof: bytes | None
    seconds: float


@dataclass(frozen=True)
class AuditResult:
    job: str
    finding: Finding
    seconds: float


@dataclass(frozen=True)
class Trial:
    """A worker's first act: a short trace, audited on the spot if proofs are on."""

    engine: str
    accelerator: str
    tokens: int
    finding: Finding | None


@dataclass(frozen=True)
class Report:
    """Also the heartbeat: leases live as long as `steps` grows."""

    steps: int = 0
    trial: Trial | None = None
    submissions: list[Submission] = field(default_factory=list)
    audits: list[AuditResult] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class VerifyJob:
    """With a `verdict` already given, the trace is only decoded."""

    trace: int
    model: str
    task: Task
    output_ids: list[int]
    finish_reason: str
    reasoning_open: bool
    verdict: Verdict | None = None


@dataclass(frozen=True)
class VerifyResult:
    trace: int
    response: str
    verdict: Verdict
    verifier_version: str | None
    seconds: float
