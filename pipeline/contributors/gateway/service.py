"""The gateway's rules: who is admitted, which models are offered, and how leases are handled."""

import base64
import logging
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence, Set
from itertools import combinations
from pathlib import Path
from typing import cast

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.config.vllm import numerics
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.gateway.certificate import own_pin
from tracemill.pipeline.contributors.gateway.groups import Groups
from tracemill.pipeline.contributors.gateway.invitations import (
    find_invitation,
    invite,
    pin_invitations,
)
from tracemill.pipeline.contributors.gateway.quotas import Contributors
from tracemill.pipeline.contributors.gateway.sharing import can_be_shared, solves_more_shared
from tracemill.pipeline.contributors.protocol import OfferedModel, Precision, Refused
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.coordinator.status import progress_of
from tracemill.pipeline.engines.chat import Chat
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.store.registry import BY_THE_OWNER, Entry
from tracemill.pipeline.trace.group_names import parties_to
from tracemill.pipeline.trace.worker_names import fingerprint
from tracemill.pipeline.weights.working_copy import Fetch
from tracemill.pipeline.workers.protocol import Lease, Report, Submission, Trial
from tracemill.pipeline.workers.state import WorkerState
from tracemill.tasks.errors import InputError

_log = logging.getLogger(__name__)
_HOUR, _SAVE_SECONDS = 3600, 30
_HEARTBEATS_A_SECOND, _LEAST_WAIT = 100, 1
_BYTES_PER_TOKEN, _LEAST_BODY = 24, 2**20


