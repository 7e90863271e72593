"""The coordinator: leases slots, takes traces in, and sends each on to its audit and verdict."""

import itertools
import logging
import math
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import lru_cache
from typing import Any

from tracemill.pipeline.config import Config
from tracemill.pipeline.engines.base import Prefill
from tracemill.pipeline.intake.models import Model, Prompt
from tracemill.pipeline.proofs.audit import Finding
from tracemill.pipeline.scheduling.assignment import Assignment
from tracemill.pipeline.scheduling.grading import GradingQueue
from tracemill.pipeline.scheduling.protocol import AuditJob, Job, Lease, Report, Submission, Trial
from tracemill.pipeline.scheduling.slot_queue import SlotQueue
from tracemill.pipeline.scheduling.trust import Standing, picked_for_audit
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.parts import MB
from tracemill.pipeline.store.slot import Slot
from tracemill.pipeline.store.task_table import StoredTask

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Unaudited:
    trace: int
    slot: Slot
    author: str


@dataclass
class _Member:
    """A worker, as the coordinator knows it. It has a `trial` once it is ready."""

    name: str
    model: str
    capacity: int
    audits: bool
    progressed_at: float
    trial: Trial | None = None
    steps: int = 0
    leases: dict[str, Assignment] = field(default_factory=dict)
    auditing: dict[str, _Unaudited] = field(default_factory=dict)

    @property
    def held(self) -> int:
        return len(self.leases) + len(self.auditing)


