import json
import random
from collections import Counter
from dataclasses import replace

import pytest

from tests.support.groups import TINY, GroupPool, Member
from tests.support.models import LARGE, SMALL, resolved
from tests.support.runs import stored_rows
from tests.support.visitors import pool_config, written
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.gateway.layer_split import Machine, split_layers
from tracemill.pipeline.contributors.gateway.service import offer_of
from tracemill.pipeline.contributors.gateway.sharing import solves_more_shared
from tracemill.pipeline.contributors.join.pick_model import JoinOptions
from tracemill.pipeline.contributors.join.pick_share import choose_work
from tracemill.pipeline.contributors.relay.messages import Computed, Ending
from tracemill.pipeline.coordinator.status import status_of
from tracemill.pipeline.models.layer_sizes import LayerSizes
from tracemill.pipeline.release.credit import credit_in
from tracemill.pipeline.release.snapshot import snapshot
from tracemill.pipeline.results.run import open_run
from tracemill.pipeline.store.kept_frames import frames_folder
from tracemill.pipeline.store.registry import Order
from tracemill.pipeline.workers.specs import Node
from tracemill.tasks.errors import InputError


def pair(pool):
    return pool.seat(Member(pool, "ada", 2), Member(pool, "bo", 4))


def test_a_group_is_one_worker_whose_stages_share_its_credit_by_layers(config, capsys):
    with GroupPool(config) as pool:
        ada, bo = members = pair(pool)
        assert pool.write(members) == ["stored"] * 4
        pool.audit()
        pool.parts.flush()
        rows, credit = stored_rows(config.out), credit_in(pool.folder)
        tokens = sum(len(row["output_ids"]) for row in rows)
        shares = {ada.worker: tokens // 3, bo.worker: tokens - tokens // 3}
        assert (credit.tokens, credit.traces) == (shares, dict.fromkeys(shares, 4))
        assert {m.worker: m.send(m.offer).account.tokens for m in members} == shares
        status = status_of(pool.coordinator, "running")
        pool.folder.write_text(pool.folder.status, status.model_dump_json())
        assert main(["status", config.out]) == 0
        assert f"{bo.worker} layers 2-5" in " ".join(capsys.readouterr().out.split())
        assert not pool.replays
    assert {row["audit"] for row in rows} == {"passed"}
    assert rows[0]["stages"] == [
        {"contributor": ada.worker, "first_layer": 0, "last_layer": 1},
        {"contributor": bo.worker, "first_layer": 2, "last_layer": 5},
    ]
    overview = open_run(config.out)._repr_html_()
    assert f"{ada.worker}: layers 0-1, {tokens // 3} tokens" in overview
    assert "group of ada and bo" in overview
    assert main(["contributors", config.out, "--json"]) == 0
    listed = json.loads(capsys.readouterr().out)["contributors"]
    assert {row["worker"]: row["tokens"] for row in listed} == shares


def test_a_ban_in_a_stopped_run_revokes_the_traces_of_its_groups(config):
    with GroupPool(config) as pool:
        ada, _ = members = pair(pool)
        pool.write(members, 2)
        pool.audit()
        pool.parts.flush()
    pool.registry.place(Order(action="ban", key=ada.key))
    with snapshot([pool.folder]) as (run,):
        assert len(set(run.revoking)) == 2
    assert main(["contributors", config.out, "--ban", "ada"]) == 0
    assert (len(stored_rows(config.out)), len(stored_rows(config.out, "rejected"))) == (0, 2)


def test_only_the_leader_of_a_ready_group_gets_its_leases_or_fills_them(config):
    with GroupPool(config) as pool:
        ada, bo = members = pair(pool)
        assert bo.lease(group=bo.seat.group) == []
        leases = pool.lease(members)
        assert ada.lease(group=ada.seat.group) == []
        sending = messages.Submitting(traces=[written(leases[0])])
        assert ada.send(sending).outcomes == ["no_lease"]
        assert bo.seat.ticket not in ada.seat.model_dump_json()
        pool.coordinator.ban(ada.worker, "a test")
        assert bo.send(sending).outcomes == ["no_lease"]


@pytest.mark.parametrize("how", ["leaves", "hangs", "stops asking"])
def test_when_a_stage_goes_the_leases_return_and_the_rest_keep_their_layers(config, how):
    with GroupPool(config) as pool:
        ada, bo = members = pair(pool)
        leases = pool.lease(members)
        if how == "leaves":
            ada.send(messages.Leaving())
        elif how == "hangs":
            pool.relay.end(ada.seat.group, Ending(ada.seat.group, "it hangs", absent=0))
        else:
            pool.seat(bo, wait=61)
        assert bo.ask() is None and pool.coordinator.workers.leases(pool.key) == 0
        members = pool.seat(bo, Member(pool, "cy", 5))
        assert members[1] is bo and bo.seat.holds == bo.offer.holds
        assert {each.seed for each in pool.lease(members)} == {each.seed for each in leases}
        assert not pool.strikes()


def test_after_a_restart_stages_get_the_layers_that_they_have_loaded(config):
    with GroupPool(config) as pool:
        members = [Member(pool, name, 4) for name in ("ada", "bo", "cy", "dee")]
        for member, layers in zip(
            members, [range(2), range(3), range(3, 6), range(2, 6)], strict=True
        ):
            member.offer.holds = messages.Holding.of(pool.key, layers)
        assert not pool.seat(*members[:2])
        assert len(pool.seat(*members, wait=5)) == 4
        assert all(member.seat.holds == member.offer.holds for member in members)
        for member in members[2:]:
            member.send(messages.Leaving())
        assert not pool.seat(*members[:2]) and pool.seat(*members[:2], wait=20)


def test_one_who_keeps_breaking_groups_waits_ever_longer(config):
    with GroupPool(config) as pool:
        ada, _ = members = pair(pool)
        for rest in (1, 4, 16):
            ada.send(messages.Leaving())
            assert not pool.seat(*members, wait=rest - 0.5)
            assert pool.seat(*members, wait=0.5)


def test_lapses_beside_one_neighbour_keep_a_stage_from_that_one_only(config):
    with GroupPool(config) as pool:
        ada, _ = members = pair(pool)
        for wait in (3600,) * 7 + (1,):
            pool.relay.end(ada.seat.group, Ending(ada.seat.group, "it hangs", absent=0))
            pool.service.tick()
            assert bool(pool.seat(*members, wait=wait)) == (wait > 1)
        assert ada in pool.seat(ada, Member(pool, "cy", 4), wait=5)


def test_old_strikes_delay_nobody_and_shared_ones_only_for_minutes(config):
    with GroupPool(config) as pool:
        ada, bo, cy = (Member(pool, name, 3) for name in ("ada", "bo", "cy"))
        ada.entry.strikes = 9
        assert pool.seat(ada, bo)
        bo.send(messages.Leaving())
        assert pool.seat(ada, cy)
        pool.relay.end(ada.seat.group, Ending(ada.seat.group, "a complaint", suspects=[0, 1]))
        assert not pool.seat(ada, bo) and not pool.seat(ada, bo, wait=299)
        assert pool.seat(ada, bo, wait=1)


@pytest.mark.parametrize("how", ["never asks", "asks for none", "keeps a trace", "crawls"])
def test_a_leader_cannot_hold_its_stages_idle(config, how):
    with GroupPool(config) as pool:
        ada, bo = members = pair(pool)
        for member in members:
            member.load()
        group, began = ada.seat.group, pool.now
        if how == "keeps a trace":
            (lease,) = pool.lease(members, 1)
            pool.relay._news.append(Computed(group, lease.id, b""))
        while (seat := ada.ask()) and seat.group == group:
            if how != "never asks":
                bo.lease(0 if how == "asks for none" else 4, group=group, steps=1)
            pool.seat(*members, wait=20)
            most = config.cluster.lease_seconds + 30 if how == "crawls" else 100
            assert pool.now - began <= most
        assert pool.now - began > 60 and not pool.strikes()
        assert ada in pool.seat(ada, Member(pool, "cy", 4), wait=5)


def test_a_group_that_is_given_no_work_waits_for_some(config, monkeypatch):
    with GroupPool(config) as pool:
        monkeypatch.setattr(pool.coordinator, "_may_lease", lambda: False)
        ada, _ = members = pair(pool)
        group = ada.seat.group
        for _ in range(40):
            assert pool.lease(members) == []
            pool.seat(*members, wait=30)
        assert ada.seat.group == group


@pytest.mark.parametrize("layers", [0, 1])
def test_a_crowd_that_can_form_no_group_keeps_no_others_from_one(config, tmp_path, layers):
    config = pool_config(tmp_path, models=[{"name": TINY}], gateway={"keys_per_hour": 100})
    with GroupPool(config) as pool:
        crowd = [Member(pool, f"idle{n}", 0) for n in range(64)]
        for each in crowd:
            each.offer.weight_bytes = 2 * layers * pool.models[0].layer_sizes.layer_bytes
            each.offer.holds = messages.Holding.of(pool.key, range(1))
        ada, bo = Member(pool, "ada", 2), Member(pool, "bo", 4)
        ada.entry.strikes = 1
        assert pool.seat(*crowd, ada, bo) == [ada, bo]


def test_the_owner_is_told_if_no_stage_reaches_the_relay(config, caplog):
    with GroupPool(config) as pool:
        pool.relay.is_reached = False
        ada, _ = members = pair(pool)
        for _ in range(3):
            ada.offer.left = ada.seat.group
            ada.ask()
            assert pool.seat(*members, wait=20)
    assert caplog.text.count("no stage has reached the relay") == 1


def test_stages_that_were_parted_meet_others_and_each_other_after_a_pardon(config):
    with GroupPool(config) as pool:
        ada, bo = members = pair(pool)
        pool.relay.end(ada.seat.group, Ending(ada.seat.group, "a complaint", suspects=[0, 1]))
        assert not pool.seat(*members) and not pool.seat(*members, wait=100)
        cy = Member(pool, "cy", 4)
        assert set(pool.seat(ada, bo, cy)) == {bo, cy}
        cy.send(messages.Leaving())
        pool.registry.place(Order(action="pardon", key=ada.key))
        assert pool.seat(*members, wait=2) and pool.strikes() == {"bo": 1}


def test_frames_are_kept_until_their_traces_are_settled(config, monkeypatch):
    monkeypatch.setattr("tracemill.pipeline.store.kept_frames._FILE_BYTES", 1000)
    with GroupPool(config) as pool:

        def kept():
            pool.service.tick()
            return sum(f.stat().st_size for f in frames_folder(pool.folder.path).rglob("*.frames"))

        pool.write(pair(pool), 2)
        assert kept() > 50_000
        pool.service.groups._sweeper._most_bytes = 20_000
        assert 0 < kept() < 21_000
        pool.audit()
        assert kept() < 1000


def test_a_split_covers_the_model_within_each_machines_memory():
    for seed in range(500):
        check_split(random.Random(seed))


def check_split(rng):
    sizes = LayerSizes(rng.randint(4, 40), 8, 10, rng.randint(1, 60), rng.choice([0, 2]))
    machines = [
        Machine(rng.randint(50, 300), rng.uniform(1, 5), rng.choice([None, None, range(3)]))
        for _ in range(rng.randint(2, 4))
    ]
    if split := split_layers(machines, sizes):
        assert sorted(n for layers in split for n in layers) == list(range(sizes.layers))
        assert all(sizes.bytes_of(a) <= m.room for a, m in zip(split, machines, strict=True))
        assert min(layers.stop for layers in split) > sizes.dense_layers
    else:
        slack = sum(m.room for m in machines) - sizes.bytes_of(range(sizes.layers))
        is_tight = slack < 10 * len(machines) or len(machines) + sizes.dense_layers > sizes.layers
        assert is_tight or sorted(m.room for m in machines)[-2] < sizes.embedding_bytes + 30


def test_a_faster_machine_gets_more_layers_as_far_as_it_has_room():
    sizes = LayerSizes(30, 8, 10, 0)
    assert split_layers([Machine(290, 1), Machine(280, 2)], sizes) == [range(20, 30), range(20)]
    assert split_layers([Machine(290, 1), Machine(120, 2)], sizes) == [range(12, 30), range(12)]


def test_a_model_that_fits_is_preferred_unless_sharing_solves_more():
    small, large = models = [resolved(name) for name in (SMALL, LARGE)]
    offers, node = [offer_of(model, []) for model in models], Node("n", 2, memory_bytes=8e9)

    def chosen(gb):
        alone, shared = choose_work(offers, node, JoinOptions(memory_gb=gb))
        return alone and alone.model.label, [each.model.label for each in shared]

    assert [chosen(None), chosen(1)] == [(LARGE, []), (SMALL, [])]
    assert chosen(0.4) == (None, [SMALL, LARGE])
    with pytest.raises(InputError, match="over --memory-gb"):
        chosen(0.001)
    offers[1].shared_beats.append(small.key)
    assert [chosen(None), chosen(1)] == [(LARGE, []), (SMALL, [LARGE])]

    def beats(correct_of_small, correct_of_large):
        counts = {
            model.key: Counter({"status:correct": n, "status:incorrect": 200 - n, "tokens": 10**5})
            for model, n in ((small, correct_of_small), (large, correct_of_large))
        }
        return solves_more_shared(large, small, counts)

    assert [beats(20, 200), beats(0, 100), beats(0, 0)] == [False, True, False]
    quantised = replace(small, settings=small.settings.model_copy(update={"quantization": "fp8"}))
    assert not offer_of(quantised, []).shared