class GatewayService:
    """Answers contributors' requests. Like the coordinator, it is passed its clock."""

    def __init__(
        self, config: Config, coordinator: Coordinator, clock: Callable[[], float]
    ) -> None:
        assert config.gateway is not None
        self.settings = config.gateway
        self.registry = registry = coordinator.registry
        self._coordinator, self._clock = coordinator, clock
        self._lease_seconds = config.cluster.lease_seconds
        self._shares_weights = bool(config.rollouts and config.rollouts.share_weights)
        self._models = {m.key: m for m in offerable(config, coordinator.models.values())}
        longest = max(model.sampling.max_tokens for model in self._models.values())
        self.most_bytes = max(_LEAST_BODY, _BYTES_PER_TOKEN * longest)  # one trace, with its proof
        self._contributors = Contributors(config, coordinator, clock)
        self.groups = Groups(config, coordinator, self._contributors, clock)
        self._new_keys: defaultdict[str, deque[float]] = defaultdict(deque)
        self._offers: dict[str, messages.OfferedModel] = {}
        self._progress, self._saved_at, self._closed = 0.0, clock(), False
        self.untold: set[str] = set()
        """The contributors that have not yet been told that the run is over."""
        self._contributors.restore({e.worker for e in registry.entries.values() if not e.banned})
        self._pin = own_pin(self.settings, registry.certificate)
        pin_invitations(registry, self._pin)
        if self.settings.entry == "invitation" and not registry.invitations.exists():
            invite(registry, self._pin)
        self.tick()

    def entry_advice(self) -> str:
        if self.settings.entry == "invitation":
            return f" --invitation TOKEN, from {self.registry.invitations}"
        return f" --invitation {self._pin}" if self._pin else ""

    def answer(self, key: str, address: str, request: messages.Request) -> messages.Answer:
        entry = self.registry.entries.get(fingerprint(key))
        if entry is None and isinstance(request, messages.Joining):
            entry = self._admit(key, address, request)
        if entry is None or entry.key != key:
            raise Refused(428, "This key has not joined. Join first.")
        if entry.banned:
            # The audit's figures would show a cheat how close it came.
            cause = entry.banned.partition(",")[0].partition(" (")[0]
            hint = "Only the run's owner can pardon it."
            raise Refused(403, f"This key is banned for {cause}. {hint}")
        if isinstance(request, messages.Joining):
            return self._offer(entry, request)
        if isinstance(request, messages.Asking):
            return self._grant(entry, request)
        if isinstance(request, messages.Volunteering):
            return self._seat(entry, request)
        if isinstance(request, messages.Submitting):
            return messages.Receipt(outcomes=self._take(entry, request.traces))
        if isinstance(request, messages.Fetching):
            return self._piece(request)
        self.untold.discard(entry.worker)
        self.groups.withdraw(entry)
        entry.dropped += self._contributors.dismiss(entry.worker)
        return self._account(entry)

    def tick(self) -> None:
        """Applies bans, revokes late leases and updates the offers. Call it once a second."""
        coordinator, contributors = self._coordinator, self._contributors
        for ordered in self.registry.carry_out_orders():
            if ordered.banned:
                coordinator.ban(ordered.worker, BY_THE_OWNER)
            else:
                coordinator.pardon(ordered.worker)
        for name, dropped in contributors.revoke_late_leases():
            if entry := self.registry.of_worker(name):
                entry.dropped += dropped
        contributors.review_last_traces()
        self._offers = {
            key: offer_of(model, auditors)
            for key, model in self._models.items()
            if coordinator.work.unfinished(key) and (auditors := coordinator.audits[key].ready())
        }
        for offered in self._offers.values() if coordinator.rollouts else ():
            offered.shared = False  # a stage cannot load a trainer's weights
        self._compare_offers()
        self.groups.tick(self._offers, recently=self._clock() - 3 * self._wait)
        self._progress = progress_of(coordinator)
        if self._clock() - self._saved_at > _SAVE_SECONDS:
            self._saved_at = self._clock()
            self.registry.save()

    def has_last_audits(self) -> bool:
        """Whether contributors' last traces need audits before the run can end."""
        return self._contributors.review_last_traces()

    def close(self) -> float:
        """Stops leasing, and returns the seconds within which every contributor will ask again."""
        self._closed, self._progress = True, progress_of(self._coordinator)
        recently = self._clock() - 3 * self._wait
        heard = (each.name for each in self._contributors.present() if each.heard_at > recently)
        self.untold = {name for each in heard for name in parties_to(each)} | self.groups.present()
        return 2 * self._wait + 1

    @property
    def _wait(self) -> float:
        workers = len(self._coordinator.workers.by_name) + self.groups.contributors
        return min(max(_LEAST_WAIT, workers / _HEARTBEATS_A_SECOND), self._lease_seconds / 4, 60)

    def _compare_offers(self) -> None:
        models, counts = self._models, self._coordinator.ledger.counts
        for (small, _), (large, offered) in combinations(self._offers.items(), 2):
            if offered.shared and solves_more_shared(models[large], models[small], counts):
                offered.shared_beats.append(small)

    def _admit(self, key: str, address: str, request: messages.Joining) -> Entry:
        invitation = find_invitation(self.registry, request.invitation)
        if self.settings.entry == "invitation" and invitation is None:
            raise Refused(403, "This run needs a valid invitation. Ask its owner for --invitation.")
        earlier, now = self._new_keys[address], self._clock()
        while earlier and earlier[0] < now - _HOUR:
            earlier.popleft()
        if len(earlier) >= self.settings.keys_per_hour:
            raise Refused(429, f"Over {len(earlier)} new keys an hour from this address. Wait.")
        earlier.append(now)
        entry = Entry(key=key, name=request.name, invitation=invitation)
        self.registry.entries[fingerprint(key)] = entry
        self.registry.save()
        _log.info("%s has joined.", entry.worker)
        return entry

    def _runnable(self, request: messages.Declaring) -> list[str]:
        """Returns the models whose sampling and cache it supports. Others would get it banned."""
        return [key for key, model in self._models.items() if not _unsupported(model, request)]

    def _offer(self, entry: Entry, request: messages.Joining) -> messages.Offer:
        self._require_reloads(request)
        runnable, coordinator = self._runnable(request), self._coordinator
        if not runnable:
            needed = sorted({k for m in self._models.values() for k in _unsupported(m, request)})
            raise Refused(409, f"This run samples with {', '.join(needed)}. Upgrade tracemill.")
        coming = (key for key in runnable if key not in self._offers and not self._closed)
        return messages.Offer(
            worker=entry.worker,
            models=[o for key, o in self._offers.items() if key in runnable and not self._closed],
            more_to_come=any(coordinator.work.wants_workers(key) for key in coming),
            max_body_bytes=self.most_bytes,
        )

    def _state(self, entry: Entry, models: Set[str], runnable: list[str]) -> messages.RunState:
        """Says whether a contributor goes on with these models, and sends it off if not."""
        if self._closed:
            self.untold.discard(entry.worker)
            return "finished"
        others = (self._offers.keys() & runnable) - models
        if others and not any(map(self._coordinator.work.unfinished, models)):
            self.groups.withdraw(entry)
            entry.dropped += self._contributors.dismiss(entry.worker)
            return "model_done"
        return "running"

    def _seat(self, entry: Entry, offer: messages.Volunteering) -> messages.Seating:
        if self._coordinator.rollouts:
            raise Refused(409, "This run's model cannot be shared. Join where all of it fits.")
        runnable, account = self._runnable(offer), self._account(entry)
        offer.models = [key for key in offer.models if key in runnable]
        entry.dropped += self._contributors.dismiss(entry.worker)
        state = self._state(entry, set(offer.models), runnable)
        seat = self.groups.volunteer(entry, offer) if state == "running" else None
        return messages.Seating(state=state, seat=seat, wait_seconds=self._wait, account=account)

    def _grant(self, entry: Entry, asking: messages.Asking) -> messages.Granted:
        self._require_reloads(asking)
        if asking.model not in (runnable := self._runnable(asking)):
            raise Refused(409, "That model is not on offer. Join again to see those that are.")
        state, account = self._state(entry, {asking.model}, runnable), self._account(entry)
        granted = messages.Granted(state=state, leases=[], wait_seconds=self._wait, account=account)
        if state != "running":
            return granted
        offered = self._offers.get(asking.model)
        if offered and asking.dtype not in (offered.dtype, "float32"):
            raise Refused(409, f"Audits need {offered.dtype} or float32. Join again.")
        if (name := self._speaks_for(entry, asking)) is None:
            return granted
        trial = Trial(asking.engine, asking.dtype, asking.accelerator, 0, None)
        worker = self._contributors.enrol(name, asking.model, trial)
        worker.note_steps(worker.steps + asking.steps, self._clock())
        worker.written = asking.written
        worker.version = asking.version
        delivered = (entry.delivered + 1) / (entry.delivered + entry.dropped + 1)
        if offered:
            self._contributors.fill(worker, asking.capacity, 1 if asking.group else delivered)
        if asking.group and asking.capacity:
            self.groups.note_asking(entry, worker.leases.keys())
        granted.leases = _unheld(worker, asking)
        granted.reload, worker.reloading = worker.reloading, None  # each answer says it anew
        return granted

    def _require_reloads(self, request: messages.Declaring) -> None:
        if self._coordinator.rollouts and not request.reloads:
            raise Refused(409, "This run's weights change as they are trained. Upgrade tracemill.")

    def _piece(self, request: messages.Fetching) -> messages.Fetched:
        versions = self._coordinator.versions
        if not self._shares_weights or request.want not in versions:
            raise Refused(409, "This run shares no such weights. Join again.")
        piece = versions.piece(Fetch(request.have, request.want, request.offset))
        data = base64.b64encode(piece.data).decode()
        return messages.Fetched.model_validate(vars(piece) | {"data": data})

    def _speaks_for(self, entry: Entry, asking: messages.Asking) -> str | None:
        """Returns the worker that a contributor asks for. None if its group has ended."""
        if asking.group:
            return self.groups.led_by(entry, (asking.group, asking.model))
        self.groups.withdraw(entry)
        worker = self._contributors.find(entry.worker)
        if worker and worker.model != asking.model:
            entry.dropped += self._contributors.dismiss(entry.worker)
        return entry.worker

    def _take(self, entry: Entry, traces: list[messages.TraceIn]) -> list[messages.Outcome]:
        group = self.groups.led_by(entry)
        worker, now = self._contributors.find(group or entry.worker), self._clock()
        leases = dict(worker.leases) if worker else {}
        outcomes: list[messages.Outcome] = []
        report = Report(worker.steps, written=worker.written) if worker else Report(0)
        for trace in traces:
            if (assignment := leases.pop(trace.lease, None)) is None:
                outcomes.append("no_lease")
            elif len(trace.output_ids) > assignment.lease.sampling.max_tokens:
                outcomes.append("too_long")
            elif group and not self._is_computed(entry, assignment.lease, trace):
                self._coordinator.ban(entry.worker, "a trace that its group did not compute")
                return ["no_lease"] * len(traces)
            else:
                outcomes.append("stored")
                proof, seconds = base64.b64decode(trace.proof), now - assignment.granted_at
                report.submissions.append(
                    Submission.of(trace.lease, trace.output_ids, proof, seconds)
                )
        if worker and report.submissions:
            if not group:
                entry.delivered += len(report.submissions)
            self._coordinator.receive(worker.name, report)
        return outcomes

    def _is_computed(self, leader: Entry, lease: Lease | Chat, trace: messages.TraceIn) -> bool:
        assert isinstance(lease, Lease)
        return self.groups.take_trace(leader, lease.id, [*lease.input_ids, *trace.output_ids])

    def _account(self, entry: Entry) -> messages.Account:
        traces, tokens = self._coordinator.ledger.contributions.credit(entry.worker)
        return messages.Account(traces=traces, tokens=tokens, progress=self._progress)


