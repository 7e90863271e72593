"""Forms groups of the contributors who cannot hold a model alone, and dissolves them."""

import logging
import secrets
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import combinations

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.gateway.layer_split import Machine, split_layers
from tracemill.pipeline.contributors.gateway.quotas import Contributors
from tracemill.pipeline.contributors.protocol import MOST_STAGES, OfferedModel
from tracemill.pipeline.contributors.relay.process import Relay, RelayAddress
from tracemill.pipeline.contributors.relay.ring import MOST_PATIENCE, Ending, Opening
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.models.layer_sizes import LayerSizes
from tracemill.pipeline.proofs.frames import VALUE_BYTES, FrameLimits
from tracemill.pipeline.store.kept_frames import FrameSweeper, frames_folder
from tracemill.pipeline.store.ledger.database import LedgerError
from tracemill.pipeline.store.registry import Entry
from tracemill.pipeline.trace.group_names import Member, group_name, parties_to
from tracemill.pipeline.workers.specs import GB
from tracemill.tasks.errors import first_line

_log = logging.getLogger(__name__)
_MOST_GROUPS, _MOST_CONSIDERED = 128, 32
_REUNION_SECONDS = 20
_REST_GROWTH, _LONGEST_REST = 4, 3600


@dataclass
class _Volunteer:
    entry: Entry
    offer: messages.Volunteering
    heard_at: float
    since: float

    def machine(self, model: str) -> Machine:
        offer, holds = self.offer, self.offer.holds
        room = offer.weight_bytes / (2 if offer.dtype == "float32" else 1)
        return Machine(room, offer.speed, holds.layers if holds and holds.model == model else None)


def _gather(
    candidates: Sequence[_Volunteer], model: str, sizes: LayerSizes, keeps: bool
) -> list[tuple[_Volunteer, range]] | None:
    """Takes candidates in turn until they hold the model. With `keeps`, none changes its layers."""
    chosen: list[_Volunteer] = []
    machines: list[Machine] = []
    for candidate in candidates:
        machine = candidate.machine(model)
        loaded = {layer for each in machines for layer in each.holds or ()}
        overlaps = keeps and not loaded.isdisjoint(machine.holds or ())
        is_parted = any(candidate.entry.is_parted_from(each.entry) for each in chosen)
        if overlaps or is_parted or machine.room < sizes.layer_bytes or len(chosen) == MOST_STAGES:
            continue
        chosen.append(candidate)
        machines.append(machine)
        if not (split := split_layers(machines, sizes)):
            continue
        if not keeps or all(m.holds in (None, own) for m, own in zip(machines, split, strict=True)):
            return sorted(zip(chosen, split, strict=True), key=lambda stage: stage[1].start)
    return None


@dataclass
class _Group:
    name: str
    model: str
    entries: list[Entry]
    seats: list[messages.Seat]
    formed_at: float
    heard_at: list[float]
    cache_tokens: dict[int, int] = field(default_factory=dict)
    """By place, that of each stage that has loaded its layers."""

    @property
    def id(self) -> str:
        return self.seats[0].group

    @property
    def loading(self) -> list[int]:
        return [place for place in range(len(self.seats)) if place not in self.cache_tokens]


