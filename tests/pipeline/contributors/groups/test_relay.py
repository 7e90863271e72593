import asyncio
import hashlib
import random
import socket
import ssl
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial

import pytest
from aiohttp import web
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.cluster import wait_until
from tests.support.relays import open_group
from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.contributors.gateway.certificate import pin_at
from tracemill.pipeline.contributors.join.client import pinned_context
from tracemill.pipeline.contributors.join.link import GroupEnded, Link
from tracemill.pipeline.contributors.relay.admission import Admission
from tracemill.pipeline.contributors.relay.messages import Computed, Ending, Opening
from tracemill.pipeline.contributors.relay.process import Relay
from tracemill.pipeline.contributors.relay.ring import Ring
from tracemill.pipeline.contributors.signing import public_key
from tracemill.pipeline.proofs.frames import BadFrame, Frame, FrameKind, FrameLimits, SignedFrame
from tracemill.pipeline.proofs.requests import Span

LIMITS = FrameLimits(stages=2, sequences=2, context=400, row_bytes=8)
GROUP, A, B, C, UNLEASED = (digit * 32 for digit in "0abcd")
FIRST, LEADER = KEYS = [Ed25519PrivateKey.generate() for _ in range(2)]


def step(number, *spans, group=GROUP, ended=()):
    rows = bytes(4 * sum(span[2] for span in spans))
    spans = tuple(Span(*span) for span in spans)
    return Frame(FrameKind.TOKENS, group, number, spans=spans, ended=ended, rows=rows)


def answer(signed, row_bytes=8):
    rows = bytes(row_bytes * signed.frame.row_count)
    return replace(signed.frame, kind=FrameKind.HIDDEN, answers=signed.digest, rows=rows)


def new_ring(leases=(), limits=LIMITS):
    ring = Ring(Opening(GROUP, list(map(public_key, KEYS)), [], limits, None), 10, 0)
    ring.allow(leases, 0)
    return ring


def go_round(ring, frame, row_bytes=8):
    """Returns what the gateway is told."""
    sent = SignedFrame.parse(frame.signed_by(LEADER))
    hidden = SignedFrame.parse(answer(sent, row_bytes).signed_by(FIRST))
    receipt = Frame(FrameKind.RECEIPT, GROUP, frame.number, hidden.digest).signed_by(LEADER)
    frames = (1, sent.data), (0, hidden.data), (1, receipt)
    return [each for place, data in frames for each in ring.accept(place, bytes(data), 0).computed]


def absent_at(ring, now, heard=(0, 1)):
    for place in heard:
        ring.hear(place, now)
    return (ending := ring.review(now)) and ending.absent


def link_up(stack, seats, limits=LIMITS):
    return [
        stack.enter_context(closing(Link("//127.0.0.1", seat, limits, key, key is LEADER)))
        for seat, key in zip(seats, KEYS, strict=True)
    ]


@pytest.fixture
def ring():
    """Its first stage owes the answer to `ring.first`."""
    ring = new_ring([A, B, C])
    ring.first = SignedFrame.parse(step(0, (A, 0, 3)).signed_by(LEADER))
    assert ring.accept(1, bytes(ring.first.data), 0)[1] == 0
    return ring


@pytest.mark.parametrize(
    ("frame", "complaint"),
    [
        (step(0, (A, 3, 1)), "out of order"),
        (step(2, (A, 3, 1)), "out of order"),
        (step(1, (A, 2, 1)), "out of order"),
        (step(1, (B, 1, 1)), "out of order"),
        (step(1, (A, 3, 1), (A, 4, 1)), "repeats"),
        (step(1, ended=(A,)), "still on its way"),
        (step(1, (UNLEASED, 0, 1)), "not leased"),
        (step(1, ended=(B,)), "not open"),
        (step(1, (B, 0, 1), (C, 0, 1)), "limit of sequences"),
        (step(1, (B, 0, 259)), "past the limits"),
        (step(1, (B, 0, 0)), "empty or past the context"),
        (step(1, (B, 399, 1)), "empty or past the context"),
        (replace(step(1, (B, 0, 2)), rows=bytes(7)), "rows that it lists"),
        (step(1, group=A), "another's"),
        (Frame(FrameKind.RECEIPT, GROUP, 0), "out of order"),
        (Frame(FrameKind.HIDDEN, GROUP, 0), "wrong kind"),
    ],
)
def test_a_leaders_frame_is_refused_if_it_breaks_a_rule(ring, frame, complaint):
    with pytest.raises(BadFrame, match=complaint):
        ring.accept(1, frame.signed_by(LEADER), 0)


