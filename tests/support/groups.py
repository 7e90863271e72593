"""Groups at a real service, with real stages, rules and kept frames, and no thread or socket."""

import base64
import secrets
from collections import deque
from contextlib import suppress

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.tiny_models import write_model
from tests.support.visitors import Pool, Visitor
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.join.link import GroupEnded
from tracemill.pipeline.contributors.join.stage import GroupEngine, GroupStage
from tracemill.pipeline.contributors.relay.messages import Ending
from tracemill.pipeline.contributors.relay.process import RelayAddress
from tracemill.pipeline.contributors.relay.ring import Ring
from tracemill.pipeline.contributors.signing import public_key
from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.load import load_engine, load_layers
from tracemill.pipeline.engines.ranges.replay import replay_stages
from tracemill.pipeline.proofs.frames import BadFrame, Frame, FrameKind, SignedFrame
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.proofs.requests import Generate
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.store.kept_frames import FrameWriter
from tracemill.pipeline.trace.worker_names import fingerprint
from tracemill.pipeline.workers.protocol import AuditResult, ReplayResult, Report

TINY = "lab/tiny"


def cache_tiny_model(cache):
    """Puts a model of six layers in a Hub cache, since a gateway offers no folder."""
    repository, commit = cache / "models--lab--tiny", "1" * 40
    write_model(repository / "snapshots" / commit, layers=6)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    return cache


class LocalRelay:
    def __init__(self):
        self.openings, self.circuits, self._news = {}, {}, []
        self.is_reached = True

    def open(self, opening):
        self.openings[opening.group] = opening
        writer = FrameWriter(opening.folder, f"{len(self.openings):04}{secrets.token_hex(4)}")
        self.circuits[opening.group] = Ring(opening, 10, 0), writer, [deque() for _ in opening.keys]
        return RelayAddress(1, "sha256-" + "0" * 64)

    def allow(self, leased):
        self.circuits[leased.group][0].allow(leased.leases, 0)

    def end(self, group, ending=None):
        if circuit := self.circuits.pop(group, None):
            circuit[1].close()
            self._news += [ending] if ending else []

    def news(self):
        news, self._news = self._news, []
        return news

    def close(self):
        for group in list(self.circuits):
            self.end(group)

    def carry(self, group, place, data):
        if group not in self.circuits:
            raise GroupEnded
        ring, writer, inboxes = self.circuits[group]
        try:
            frame, receiver, computed = ring.accept(place, data, 0)
        except BadFrame as fault:
            self.end(group, Ending(group, str(fault), suspects=[place]))
            raise GroupEnded from None
        writer.keep(frame, data)
        self._news += computed
        if receiver is not None:
            inboxes[receiver].append(SignedFrame.parse(data))


class LocalLink:
    """A leader that waits has its `followers` work. A follower that would wait stops instead."""

    def __init__(self, relay, member, place, followers=()):
        self._relay, self._member, self._place, self.followers = relay, member, place, followers
        self._group = member.seat.group

    def send(self, frame):
        self._relay.carry(
            self._group, self._place, self._member.cheat.sign(frame, self._member.own)
        )

    def receive(self):
        for stage in self.followers:
            stage.follow()
        circuit = self._relay.circuits.get(self._group)
        if not (circuit and (inbox := circuit[2][self._place])):
            raise GroupEnded
        signed = inbox.popleft()
        if self.followers:
            self.send(Frame(FrameKind.RECEIPT, self._group, signed.frame.number, signed.digest))
        return signed

    def close(self, complains=False):
        everyone = range(self._member.seat.stages)
        self._relay.end(self._group, Ending(self._group, "a complaint", suspects=everyone))


class Honest:
    """A cheat changes what one of these does."""

    def load(self, spec, layers):
        return load_layers(spec, layers)

    def sign(self, frame, key):
        return frame.signed_by(key)

    def request(self, request):
        return request

    def result(self, finished):
        return finished


