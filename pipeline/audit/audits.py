"""One model's audits: which traces get one, and what follows for the trace and its author."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from typing import Any

from tracemill.pipeline.audit.calibration import Calibrator
from tracemill.pipeline.audit.inquiries import Inquiries
from tracemill.pipeline.audit.queue import Accusation, AuditQueue, Reviews, Unaudited
from tracemill.pipeline.audit.trust import (
    FORGIVEN_BY_A_PASS,
    Charge,
    Evidence,
    Trust,
    picked_for_audit,
)
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.engines.chat import Chat, Reply
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.proofs.blame import ReplayJob
from tracemill.pipeline.proofs.check import Finding, judge
from tracemill.pipeline.proofs.requests import Prefill
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.parts.stored_traces import StoredTraces
from tracemill.pipeline.trace.group_names import members_of, parties_to
from tracemill.pipeline.trace.outcomes import (
    Accepted,
    GroupPassed,
    Outcome,
    Rejected,
    WorkerRemoved,
)
from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.trace import TraceState
from tracemill.pipeline.trace.worker_names import is_contributor
from tracemill.pipeline.workers.assignment import Assignment
from tracemill.pipeline.workers.protocol import AuditJob, AuditResult, Submission
from tracemill.pipeline.workers.state import WorkerState

_log = logging.getLogger(__name__)
_DISPUTES_TO_HALT = 4
_READS_AT_ONCE = 2
_CRASHES_TO_GO_ALONE, _CRASHES_TO_REJECT = 2, 4


class Audits:
    """Records each decision in the ledger, and returns its outcomes to the coordinator."""

    def __init__(
        self,
        model: Model,
        config: Config,
        folder: RunFolder,
        ledger: Ledger,
        workers: Mapping[str, WorkerState],
        calibrator: Calibrator,
    ) -> None:
        self._model = model
        self._settings = config.audit_for(model.settings)
        self._gateway = config.gateway
        self._serves_trainer = config.rollouts is not None
        self._ledger = ledger
        self._workers = workers
        self._stored = StoredTraces(folder, ledger)
        self._secret = ledger.audit_secret()
        self._last_before_resume = ledger.last_number()
        self._queue = AuditQueue()
        self._running: dict[str, Unaudited] = {}
        self._disputes: defaultdict[str, float] = defaultdict(float)
        self._warned: set[str] = set()
        self._distrust: str | None = None
        self.calibrator = calibrator
        self.trust = Trust()
        self.reviews = Reviews(ledger, model.key, self._stored)
        self.inquiries = Inquiries(model, folder, ledger, self._stored)
        for entry in ledger.waiting(TraceState.AUDIT):
            if entry.model == model.key:
                self._queue.add(Unaudited.of(entry.number, ledger.load(entry.number)))
                self.know(entry.worker)

    # Who may work

    @property
    def halted(self) -> str | None:
        """Why no worker of this model can be believed any more."""
        return self._distrust or self.calibrator.failure

    def know(self, name: str) -> None:
        if name not in self.trust:
            self.recall(name)

    def recall(self, name: str) -> None:
        """Starts a worker's standing afresh. A contributor's follows from its past audits."""
        contributions, model = self._ledger.contributions, self._model.key
        self.trust.recall(name, contributions.audits(name, model) if is_contributor(name) else [])

    def active(self) -> list[WorkerState]:
        """Returns the workers that may get work."""
        workers = () if self.halted else self._workers.values()
        return [worker for worker in workers if not self.trust[worker.name].removed]

    def staffed(self) -> list[WorkerState]:
        """Returns the active workers, unless none of them could audit what they wrote."""
        active = self.active()
        return active if not self._settings.proofs or any(each.audits for each in active) else []

    def ready(self) -> list[WorkerState]:
        """Returns the auditors that could check a trace now."""
        active = () if self.calibrator.active else self.active()
        return [worker for worker in active if worker.audits and worker.trial]

    def review_setups(self) -> None:
        wanted = self._settings.rate or self._gateway or self.due or self.calibrator.active
        if self._settings.proofs and (wanted or self._ledger.tasks.allow_tools()):
            # A contributor's drift must never loosen the thresholds.
            self.calibrator.review([worker for worker in self.active() if not worker.contributor])

    # A new trace comes in

    def admit(self, number: int, assignment: Assignment, sent: Submission | Reply) -> list[Outcome]:
        """Accepts or rejects a new trace at once, or queues it for an audit."""
        if isinstance(sent, Reply) or isinstance(assignment.lease, Chat):
            return self._accept(number, "unproven", "an endpoint makes no proofs")
        if (start := assignment.partial_trace.trace) and (
            old := self._ledger.entry(start)
        ).rejected:
            reason = "it goes on from a revoked trace"
            return [Rejected(self._ledger.revoke(number, reason), old.worker, reason)]
        slot, author, ids = assignment.slot, assignment.holder.name, sent.ids
        stopped = len(ids) > 0 and int(ids[-1]) in self._model.stop_ids
        unaudited = Unaudited(number, slot, author, len(ids), stopped)
        looped = assignment.ended_in_loop(sent)
        self.inquiries.note(number, author, sent.lease)
        if defect := sent.defect(assignment.lease, self._model, self._settings.proofs, looped):
            finding = Finding(False, defect)
            # Of a group, only the leader has a hand in a trace's shape.
            self.know(author := parties_to(author)[-1])
            charge = self._weigh(replace(unaudited, author=author), None, finding)
            outcomes = self._settle(unaudited, finding)
            # No engine took part, so there is nothing for a second one to confirm.
            return outcomes + (self.remove(author, f"{charge} ({defect})") if charge else [])
        if not self._settings.proofs:
            return self._accept(number, "unproven", "proofs are off")
        has_turns = assignment.stored.task.tools or assignment.partial_trace.episode
        if not (has_turns or self._picked(author, slot)):
            return self._accept(number, "vouched", "not picked for an audit")
        self._queue.add(unaudited)
        return []

    def _accept(self, number: int, audit: str, reason: str) -> list[Outcome]:
        columns = {"audit": audit, "audit_reason": reason}
        return [Accepted(self._ledger.update(number, columns, TraceState.VERIFY))]

    def _picked(self, author: str, slot: Slot) -> bool:
        if members_of(author):
            return True  # its frames are kept until then
        if self._serves_trainer:  # a gradient cannot be revoked
            return True
        standing = self.trust[author]
        gateway = self._gateway if standing.contributor else None
        floor = gateway.audit_floor if gateway else self._settings.rate
        chance = floor and (1 if slot.attempt else standing.chance(floor))
        return picked_for_audit(self._secret, slot.trace_id, chance)

    # Audits go out

    @property
    def waiting(self) -> int:
        return len(self._queue) + len(self._running)

    def waiting_from(self, author: str) -> int:
        return self._queue.waiting_from(author)

    @property
    def due(self) -> bool:
        return bool(self._queue or self.reviews or self._running or self.inquiries)

    def jobs_for(self, worker: WorkerState, job_ids: Iterator[str]) -> list[AuditJob]:
        if not worker.audits or not (self._queue or self.reviews) or self.calibrator.active:
            return []
        auditors = {other.name for other in self.active() if other.audits}
        # An author that is loading again may bring a setup that has yet to be calibrated.
        loading = {other.name for other in self._workers.values() if not other.trial}
        most_reads = self._stored.reads + _READS_AT_ONCE
        jobs = []
        while worker.has_room and not self._holds_a_crasher(worker):
            unaudited = self._queue.take(worker.name, auditors, loading)
            if unaudited is None and self._stored.reads < most_reads:
                unaudited = self.reviews.take()
            if unaudited is None:
                break
            self.know(unaudited.author)
            jobs.append(job := self._job(next(job_ids), unaudited))
            self._running[job.id] = unaudited
            worker.auditing.append(job.id)
        return jobs

    def replays_for(self, worker: WorkerState, job_ids: Iterator[str]) -> list[ReplayJob]:
        if not (worker.audits and self.inquiries):
            return []
        return self.inquiries.jobs_for(worker, len(self.ready()), job_ids)

    def _holds_a_crasher(self, worker: WorkerState) -> bool:
        """An audit that has crashed engines runs alone, so that no other is rejected with it."""
        crashes = self._running[worker.auditing[-1]].crashes if worker.auditing else 0
        return crashes >= _CRASHES_TO_GO_ALONE

    def _job(self, name: str, unaudited: Unaudited) -> AuditJob:
        """The author answers for the last segment. Any before it are part of the prompt."""
        trace = self._stored.load(self._ledger.entry(unaudited.trace))
        segment = trace.segments[-1 if unaudited.review is None else unaudited.review]
        version = trace.model_revision if self._serves_trainer else None
        ids = segment.split(*trace.ids())
        prefill = Prefill(name, *ids, self._model.sampling, trace.seed, version)
        return AuditJob(prefill, segment.proof_in(trace.proof))

    def release(self, worker: WorkerState, crash: str | None = None) -> list[Outcome]:
        """Queues again the audits that a worker held."""
        outcomes: list[Outcome] = []
        for unaudited in map(self._running.pop, worker.auditing):
            unaudited = replace(unaudited, crashes=unaudited.crashes + bool(crash))
            if unaudited.crashes < _CRASHES_TO_REJECT:
                self._queue.add(unaudited)
                continue
            finding = Finding(False, f"its audit crashes engines: {crash}")
            outcomes += self._settle(unaudited, finding)
            if unaudited.accusation:
                self.trust[unaudited.author].acquit()
        worker.auditing.clear()
        self.inquiries.release(worker, crash)
        if not worker.contributor:
            self.calibrator.release(worker)
            self.review_setups()
        return outcomes

    # Audits come back

    def check(self, auditor: WorkerState, result: AuditResult) -> list[Outcome]:
        """Holds an auditor's measures against the thresholds. A charge needs a second audit."""
        if result.job not in auditor.auditing:
            return []
        auditor.auditing.remove(result.job)
        unaudited = self._running.pop(result.job)
        author, name, seconds = unaudited.author, auditor.name, result.seconds
        finding = judge(result.measures, self.calibrator.thresholds, unaudited.stopped)
        is_doubted = not finding.passed
        if unaudited.accusation:
            outcomes = self._decide(unaudited, unaudited.accusation, name, finding, seconds)
        elif not unaudited.inherited and (charge := self._weigh(unaudited, name, finding)):
            self._queue.add(replace(unaudited, accusation=Accusation(charge, name, finding)))
            is_doubted = True
            outcomes = []
        else:
            outcomes = self._settle(unaudited, finding, auditor=name, audit_seconds=seconds)
        if is_doubted:
            self.inquiries.open(unaudited.trace, name, result.measures, self.calibrator.thresholds)
        elif members_of(author):
            outcomes.append(GroupPassed(author))
        if finding.passed and name != author:
            self._disputes[author] = max(0, self._disputes[author] - FORGIVEN_BY_A_PASS)
        return outcomes

    def _settle(self, unaudited: Unaudited, finding: Finding, **columns: Any) -> list[Outcome]:
        """Accepts or rejects an audited trace."""
        columns |= {
            "audit": "passed" if finding.passed else "failed",
            "audit_reason": finding.reason,
            "audit_drift": finding.drift and asdict(finding.drift),
        }
        if unaudited.review is not None:
            return self._settle_review(unaudited, finding, columns)
        trace = self._ledger.update(unaudited.trace, columns, TraceState.VERIFY)
        if finding.passed:
            return [Accepted(trace, finding.logprobs)]
        return [Rejected(trace, trace.worker, finding.reason)]

    def _settle_review(
        self, unaudited: Unaudited, finding: Finding, columns: Mapping[str, Any]
    ) -> list[Outcome]:
        """A vouched trace passes once all its segments have, from the last to the first."""
        if (trace := self._ledger.find(unaudited.trace)) is None or trace.audit != "vouched":
            return []
        if not finding.passed:
            reason = f"it failed a later audit: {finding.reason}"
            return [Rejected(self._ledger.revoke(trace.number, reason), trace.worker, reason)]
        if unaudited.review:
            self._queue.add(unaudited.previous_segment())
        else:
            self._ledger.update(trace.number, columns)
        return []

    def _weigh(self, unaudited: Unaudited, auditor: str | None, finding: Finding) -> Charge | None:
        """Adds a first audit to its author's record, and returns any charge that follows."""
        trace, author, standing = unaudited.trace, unaudited.author, self.trust[unaudited.author]
        evidence = Evidence(trace, unaudited.slot.task, unaudited.tokens, author, auditor, finding)
        charge = self.trust.weigh(evidence, self.calibrator.thresholds)
        if standing.contributor and not finding.passed:
            self.reviews.ask_for(author)
        if trace <= self._last_before_resume and not standing.contributor:
            standing.streak = 0  # the name may be another machine's now
        if not finding.passed and self.trust.miscalibrated:
            self._distrust = (
                f"Most traces of the auditing workers fail marginally ({finding.reason}). Raise "
                "audit.calibration_traces and calibration_tokens, and run tracemill calibrate."
            )
        if (standing.steady.reached(2) or standing.upsets.reached(2)) and not standing.accused:
            self._warn_once(
                f"{author} drifts steadily from its auditor. Add a third to tell which is wrong."
            )
        return charge

    def _decide(
        self, unaudited: Unaudited, first: Accusation, auditor: str, second: Finding, seconds: float
    ) -> list[Outcome]:
        """Removes the author if the second audit confirms the charge, and else acquits it."""
        author, charge, accuser = unaudited.author, first.charge, first.accuser
        # An author's own audit can clear it of a charge, but cannot pass its trace.
        own_word = auditor == author != accuser
        finding, by = (first.finding, accuser) if own_word else (second, auditor)
        outcomes = self._settle(unaudited, finding, auditor=by, audit_seconds=seconds)
        reason = f"{charge}, confirmed by {auditor} ({second.reason})"
        if not self.trust.confirms(charge, author, second, self.calibrator.thresholds):
            self._warn_once(f"{accuser} found {charge} in {author}; {auditor} did not.")
            if own_word and not first.finding.passed:
                outcomes += self._dispute(author, first)
        elif unaudited.trace <= self._last_before_resume and not is_contributor(author):
            # The fault may have been fixed since. If not, the next trace shows it.
            lost = self._revoke(author, f"before a resume, its worker showed {reason}")
            _log.warning("Before the resume, %s showed %s. Revoked: %d.", author, reason, len(lost))
            outcomes += lost
        else:
            return outcomes + self.remove(author, reason)
        self.trust[author].acquit()
        return outcomes

    def _dispute(self, author: str, first: Accusation) -> list[Outcome]:
        """Halts the model once two auditors have disagreed too often."""
        self._disputes[author] += 1
        if self._disputes[author] < _DISPUTES_TO_HALT or self.halted:
            return []
        dispute = f"{author} passes its own audits and fails those of {first.accuser}"
        self._distrust = (
            f"{dispute} ({first.finding.reason}). Add a third auditor to tell which is right."
        )
        return self._revoke(author, dispute) + self._revoke(first.accuser, dispute)

    def _warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            _log.warning("%s", message)

    # A worker is removed

    def remove(self, name: str, reason: str) -> list[Outcome]:
        self.know(name)
        if self.trust[name].removed:
            return []
        self.trust[name].removed = True
        self.inquiries.note_charge(name)
        if worker := self._workers.get(name):
            self.release(worker)
        revoked = self._revoke(name, f"its worker was removed for {reason}")
        return [WorkerRemoved(name, self._model.key, reason, len(revoked)), *revoked]

    def _revoke(self, name: str, reason: str) -> list[Outcome]:
        """Rejects the worker's traces that its record puts in doubt, and those built on them."""
        self._queue.drop(name)
        self._cancel([job for job, each in self._running.items() if each.author == name])
        ledger, model = self._ledger, self._model.key
        names = ledger.contributions.with_groups(name)
        traces = [t for each in names for t in ledger.written_by(each) if t.model == model]
        turns = [t for each in names for t in ledger.turns.written_by(each) if t.model == model]
        audits = {each.number: each.audit for each in traces} | {t.number: "passed" for t in turns}
        doubted = self.trust[name].doubts(audits)
        revoked = self._ledger.revoke_all(
            [trace for trace in traces if trace.number in doubted],
            [turn for turn in turns if turn.number in doubted],
            reason,
        )
        # Another author's trace may be among them, and its charge falls with it.
        numbers = {trace.number for trace in revoked}
        running = [job for job, each in self._running.items() if each.trace in numbers]
        for unaudited in self._queue.withdraw(numbers) + self._cancel(running):
            if unaudited.accusation:
                self.trust[unaudited.author].acquit()
        return [Rejected(trace, name, reason) for trace in revoked]

    def _cancel(self, jobs: list[str]) -> list[Unaudited]:
        cancelled = [self._running.pop(job) for job in jobs]
        for worker in self._workers.values() if jobs else ():
            worker.auditing = [job for job in worker.auditing if job in self._running]
        return cancelled
