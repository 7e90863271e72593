"""One model's audits: which traces get one, and what follows for the trace and its author."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from typing import Any

from tracemill.pipeline.config import AuditSettings
from tracemill.pipeline.engines.base import Prefill
from tracemill.pipeline.intake.models import Model
from tracemill.pipeline.proofs.audit import Finding, judge
from tracemill.pipeline.proofs.measure import Measures
from tracemill.pipeline.scheduling.assignment import Assignment
from tracemill.pipeline.scheduling.audit_queue import Accusation, AuditQueue, Unaudited
from tracemill.pipeline.scheduling.calibrating import Calibrator
from tracemill.pipeline.scheduling.grading import GradingQueue
from tracemill.pipeline.scheduling.member import Member
from tracemill.pipeline.scheduling.protocol import AuditJob, AuditResult, Submission
from tracemill.pipeline.scheduling.slot_queue import SlotQueue
from tracemill.pipeline.scheduling.trust import Trust, picked_for_audit
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.slot import Slot

_log = logging.getLogger(__name__)
_DISPUTES_TO_HALT, _FORGIVEN_BY_A_PASS = 4, 0.1


class Audits:
    """Holds the model's members. `on_removal` gets a worker, why, and how many traces it lost."""

    def __init__(
        self,
        model: Model,
        settings: AuditSettings,
        ledger: Ledger,
        slots: SlotQueue,
        grading: GradingQueue,
        calibrator: Calibrator,
        on_removal: Callable[[str, str, int], None],
    ) -> None:
        self._model, self._settings, self._ledger = model, settings, ledger
        self._slots, self._grading, self._on_removal = slots, grading, on_removal
        self._secret, self._queue = ledger.audit_secret(), AuditQueue()
        self._disputes: defaultdict[str, float] = defaultdict(float)
        self._doubted: set[tuple[str, str]] = set()
        self.calibrator, self.trust = calibrator, Trust(ledger.last_trace())
        self.members: dict[str, Member] = {}
        self.halted: str | None = None
        """Why no worker of this model can be believed any more."""
        for row in ledger.waiting("audit"):
            if row["model"] == model.key:
                stopped = ledger.columns(row["id"])["finish_reason"] == "stop"
                slot = Slot.of_trace(row["trace_id"])
                self._queue.add(Unaudited(row["id"], slot, row["worker"], stopped))

    @property
    def due(self) -> bool:
        return bool(self._queue) or any(member.auditing for member in self.members.values())

    def crew(self) -> list[Member]:
        """The members that may get work."""
        members = () if self.halted else self.members.values()
        return [member for member in members if not self.trust[member.name].removed]

    def release(self, member: Member) -> None:
        """Whatever the worker held returns to the queues."""
        for assignment in member.leases.values():
            self._slots.put_back(assignment.slot)
        for unaudited in member.auditing.values():
            self._queue.add(unaudited)
        member.leases.clear()
        member.auditing.clear()
        self.calibrator.release(member)
        self.review_setups()

    def review_setups(self) -> None:
        if self._settings.proofs and (self._settings.rate or self.due):
            self.calibrator.review(self.crew())

    def jobs_for(self, member: Member, job_ids: Iterator[str]) -> list[AuditJob]:
        if not member.audits or not self._queue or self.calibrator.active:
            return []
        auditors, jobs = {other.name for other in self.crew() if other.audits}, []
        while member.has_room and (unaudited := self._queue.take(member.name, auditors)):
            row, name = self._ledger.row(unaudited.trace), next(job_ids)
            ids = row["input_ids"].tolist(), row["output_ids"].tolist()
            jobs.append(
                AuditJob(Prefill(name, *ids, self._model.sampling, row["seed"]), row["proof"])
            )
            member.auditing[name] = unaudited
        return jobs

    def admit(self, trace: int, author: str, assignment: Assignment, sent: Submission) -> None:
        settings, slot, ids = self._settings, assignment.slot, sent.output_ids
        unaudited = Unaudited(trace, slot, author, bool(ids) and ids[-1] in self._model.stop_ids)
        trusted = self.trust[author].good and not slot.attempt
        if defect := sent.defect(assignment.lease, self._model, settings.proofs):
            finding, thresholds = Finding(False, defect), self.calibrator.thresholds
            charge = self.trust.weigh(trace, len(ids), author, None, finding, thresholds)
            self._settle(unaudited, finding)
            if charge:  # no engine took part, so there is nothing for a second one to confirm
                self._remove(author, f"{charge} ({defect})")
        elif not settings.proofs:
            self._pass_on(trace, audit="unproven", audit_reason="proofs are off")
        elif settings.rate == 0 or (
            trusted and not picked_for_audit(self._secret, slot.trace_id, settings.rate)
        ):
            self._pass_on(trace, audit="vouched", audit_reason="not picked for an audit")
        else:
            self._queue.add(unaudited)

    def receive(self, auditor: Member, result: AuditResult) -> None:
        if (unaudited := auditor.auditing.pop(result.job, None)) is None:
            return
        thresholds, measures = self.calibrator.thresholds, result.measures
        finding = judge(measures, thresholds, unaudited.stopped)
        if unaudited.accusation:
            self._decide(unaudited, unaudited.accusation, auditor.name, finding, result.seconds)
            return
        author, tokens = (
            unaudited.author,
            len(measures.gaps) if isinstance(measures, Measures) else 0,
        )
        charge = self.trust.weigh(
            unaudited.trace, tokens, author, auditor.name, finding, thresholds
        )
        if charge:
            self._queue.add(
                replace(unaudited, accusation=Accusation(charge, auditor.name, finding))
            )
        else:
            self._settle(unaudited, finding, auditor=auditor.name, audit_seconds=result.seconds)
        if not finding.passed and self.trust.miscalibrated:
            self.halted = f"Most traces of the auditing workers fail marginally ({finding.reason})."
        if finding.passed and self._disputes[author] > 0:
            self._disputes[author] -= _FORGIVEN_BY_A_PASS

    def _decide(
        self, unaudited: Unaudited, first: Accusation, auditor: str, second: Finding, seconds: float
    ) -> None:
        author, charge = unaudited.author, first.charge
        confirmed = self.trust.confirms(charge, author, second, self.calibrator.thresholds)
        own_word = auditor == author != first.accuser
        if own_word:
            self._settle(unaudited, first.finding, auditor=first.accuser, audit_seconds=seconds)
        else:
            self._settle(unaudited, second, auditor=auditor, audit_seconds=seconds)
        if confirmed:
            self._remove(author, f"{charge}, confirmed by {auditor} ({second.reason})")
            return
        self.trust[author].acquit()
        if (first.accuser, author) not in self._doubted:
            self._doubted.add((first.accuser, author))
            _log.warning("%s found %s in %s; %s did not.", first.accuser, charge, author, auditor)
        if own_word and not first.finding.passed:
            self._disputes[author] += 1
            if self._disputes[author] >= _DISPUTES_TO_HALT:
                self.halted = (
                    f"{author} passes its own audits and fails those of {first.accuser} "
                    f"({first.finding.reason}). Add a third auditor to tell which is right."
                )

    def _remove(self, worker: str, reason: str) -> None:
        standing = self.trust[worker]
        standing.removed = True
        if member := self.members.get(worker):
            self.release(member)
        self._queue.drop(worker)
        for member in self.members.values():
            for job in [job for job, each in member.auditing.items() if each.author == worker]:
                del member.auditing[job]
        traces = self._ledger.written_by(worker)
        doubted = [trace for trace in traces if standing.doubts(trace["id"], trace["audit"])]
        columns = {"audit": "revoked", "audit_reason": f"its worker was removed for {reason}"}
        for trace in doubted:
            if (stage := trace["stage"]) == "audit":
                self._pass_on(trace["id"], **columns)
            else:
                self._ledger.advance(
                    trace["id"], "revoking" if stage == "stored" else stage, columns
                )
            self._lease_again(Slot.of_trace(trace["trace_id"]), worker, reason)
        self._on_removal(worker, reason, len(doubted))

    def _settle(self, unaudited: Unaudited, finding: Finding, **columns: Any) -> None:
        self._pass_on(
            unaudited.trace,
            audit="passed" if finding.passed else "failed",
            audit_reason=finding.reason,
            audit_drift=finding.drift and asdict(finding.drift),
            **columns,
        )
        if not finding.passed:
            self._lease_again(unaudited.slot, unaudited.author, finding.reason)

    def _lease_again(self, slot: Slot, author: str, reason: str) -> None:
        slot = replace(slot, attempt=slot.attempt + 1)
        self._ledger.reopen(slot)
        if not self._slots.retry(slot, author, {member.name for member in self.crew()}):
            self._ledger.set_aside(slot, f"every try failed its audit: {reason}.")

    def _pass_on(self, trace: int, **columns: Any) -> None:
        self._ledger.advance(trace, "verify", columns)
        self._grading.add(trace)
