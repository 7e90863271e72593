"""Follows each task towards the run's goal, and opens the slots that the router asks for."""

from collections.abc import Mapping, Sequence

import numpy as np

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.generate.routing.accounts import Tallies
from tracemill.pipeline.generate.routing.estimates import Cohort
from tracemill.pipeline.generate.routing.router import Router
from tracemill.pipeline.generate.shares import fleet_speed
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.store.ledger.counter import Attempt, attempt_of
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.trace import TraceEntry
from tracemill.pipeline.workers.state import WorkerState
from tracemill.tasks.voting import is_undecided
from tracemill.verifiers.families.catalog import FAMILIES, UNCHECKED

_VERDICTS: dict[Attempt, bool | None] = {"correct": True, "failed": False, "void": None}


class GoalTracker:
    """Without a goal there is no router, and this only counts the tasks that are solved."""

    def __init__(self, config: Config, models: Sequence[Model], ledger: Ledger) -> None:
        self._ledger, self._fixed = ledger, config.fixed_samples
        writers = [model.key for model in models if model.settings.writes_data]
        self._ranks = {key: rank for rank, key in enumerate(writers)}
        self.correct_to_solve = config.correct_to_solve
        self.tasks, self._tools = ledger.tasks.count(), ledger.tasks.allow_tools()
        tallies = self._tallies(bool(config.goal))
        self._correct = tallies.correct.copy()
        self._withdrawn = {ledger.tasks.number(key) for key in ledger.tasks.withdrawn()}
        self._correct[list(self._withdrawn)] = 0
        self.solved = int((self._correct >= self.correct_to_solve).sum())
        self.router: Router | None = None
        if config.goal:
            cohorts = [Cohort(*found) for found in ledger.tasks.cohorts()]
            self.router = Router(config.goal, len(writers), cohorts, tallies)
            for task in filter(self._has_no_check, ledger.counter.unverified_tasks()):
                self.router.retract(task, None)
                self.router.abandon(task)
            for task in self._withdrawn:
                self.router.withdraw(task)

    @property
    def active(self) -> int:
        """The tasks that are not withdrawn."""
        return self.tasks - len(self._withdrawn)

    def _tallies(self, with_open_slots: bool) -> Tallies:
        size = self.tasks + 1
        counts = {outcome: np.zeros(size, np.int32) for outcome in ("pending", *_VERDICTS)}
        strongest = np.full(size, -1, np.int32)
        for model, rank in self._ranks.items():
            found = list(self._ledger.counter.attempts(model).items())
            if with_open_slots:
                found.append(("pending", self._ledger.slots.open_tasks(model)))
            for outcome, tasks in found:
                counts[outcome] += np.bincount(tasks, minlength=size).astype(np.int32)
                strongest[tasks] = rank
        return Tallies(**counts, strongest=strongest)

    def waiting(self, model: str) -> int:
        """Tasks for which this model might open a slot now."""
        return self.router.waiting if self.router and model in self._ranks else 0

    def may_need(self, model: str) -> bool:
        """Also while the attempts that are under way may yet fail."""
        return bool(self.router and model in self._ranks and self.router.ended < self.tasks)

    def set_fleet(self, active: Mapping[str, Sequence[WorkerState]]) -> None:
        if self.router:
            fleets = [[(w.speed, w.places) for w in active[model]] for model in self._ranks]
            places = [sum(capacity for _, capacity in fleet) for fleet in fleets]
            self.router.set_fleet(places, list(map(fleet_speed, fleets)))

    def open_slot(self, model: str) -> Slot | None:
        if not self.router or model not in self._ranks:
            return None
        task = self.router.take(self._ranks[model])
        return None if task is None else self._ledger.slots.add(self._ledger.tasks.key(task), model)

    def cancel_slot(self, slot: Slot) -> bool:
        """Closes a slot that only the goal wanted, and that has never held a trace."""
        if not self.router or slot.sample < self._fixed or slot.attempt:
            return False
        self._ledger.slots.remove(slot)
        self.router.cancel_slot(self._ledger.tasks.number(slot.task))
        return True

    def exclude_model(self, slot: Slot) -> None:
        if self.router and slot.model in self._ranks:
            self.router.exclude_model(self._ledger.tasks.number(slot.task), self._ranks[slot.model])

    def retract(self, trace: TraceEntry) -> None:
        """Forgets the verdict that a trace had, if that counted. Its attempt is pending again."""
        if not trace.status or not self._counts(trace):
            return
        if trace.status == "correct":
            self._count_correct(trace.task, -1)
        if self.router:
            self.router.retract(trace.task, _VERDICTS[attempt_of(trace.status)])

    def record(self, trace: TraceEntry, status: str) -> None:
        """Counts a trace's verdict, in place of any that it had."""
        if attempt_of(status) == attempt_of(trace.status) or not self._counts(trace):
            return
        self.retract(trace)
        if status == "correct":
            self._count_correct(trace.task, 1)
        if self.router and status == "unverified" and self._has_no_check(trace.task):
            self.router.abandon(trace.task)
        elif self.router:
            tokens = trace.tokens + (self._tools and self._ledger.turns.tokens(trace.number))
            verdict = _VERDICTS[attempt_of(status)]
            self.router.settle(trace.task, self._ranks[trace.model], verdict, tokens)

    def _has_no_check(self, number: int) -> bool:
        """Whether `unverified` holds for all of a task's traces. One of ours may just not tell."""
        task = self._ledger.tasks.get(self._ledger.tasks.key(number)).task
        return task.task_type in UNCHECKED or task.task_type not in FAMILIES or is_undecided(task)

    def _counts(self, trace: TraceEntry) -> bool:
        return trace.model in self._ranks and not (trace.rejected or trace.continued)

    def _count_correct(self, task: int, change: int) -> None:
        if task not in self._withdrawn:
            self.solved -= int(self._correct[task] >= self.correct_to_solve)
            self._correct[task] += change
            self.solved += int(self._correct[task] >= self.correct_to_solve)