class Coordinator:
    """`clock` must never step; `calendar` only dates the rows."""

    def __init__(
        self,
        config: Config,
        models: Sequence[Model],
        ledger: Ledger,
        clock: Callable[[], float],
        calendar: Callable[[], float],
    ) -> None:
        self._config, self._ledger, self._clock, self._calendar = config, ledger, clock, calendar
        self.models = {model.key: model for model in models}
        self.grading = GradingQueue(ledger)
        self._secret = ledger.audit_secret()
        self._members: dict[str, _Member] = {}
        self._standing: defaultdict[str, Standing] = defaultdict(Standing)
        self._slots = {key: SlotQueue(ledger, key) for key in self.models}
        # By model, then by author, so that an auditor finds others' traces without a search.
        self._unaudited: dict[str, dict[str, deque[_Unaudited]]] = {key: {} for key in self.models}
        self._job_ids = map(str, itertools.count())
        self._timed_until: dict[str, float] = {}
        self._prompt = lru_cache(maxsize=256)(self._build_prompt)
        for row in ledger.waiting("audit"):
            self._await_audit(_Unaudited(row["id"], Slot.of_trace(row["trace_id"]), row["worker"]))

    # Workers come and go

    def join(self, name: str, model: str, capacity: int, audits: bool) -> None:
        self._members[name] = _Member(name, model, capacity, audits, self._clock())

    def leave(self, name: str) -> None:
        """Whatever the worker held returns to the queues."""
        member = self._members.pop(name)
        for assignment in member.leases.values():
            self._slots[member.model].put_back(assignment.slot)
        for unaudited in member.auditing.values():
            self._await_audit(unaudited)

    def expired(self) -> dict[str, str]:
        """The workers that are past a deadline, and why."""
        now, cluster, late = self._clock(), self._config.cluster, {}
        for name, member in self._members.items():
            silence = now - member.progressed_at
            if member.trial is None and silence > cluster.start_seconds:
                late[name] = f"not ready after {silence:.0f} s (cluster.start_seconds)"
            elif member.held and silence > cluster.lease_seconds:
                late[name] = f"no step for {silence:.0f} s (cluster.lease_seconds)"
        return late

    def ready_workers(self) -> tuple[int, int]:
        """How many are ready, of how many."""
        return sum(bool(member.trial) for member in self._members.values()), len(self._members)

    def has_work(self, model: str) -> bool:
        return bool(self._ledger.counts[model]["open"] or self._audits_due(model))

    def stalled(self, model: str) -> bool:
        """Whether the model has work that none of its workers can ever finish."""
        crew = self._crew(model)
        busy = any(member.held for member in self._members.values() if member.model == model)
        can_finish = any(member.audits or not self._config.audit.proofs for member in crew)
        return self.has_work(model) and not can_finish and not busy

    @property
    def done(self) -> bool:
        idle = all(not self.has_work(model) or self.stalled(model) for model in self.models)
        return idle and not self.grading.unfinished

    def _crew(self, model: str) -> list[_Member]:
        return [
            member
            for member in self._members.values()
            if member.model == model and not self._standing[member.name].benched
        ]

    # Work goes out

    def jobs_for(self, name: str) -> list[Job]:
        """Fills the room that the worker has: audits first, then leases."""
        member = self._members[name]
        if not member.trial or member.held >= member.capacity or self._standing[name].benched:
            return []
        if not member.held:
            member.progressed_at = self._clock()
        crew = self._crew(member.model)
        jobs: list[Job] = []
        auditors = sum(other.audits for other in crew)
        if member.audits:
            jobs += self._audits_for(member, alone=auditors == 1)
        backlogged = self._ledger.bytes_at.total() >= self._config.store.backlog_mb * MB
        if not backlogged and (auditors or not self._config.audit.proofs):
            jobs += self._leases_for(member, crew)
        return jobs

    def _audits_for(self, member: _Member, alone: bool) -> list[AuditJob]:
        jobs, queues = [], self._unaudited[member.model]
        thresholds = self.models[member.model].settings.thresholds
        for author in [author for author in queues if alone or author != member.name]:
            while queues[author] and member.held < member.capacity:
                unaudited, job_id = queues[author].popleft(), next(self._job_ids)
                row = self._ledger.row(unaudited.trace)
                prefill = Prefill(job_id, row["input_ids"].tolist(), row["output_ids"].tolist())
                jobs.append(AuditJob(prefill, row["proof"], thresholds))
                member.auditing[job_id] = unaudited
            if not queues[author]:
                del queues[author]
        return jobs

    def _leases_for(self, member: _Member, crew: list[_Member]) -> list[Lease]:
        # The last slots are shared out by capacity, or the first worker to ask would take them all.
        unfilled = self._ledger.counts[member.model]["open"]
        share = math.ceil(unfilled * member.capacity / sum(other.capacity for other in crew))
        names, leases = {other.name for other in crew}, []
        with self._ledger.transaction():
            while member.held < member.capacity and len(member.leases) < share:
                if (slot := self._slots[member.model].take(member.name, names)) is None:
                    break
                if assignment := self._assign(slot):
                    member.leases[assignment.lease.id] = assignment
                    leases.append(assignment.lease)
                    self._timed_until.setdefault(member.model, self._clock())
        return leases

    def _assign(self, slot: Slot) -> Assignment | None:
        model = self.models[slot.model]
        stored, prompt = self._prompt(slot.task, slot.model)
        room = model.context - len(prompt.input_ids)
        if room < 1:
            self._ledger.set_aside(
                slot,
                f"its prompt has {len(prompt.input_ids)} tokens, and the context is "
                f"{model.context}. Raise the model's context, or shorten the prompt.",
            )
            return None
        budget = min(room, model.sampling.max_tokens)
        sampling = model.sampling.model_copy(update={"max_tokens": budget})
        lease = Lease(next(self._job_ids), prompt.input_ids, sampling, slot.seed(self._config.seed))
        return Assignment(slot, model, stored, prompt, lease)

    def _build_prompt(self, task: str, model: str) -> tuple[StoredTask, Prompt]:
        stored = self._ledger.tasks.get(task)
        return stored, self.models[model].prompt(stored.message)

    # Results come in

    def receive(self, name: str, report: Report) -> None:
        """When this returns, the report's traces are durable: they are acknowledged."""
        member, now = self._members[name], self._clock()
        if report.trial or report.steps != member.steps:
            member.steps, member.progressed_at = report.steps, now
        member.trial = report.trial or member.trial
        with self._ledger.transaction():
            for submission in report.submissions:
                # Without a lease, the slot has gone to someone else or is already filled.
                if assignment := member.leases.pop(submission.lease, None):
                    self._accept(member, assignment, submission)
                    seconds = now - self._timed_until[member.model]
                    self._timed_until[member.model] = now
                    self._ledger.add_speed(member.model, len(submission.output_ids), seconds)
            for result in report.audits:
                if unaudited := member.auditing.pop(result.job, None):
                    self._settle(
                        unaudited, result.finding, auditor=name, audit_seconds=result.seconds
                    )

    def _accept(self, member: _Member, assignment: Assignment, submission: Submission) -> None:
        assert member.trial is not None
        slot, audit = assignment.slot, self._config.audit
        trace = self._ledger.add_trace(
            slot,
            assignment.lease.input_ids,
            assignment.valid_ids(submission),
            submission.proof,
            assignment.columns(submission, member.name, member.trial, self._calendar()),
        )
        unaudited = _Unaudited(trace, slot, member.name)
        trusted = self._standing[member.name].good and not slot.attempt
        if defect := assignment.defect(submission, audit.proofs):
            self._settle(unaudited, Finding(False, defect))
        elif not audit.proofs:
            self._pass_on(trace, audit="unproven", audit_reason="proofs are off")
        elif audit.rate == 0 or (
            trusted and not picked_for_audit(self._secret, slot.trace_id, audit.rate)
        ):
            self._pass_on(trace, audit="vouched", audit_reason="not picked for an audit")
        else:
            self._await_audit(unaudited)

    def _await_audit(self, unaudited: _Unaudited) -> None:
        queues = self._unaudited[unaudited.slot.model]
        queues.setdefault(unaudited.author, deque()).append(unaudited)

    def _audits_due(self, model: str) -> bool:
        return bool(self._unaudited[model]) or any(
            member.auditing for member in self._members.values() if member.model == model
        )

    def _settle(self, unaudited: _Unaudited, finding: Finding, **columns: Any) -> None:
        self._pass_on(
            unaudited.trace,
            audit="passed" if finding.passed else "failed",
            audit_reason=finding.reason,
            audit_drift=finding.drift and asdict(finding.drift),
            **columns,
        )
        standing = self._standing[unaudited.author]
        was_benched = standing.benched
        standing.note(finding.passed)
        if standing.benched and not was_benched:
            _log.warning(
                "%s gets no more work: its traces keep failing their audits (%s).",
                unaudited.author,
                finding.reason,
            )
        if not finding.passed:
            slot = replace(unaudited.slot, attempt=unaudited.slot.attempt + 1)
            self._ledger.reopen(slot)
            names = {member.name for member in self._crew(slot.model)}
            if not self._slots[slot.model].retry(slot, unaudited.author, names):
                self._ledger.set_aside(slot, f"every try failed its audit: {finding.reason}.")

    def _pass_on(self, trace: int, **columns: Any) -> None:
        self._ledger.advance(trace, "verify", columns)
        self.grading.add(trace)