class Groups:
    """To the coordinator a group is one contributor, for which its last stage speaks."""

    def __init__(
        self,
        config: Config,
        coordinator: Coordinator,
        contributors: Contributors,
        clock: Callable[[], float],
    ) -> None:
        assert config.gateway is not None
        self._settings, self._start_seconds = config.gateway, config.cluster.start_seconds
        self._coordinator, self._contributors, self._clock = coordinator, contributors, clock
        self._registry = coordinator.registry
        self._sweeper = FrameSweeper(self._registry.folder.path, self._settings.frames_gb * GB)
        self._volunteers: dict[str, _Volunteer] = {}
        self._groups: dict[str, _Group] = {}
        self._places: dict[str, tuple[_Group, int]] = {}
        """By contributor, its group and its place in that."""
        self._lapses = Counter[str]()
        """How many groups each has left since one of them last wrote a trace."""
        self._rests_until: dict[str, float] = {}
        self._warned = False
        self.relay = Relay(self._settings, self._registry.certificate)

    @property
    def contributors(self) -> int:
        return len(self._volunteers) + len(self._places)

    def present(self) -> set[str]:
        return self._volunteers.keys() | self._places.keys()

    def volunteer(self, entry: Entry, offer: messages.Volunteering) -> messages.Seat | None:
        """Notes a contributor that waits for a group or is in one, and returns its seat."""
        if (found := self._place_of(entry)) and offer.left == found[0].id:
            self.withdraw(entry)
        elif found:
            group, place = found
            seat = group.seats[place]
            if offer.holds == seat.holds and offer.cache_tokens:
                context = self._coordinator.models[group.model].context
                group.cache_tokens[place] = max(context, offer.cache_tokens)
            least = None if group.loading else min(group.cache_tokens.values())
            return seat.model_copy(update={"cache_tokens": least})
        now, known = self._clock(), self._volunteers.get(entry.worker)
        self._volunteers[entry.worker] = _Volunteer(
            entry, offer, now, known.since if known else now
        )
        return None

    def led_by(self, entry: Entry, wanted: tuple[str, str] | None = None) -> str | None:
        """Returns the name of the ready group that it leads, if that has this id and model."""
        if not (found := self._place_of(entry)):
            return None
        own, place = found
        leads = place == len(own.seats) - 1 and not own.loading
        return own.name if leads and wanted in (None, (own.id, own.model)) else None

    def note_trace(self, group: str) -> None:
        for name in parties_to(group):
            del self._lapses[name]

    def withdraw(self, entry: Entry) -> None:
        """Takes out a contributor that leaves, or that works alone from now on."""
        self._volunteers.pop(entry.worker, None)
        if found := self._place_of(entry):
            self._dissolve(Ending(found[0].id, f"stage {found[1] + 1} has left", absent=found[1]))

    def tick(self, offers: Mapping[str, OfferedModel], recently: float) -> None:
        """Dissolves and forms groups, of those who were heard since `recently`."""
        self._hear_relay()
        for group in list(self._groups.values()):
            if ending := self._unfit(group) or self._overdue(group):
                self._dissolve(ending)
            elif offers and not self._coordinator.work.unfinished(group.model):
                self._dissolve(Ending(group.id, "its model's work is done"))
        self._volunteers = {n: v for n, v in self._volunteers.items() if v.heard_at >= recently}
        for offered in reversed(list(offers.values())):
            while offered.shared and len(self._groups) < _MOST_GROUPS and self._form(offered):
                pass
        self._sweep()

    def close(self) -> None:
        self.relay.close()
        self._groups.clear()
        self._places.clear()
        with suppress(OSError, LedgerError, RunFailed):  # the run may be ending of a bad disk
            self._sweep()

    # Forming

    def _form(self, offered: OfferedModel) -> bool:
        """Forms one group of as few as can hold the model, and if it can, with no reloading."""
        sizes, free = self._coordinator.models[offered.id].layer_sizes, self._free(offered)
        assert sizes is not None
        # After a restart, the others of its group are back within moments.
        since = self._clock() - _REUNION_SECONDS
        may_reload = [each for each in free if not each.offer.holds or each.since <= since]
        for candidates, keeps in ((free, True), (may_reload, False)):
            for start in range(len(candidates)):
                if stages := _gather(candidates[start:], offered.id, sizes, keeps):
                    return self._open(offered, stages, sizes.width)
        return False

    def _free(self, offered: OfferedModel) -> list[_Volunteer]:
        inquiries = (audits.inquiries for audits in self._coordinator.audits.values())
        doubted = {name for each in inquiries for g in each.groups() for name in parties_to(g)}
        free = [
            each
            for name, each in self._volunteers.items()
            if offered.id in each.offer.models and each.offer.dtype in (offered.dtype, "float32")
            if not each.entry.banned and name not in doubted
            if self._rests_until.get(name, 0) <= self._clock()
        ]
        free.sort(key=lambda v: (v.entry.strikes, not v.offer.holds, -v.machine(offered.id).room))
        return free[:_MOST_CONSIDERED]

    def _open(
        self, offered: OfferedModel, stages: Sequence[tuple[_Volunteer, range]], width: int
    ) -> bool:
        name = group_name(Member(each.entry.worker, layers) for each, layers in stages)
        entries = [each.entry for each, _ in stages]
        sequences = min(self._settings.max_leases, *(each.offer.batch_size for each, _ in stages))
        opening = Opening(
            group=secrets.token_hex(16),
            keys=[entry.key for entry in entries],
            tickets=[secrets.token_hex(16) for _ in entries],
            limits=FrameLimits(
                len(stages), sequences, offered.context, width * VALUE_BYTES[offered.dtype]
            ),
            folder=frames_folder(self._registry.folder.path, name),
        )
        if (address := self._tell_relay(opening)) is None:
            return False
        seats = [
            messages.Seat(
                group=opening.group,
                ticket=ticket,
                relay_port=address.port,
                relay_pin=address.pin,
                holds=messages.Holding.of(offered.id, layers),
                stages=len(stages),
                sequences=sequences,
                dtype=offered.dtype,
            )
            for ticket, (_, layers) in zip(opening.tickets, stages, strict=True)
        ]
        now = self._clock()
        group = _Group(name, offered.id, entries, seats, now, [now] * len(seats))
        self._groups[group.id] = group
        for place, entry in enumerate(entries):
            self._places[entry.worker] = group, place
            del self._volunteers[entry.worker]
        # The same stages can meet again after a pardon.
        self._coordinator.pardon(name)
        self._coordinator.audits[offered.id].inquiries.forget(name)
        _log.info("The group %s has formed.", name)
        return True

    def _tell_relay(self, opening: Opening) -> RelayAddress | None:
        try:
            return self.relay.open(opening)
        except OSError as error:
            if not self._warned:
                _log.warning(
                    "No group can form, since the relay cannot listen: %s. Change "
                    "gateway.relay_port.",
                    first_line(error),
                )
            self._warned = True
            return None

    # Dissolving

    def _place_of(self, entry: Entry) -> tuple[_Group, int] | None:
        """Hears a contributor. A group that should have ended does so before it is heard."""
        if entry.worker not in self._places:
            return None
        self._hear_relay()
        if (found := self._places.get(entry.worker)) is None:
            return None
        group, place = found
        group.heard_at[place] = self._clock()
        if ending := self._unfit(group):
            self._dissolve(ending)
            return None
        return found

    def _hear_relay(self) -> None:
        for ending in self.relay.endings():
            self._dissolve(ending)

    def _unfit(self, group: _Group) -> Ending | None:
        coordinator = self._coordinator
        trust = coordinator.audits[group.model].trust
        if any(entry.banned for entry in group.entries):
            return Ending(group.id, "one of its stages is banned")
        if group.name in trust and trust[group.name].removed:
            return Ending(group.id, "its traces fail their audits")
        if any(a.is_parted_from(b) for a, b in combinations(group.entries, 2)):
            return Ending(group.id, "its stages are parted")
        return None

    def _overdue(self, group: _Group) -> Ending | None:
        """The relay notices sooner, but cannot see a stage that has stopped asking or loading."""
        now, patience = self._clock(), MOST_PATIENCE * self._settings.stage_seconds
        late = [place for place, heard in enumerate(group.heard_at) if now - heard > patience]
        if now - group.formed_at > self._start_seconds:
            late += group.loading
        worker = self._contributors.find(group.name)
        if worker and worker.leases and now - worker.progressed_at > MOST_PATIENCE * patience:
            late.append(len(group.seats) - 1)
        if late:
            return Ending(group.id, f"stage {late[0] + 1} is overdue", absent=late[0])
        return None

    def _dissolve(self, ending: Ending) -> None:
        """Its leases return, and its stages are free to be grouped again."""
        if (group := self._groups.pop(ending.group, None)) is None:
            return
        self.relay.end(group.id)
        self._contributors.dismiss(group.name)
        names = [entry.worker for entry in group.entries]
        if ending.suspects:
            self._registry.part(names, [names[place] for place in ending.suspects])
        if ending.absent is not None:
            self._lapses[names[ending.absent]] += 1
        for entry in group.entries:
            del self._places[entry.worker]
            # One who keeps breaking groups waits ever longer for the next.
            faults = min(10, entry.strikes + self._lapses[entry.worker])
            rest = min(_LONGEST_REST, _REST_GROWTH ** (faults - 1)) if faults else 0
            self._rests_until[entry.worker] = self._clock() + rest
        level = logging.WARNING if ending.suspects else logging.INFO
        _log.log(level, "The group %s is dissolved: %s.", group.name, ending.reason)

    def _sweep(self) -> None:
        ledger = self._coordinator.ledger
        with ledger.transaction():
            unsettled = ledger.group_traces.unsettled()
        live = {group.name for group in self._groups.values()}
        workers = filter(None, map(self._contributors.find, live))
        leases = {lease for worker in workers for lease in worker.leases}
        self._sweeper.sweep(
            live | {each.group for each in unsettled}, leases | {each.lease for each in unsettled}
        )
