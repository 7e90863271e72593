"""The coordinator: leases slots, takes traces in, and sends each on to its audit and verdict."""

import itertools
import logging
import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

from tracemill.pipeline.config import Config
from tracemill.pipeline.intake.models import Model, Prompt
from tracemill.pipeline.proofs.calibration import Calibration
from tracemill.pipeline.scheduling.assignment import Assignment
from tracemill.pipeline.scheduling.audits import Audits
from tracemill.pipeline.scheduling.calibrating import Calibrator
from tracemill.pipeline.scheduling.grading import GradingQueue
from tracemill.pipeline.scheduling.member import Member
from tracemill.pipeline.scheduling.protocol import Job, Lease, Report, Submission
from tracemill.pipeline.scheduling.slot_queue import SlotQueue
from tracemill.pipeline.store.audit_records import AuditRecords, known_fits
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.parts import MB
from tracemill.pipeline.store.slot import Slot
from tracemill.pipeline.store.task_table import StoredTask

_log = logging.getLogger(__name__)


class Coordinator:
    """`clock` must never step; `calendar` only dates the rows."""

    def __init__(
        self,
        config: Config,
        models: Sequence[Model],
        ledger: Ledger,
        records: AuditRecords,
        clock: Callable[[], float],
        calendar: Callable[[], float],
    ) -> None:
        self._config, self._ledger, self._records = config, ledger, records
        self._clock, self._calendar = clock, calendar
        self.models = {model.key: model for model in models}
        self.grading = GradingQueue(ledger)
        self._members: dict[str, Member] = {}
        self._slots = {key: SlotQueue(ledger, key) for key in self.models}
        self._job_ids = map(str, itertools.count())
        self._timed_until: dict[str, float] = {}
        self._prompt = lru_cache(maxsize=256)(self._build_prompt)
        self.removals: dict[str, str] = {}
        """For each model, why a worker of it was last removed."""
        self._audits = {
            key: Audits(
                model,
                config.audit,
                ledger,
                self._slots[key],
                self.grading,
                self._calibrator(model),
                partial(self._note_removal, key),
            )
            for key, model in self.models.items()
        }

    def _calibrator(self, model: Model) -> Calibrator:
        stored, messages = self._records.calibration(model), self._ledger.tasks.spread
        return Calibrator(
            model,
            self._config.audit,
            stored,
            known_fits(model),
            messages,
            self._records.save,
            self._job_ids,
        )

    # Workers come and go

    def join(self, name: str, model: str, capacity: int, audits: bool) -> None:
        member = Member(name, model, capacity, audits, self._clock())
        self._members[name] = self._audits[model].members[name] = member
        self._audits[model].trust.join(name, audits)

    def leave(self, name: str) -> None:
        member = self._members.pop(name)
        del self._audits[member.model].members[name]
        self._audits[member.model].release(member)

    def is_removed(self, name: str) -> bool:
        return self._audits[self._members[name].model].trust[name].removed

    def _note_removal(self, model: str, name: str, reason: str, revoked: int) -> None:
        self.removals[model] = f"{name} was removed for {reason}."
        _log.warning("%s Traces revoked: %d.", self.removals[model], revoked)
        self._records.note_removal(
            worker=name, reason=reason, revoked=revoked, at=round(self._calendar())
        )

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
        return bool(self._ledger.counts[model]["open"] or self._audits[model].due)

    def stalled(self, model: str) -> bool:
        """Whether the model has work that none of its workers can ever finish."""
        audits = self._audits[model]
        busy = any(member.held for member in audits.members.values())
        can_finish = any(member.audits or not self._config.audit.proofs for member in audits.crew())
        return self.has_work(model) and not can_finish and not busy

    def distrust(self, model: str) -> str | None:
        """Why audits have stopped the model, if they have."""
        return self._audits[model].halted

    @property
    def done(self) -> bool:
        idle = all(not self.has_work(model) or self.stalled(model) for model in self.models)
        return idle and not self.grading.unfinished

    # Work goes out

    def jobs_for(self, name: str) -> list[Job]:
        """Fills the room that the worker has: calibration first, then audits, then leases."""
        member = self._members[name]
        audits = self._audits[member.model]
        if not member.trial or not member.has_room or audits.halted or self.is_removed(name):
            return []
        if not member.held:
            member.progressed_at = self._clock()
        jobs = audits.calibrator.jobs_for(member)
        if not audits.calibrator.occupies(member):
            jobs += self._run_jobs_for(member, audits)
        return jobs

    def _run_jobs_for(self, member: Member, audits: Audits) -> list[Job]:
        jobs: list[Job] = [*audits.jobs_for(member, self._job_ids)]
        crew = audits.crew()
        auditable = any(other.audits for other in crew) or not self._config.audit.proofs
        if auditable and not self._backlogged() and not audits.trust[member.name].accused:
            jobs += self._leases_for(member, crew)
        return jobs

    def _backlogged(self) -> bool:
        over = self._ledger.bytes_at.total() - self._config.store.backlog_mb * MB
        # The traces of a model that has lost its auditors never drain, and must not hold up others.
        return over >= 0 and over >= sum(
            self._ledger.bytes_unaudited(model) for model in self.models if self.stalled(model)
        )

    def _leases_for(self, member: Member, crew: list[Member]) -> list[Lease]:
        # The last slots are shared out by capacity, or the first worker to ask would take them all.
        unfilled = self._ledger.counts[member.model]["open"]
        share = math.ceil(unfilled * member.capacity / sum(other.capacity for other in crew))
        names, leases = {other.name for other in crew}, []
        with self._ledger.transaction():
            while member.has_room and len(member.leases) < share:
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
        if (sampling := model.sampling_after(prompt)) is None:
            self._ledger.set_aside(
                slot,
                f"its prompt has {len(prompt.input_ids)} tokens, and the context is "
                f"{model.context}. Raise the model's context, or shorten the prompt.",
            )
            return None
        lease = Lease(next(self._job_ids), prompt.input_ids, sampling, slot.seed(self._config.seed))
        return Assignment(slot, model, stored, prompt, lease)

    def _build_prompt(self, task: str, model: str) -> tuple[StoredTask, Prompt]:
        stored = self._ledger.tasks.get(task)
        return stored, self.models[model].prompt(stored.message)

    # Results come in

    def receive(self, name: str, report: Report) -> None:
        """When this returns, the report's traces are durable: they are acknowledged."""
        member, now = self._members[name], self._clock()
        audits = self._audits[member.model]
        if report.trial or report.steps != member.steps:
            member.steps, member.progressed_at = report.steps, now
        if report.trial:
            member.trial = report.trial
            audits.review_setups()
        audits.calibrator.receive(member, report)
        with self._ledger.transaction():
            for submission in report.submissions:
                # Without a lease, the slot has gone to someone else or is already filled.
                if assignment := member.leases.pop(submission.lease, None):
                    self._accept(member, assignment, submission)
                    seconds = now - self._timed_until[member.model]
                    self._timed_until[member.model] = now
                    self._ledger.add_speed(member.model, len(submission.output_ids), seconds)
            for result in report.audits:
                audits.receive(member, result)

    def _accept(self, member: Member, assignment: Assignment, submission: Submission) -> None:
        assert member.trial is not None
        trace = self._ledger.add_trace(
            assignment.slot,
            assignment.lease.input_ids,
            assignment.valid_ids(submission),
            submission.proof,
            assignment.columns(submission, member.name, member.trial, self._calendar()),
        )
        self._audits[member.model].admit(trace, member.name, assignment, submission)


class CalibrationCoordinator(Coordinator):
    """Measures every pair of setups afresh, and leases nothing."""

    def _calibrator(self, model: Model) -> Calibrator:
        empty, messages = Calibration(model=model.label, key=model.key), self._ledger.tasks.spread
        return Calibrator(
            model, self._config.audit, empty, [], messages, self._records.save, self._job_ids
        )

    def calibration(self, model: str) -> Calibration:
        return self._audits[model].calibrator.calibration

    def has_work(self, model: str) -> bool:
        audits = self._audits[model]
        auditors = [member for member in audits.members.values() if member.audits]
        loading = not all(member.trial for member in audits.members.values())
        return loading or audits.calibrator.active or not auditors

    def _run_jobs_for(self, member: Member, audits: Audits) -> list[Job]:
        return []
