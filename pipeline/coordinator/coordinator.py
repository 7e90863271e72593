"""The coordinator: takes a trace from its lease through its audit to its verdict.

Start at `receive` and `route`. The stages never call each other.
"""

import itertools
import logging
import math
from collections.abc import Callable, Iterable, Sequence

from tracemill.pipeline.audit.audits import Audits
from tracemill.pipeline.audit.calibration import Calibrator
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.coordinator.usage import UsageRecorder
from tracemill.pipeline.coordinator.work_left import Mode, WorkLeft
from tracemill.pipeline.engines.chat import Chat, Reply
from tracemill.pipeline.generate.budget import DISK, Budget, UnderWay, Usage
from tracemill.pipeline.generate.goal import GoalTracker
from tracemill.pipeline.generate.leases import Leases
from tracemill.pipeline.generate.rollouts import RolloutLeases
from tracemill.pipeline.grade.judge.role import Judging
from tracemill.pipeline.grade.queue import GradingQueue
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.store.audit_records import AuditRecords
from tracemill.pipeline.store.ledger.contributions import KeptLease
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.parts.continuation import PartialTraces
from tracemill.pipeline.store.registry import Registry
from tracemill.pipeline.store.removals import note_removal
from tracemill.pipeline.store.versions import VersionStore
from tracemill.pipeline.trace.group_names import parties_to
from tracemill.pipeline.trace.outcomes import (
    Accepted,
    Ended,
    Graded,
    GroupPassed,
    NextTurn,
    Outcome,
    Rejected,
    Restarted,
    SetAside,
    StageCharged,
    Undecided,
    WorkerRemoved,
)
from tracemill.pipeline.trace.slot import Place
from tracemill.pipeline.trace.trace import TraceState
from tracemill.pipeline.trace.worker_names import is_contributor
from tracemill.pipeline.turns.jobs import TurnResult
from tracemill.pipeline.turns.queue import TurnQueue
from tracemill.pipeline.workers.protocol import Job, Report, Submission, VerifyResult
from tracemill.pipeline.workers.state import Workers, WorkerState
from tracemill.verifiers.verdict import Verdict

_log = logging.getLogger(__name__)


