"""The leases of a run whose trainer asks for groups of samples, each from one version of weights.

Groups are not stored, since a trainer asks again after a restart. A slot that no group wants any
more is dropped. A worker is leased only the version that it has loaded, so a slow download holds up
no group.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from tracemill.pipeline.engines.chat import Chat
from tracemill.pipeline.generate.leases import Leases
from tracemill.pipeline.proofs.sampler import Floats
from tracemill.pipeline.trace.outcomes import Accepted, Graded, Outcome, Rejected
from tracemill.pipeline.trace.slot import Place, Slot
from tracemill.pipeline.trace.trace import Trace, TraceState
from tracemill.pipeline.workers.assignment import Assignment
from tracemill.pipeline.workers.protocol import Lease, Reload
from tracemill.pipeline.workers.state import WorkerState


@dataclass(eq=False)
class RolloutGroup:
    version: str
    size: int
    spares: list[str]
    """The tasks that take its place in turn, while its scores are equal or it has failed."""
    task: str = ""
    tries: int = 0
    places: list[Place] = field(default_factory=list)
    logprobs: dict[Place, Floats] = field(default_factory=dict)
    """Of the rollouts that have passed their audit, as the auditor computed them."""
    traces: dict[Place, Trace] = field(default_factory=dict)
    """Those that also have their verdict."""
    for_the_owner: set[Place] = field(default_factory=set)
    """The places that no contributor may fill."""
    failure: str | None = None

    @property
    def has_ended(self) -> bool:
        return self.failure is not None or len(self.traces) == self.size

    @property
    def needs_its_version(self) -> bool:
        return not self.has_ended and (len(self.logprobs) < self.size or bool(self.spares))

    @property
    def teaches_nothing(self) -> bool:
        return len({trace.score for trace in self.traces.values()} - {None}) < 2


class RolloutLeases(Leases):
    """Changes to its groups belong in a transaction of the ledger."""

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.groups: dict[str, RolloutGroup] = {}
        self._group_at: dict[Place, RolloutGroup] = {}
        self._returned: set[str] = set()
        self._leasing: str | None = None
        self.newest = self._version_left_to_audit()
        """The trainer's current version. Workers wait for one."""
        self.expects_more = True
        self.progress = 0.0
        self.revoked_late = 0
        """Rollouts that were revoked after the trainer had got them."""

    def _version_left_to_audit(self) -> str | None:
        """Weights that have written a trace are known to load. The last published may not."""
        entry = next(iter(self._ledger.waiting(TraceState.AUDIT)), None)
        return self._ledger.load(entry.number).model_revision if entry else None

    # Groups

    def open(self, name: str, version: str, tasks: Sequence[str], size: int) -> None:
        self.groups[name] = group = RolloutGroup(version, size, list(tasks))
        self._begin_next_task(group)

    def close(self, name: str) -> None:
        self._release(self.groups.pop(name))

    def write_again(self, group: RolloutGroup, place: Place) -> None:
        """Has one of the owner's workers replace a rollout. The old trace stays in the run."""
        group.places.remove(place)
        del self._group_at[place], group.logprobs[place], group.traces[place]
        group.for_the_owner.add(self._add_slot(group))

    def note_returned(self, group: RolloutGroup) -> None:
        self._returned.update(trace.trace_id for trace in group.traces.values())

    def note(self, outcome: Outcome) -> None:
        """Follows a trace through the other stages."""
        if not isinstance(outcome, Accepted | Rejected | Graded):
            return
        entry, place = outcome.trace, outcome.trace.slot.place
        if isinstance(outcome, Rejected):
            self.revoked_late += entry.trace_id in self._returned
        if (group := self._group_at.get(place)) is None:
            return
        if isinstance(outcome, Accepted):
            assert outcome.logprobs is not None
            group.logprobs[place] = outcome.logprobs
        elif isinstance(outcome, Rejected):
            group.logprobs.pop(place, None)
            group.traces.pop(place, None)
        elif not entry.rejected:
            group.traces[place] = self._ledger.load(entry.number)
            if group.has_ended and group.spares and group.teaches_nothing:
                self._begin_next_task(group)

    def set_aside(self, slot: Slot, reason: str) -> None:
        super().set_aside(slot, reason)
        if group := self._group_at.get(slot.place):
            if group.spares:
                self._begin_next_task(group)
            else:
                self._release(group)
                group.failure = reason

    def _begin_next_task(self, group: RolloutGroup) -> None:
        self._release(group)
        group.task = group.spares.pop(0)
        group.tries += 1
        for _ in range(group.size):
            self._add_slot(group)

    def _add_slot(self, group: RolloutGroup) -> Place:
        slot = self._ledger.slots.add(group.task, self._model.key)
        group.places.append(slot.place)
        self._group_at[slot.place] = group
        self._slots.put_back(slot)
        return slot.place

    def _release(self, group: RolloutGroup) -> None:
        for place in group.places:
            del self._group_at[place]
        group.places.clear()
        group.logprobs.clear()
        group.traces.clear()

    # Workers and their versions

    def grant(
        self, worker: WorkerState, active: Sequence[WorkerState], limit: float
    ) -> list[Lease | Chat]:
        self._leasing = self._version_for(worker, active)
        return super().grant(worker, active, limit)

    def reload_for(self, worker: WorkerState, active: Sequence[WorkerState]) -> list[Reload]:
        """Has a worker without leases load the version that it should generate with next."""
        if worker.leases or worker.reloading or not (version := self._version_for(worker, active)):
            return []
        if version == worker.version:
            return []
        # While its audits move an auditor between versions, it is called back only for leases.
        if worker.auditing and version not in self._versions_open_to(worker, active):
            return []
        worker.reloading = version
        return [Reload(version)]

    def _version_for(self, worker: WorkerState, active: Sequence[WorkerState]) -> str | None:
        """An auditor stays with the oldest version in use, whose audits its leases would delay."""
        if worker.audits:
            wanted = (group.version for group in self.groups.values() if group.needs_its_version)
            return next(wanted, self.newest)
        return next(self._versions_open_to(worker, active), self.newest)

    def _versions_open_to(
        self, worker: WorkerState, active: Sequence[WorkerState]
    ) -> Iterator[str]:
        """Yields the version of each slot that this worker may take."""
        names = {other.name for other in active if not other.contributor}
        for slot in self._slots.returned_for(worker.name, names):
            if (version := self._version_of(slot)) and not self._is_kept_from(worker, slot):
                yield version

    def _is_kept_from(self, worker: WorkerState, slot: Slot) -> bool:
        return worker.contributor and slot.place in self._group_at[slot.place].for_the_owner

    def _version_of(self, slot: Slot) -> str | None:
        group = self._group_at.get(slot.place)
        return group.version if group else None

    def _suits(self, worker: WorkerState, slot: Slot) -> bool:
        if (version := self._version_of(slot)) is None:
            return True
        return version == worker.version == self._leasing and not self._is_kept_from(worker, slot)

    def _assign(self, slot: Slot, worker: WorkerState) -> Assignment | None:
        if (version := self._version_of(slot)) is None:
            self._ledger.slots.move(slot, "open", "dropped")
            return None
        if slot.task in self._withdrawn:  # by a resume, while its trainer was running
            self.set_aside(slot, "it was withdrawn from the run.")
            return None
        if assignment := super()._assign(slot, worker):
            assert isinstance(assignment.lease, Lease)
            assignment.lease = replace(assignment.lease, version=version, ends_loops=False)
            assignment.planned = True
        return assignment
