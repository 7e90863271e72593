import shutil

import numpy as np
import pytest

from tests.support import cheating_stages as cheats
from tests.support.groups import TINY, GroupPool, Member
from tests.support.runs import stored_rows
from tests.support.thresholds import BF16
from tests.support.visitors import pool_config
from tracemill.pipeline.proofs.blame import Boundary, Replayed, blame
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
        pool.write(members, traces)
        pool.audit()
        assert not any(member.ask() for member in members if not member.entry.banned)
        return pool.banned(), pool.strikes()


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
            assert not pool.seat(*members, wait=60)
        pool.service.groups.close()
    with GroupPool(config) as pool:
        pool.audit()
        assert (pool.banned(), pool.strikes()) == ({"middle"}, {})
        assert not list(frames_folder(pool.folder.path).iterdir())


@slow
@pytest.mark.parametrize("damage", ["lost", "flipped", "cut"])
def test_frames_that_are_lost_or_damaged_convict_nobody(config, damage):
    with GroupPool(config) as pool:
        members = three(pool, last=cheats.FourBits())
        pool.write(members, 1)
        (file,) = frames_folder(pool.folder.path).glob("*/*.frames")
        data = bytearray(file.read_bytes())
        data[len(data) // 4] ^= 0x40
        file.write_bytes(data[: len(data) // 4] if damage == "cut" else data)
        if damage == "lost":
            shutil.rmtree(file.parent)
        pool.audit()
        assert (pool.banned(), pool.strikes()) == (set(), EVERYONE)
        assert not pool.seat(*members, wait=3600)


@pytest.mark.parametrize("seed", range(8))
def test_an_input_that_magnifies_rounding_convicts_nobody(seed):
    rng = np.random.default_rng(seed)
    size = np.repeat(10 ** rng.uniform(-2.5, 0.5, 4), 32)
    signed, rounded = size * rng.lognormal(0, 0.5, (2, 128))
    assert blame(Replayed([Boundary(signed, rounded)], None), BF16).place is None
    assert blame(Replayed([Boundary(10 * signed, rounded)], None), BF16).place == 0
