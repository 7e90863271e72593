"""Contributors as members of a run: how much each may hold, and for how long."""

from collections.abc import Callable, Iterator, Set

from tracemill.pipeline.config import Config
from tracemill.pipeline.scheduling.coordinator import Coordinator
from tracemill.pipeline.scheduling.member import Member
from tracemill.pipeline.scheduling.protocol import Trial

_FIRST_LEASES, _PAGE = 4, 256


class Contributors:
    def __init__(
        self, config: Config, coordinator: Coordinator, clock: Callable[[], float]
    ) -> None:
        assert config.gateway is not None
        self._settings, self._patience = config.gateway, config.cluster.lease_seconds
        self._coordinator, self._clock = coordinator, clock
        self._unreviewed: dict[str, str] = {}

    def present(self) -> list[Member]:
        return [each for each in self._coordinator.roster.by_name.values() if each.contributor]

    def find(self, name: str) -> Member | None:
        return self._coordinator.roster.by_name.get(name)

    def seat(self, name: str, model: str, trial: Trial) -> Member:
        if (member := self.find(name)) is None:
            self._coordinator.join(member := Member(name, model, 0, audits=False))
        member.trial = trial
        self._unreviewed[name] = model
        return member

    def restore(self, admitted: Set[str]) -> None:
        """Leases outlive the coordinator, so that traces finished meanwhile are still wanted."""
        coordinator = self._coordinator
        with coordinator.ledger.transaction():
            for lease in coordinator.ledger.contributions.take_leases():
                if lease.worker in admitted and lease.slot.model in coordinator.models:
                    trial = Trial(**lease.trial)
                    member = self.seat(lease.worker, lease.slot.model, trial)
                    coordinator.restore_lease(member, lease)
            # Those without a lease may never come back.
            for name in admitted - coordinator.roster.by_name.keys():
                for audits in coordinator.audits.values():
                    audits.reviews.ask_for_last(name)

    def fill(self, member: Member, wanted: int, kept: float) -> None:
        """`kept` is the share of its leases that it has delivered.

        What waits for an audit counts as held, so that no stranger can bury the auditors.
        """
        audits, most = self._coordinator.audits[member.model], self._settings.max_leases
        earned = min(most, _FIRST_LEASES + audits.trust[member.name].streak) * kept**2
        allowed = max(min(most, _FIRST_LEASES), int(earned))
        member.capacity = max(0, min(wanted, allowed - audits.waiting_from(member.name)))
        self._coordinator.jobs_for(member.name)

    def dismiss(self, name: str) -> int:
        """Gives the number of leases that it left unfilled."""
        if (member := self.find(name)) is None:
            return 0
        dropped = len(member.leases)
        self._coordinator.leave(name)
        self._review(name)
        return dropped

    def take_back_late(self) -> Iterator[tuple[str, int]]:
        """A contributor's word on its progress is not believed, so each lease has a deadline."""
        now, speed = self._clock(), self._settings.min_speed
        for member in self.present():
            if now - member.heard_at > self._patience or self._coordinator.is_removed(member.name):
                yield member.name, self.dismiss(member.name)
                continue
            late = [
                name
                for name, each in member.leases.items()
                if now - each.granted_at > self._patience + each.lease.sampling.max_tokens / speed
            ]
            if late:
                self._coordinator.take_back(member, late)
                yield member.name, len(late)

    def review_last_traces(self) -> bool:
        """A model's end is a leaving for all who worked on it. Says whether audits are due."""
        coordinator = self._coordinator
        ended = {key for key in coordinator.models if not coordinator.unfinished(key)}
        due = [name for name, model in self._unreviewed.items() if model in ended]
        return sum(map(self._review, due)) + sum(map(self._review_the_rest, coordinator.models)) > 0

    def _review_the_rest(self, model: str) -> int:
        """An auditor with nothing to do takes vouched traces, which a release would leave out."""
        coordinator, audits = self._coordinator, self._coordinator.audits[model]
        leased = coordinator.roster.leases(model)
        unleased = (
            coordinator.ledger.counts[model]["open"] - leased + coordinator.pursuit.waiting(model)
        )
        idle = sum(member.capacity - member.held for member in audits.ready())
        if unleased > 0 or idle <= 0 or audits.reviews or coordinator.meter.reached:
            return 0
        with coordinator.ledger.transaction():
            return audits.reviews.ask_for_contributors(max(_PAGE, idle))

    def _review(self, name: str) -> int:
        if (model := self._unreviewed.pop(name, None)) is None:
            return 0
        with self._coordinator.ledger.transaction():
            return self._coordinator.audits[model].reviews.ask_for_last(name)
