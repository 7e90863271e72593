"""What a run has left to do, and whether its present workers can do it."""

from enum import Enum, auto
from typing import TYPE_CHECKING

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.generate.budget import DISK
from tracemill.pipeline.store.parts.write import MB

if TYPE_CHECKING:
    from tracemill.pipeline.coordinator.coordinator import Coordinator


class Mode(Enum):
    GENERATE = auto()
    AUDIT = auto()
    """Leases nothing, so the slots of what it rejects wait for a resume."""
    CALIBRATE = auto()
    """Measures every pair of setups afresh, and does nothing else."""


class WorkLeft:
    def __init__(self, run: "Coordinator", config: Config, mode: Mode) -> None:
        self._run = run
        self._config = config
        self._mode = mode
        self._judging = run.judging
        self.turns = run.turns if mode is Mode.GENERATE else None
        """Other modes call no user's tool, and leave the turns that wait for a resume."""

    def has_work(self, model: str) -> bool:
        audits = self._run.audits[model]
        if self._mode is Mode.CALIBRATE:
            return not audits.calibrator.has_measured(self._run.workers.of(model).values())
        if self._mode is Mode.AUDIT or audits.due:
            return audits.due or self._has_judgements(model)
        if reached := self._run.budget.reached:
            if reached != DISK and self._run.leases[model].begun:
                return True
            workers = self._run.workers.of(model).values()
            return any(not each.beaten for worker in workers for each in worker.leases.values())
        if self._run.rollouts and self._run.rollouts.expects_more:
            return True
        return bool(self._run.ledger.counts[model]["open"] or self._run.goal.waiting(model))

    def unfinished(self, model: str) -> bool:
        """Whether it has work now, or the goal may yet give it some."""
        if self._mode is not Mode.GENERATE:
            return self.has_work(model)
        if self._has_judgements(model) or (self.turns and self.turns.undecided[model]):
            return True
        may_get_work = self._run.goal.may_need(model) and not self._run.budget.reached
        return may_get_work or self.has_work(model)

    @property
    def ungraded(self) -> int:
        """Counts what waits for an environment, a verifier or the judge."""
        return self._run.grading.unfinished + (self.turns.unfinished if self.turns else 0)

    @property
    def has_anything_to_do(self) -> bool:
        return bool(self.ungraded) or any(map(self.unfinished, self._run.models))

    def wants_workers(self, model: str) -> bool:
        needed = self.unfinished(model) or self._may_have_to_judge(model)
        return needed and not self._run.audits[model].halted

    def _has_judgements(self, model: str) -> bool:
        return bool(self._judging and self._judging.model == model and self._judging.queue)

    def _may_have_to_judge(self, model: str) -> bool:
        """A judge that is loaded stays so while traces may still come."""
        if not self._judging or self._judging.model != model or self.unstaffed(model):
            return False
        return self.has_anything_to_do

    @property
    def kept_for_the_judge(self) -> int:
        """The traces that wait for a resume, since the judge is down or cannot be paid."""
        if not self._judging or not (prices := self._config.judge_endpoint):
            return 0
        stopped = self._run.budget.judge_down or (prices.priced and self._run.budget.money_spent)
        return self._judging.queue.waiting if stopped else 0

    def _without_a_judge(self) -> int:
        """Counts the traces that wait for a judge which no present worker could be."""
        if not self._judging or not self._judging.model:
            return self.kept_for_the_judge
        active = self._run.audits[self._judging.model].active()
        return 0 if any(worker.audits for worker in active) else len(self._judging.queue)

    def leasing(self) -> list[str]:
        """Returns the models whose open slots can be leased."""
        has_room = self._run.budget.reached != DISK
        return [model for model in self._run.models if has_room and not self.unstaffed(model)]

    def unstaffed(self, model: str) -> bool:
        return not self._run.audits[model].staffed()

    def stalled(self, model: str) -> bool:
        """Whether the model has work that none of its workers can ever finish."""
        if not self.has_work(model) or not self.unstaffed(model):
            return False
        workers = self._run.workers.of(model).values()
        return not any(worker.held for worker in workers if not worker.contributor)

    @property
    def done(self) -> bool:
        """Whether the present workers have done all that they can."""
        if self.ungraded > (stuck := self._without_a_judge()):
            return False
        if stuck and self.backlogged():  # models that share GPUs must now take turns
            return not any(worker.held for worker in self._run.workers.by_name.values())
        self._run.review_fleet_if_changed()
        return all(not self.has_work(model) or self.stalled(model) for model in self._run.models)

    def backlogged(self) -> bool:
        over = self._run.ledger.bytes_at.total() - self._config.store.backlog_mb * MB
        # The traces of a model that has lost its auditors never drain, and must not hold up others.
        return over >= 0 and over >= sum(
            self._run.ledger.counter.bytes_unaudited(model)
            for model in self._run.models
            if self.stalled(model)
        )
