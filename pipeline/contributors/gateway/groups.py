"""Forms groups of the contributors who cannot hold a model alone, and dissolves them."""

import logging
import random
import secrets
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import suppress
from itertools import combinations

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.gateway.live_group import LiveGroup, Patience
from tracemill.pipeline.contributors.gateway.matching import Candidate, Lineup, Matcher
from tracemill.pipeline.contributors.gateway.quotas import Contributors
from tracemill.pipeline.contributors.gateway.rests import Rests
from tracemill.pipeline.contributors.protocol import OfferedModel
from tracemill.pipeline.contributors.relay.messages import Ending, Leased, Opening
from tracemill.pipeline.contributors.relay.process import Relay, RelayAddress
from tracemill.pipeline.contributors.relay.ring import MOST_PATIENCE
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.proofs.frames import VALUE_BYTES, FrameLimits
from tracemill.pipeline.store.kept_frames import FrameSweeper, frames_folder
from tracemill.pipeline.store.ledger.database import LedgerError
from tracemill.pipeline.store.registry import Entry
from tracemill.pipeline.trace.group_names import Member, group_name, parties_to
from tracemill.pipeline.workers.specs import GB
from tracemill.tasks.errors import first_line

_log = logging.getLogger(__name__)
_MOST_GROUPS, _UNREACHED_TO_WARN = 128, 2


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
        self._settings, self._cluster = config.gateway, config.cluster
        self._coordinator, self._contributors, self._clock = coordinator, contributors, clock
        self._registry = coordinator.registry
        self._sweeper = FrameSweeper(self._registry.folder.path, self._settings.frames_gb * GB)
        self._volunteers: dict[str, Candidate] = {}
        self._groups: dict[str, LiveGroup] = {}
        self._places: dict[str, tuple[LiveGroup, int]] = {}
        """By contributor, its group and its place in that."""
        self._rests = Rests(clock)
        self._rng = random.Random(0)
        self._unreached = 0
        """The groups that broke before any stage had connected to the relay."""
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
                group.note_loaded(place, max(context, offer.cache_tokens), self._clock())
            least = None if group.loading else min(group.cache_tokens.values())
            return seat.model_copy(update={"cache_tokens": least})
        now, known = self._clock(), self._volunteers.get(entry.worker)
        self._volunteers[entry.worker] = Candidate(entry, offer, now, known.since if known else now)
        return None

    def led_by(self, entry: Entry, wanted: tuple[str, str] | None = None) -> str | None:
        """Returns the name of the ready group that it leads, if that has this id and model."""
        if not (found := self._place_of(entry)):
            return None
        own, place = found
        leads = place == own.leader and not own.loading
        return own.name if leads and wanted in (None, (own.id, own.model)) else None

    def note_asking(self, leader: Entry, leases: Set[str]) -> None:
        """Takes the leases that a group holds, once its leader has asked for some."""
        group, _ = self._places[leader.worker]
        if new := group.note_asking(leases, self._clock()):
            self.relay.allow(Leased(group.id, new))

    def take_trace(self, leader: Entry, lease: str, tokens: Sequence[int]) -> bool:
        """Returns whether the leader's group computed these tokens, the prompt's included."""
        group, _ = self._places[leader.worker]
        if is_computed := group.take_trace(lease, tokens, self._clock()):
            self._rests.note_trace(parties_to(group.name))
        return is_computed

    def withdraw(self, entry: Entry) -> None:
        """Takes out a contributor that leaves, or that works alone from now on."""
        self._volunteers.pop(entry.worker, None)
        if found := self._place_of(entry):
            self._dissolve(Ending(found[0].id, f"stage {found[1] + 1} has left", absent=found[1]))

    def tick(self, offers: Mapping[str, OfferedModel], recently: float) -> None:
        """Dissolves and forms groups, of those who were heard since `recently`."""
        self._hear_relay()
        for group in list(self._groups.values()):
            patience, now = self._patience(group), self._clock()
            if ending := self._unfit(group) or group.overdue(patience, now):
                self._dissolve(ending)
            elif group.is_fruitless(patience, now):
                self._rests.note_lapse(parties_to(group.name), absent=None)
                self._dissolve(Ending(group.id, "it is slower than gateway.min_speed"))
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
        sizes = self._coordinator.models[offered.id].layer_sizes
        assert sizes is not None
        free = [
            each
            for name, each in self._volunteers.items()
            if offered.id in each.offer.models and each.offer.dtype in (offered.dtype, "float32")
            if not (each.entry.banned or self._rests.is_resting(name))
        ]
        matcher = Matcher(offered.id, sizes, self._are_apart, self._rng)
        stages = matcher.match(free, self._clock())
        return stages is not None and self._open(offered, stages, sizes.width)

    def _are_apart(self, one: Entry, other: Entry) -> bool:
        """While their group's inquiry lasts, which may be hours, they can still meet others."""
        names = one.worker, other.worker
        charged = (
            g for audits in self._coordinator.audits.values() for g in audits.inquiries.charged
        )
        is_doubted = any(set(names) <= set(parties_to(group)) for group in charged)
        return is_doubted or one.is_parted_from(other) or self._rests.are_apart(*names)

    def _open(self, offered: OfferedModel, stages: Lineup, width: int) -> bool:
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
        group = LiveGroup(name, entries, seats, self._clock())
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

    def _place_of(self, entry: Entry) -> tuple[LiveGroup, int] | None:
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
        for news in self.relay.news():
            if isinstance(news, Ending):
                self._dissolve(news)
            elif group := self._groups.get(news.group):
                group.note_computed(news, self._clock())

    def _unfit(self, group: LiveGroup) -> Ending | None:
        coordinator = self._coordinator
        trust = coordinator.audits[group.model].trust
        if any(entry.banned for entry in group.entries):
            return Ending(group.id, "one of its stages is banned")
        if group.name in trust and trust[group.name].removed:
            return Ending(group.id, "its traces fail their audits")
        if any(a.is_parted_from(b) for a, b in combinations(group.entries, 2)):
            return Ending(group.id, "its stages are parted")
        return None

    def _patience(self, group: LiveGroup) -> Patience:
        budget = self._coordinator.models[group.model].sampling.max_tokens
        return Patience(
            request=MOST_PATIENCE * self._settings.stage_seconds,
            loading=self._cluster.start_seconds,
            trace=self._cluster.lease_seconds + budget / self._settings.min_speed,
        )

    def _dissolve(self, ending: Ending) -> None:
        """Its leases return, and its stages are free to be grouped again."""
        if (group := self._groups.pop(ending.group, None)) is None:
            return
        self.relay.end(group.id)
        self._contributors.dismiss(group.name)
        names = [entry.worker for entry in group.entries]
        if ending.suspects:
            self._registry.part(names, [names[place] for place in ending.suspects])
        for entry in (struck := group.struck):
            self._rests.rest(entry, is_shared=len(struck) > 1)
        if ending.absent is not None:
            self._note_absence(names, group.entries[ending.absent])
        for name in names:
            del self._places[name]
        level = logging.WARNING if ending.suspects else logging.INFO
        _log.log(level, "The group %s is dissolved: %s.", group.name, ending.reason)

    def _note_absence(self, names: Sequence[str], absent: Entry) -> None:
        """Until some stage has reached the relay, the fault is likely the owner's."""
        self._rests.note_lapse(names, absent if self.relay.is_reached else None)
        self._unreached += not self.relay.is_reached
        if self._unreached == _UNREACHED_TO_WARN and not self.relay.is_reached:
            _log.warning(
                "Groups break, and no stage has reached the relay. Set gateway.relay_port, and "
                "open it in the firewall, or have the proxy forward it as plain TCP."
            )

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
