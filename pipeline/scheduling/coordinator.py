"""The coordinator: leases slots, takes traces in, and sends each on to its audit and verdict."""

import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tracemill.pipeline.config import Config
from tracemill.pipeline.engines.chat import Chat, Refusal, Reply
from tracemill.pipeline.intake.models import Model
from tracemill.pipeline.judging.role import Judging
from tracemill.pipeline.scheduling.audits import Audits
from tracemill.pipeline.scheduling.calibrating import Calibrator
from tracemill.pipeline.scheduling.grading import GradingQueue
from tracemill.pipeline.scheduling.leases import Leases
from tracemill.pipeline.scheduling.member import Member, Roster
from tracemill.pipeline.scheduling.meter import DISK, Meter
from tracemill.pipeline.scheduling.protocol import Job, Report, Submission
from tracemill.pipeline.scheduling.pursuit import Pursuit
from tracemill.pipeline.scheduling.reviews import Reviews
from tracemill.pipeline.scheduling.tool_turns import ToolTurns
from tracemill.pipeline.store.audit_records import AuditRecords, known_fits
from tracemill.pipeline.store.continuation import Beginnings
from tracemill.pipeline.store.contributions import KeptLease, is_contributor
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.parts import MB
from tracemill.pipeline.store.slot import Slot
from tracemill.pipeline.store.stored_rows import StoredRows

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
        self._config, self.ledger, self._records = config, ledger, records
        self._clock, self._calendar = clock, calendar
        self.models = {model.key: model for model in models}
        judge = config.verify.judge
        self.judging = Judging(judge, config, models) if judge else None
        tools = ledger.tasks.allow_tools()
        self._turns = ToolTurns(config.tools, ledger, self._go_on, self._again) if tools else None
        self.roster, self.grading = Roster(), GradingQueue(ledger, self.judging, self._turns)
        self.meter = Meter(config.stop, models, ledger, self.roster, self._between_turns)
        if self.judging:
            self.meter.judge_reserve = self.judging.docket.most_for_all
        self.pursuit = Pursuit(config, models, ledger)
        self.removals: dict[str, str] = {}
        """For each model, why a worker of it was last removed."""
        self.on_ban: Callable[[str, str], None] = lambda *_: None
        """Gets a contributor that was removed, and why, before its traces' fate is durable."""
        self._job_ids = map(str, itertools.count())
        self._timed_until: dict[str, float] = {}
        self._fleet_changed, self._banned = True, set[str]()
        self._leases: dict[str, Leases] = {}
        self.audits: dict[str, Audits] = {}
        beginnings = Beginnings(records.folder, ledger)
        for key, model in self.models.items():
            self._leases[key] = Leases(
                model, config, ledger, self.pursuit, beginnings, self._job_ids, clock
            )
            self.audits[key] = Audits(
                model,
                config,
                ledger,
                self.roster.of(key),
                self._leases[key],
                self.grading,
                self._calibrator(model),
                Reviews(ledger, key, StoredRows(records.folder)),
                partial(self._note_removal, key),
            )

    def _calibrator(self, model: Model) -> Calibrator:
        stored, messages = self._records.calibration(model), self.ledger.tasks.spread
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

    def join(self, member: Member) -> None:
        member.start_clock(self._clock())
        self.roster.add(member)
        self.audits[member.model].know(member.name)
        self.audits[member.model].trust.join(member.name, member.audits)
        self._fleet_changed = True

    def leave(self, name: str, crash: str | None = None) -> None:
        """`crash` is the cause, if the worker's engine failed while its node stayed."""
        member = self.roster.remove(name)
        with self.ledger.transaction():
            self.audits[member.model].release(member, crash)
            if self.judging:
                self.judging.release(member, crash)
        self._fleet_changed = True

    def ban(self, name: str, reason: str) -> None:
        with self.ledger.transaction():
            next(iter(self.audits.values())).remove(name, reason)

    def pardon(self, name: str) -> None:
        if name in self._banned:
            self._banned.remove(name)
            for audits in self.audits.values():
                audits.pardon(name)

    def restore_lease(self, member: Member, kept: KeptLease) -> None:
        self._leases[member.model].restore(member, kept)
        self._timed_until.setdefault(member.model, self._clock())

    def take_back(self, member: Member, leases: Sequence[str]) -> None:
        with self.ledger.transaction():
            self._leases[member.model].take_back(member, leases)

    def is_removed(self, name: str) -> bool:
        return self.audits[self.roster.by_name[name].model].trust[name].removed

    def _note_removal(self, model: str, name: str, reason: str, revoked: int) -> None:
        self._fleet_changed = True
        if not is_contributor(name):
            self.removals[model] = f"{name} was removed for {reason}."
        elif name in self._banned and not revoked:
            return
        else:
            self._banned.add(name)
            self.on_ban(name, reason)
            for audits in self.audits.values():
                audits.remove(name, reason)
        _log.warning("%s was removed for %s. Traces revoked: %d.", name, reason, revoked)
        self._records.note_removal(
            worker=name, reason=reason, revoked=revoked, at=round(self._calendar())
        )

    def tick(self) -> None:
        """Called about once a second."""
        self.meter.tick(self._clock())
        self._review_fleet()
        for key, audits in self.audits.items():
            if not audits.staffed():
                with self.ledger.transaction():
                    self._leases[key].hand_on()
            elif not self.models[key].settings.endpoint:
                self._leases[key].stragglers.review(audits.crew(), self._clock())

    def _review_fleet(self) -> None:
        self.pursuit.set_fleet({key: audits.staffed() for key, audits in self.audits.items()})
        self._fleet_changed = False

    def expired(self) -> dict[str, str]:
        """The workers that are past a deadline, and why."""
        now, cluster, late = self._clock(), self._config.cluster, {}
        for name, member in self.roster.by_name.items():
            if member.contributor:
                continue
            silence = now - member.progressed_at
            if member.trial is None and silence > cluster.start_seconds:
                late[name] = f"not ready after {silence:.0f} s (cluster.start_seconds)"
            elif member.held and silence > cluster.lease_seconds:
                late[name] = f"no step for {silence:.0f} s (cluster.lease_seconds)"
        return late

    def crawling(self) -> list[str]:
        """The workers that have been far slower than their like for as long as a lease lives."""
        moment = self._clock() - self._config.cluster.lease_seconds
        found = (each.stragglers.crawling_since(moment) for each in self._leases.values())
        return [name for names in found for name in names if name in self.roster.by_name]

    # Tool turns

    def _go_on(self, slot: Slot) -> None:
        self._leases[slot.model].go_on(slot)

    def _again(self, slot: Slot, author: str, reason: str) -> None:
        self._leases[slot.model].again(slot, author, reason, self.audits[slot.model].crew())

    def _between_turns(self, model: str) -> int:
        """The traces without a lease that may yet need one."""
        if not self._turns or self.unstaffed(model):
            return 0
        return self._leases[model].begun + self._turns.undecided[model] + self.audits[model].waiting

    # What is left to do

    def has_work(self, model: str) -> bool:
        if self.audits[model].due:
            return True
        if reached := self.meter.reached:
            if reached != DISK and self._leases[model].begun:
                return True
            members = self.roster.of(model).values()
            return any(not each.beaten for member in members for each in member.leases.values())
        return bool(self.ledger.counts[model]["open"] or self.pursuit.waiting(model))

    def unfinished(self, model: str) -> bool:
        """Whether it has work now, or the goal may yet give it some."""
        if self.judging and self.judging.model == model and self.judging.docket:
            return True
        if self._turns and self._turns.undecided[model]:
            return True
        return (self.pursuit.may_need(model) and not self.meter.reached) or self.has_work(model)

    def wants_workers(self, model: str) -> bool:
        return (self.unfinished(model) or self._awaits_referrals(model)) and not self.distrust(
            model
        )

    def _awaits_referrals(self, model: str) -> bool:
        """A judge that is loaded stays so while traces may still come."""
        if not self.judging or self.judging.model != model or self.unstaffed(model):
            return False
        return bool(self.grading.unfinished) or any(map(self.unfinished, self.models))

    @property
    def kept_for_the_judge(self) -> int:
        """The traces that wait for a resume, since the judge is down or cannot be paid."""
        if not self.judging or not (prices := self._config.judge_endpoint):
            return 0
        stopped = self.meter.judge_down or (prices.priced and self.meter.money_spent)
        return self.judging.docket.waiting if stopped else 0

    def _without_a_judge(self) -> int:
        """The traces that wait for a judge, if no present worker could be one, or for a resume."""
        if not self.judging or not self.judging.model:
            return self.kept_for_the_judge
        crew = self.audits[self.judging.model].crew()
        return 0 if any(member.audits for member in crew) else len(self.judging.docket)

    def unstaffed(self, model: str) -> bool:
        return not self.audits[model].staffed()

    def stalled(self, model: str) -> bool:
        """Whether the model has work that none of its workers can ever finish."""
        if not self.has_work(model) or not self.unstaffed(model):
            return False
        members = self.roster.of(model).values()
        return not any(member.held for member in members if not member.contributor)

    def distrust(self, model: str) -> str | None:
        """Why audits have stopped the model, if they have."""
        return self.audits[model].halted

    @property
    def done(self) -> bool:
        """Whether the present workers have done all that they can."""
        if self.grading.unfinished > (stuck := self._without_a_judge()):
            return False
        if stuck and self._backlogged():  # models that share GPUs must now take turns
            return not any(member.held for member in self.roster.by_name.values())
        if self._fleet_changed:
            self._review_fleet()
        return all(not self.has_work(model) or self.stalled(model) for model in self.models)

    # Work goes out

    def jobs_for(self, name: str) -> list[Job]:
        """Fills the room that the worker has: calibration first, audits, judgements, leases."""
        member = self.roster.by_name[name]
        audits = self.audits[member.model]
        if not member.trial or not member.has_room or audits.halted or self.is_removed(name):
            return []
        if not member.held:
            member.start_clock(self._clock())
        if self._fleet_changed:
            self._review_fleet()
        jobs = audits.calibrator.jobs_for(member)
        if not audits.calibrator.occupies(member):
            jobs += self._run_jobs_for(member, audits)
        return jobs

    def _run_jobs_for(self, member: Member, audits: Audits) -> list[Job]:
        jobs, leases = list[Job](), self._leases[member.model]
        if not leases.suspects.isolates(member):
            jobs += audits.jobs_for(member, self._job_ids)
            if self.judging and not audits.trust[member.name].accused:
                with self.ledger.transaction():
                    jobs += self.judging.jobs_for(member)
        if member.has_room and self._may_lease(member, audits) and (crew := audits.staffed()):
            jobs += self._grant(member, crew)
        if member.leases:
            self._timed_until.setdefault(member.model, self._clock())
        return jobs

    def _grant(self, member: Member, crew: Sequence[Member]) -> Sequence[Job]:
        key, most = member.model, self.meter.allowance(member.model)
        if (reserve := self.meter.reserves[key]).blind and self._config.stop.cost:
            most = min(most, 1)
        granted = self._leases[key].grant(member, crew, most)
        if not (chats := [each for each in granted if isinstance(each, Chat)]):
            return granted
        reserve.expect(max(chat.prompt_estimate for chat in chats))
        notes, leases = self.ledger.notes, member.leases
        return [
            replace(chat, refused_before=True)
            if notes.get(_refused(leases[chat.id].slot))
            else chat
            for chat in chats
        ]

    def _may_lease(self, member: Member, audits: Audits) -> bool:
        no_room = self._backlogged() or (self._turns and self.meter.reached == DISK)
        return not no_room and not audits.trust[member.name].accused

    def _backlogged(self) -> bool:
        over = self.ledger.bytes_at.total() - self._config.store.backlog_mb * MB
        # The traces of a model that has lost its auditors never drain, and must not hold up others.
        return over >= 0 and over >= sum(
            self.ledger.bytes_unaudited(model) for model in self.models if self.stalled(model)
        )

    # Results come in

    def receive(self, name: str, report: Report) -> None:
        """When this returns, the report's traces are durable: they are acknowledged."""
        member, now = self.roster.by_name[name], self._clock()
        audits, leases = self.audits[member.model], self._leases[member.model]
        member.hear(report.steps, now)
        if report.trial:
            member.trial = report.trial
            member.start_clock(now)
            audits.review_setups()
        audits.calibrator.receive(member, report)
        with self.ledger.transaction():
            before = member.tokens
            for submission in report.submissions:
                self._accept(member, submission.lease, len(submission.ids), submission)
            for reply in report.replies:
                self._accept(member, reply.id, reply.tokens, reply)
            self.meter.charge(member.model, [*report.replies, *report.overhead])
            leases.take_back(member, report.deferred)
            if self.judging and not self.is_removed(name):
                self.judging.receive(member, report.submissions)
            if tokens := member.tokens - before:
                self.ledger.add_speed(member.model, tokens, now - self._timed_until[member.model])
                self._timed_until[member.model] = now
            for refusal in report.refusals:
                self._set_aside(member, refusal)
            for result in report.audits:
                audits.receive(member, result)

    def _set_aside(self, member: Member, refusal: Refusal) -> None:
        leases = self._leases[member.model]
        if assignment := leases.end(member, refusal.id, 0):
            leases.set_aside(assignment.slot, refusal.reason)
            self.ledger.notes.set(_refused(assignment.slot), True)

    def _accept(self, member: Member, lease: str, tokens: int, sent: Submission | Reply) -> None:
        if assignment := self._leases[member.model].end(member, lease, tokens):
            payload, columns = assignment.stored_as(sent, self._calendar())
            trace = self.ledger.add_trace(assignment.slot, payload, columns)
            member.traces, member.tokens = member.traces + 1, member.tokens + tokens
            self.audits[member.model].admit(trace, assignment, sent)


def _refused(slot: Slot) -> str:
    """The note that outlasts a resume, which begins with every task that its endpoint refused."""
    return f"refused {slot.task} by {slot.model}"
