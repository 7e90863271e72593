import random
from contextlib import ExitStack, closing
from dataclasses import replace

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.cluster import wait_until
from tests.support.relays import open_group
from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.contributors.join.link import GroupEnded, Link
from tracemill.pipeline.contributors.relay.process import Relay
from tracemill.pipeline.contributors.relay.ring import Ending, Opening, Ring
from tracemill.pipeline.contributors.signing import public_key
from tracemill.pipeline.proofs.frames import BadFrame, Frame, FrameKind, FrameLimits, SignedFrame
from tracemill.pipeline.proofs.requests import Span

LIMITS = FrameLimits(stages=2, sequences=2, context=400, row_bytes=8)
GROUP, A, B, C = (digit * 32 for digit in "0abc")
FIRST, LEADER = KEYS = [Ed25519PrivateKey.generate() for _ in range(2)]


def step(number, *spans, group=GROUP, ended=()):
    rows = bytes(4 * sum(span[2] for span in spans))
    spans = tuple(Span(*span) for span in spans)
    return Frame(FrameKind.TOKENS, group, number, spans=spans, ended=ended, rows=rows)


def answer(signed):
    rows = bytes(8 * signed.frame.row_count)
    return replace(signed.frame, kind=FrameKind.HIDDEN, answers=signed.digest, rows=rows)


@pytest.fixture
def ring(tmp_path):
    """Its first stage owes the answer to `ring.first`."""
    ring = Ring(Opening(GROUP, list(map(public_key, KEYS)), [], LIMITS, tmp_path), 10, 0)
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
        (step(1, (A, 0, 1), ended=(A,)), "repeats"),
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
    def absent(now, heard=(0, 1)):
        for place in heard:
            ring.hear(place, now)
        return (ending := ring.review(now)) and ending.absent

    assert absent(0) is None and absent(11, heard=[0]) == 1
    assert absent(59) is None and absent(61) == 0  # a first step may take longer
    hidden = SignedFrame.parse(answer(ring.first).signed_by(FIRST))
    ring.accept(0, bytes(hidden.data), 1)
    ring.accept(1, Frame(FrameKind.RECEIPT, GROUP, 0, hidden.digest).signed_by(LEADER), 1)
    ring.accept(1, step(1, (A, 3, 1)).signed_by(LEADER), 2)
    assert absent(11.5) is None and absent(12.5) == 0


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
            seats = open_group(relay, KEYS, LIMITS, tmp_path)
            links = [
                stack.enter_context(closing(Link("//127.0.0.1", seat, LIMITS, key, key is LEADER)))
                for seat, key in zip(seats, KEYS, strict=True)
            ]
            return seats, links

        sound_seats, (first, leader) = linked()
        for number, (complaint, fault) in enumerate(faults.items()):
            seats, links = linked()
            fault(links[1], seats[1].group, LEADER)
            with pytest.raises(GroupEnded):
                links[0].receive()
            endings = []
            wait_until(lambda found=endings: found.extend(relay.endings()) or found)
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
        assert not first.ended.is_set() and relay.endings() == []
        relay._running.process.kill()
        assert first.ended.wait(100)
        wait_until(relay.endings)


@pytest.mark.slow
def test_a_stage_whose_link_lives_and_whose_engine_hangs_ends_its_group(tmp_path):
    with closing(Relay(GatewaySettings(stage_seconds=2), tmp_path / "certificate.pem")) as relay:
        seats = open_group(relay, KEYS, LIMITS, tmp_path)
        first = Link("//127.0.0.1", seats[0], LIMITS, FIRST, leads=False)
        leader = Link("//127.0.0.1", seats[1], LIMITS, LEADER, leads=True)
        for number in range(2):
            leader.send(step(number, (A, number, 1), group=seats[0].group))
        first.send(answer(first.receive()))
        assert leader.ended.wait(100) and first.ended.wait(100)
        assert relay.endings() == [Ending(seats[0].group, "stage 1 hangs", absent=0)]