class Member(Visitor):
    """`layers` is how many it has room for, beside the embedding."""

    def __init__(self, pool, name, layers, cheat=None, key=None):
        self.pool, self.address, self.name = pool, "127.0.0.1", name
        self.own, self.cheat = key or Ed25519PrivateKey.generate(), cheat or Honest()
        self.key, self.seat, self.layers = public_key(self.own), None, None
        self.worker = self.send(messages.Joining(name=name)).worker
        sizes = pool.models[0].layer_sizes
        room = 2 * int(layers * sizes.layer_bytes + sizes.embedding_bytes)
        self.offer = messages.Volunteering(
            models=[pool.key], dtype="float32", weight_bytes=room, speed=1, batch_size=4
        )

    @property
    def entry(self):
        return self.pool.registry.entries[fingerprint(self.key)]

    def ask(self):
        self.seat = self.send(self.offer).seat
        return self.seat

    def load(self):
        if self.offer.holds != self.seat.holds:
            self.layers = self.cheat.load(self.pool.spec, self.seat.holds.layers)
            self.offer.holds, self.offer.cache_tokens = self.seat.holds, self.layers.cache_tokens
        self.ask()


class GroupPool(Pool):
    """Its owner audits with the real model, and replays in this process."""

    def __init__(self, config, **options):
        super().__init__(config, **options)
        self.service.groups.relay = self.relay = LocalRelay()
        self.callback(self.relay.close)
        model = self.models[0]
        self.spec = EngineSpec(
            "transformers", model.location, model.revision, model.stop_ids, model.context, 4
        )
        self.replays, self._auditor, self._engines = [], None, {}
        self.measure, self.replay = measure, replay_stages

    def seat(self, *members, wait=0):
        """Lets them volunteer, and returns those that get a seat, in the order of their layers."""
        self.now += wait
        for member in members:
            member.ask()
        self.service.tick()
        seated = [member for member in members if member.ask()]
        return sorted(seated, key=lambda member: member.seat.holds.first_layer)

    def lease(self, members, capacity=4):
        for member in members:
            member.load()
        return members[-1].lease(capacity, group=members[-1].ask().group)

    def engine_of(self, members):
        """Links the stages of a group, once."""
        leader, stages = members[-1], []
        if (group := leader.seat.group) in self._engines:
            return self._engines[group]
        for place, member in enumerate(members):
            link = LocalLink(self.relay, member, place, list(stages) if member is leader else ())
            stages.append(GroupStage(member.layers, link, member.seat, self.models[0].vocabulary))
        self._engines[group] = GroupEngine(stages[-1], self.spec, self.relay.openings[group].limits)
        return self._engines[group]

    def write(self, members, capacity=4):
        """Has a group fill some leases. Returns the outcomes, or none if it ends first."""
        leases, leader = self.lease(members, capacity), members[-1]
        fields = set(Sampling.model_fields)
        requests = [
            Generate(
                each.id, each.input_ids, Sampling(**each.model_dump(include=fields)), each.seed
            )
            for each in leases
        ]
        with suppress(GroupEnded):
            finished = self.engine_of(members).complete(list(map(leader.cheat.request, requests)))
            traces = [
                messages.TraceIn(
                    lease=each.id,
                    output_ids=each.output_ids,
                    proof=base64.b64encode(build_proof(each.peaks)).decode(),
                )
                for each in map(leader.cheat.result, finished)
            ]
            return leader.send(messages.Submitting(traces=traces)).outcomes
        return []

    def audit(self, replays=True):
        coordinator, audits = self.coordinator, self.coordinator.audits[self.key]
        owner, ids = coordinator.workers.by_name["owner"], coordinator._job_ids
        while jobs := audits.jobs_for(owner, ids):
            self._auditor = self._auditor or load_engine(self.spec)
            again = self._auditor.complete([job.prefill for job in jobs])
            results = [
                AuditResult(job.id, self.measure(job.prefill, job.proof, found), 1)
                for job, found in zip(jobs, again, strict=True)
            ]
            coordinator.receive("owner", Report(audits=results))
        while replays and audits.inquiries:
            for job in audits.replays_for(owner, ids):
                self.replays.append(self.replay(self.spec, job))
                coordinator.receive(
                    "owner", Report(replays=[ReplayResult(job.id, self.replays[-1])])
                )
            coordinator.tick()
        super().audit()

    def banned(self):
        return {entry.name for entry in self.registry.entries.values() if entry.banned}

    def strikes(self):
        return {e.name: e.strikes for e in self.registry.entries.values() if e.strikes}