class Coordinator:
    """Owns a run's state. `clock` is monotonic, and `wall_clock` gives timestamps."""

    def __init__(
        self,
        config: Config,
        models: Sequence[Model],
        ledger: Ledger,
        records: AuditRecords,
        registry: Registry,
        mode: Mode,
        clock: Callable[[], float],
        wall_clock: Callable[[], float],
    ) -> None:
        self.ledger = ledger
        self.registry = registry
        self.models = {model.key: model for model in models}
        self.workers = Workers()
        self.removals: dict[str, str] = {}
        """For each model, why a worker of it was last removed."""
        self.waits: dict[str, str] = {}
        """Phrases for the progress line's "waiting for ...". Each owner sets and pops its key."""
        self._config = config
        self._records = records
        self._mode = mode
        self._clock, self._wall_clock = clock, wall_clock
        self._job_ids = map(str, itertools.count())
        self._fleet_changed = True
        self._banned: set[str] = set()

        self.goal = GoalTracker(config, models, ledger)
        self.budget = Budget(
            config,
            {model.key: (model.settings, model.sampling.max_tokens) for model in models},
            ledger.counts,
            Usage(**ledger.notes.get("usage", {})),
            ledger.counter.withdrawn_statuses()["correct"],
        )
        self.usage = UsageRecorder(self.budget, ledger, clock)
        self.leases: dict[str, Leases] = {}
        self.audits: dict[str, Audits] = {}
        partial_traces = PartialTraces(records.folder, ledger)
        for key, model in self.models.items():
            self.leases[key] = (RolloutLeases if config.rollouts else Leases)(
                model, config, ledger, self.goal, partial_traces, self._job_ids, clock
            )
            calibrator = Calibrator(
                model, config.audit, records, ledger.tasks, self._job_ids, mode is Mode.CALIBRATE
            )
            self.audits[key] = Audits(
                model, config, records.folder, ledger, self.workers.of(key), calibrator
            )
        self.versions = VersionStore(records.folder)
        only = self.leases[models[0].key] if config.rollouts else None
        self.rollouts = only if isinstance(only, RolloutLeases) else None
        self.judging = Judging(config.verify.judge, config, models) if config.verify.judge else None
        self.turns: TurnQueue | None = None
        if ledger.tasks.allow_tools():
            self.turns = TurnQueue(config, ledger, self.models, clock, wall_clock)
        self.grading = GradingQueue(ledger, self.judging)
        self.work = WorkLeft(self, config, mode)
        self.route(map(Accepted, ledger.waiting(TraceState.VERIFY)))

    @property
    def done(self) -> bool:
        return self.work.done

    # The way of a trace

    def receive(self, name: str, report: Report) -> None:
        """Takes in a worker's traces and audits. When this returns, they are durable."""
        worker = self.workers.by_name[name]
        audits, leases = self.audits[worker.model], self.leases[worker.model]
        self._note_heartbeat(worker, report)
        audits.calibrator.receive(worker, report)
        with self.ledger.transaction():
            tokens_before = worker.tokens
            results: list[Submission | Reply] = [*report.submissions, *report.replies]
            for sent in results:
                if assignment := leases.complete(worker, sent):
                    trace = assignment.to_trace(sent, self._wall_clock())
                    number = self.ledger.add(trace, assignment.partial_trace.trace)
                    self.route(audits.admit(number, assignment, sent))
            self.usage.note_speed(worker.model, worker.tokens - tokens_before)
            self.usage.charge(worker.model, [*report.replies, *report.overhead])
            leases.revoke_leases(worker, report.deferred)
            for refusal in report.refusals:
                leases.refuse(worker, refusal)
            if self.judging and not self.is_removed(name):
                self.judging.receive(worker, report.submissions)
                self.route(self.grading.receive_judged())
            for result in report.audits:
                self.route(audits.check(worker, result))
            for replay in report.replays:
                audits.inquiries.receive(worker, replay, audits.calibrator.thresholds)

    def receive_turns(self, results: Iterable[TurnResult]) -> None:
        """Takes in what tools and environments have answered."""
        assert self.turns is not None
        with self.ledger.transaction():
            for result in results:
                self.route(self.turns.receive(result))

    def lose_turns(self, jobs: Iterable[int], episodes: Iterable[Place]) -> None:
        """Takes back all that an actor of the turns stage held."""
        assert self.turns is not None
        with self.ledger.transaction():
            self.route(self.turns.lost(jobs, episodes))

    def receive_verdicts(self, results: Iterable[VerifyResult] = ()) -> None:
        """Takes in the verifiers' results, and whatever the judge has decided."""
        with self.ledger.transaction():
            for result in results:
                self.route(self.grading.receive(result))
            self.route(self.grading.receive_judged())

    def route(self, outcomes: Iterable[Outcome]) -> None:
        """Sends each trace to its next stage, in the transaction that gave its outcome."""
        for outcome in outcomes:
            if self.rollouts:
                self.rollouts.note(outcome)
            match outcome:
                case Accepted(trace) if self.turns and self.turns.takes(trace):
                    self.turns.add(trace.slot, trace.number)
                case Accepted(trace) | Ended(trace, None):
                    self.grading.add(trace)
                case Ended(trace, Verdict() as verdict, columns):
                    self.route(self.grading.add_graded(trace, verdict, columns))
                case Rejected(trace, author, reason):
                    self.goal.retract(trace)
                    if trace.state is TraceState.AUDIT:
                        self.grading.add(trace)  # only to be decoded, for its row in rejected/
                    if not trace.continued:  # or its slot is open already
                        workers = self.workers.of(trace.model).values()
                        active = (each for each in workers if not self.is_removed(each.name))
                        self.leases[trace.model].retry_slot(trace.slot, author, reason, active)
                case NextTurn(slot):
                    self.leases[slot.model].queue_next_turn(slot)
                case Restarted(trace):
                    self.goal.retract(trace)
                    self.leases[trace.model].restart(trace.slot)
                case SetAside(slot, reason):
                    self.leases[slot.model].set_aside(slot, reason)
                case Graded(trace, status):
                    self.goal.record(trace, status)  # the PartWriter takes it from the ledger
                case WorkerRemoved():
                    self._remove(outcome)
                case StageCharged(contributor, reason):
                    self._remove_everywhere(contributor, reason)
                case Undecided(group, reason, strikes):
                    self.registry.part(parties_to(group), parties_to(group), strikes)
                    _log.warning("The group %s is parted, and nobody banned: %s.", group, reason)
                case GroupPassed(group):
                    self.registry.note_pass(parties_to(group))

    def note_regrade(self) -> None:
        """Counts the solved tasks again, after verdicts were changed in the ledger."""
        self.goal = GoalTracker(self._config, list(self.models.values()), self.ledger)

    def jobs_for(self, name: str) -> list[Job]:
        """Fills the room that a worker has: calibration first, then audits, judgements, leases."""
        worker = self.workers.by_name[name]
        audits, leases = self.audits[worker.model], self.leases[worker.model]
        if not worker.trial or not worker.has_room or audits.halted or self.is_removed(name):
            return []
        version = self.rollouts.newest if self.rollouts else None
        if self.rollouts and self.rollouts.expects_more and not version:
            return []  # the trainer has yet to name its weights
        if not worker.held:
            worker.start_clock(self._clock())
        self.review_fleet_if_changed()
        jobs = audits.calibrator.jobs_for(worker, version)
        if audits.calibrator.occupies(worker) or self._mode is Mode.CALIBRATE:
            return jobs
        accused = audits.trust[name].accused
        if not leases.bisector.isolates(worker):
            jobs += audits.replays_for(worker, self._job_ids)
            jobs += audits.jobs_for(worker, self._job_ids)
            if self.judging and not accused:
                jobs += self.judging.jobs_for(worker)
                self.receive_verdicts()  # a prompt that does not fit is refused at once
        if worker.has_room and not accused and self._may_lease() and (active := audits.staffed()):
            jobs += self._grant(worker, active)
            jobs += self.rollouts.reload_for(worker, active) if self.rollouts else []
        if worker.leases:
            self.usage.start_timing(worker.model)
        return jobs

    def _grant(self, worker: WorkerState, active: Sequence[WorkerState]) -> Sequence[Job]:
        key, budget = worker.model, self.budget
        limited = budget.capped or budget.reached
        limit = budget.allowance(key, self.under_way()) if limited else math.inf
        if self.turns and self.work.backlogged():
            limit = 0  # episodes under way must end, since others may wait for their places
        granted = self.leases[key].grant(worker, active, limit)
        for slot in self.leases[key].take_to_start():
            assert self.turns is not None
            self.turns.add(slot)
        for job in granted:
            if isinstance(job, Chat):
                budget.reserves[key].expect(job.prompt_estimate)
        return granted

    def _may_lease(self) -> bool:
        no_room = self.work.backlogged()
        if self.turns:
            no_room = self.budget.reached == DISK or (no_room and not self.turns.live)
        return self._mode is Mode.GENERATE and not no_room

    # Workers come and go

    def join(self, worker: WorkerState) -> None:
        worker.start_clock(self._clock())
        self.workers.add(worker)
        self.audits[worker.model].know(worker.name)
        self.audits[worker.model].trust.join(worker.name, worker.audits)
        self._fleet_changed = True

    def leave(self, name: str, crash: str | None = None) -> None:
        """Takes back all that a worker held. `crash` is the cause, if its engine failed."""
        worker = self.workers.remove(name)
        with self.ledger.transaction():
            self.leases[worker.model].release(worker, crash)
            self.route(self.audits[worker.model].release(worker, crash))
            if self.judging:
                self.judging.release(worker, crash)
                self.route(self.grading.receive_judged())
        self._fleet_changed = True

    def ban(self, name: str, reason: str) -> None:
        with self.ledger.transaction():
            self._remove_everywhere(name, reason)

    def pardon(self, name: str) -> None:
        if name in self._banned:
            self._banned.remove(name)
            for audits in self.audits.values():
                audits.recall(name)

    def restore_lease(self, worker: WorkerState, kept: KeptLease) -> None:
        self.leases[worker.model].restore(worker, kept)
        self.usage.start_timing(worker.model)

    def is_removed(self, name: str) -> bool:
        return self.audits[self.workers.by_name[name].model].trust[name].removed

    def _remove(self, removal: WorkerRemoved) -> None:
        name, model, reason, revoked = removal
        self._fleet_changed = True
        if worker := self.workers.of(model).get(name):
            self.leases[model].release(worker)
        if not is_contributor(name):
            self.removals[model] = f"{name} was removed for {reason}."
        elif name in self._banned and not revoked:
            return
        else:
            self._banned.add(name)
            self.registry.note_ban(name, reason)  # before its traces' fate is durable
            self._remove_everywhere(name, reason)
        _log.warning("%s was removed for %s. Traces revoked: %d.", name, reason, revoked)
        note_removal(self._records.folder, name, reason, revoked, self._wall_clock())

    def _remove_everywhere(self, name: str, reason: str) -> None:
        for audits in self.audits.values():
            self.route(audits.remove(name, reason))

    def _note_heartbeat(self, worker: WorkerState, report: Report) -> None:
        worker.note_steps(report.steps, self._clock())
        worker.reported_places = report.places
        worker.written = report.written
        worker.version = report.version or worker.version
        if report.reloaded:
            worker.reloading = None
        if report.trial:
            worker.trial = report.trial
            worker.start_clock(self._clock())
            self.audits[worker.model].review_setups()

    def tick(self) -> None:
        """Called about once a second."""
        now = self._clock()
        self.usage.tick(now, self.workers.by_name.values())
        self._fleet_changed = True
        self.review_fleet_if_changed()
        for key, audits in self.audits.items():
            with self.ledger.transaction():
                self.route(audits.inquiries.conclude())
            if not audits.staffed():
                with self.ledger.transaction():
                    self.leases[key].reassign_slots()
            elif not self.models[key].settings.endpoint:
                self.leases[key].stragglers.review(audits.active(), now)

    def review_fleet_if_changed(self) -> None:
        if self._fleet_changed:
            self.goal.set_fleet({key: audits.staffed() for key, audits in self.audits.items()})
            self._fleet_changed = False

    def expired(self) -> dict[str, str]:
        """Returns the workers that are past a deadline, and why."""
        return self.workers.expired(self._config.cluster, self._clock())

    def crawling(self) -> list[str]:
        """Returns the workers that were ten times slower than their peers for `lease_seconds`."""
        moment = self._clock() - self._config.cluster.lease_seconds
        found = (each.stragglers.crawling_since(moment) for each in self.leases.values())
        return [name for names in found for name in names if name in self.workers.by_name]

    # What the budget must allow for

    def under_way(self) -> UnderWay:
        between_turns = {
            key: self.leases[key].begun + self.turns.undecided[key] + self.audits[key].waiting
            for key in self.models
            if self.turns and not self.work.unstaffed(key)
        }
        leases = {key: self.workers.leases(key) for key in self.models}
        judge_cost = self.judging.queue.most_for_all() if self.judging else 0
        return UnderWay(leases, between_turns, judge_cost)

    def money_free(self) -> float:
        return self.budget.money_free(self.under_way()) if self.budget.capped else math.inf

    def note_free_bytes(self, free: int) -> None:
        self.budget.note_free_bytes(free, self.ledger.bytes_at.total(), self.under_way())