def _unsupported(model: Model, request: messages.Declaring) -> set[str]:
    """Returns the model's settings that a contributor does not declare."""
    missing = set(model.sampling.added_keys) - set(request.sampling_keys)
    if model.settings.kv_cache_dtype not in (None, *request.kv_cache_dtypes):
        missing.add("kv_cache_dtype")
    return missing


def _unheld(worker: WorkerState, asking: messages.Asking) -> list[messages.LeaseOut]:
    """Returns the leases that the contributor lacks: new ones, and any lost in a restart."""
    held = set(asking.held)
    leases = [each.lease for name, each in worker.leases.items() if name not in held]
    return [
        messages.LeaseOut(
            id=each.id,
            input_ids=each.input_ids,
            seed=each.seed,
            ends_loops=each.ends_loops,
            version=each.version,
            **dict(each.sampling),
        )
        for each in leases[: max(0, asking.capacity - len(held))]
        if isinstance(each, Lease)
    ]


def offerable(config: Config, models: Iterable[Model]) -> list[Model]:
    """Returns the models that a contributor can download and the owner can audit."""
    found = [m for m in models if not m.settings.endpoint and not Path(m.location).is_absolute()]
    found = [
        m for m in found if "/" in m.location and (m.settings.writes_data or config.fixed_samples)
    ]
    # Contributors are not sent vLLM's arguments, and would fail the audits without them.
    found = [m for m in found if not any(numerics(g.vllm) for g in m.settings.workers if g.audits)]
    if config.gateway and not found:
        raise InputError(
            "The gateway has no model to offer: contributors cannot run an endpoint or a local "
            "folder, nor a model whose workers.vllm changes its numbers. Add a Hub model as "
            "owner/name, or remove gateway."
        )
    return found


def offer_of(model: Model, auditors: Sequence[WorkerState]) -> OfferedModel:
    """Offers a model in the auditors' precision: float32's thresholds would fail honest 16 bits."""
    precisions = {worker.trial.dtype for worker in auditors if worker.trial}
    least = next((each for each in ("bfloat16", "float16") if each in precisions), "float32")
    return OfferedModel(
        id=model.key,
        name=model.location,
        revision=model.revision,
        quantization=model.settings.quantization,
        kv_cache_dtype=model.settings.kv_cache_dtype,
        context=model.context,
        dtype=cast(Precision, least),
        drift_ceiling=model.settings.drift_ceiling,
        shared=can_be_shared(model, least),
    )
