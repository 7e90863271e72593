import shutil
from dataclasses import replace

import numpy as np
import pytest

from tests.support import cheating_stages as cheats
from tests.support.groups import TINY, GroupPool, Member
from tests.support.runs import stored_rows
from tests.support.thresholds import BF16
from tests.support.visitors import pool_config, written
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.proofs.blame import Boundary, Replayed, blame
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.store.kept_frames import frames_folder

NAMES = "first", "middle", "last"
slow = pytest.mark.slow


def three(pool, others=None, **cheating):
    """The largest leads, and the next takes the first layers."""
    third = pool.models[0].layer_sizes.layers / 3
    members = [
        Member(pool, name, third + more, cheating.get(name, others))
        for name, more in zip(NAMES, (0.2, 0.1, 0.3), strict=True)
    ]
    assert pool.seat(*members) == members
    return members


def outcome(config, traces=1, **cheating):
    with GroupPool(config) as pool:
        members = three(pool, **cheating)
        for _ in range(40):  # marginal failures must repeat
            pool.write(members, traces)
            pool.audit()
            if not any(member.ask() for member in members if not member.entry.banned):
                return pool.banned(), pool.strikes()
    pytest.fail("the group goes on")


EVERYONE = dict.fromkeys(NAMES, 1)
CASES = [
    *((cheats.FourBits, name, {name}, {}) for name in NAMES),
    (cheats.KeepsPeaks, "first", {"first"}, {}),
    (cheats.KeepsPeaks, "middle", {"middle"}, {}),
    (cheats.SpoilsOneRow, "first", set(), EVERYONE),
    (cheats.SendsNan, "middle", set(), EVERYONE),
    (cheats.SignsAnother, "first", set(), {"first": 1}),
    (cheats.SignsAnother, "last", set(), {"last": 1}),
    (cheats.ClaimsAnotherInput, "middle", set(), {"middle": 1}),
    (cheats.ClaimsAnotherInput, "last", set(), {"last": 1}),
    (cheats.ClaimsGarbage, "middle", set(), EVERYONE),
    (cheats.FeedsOtherTokens, "last", {"last"}, {}),
    (cheats.SubmitsOtherTokens, "last", {"last"}, {}),
    (cheats.SubmitsMoreTokens, "last", {"last"}, {}),
    (cheats.RenamesSequences, "last", set(), {"last": 1}),
    (cheats.DrawsOtherTokens, "last", {"last"}, {}),
]


IN_CI = {(cheats.KeepsPeaks, "first"), (cheats.FourBits, "last"), (cheats.SignsAnother, "first")}
IN_CI |= {(cheats.ClaimsGarbage, "middle"), (cheats.SubmitsOtherTokens, "last")}


@pytest.mark.parametrize(
    ("cheat", "place", "banned", "strikes"),
    [pytest.param(*case, marks=() if case[:2] in IN_CI else slow) for case in CASES],
)
def test_no_honest_stage_is_banned(config, cheat, place, banned, strikes):
    assert outcome(config, **{place: cheat()}) == (banned, strikes)


# A few of this model's tokens are too predictable to convict a leader of drawing others.
@slow
@pytest.mark.parametrize(("cheat", "place", "banned", "strikes"), CASES[:-1])
def test_no_honest_stage_of_a_real_model_in_bf16_is_banned(tmp_path, cheat, place, banned, strikes):
    config = pool_config(tmp_path, sampling__max_tokens=48)
    assert outcome(config, others=cheats.InBf16(), **{place: cheat()}) == (banned, strikes)


@slow
def test_a_cheat_that_begins_late_in_a_trace_is_replayed_there(config, tmp_path, monkeypatch):
    monkeypatch.setattr("tracemill.pipeline.audit.inquiries._TOKENS_PAST_THE_FAULT", 32)
    config = pool_config(tmp_path, 150, models=[{"name": TINY}], sampling__max_tokens=96)
    with GroupPool(config) as pool:
        members = three(pool, middle=(cheat := cheats.CheatsLate()))
        cheat.position = len(pool.lease(members, 1)[0].input_ids) + 64
        pool.write(members, 3)  # some end before it
        pool.audit()
        assert pool.banned() == {"middle"}


@slow
def test_a_ban_revokes_the_traces_of_all_its_groups_and_no_others(config):
    with GroupPool(config) as pool:
        eve, ada = Member(pool, "eve", 3), Member(pool, "ada", 3)
        pool.write(pool.seat(eve, ada), 2)
        pool.audit()
        eve.offer.left = eve.seat.group
        eve.ask()
        bo = Member(pool, "bo", 3)
        pool.write(pool.seat(ada, bo), 2)
        pool.audit()
        pool.parts.flush()
        cy = Member(pool, "cy", 3)
        eve.cheat, eve.offer.holds = cheats.FourBits(), None
        pool.write(pool.seat(eve, cy, wait=2), 1)
        pool.audit()
        pool.parts.flush()
        assert (pool.banned(), pool.strikes()) == ({"eve"}, {})
        assert pool.seat(cy, Member(pool, "dee", 3))
    kept, rejected = stored_rows(config.out), stored_rows(config.out, "rejected")
    assert len(kept) == 2 and not any("eve@" in row["worker"] for row in kept)
    assert len(rejected) == 3 and all("eve@" in row["worker"] for row in rejected)