def test_a_follower_may_only_answer_what_it_was_sent(ring):
    good = answer(ring.first)
    with pytest.raises(BadFrame, match="another's"):
        ring.accept(0, good.signed_by(LEADER), 0)
    with pytest.raises(BadFrame, match="wrong kind"):
        ring.accept(0, step(1).signed_by(FIRST), 0)
    with pytest.raises(BadFrame, match="other spans"):
        ring.accept(0, replace(good, spans=(Span(B, 0, 3),)).signed_by(FIRST), 0)


def test_every_cut_and_every_changed_byte_is_refused(ring):
    data = answer(ring.first).signed_by(FIRST)
    for at in range(len(data)):
        changed = bytes([data[at] ^ random.Random(at).randint(1, 255)])
        for damaged in (data[:at], data[:at] + changed + data[at + 1 :]):
            with pytest.raises(BadFrame):
                ring.accept(0, damaged, 0)
    assert ring.accept(0, data, 0)[1] == 1


def test_the_steps_in_flight_are_limited(ring):
    for number in range(1, LIMITS.in_flight):
        ring.accept(1, step(number).signed_by(LEADER), 0)
    with pytest.raises(BadFrame, match="in flight"):
        ring.accept(1, step(LIMITS.in_flight).signed_by(LEADER), 0)


def test_a_stage_that_is_silent_or_holds_a_step_is_named_within_seconds(ring):
    absent = partial(absent_at, ring)
    assert absent(0) is None and absent(11, heard=[0]) == 1
    assert absent(59) is None and absent(61) == 0  # a first step may take longer
    hidden = SignedFrame.parse(answer(ring.first).signed_by(FIRST))
    ring.accept(0, bytes(hidden.data), 1)
    ring.accept(1, Frame(FrameKind.RECEIPT, GROUP, 0, hidden.digest).signed_by(LEADER), 1)
    ring.accept(1, step(1, (A, 3, 1)).signed_by(LEADER), 2)
    assert absent(11.5) is None and absent(12.5) == 0


def test_the_gateway_is_told_the_tokens_of_a_sequence_that_can_then_never_run_again():
    ring = new_ring([A, B])
    assert not go_round(ring, replace(step(0, (A, 0, 1), (B, 0, 2)), rows=b"aaaabbbbcccc"))
    assert not go_round(ring, replace(step(1, (B, 2, 1)), rows=b"dddd"))
    digest = hashlib.sha256(b"bbbbccccdddd").digest()
    assert go_round(ring, step(2, ended=(B,))) == [Computed(GROUP, B, digest)]
    with pytest.raises(BadFrame, match="has ended"):
        go_round(ring, step(3, (B, 0, 1)))


def test_a_leader_may_send_nothing_before_a_lease_and_must_then_begin_it():
    ring = new_ring()
    with pytest.raises(BadFrame, match="before the group has a lease"):
        go_round(ring, step(0))
    assert absent_at(ring, 1000) is None
    ring.allow([A], 1000)
    assert absent_at(ring, 1059) is None and absent_at(ring, 1061) == 1
    with pytest.raises(BadFrame, match="empty steps"):
        for number in range(9):
            go_round(ring, step(number))


def test_a_stage_is_given_time_to_send_a_large_frame():
    ring = new_ring([A], replace(LIMITS, row_bytes=14336))
    go_round(ring, step(0, (A, 0, 1)), 14336)
    ring.accept(1, step(1, (A, 1, 256)).signed_by(LEADER), 0)
    assert absent_at(ring, 35) is None and absent_at(ring, 45) == 0


