"""Contributors as workers of a run: how much each may hold, and for how long."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Set

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.workers.assignment import Assignment
from tracemill.pipeline.workers.protocol import Trial
from tracemill.pipeline.workers.state import WorkerState

_log = logging.getLogger(__name__)
_FIRST_LEASES, _PAGE = 4, 256
# A trainer waits for its slowest rollout, so these hold only in a run that serves one.
_SLOWER_TO_REVOKE, _GRACE_SECONDS = 3, 30
_PAUSE_MINUTES = (1, 4, 16, 64, 256)


class Contributors:
    def __init__(
        self, config: Config, coordinator: Coordinator, clock: Callable[[], float]
    ) -> None:
        assert config.gateway is not None
        self._settings, self._lease_seconds = config.gateway, config.cluster.lease_seconds
        self._coordinator, self._clock = coordinator, clock
        self._unreviewed: dict[str, str] = {}
        self._pauses: Counter[str] = Counter()
        self._paused_until: dict[str, float] = {}

    def present(self) -> list[WorkerState]:
        return [each for each in self._coordinator.workers.by_name.values() if each.contributor]

    def find(self, name: str) -> WorkerState | None:
        return self._coordinator.workers.by_name.get(name)

    def enrol(self, name: str, model: str, trial: Trial) -> WorkerState:
        if (worker := self.find(name)) is None:
            self._coordinator.join(worker := WorkerState(name, model, 0, audits=False))
        worker.trial = trial
        self._unreviewed[name] = model
        return worker

    def restore(self, admitted: Set[str]) -> None:
        """Restores the leases of before a restart, so traces finished meanwhile are accepted."""
        coordinator = self._coordinator
        with coordinator.ledger.transaction():
            for lease in coordinator.ledger.contributions.take_leases():
                if lease.worker in admitted and lease.slot.model in coordinator.models:
                    trial = Trial(**lease.trial)
                    worker = self.enrol(lease.worker, lease.slot.model, trial)
                    coordinator.restore_lease(worker, lease)
            # Those without a lease may never come back.
            for name in admitted - coordinator.workers.by_name.keys():
                for audits in coordinator.audits.values():
                    audits.reviews.ask_for_last(name)

    def fill(self, worker: WorkerState, wanted: int, delivered: float) -> None:
        """Leases to a contributor. `delivered` is the share of its past leases that it filled.

        Traces that wait for an audit count as held, so that it cannot flood the auditors.
        """
        audits, most = self._coordinator.audits[worker.model], self._settings.max_leases
        earned = min(most, _FIRST_LEASES + audits.trust[worker.name].streak) * delivered**2
        allowed = max(min(most, _FIRST_LEASES), int(earned))
        if self._is_paused(worker.name):
            allowed = 0
        worker.capacity = max(0, min(wanted, allowed - audits.waiting_from(worker.name)))
        self._coordinator.jobs_for(worker.name)

    def dismiss(self, name: str) -> int:
        """Removes a contributor, and returns how many leases it left unfilled."""
        if (worker := self.find(name)) is None:
            return 0
        if dropped := len(worker.leases):
            self._pause(name)
        self._coordinator.leave(name)
        self._review(name)
        return dropped

    def revoke_late_leases(self) -> Iterator[tuple[str, int]]:
        """Revokes leases past their deadline, since reported progress cannot be trusted."""
        now, idle_pace = self._clock(), self._idle_pace()
        for worker in self.present():
            if now - worker.heard_at > self._lease_seconds or self._coordinator.is_removed(
                worker.name
            ):
                yield worker.name, self.dismiss(worker.name)
                continue
            late = [
                name
                for name, each in worker.leases.items()
                if now - each.granted_at > self._seconds_for(each, idle_pace)
            ]
            if late:
                self._pause(worker.name)
                with self._coordinator.ledger.transaction():
                    self._coordinator.leases[worker.model].revoke_leases(worker, late)
                yield worker.name, len(late)

    def _seconds_for(self, held: Assignment, idle_pace: float) -> float:
        """Allows for the whole budget of tokens, so that short traces are not favoured."""
        tokens = held.lease.sampling.max_tokens
        seconds = self._lease_seconds + tokens / self._settings.min_speed
        if not self._coordinator.rollouts or held.beaten:
            return seconds
        return min(seconds, _GRACE_SECONDS + _SLOWER_TO_REVOKE * tokens * idle_pace)

    def _idle_pace(self) -> float:
        """Returns the seconds for a token on the owner's fastest worker that has no lease."""
        workers = self._coordinator.workers.by_name.values()
        paces = (each.step_seconds for each in workers if not (each.contributor or each.leases))
        return min(filter(None, paces), default=math.inf)

    def _pause(self, name: str) -> None:
        """Gives a contributor that has held up a trainer no leases, for longer each time."""
        if self._coordinator.rollouts and not self._is_paused(name):
            minutes = _PAUSE_MINUTES[min(self._pauses[name], len(_PAUSE_MINUTES) - 1)]
            self._pauses[name] += 1
            self._paused_until[name] = self._clock() + 60 * minutes
            _log.info("%s left rollouts unfinished, and gets none for %d min.", name, minutes)

    def _is_paused(self, name: str) -> bool:
        return self._clock() < self._paused_until.get(name, -math.inf)

    def review_last_traces(self) -> bool:
        """Queues audits of the last traces of finished models. Returns whether any are due."""
        coordinator = self._coordinator
        ended = {key for key in coordinator.models if not coordinator.work.unfinished(key)}
        due = [name for name, model in self._unreviewed.items() if model in ended]
        return sum(map(self._review, due)) + sum(map(self._review_the_rest, coordinator.models)) > 0

    def _review_the_rest(self, model: str) -> int:
        """Gives idle auditors vouched traces, which a release would otherwise leave out."""
        coordinator, audits = self._coordinator, self._coordinator.audits[model]
        leased = coordinator.workers.leases(model)
        wanted = coordinator.ledger.counts[model]["open"] + coordinator.goal.waiting(model)
        idle = sum(worker.capacity - worker.held for worker in audits.ready())
        if wanted > leased or idle <= 0 or audits.reviews or coordinator.budget.reached:
            return 0
        with coordinator.ledger.transaction():
            return audits.reviews.ask_for_contributors(max(_PAGE, idle))

    def _review(self, name: str) -> int:
        if (model := self._unreviewed.pop(name, None)) is None:
            return 0
        with self._coordinator.ledger.transaction():
            return self._coordinator.audits[model].reviews.ask_for_last(name)