@pytest.mark.parametrize("audited", [pytest.param(False, marks=slow), True])
def test_blame_outlasts_the_group_and_a_restart(config, audited):
    with GroupPool(config) as pool:
        members = three(pool, middle=cheats.FourBits())
        pool.write(members, 1)
        if audited:
            pool.audit(replays=False)
            pool.service.groups.withdraw(members[1].entry)
            pool.service.tick()
        pool.service.groups.close()
    with GroupPool(config) as pool:
        pool.audit()
        assert (pool.banned(), pool.strikes()) == ({"middle"}, {})
        assert not list(frames_folder(pool.folder.path).iterdir())


@slow
@pytest.mark.parametrize("damage", ["lost", "flipped", "cut", "no trace", "no replay", "too long"])
def test_evidence_that_the_owner_lacks_parts_the_stages_and_strikes_none(
    config, damage, monkeypatch
):
    with GroupPool(config) as pool:
        members = three(pool, last=cheats.FourBits())
        pool.write(members, 1)
        pool.audit(replays=False)
        (file,) = frames_folder(pool.folder.path).glob("*/*.frames")
        data = bytearray(file.read_bytes())
        data[len(data) // 4] ^= 0x40
        if damage == "lost":
            shutil.rmtree(file.parent)
        elif damage == "no trace":
            pool.parts.flush()
            shutil.rmtree(pool.folder.rejected)
        elif damage == "no replay":
            pool.replay = lambda spec, job: None
        elif damage == "too long":
            monkeypatch.setattr("tracemill.pipeline.audit.inquiries._MOST_ROW_BYTES", 1)
        else:
            file.write_bytes(data[: len(data) // 4] if damage == "cut" else data)
        pool.audit()
        assert (pool.banned(), pool.strikes()) == (set(), {})
        assert not pool.seat(*members, wait=3600)


@slow
def test_stages_that_round_otherwise_than_the_replay_are_not_charged(config):
    found = outcome(config, others=cheats.InOtherBf16(), last=cheats.DrawsOtherTokens())
    assert found == ({"last"}, {})


@slow
def test_the_stages_of_an_fp8_model_get_only_strikes(config):
    with GroupPool(config) as pool:
        inquiries = pool.coordinator.audits[pool.key].inquiries
        sizes = replace(pool.models[0].layer_sizes, is_fp8=True)
        inquiries._model = replace(pool.models[0], layer_sizes=sizes)
        pool.write(three(pool, first=cheats.FourBits()), 1)
        pool.audit()
        assert (pool.banned(), pool.strikes()) == (set(), EVERYONE)


def test_a_trace_that_never_went_round_bans_its_leader_alone(config):
    with GroupPool(config) as pool:
        members = three(pool)
        sending = messages.Submitting(traces=list(map(written, pool.lease(members, 2))))
        assert members[-1].send(sending).outcomes == ["no_lease"] * 2
        pool.audit()
        assert (pool.banned(), pool.strikes()) == ({"last"}, {})
        assert pool.coordinator.workers.leases(pool.key) == 0


@slow
def test_traces_of_a_wrong_shape_count_against_the_leader_alone(config):
    assert outcome(config, traces=4, last=cheats.StopsEarly()) == ({"last"}, {})


@slow
def test_a_chance_failure_parts_nobody_and_a_later_cheat_is_still_found(config):
    with GroupPool(config) as pool:
        members = three(pool, middle=(cheat := cheats.CheatsLate()))
        cheat.position, group = 10**6, members[0].seat.group
        limits = pool.coordinator.audits[pool.key].calibrator.thresholds

        def marginal(*args):
            found = measure(*args)
            found.mismatches[0] = limits.chunk_mismatches.at(len(found.mismatches)) + 1
            return found

        pool.measure = marginal
        pool.write(members, 3)
        pool.audit()
        assert len(pool.replays) == 3 and not pool.strikes()
        assert members[0].ask().group == group
        pool.measure, cheat.position = measure, 0
        pool.write(members, 1)
        pool.audit()
        assert (pool.banned(), pool.strikes()) == ({"middle"}, {})


@slow
def test_stages_meet_others_while_their_inquiry_lasts(config):
    with GroupPool(config) as pool:
        members = three(pool, middle=cheats.KeepsPeaks())
        pool.write(members, 1)
        pool.audit(replays=False)
        assert not pool.seat(*members, wait=60)
        cy = Member(pool, "cy", 4)
        assert pool.seat(members[0], cy, wait=5) == [members[0], cy]


@slow
def test_passed_audits_wear_a_strike_off(config, monkeypatch):
    monkeypatch.setattr("tracemill.pipeline.store.registry._PASSES_FOR_A_STRIKE", 2)
    with GroupPool(config) as pool:
        members = three(pool)
        members[0].entry.strikes = 2
        pool.write(members, 3)
        pool.audit()
        assert pool.strikes() == {"first": 1}


@pytest.mark.parametrize(("rows", "place"), [(1, None), (31, None), (32, 0)])
def test_no_follower_is_charged_on_a_few_rows(rows, place):
    rounded = np.full(rows, 0.01)
    assert blame(Replayed([Boundary(10 * rounded, rounded)], None), BF16).place == place


@pytest.mark.parametrize("seed", range(8))
def test_an_input_that_magnifies_rounding_convicts_nobody(seed):
    rng = np.random.default_rng(seed)
    size = np.repeat(10 ** rng.uniform(-2.5, 0.5, 4), 32)
    signed, rounded = size * rng.lognormal(0, 0.5, (2, 128))
    assert blame(Replayed([Boundary(signed, rounded)], None), BF16).place is None
    assert blame(Replayed([Boundary(10 * signed, rounded)], None), BF16).place == 0