def test_strangers_past_the_limit_cost_the_busiest_address_its_oldest(tmp_path):
    pin, tls = pin_at(tmp_path / "both.pem"), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(tmp_path / "both.pem")

    async def visit(listener):
        heard = asyncio.Event()

        async def handle(request):
            admission.admit(request.protocol)
            request.protocol.on_data = heard.set
            return web.Response()

        admission = Admission(web.Server(handle), tls, most=3)
        serving = asyncio.create_task(admission.serve(listener))
        connect = partial(asyncio.open_connection, *listener.getsockname())
        stage = await connect(ssl=pinned_context(pin))
        stage[1].write(b"GET / HTTP/1.1\r\nHost: relay\r\n\r\n")
        await stage[0].readline()
        lone = await connect(local_addr=("127.0.0.2", 0))
        crowd = [await connect() for _ in range(5)]
        assert [await reader.read() for reader, _ in crowd[:3]] == [b""] * 3
        stage[1].write(b"G")  # part of a message is enough to be heard
        await heard.wait()
        assert not lone[0].at_eof()
        for _, writer in (stage, lone, *crowd):
            writer.transport.abort()
        serving.cancel()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        asyncio.run(asyncio.wait_for(visit(listener), 100))


def test_a_bad_frame_or_a_leaver_ends_its_group_and_no_other(tmp_path):
    faults = {
        "is past the limits": lambda link, group, key: link._put(bytes(LIMITS.frame_bytes + 1)),
        "is cut short": lambda link, group, key: link._put(
            step(0, group=group).signed_by(key)[:-1]
        ),
        "is out of order": lambda link, group, key: link.send(step(1, group=group)),
        "cannot compute": lambda link, group, key: link.close(complains=True),
        "has left": lambda link, group, key: link.close(),
    }
    with ExitStack() as stack:
        settings = GatewaySettings(stage_seconds=600)
        relay = stack.enter_context(closing(Relay(settings, tmp_path / "certificate.pem")))

        def linked():
            seats = open_group(relay, KEYS, LIMITS, tmp_path, [A])
            return seats, link_up(stack, seats)

        sound_seats, (first, leader) = linked()
        for number, (complaint, fault) in enumerate(faults.items()):
            seats, links = linked()
            fault(links[1], seats[1].group, LEADER)
            with pytest.raises(GroupEnded):
                links[0].receive()
            endings = []
            wait_until(lambda found=endings: found.extend(relay.news()) or found)
            assert [each.group for each in endings] == [seats[0].group]
            assert complaint in endings[0].reason
            assert bool(endings[0].suspects) == (complaint != "has left")
            leader.send(step(number, (A, number, 1), group=sound_seats[0].group))
            first.send(answer(first.receive()))
            assert leader.receive().frame.spans == (Span(A, number, 1),)

        wrong_pin = seats[0].model_copy(update={"relay_pin": "sha256-" + "0" * 64})
        for seat in (sound_seats[0], wrong_pin):  # a ticket opens one link
            with pytest.raises(GroupEnded):
                Link("//127.0.0.1", seat, LIMITS, FIRST, leads=False).receive()
        assert not first.ended.is_set() and relay.news() == [] and relay.is_reached
        relay._running.process.kill()
        assert first.ended.wait(100)
        wait_until(relay.news)


@pytest.mark.slow
def test_a_stage_whose_link_lives_and_whose_engine_hangs_ends_its_group(tmp_path):
    with closing(Relay(GatewaySettings(stage_seconds=2), tmp_path / "certificate.pem")) as relay:
        seats = open_group(relay, KEYS, LIMITS, tmp_path, [A])
        first = Link("//127.0.0.1", seats[0], LIMITS, FIRST, leads=False)
        leader = Link("//127.0.0.1", seats[1], LIMITS, LEADER, leads=True)
        for number in range(2):
            leader.send(step(number, (A, number, 1), group=seats[0].group))
        first.send(answer(first.receive()))
        assert leader.ended.wait(100) and first.ended.wait(100)
        assert relay.news() == [Ending(seats[0].group, "stage 1 hangs", absent=0)]


@pytest.mark.slow
def test_the_relays_own_pacing_counts_against_no_stage(tmp_path):
    limits = replace(LIMITS, row_bytes=1000)
    settings = GatewaySettings(stage_seconds=2, relay_mbit=0.25)  # 8 s for each prompt
    with ExitStack() as stack:
        relay = stack.enter_context(closing(Relay(settings, tmp_path / "certificate.pem")))
        seats = open_group(relay, KEYS, limits, tmp_path, [A])
        first, leader = link_up(stack, seats, limits)
        for number, span in enumerate([(A, 0, 1), (A, 1, 256), (A, 257, 1)]):
            leader.send(step(number, span, group=seats[0].group))
            first.send(answer(first.receive(), limits.row_bytes))
            assert leader.receive().frame.spans == (span,)
        assert relay.news() == []
