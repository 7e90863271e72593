import json
import random

import pytest

from tests.support.models import SMALL
from tests.support.runs import all_slots, slots_of, stored_rows
from tests.support.visitors import Pool, Visitor, asking, pool_config, written
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.protocol import Refused
from tracemill.pipeline.store.parts.write import PartWriter
from tracemill.pipeline.store.registry import Order
from tracemill.tasks.errors import InputError

MARGINAL = 8
"""A drift that fails a trace, and is not gross."""


def rows_of(pool, visitor, place="traces"):
    pool.parts.flush()
    return [row for row in stored_rows(pool.config.out, place) if row["worker"] == visitor.worker]


def listed(capsys, run, *words):
    capsys.readouterr()
    assert main(["contributors", str(run), "--json", *words]) == 0
    return {row["name"]: row for row in json.loads(capsys.readouterr().out)["contributors"]}


def test_a_newcomer_is_always_audited_and_then_less_down_to_the_floor(tmp_path):
    with Pool(pool_config(tmp_path, 160, audit__rate=0)) as pool:
        ada = Visitor(pool, "ada")
        ada.work(10)
        assert [row["audit"] for row in rows_of(pool, ada)] == ["passed"] * 10
        ada.work(300)
        audits = [row["audit"] for row in rows_of(pool, ada)]
        assert 3 <= audits[-150:].count("passed") <= 45
        account = ada.send(asking(pool.key, 0)).account
        assert account.tokens == sum(len(row["output_ids"]) for row in rows_of(pool, ada))


def test_a_trusted_cheat_is_banned_for_good_and_loses_every_trace(tmp_path, capsys):
    config = pool_config(tmp_path, 100)
    with Pool(config) as pool:
        ada, eve = Visitor(pool, "ada"), Visitor(pool, "eve")
        ada.work(5)
        eve.work(40)
        pool.parts.flush()
        with pytest.raises(Refused, match="banned for a gross failure") as refusal:
            eve.work(150, weights=1)
        assert "limit" not in refusal.value.reason
        pool.finish()
        assert (rows_of(pool, eve), len(rows_of(pool, ada))) == ([], 5)
    assert slots_of(stored_rows(config.out)) == all_slots(100)
    assert listed(capsys, config.out)["eve"]["tokens"] == 0
    (tmp_path / "run" / "ledger.sqlite").unlink()
    with Pool(config) as eve.pool, pytest.raises(Refused, match="banned"):
        eve.lease()


def test_one_failure_has_all_of_its_vouched_traces_audited(tmp_path):
    with Pool(pool_config(tmp_path, 200), digits=39) as pool:
        eve = Visitor(pool, "eve")
        eve.work(40)
        assert "vouched" in {row["audit"] for row in rows_of(pool, eve)}
        while not rows_of(pool, eve, "rejected"):
            eve.work(1, drift=MARGINAL)
        pool.finish()
        assert {row["audit"] for row in rows_of(pool, eve)} <= {"passed"}
        assert all(row["audit_drift"]["trace_mantissa"] == 0 for row in rows_of(pool, eve))
    assert slots_of(stored_rows(tmp_path / "run")) == all_slots(200)


@pytest.mark.parametrize("how", ["says so", "vanishes", "the run ends", "and the gateway restarts"])
def test_a_cheat_on_its_last_traces_is_caught_as_it_leaves(tmp_path, monkeypatch, how):
    config = pool_config(tmp_path, 12)
    with Pool(config) as pool:
        eve = Visitor(pool, "eve")
        eve.work(12)
        with monkeypatch.context() as patch:
            patch.setattr("tracemill.pipeline.audit.audits.picked_for_audit", lambda *_: False)
            eve.work(2, weights=1)
        assert len(rows_of(pool, eve)) == 14
        if how == "vanishes":
            pool.now += 601
            pool.service.tick()
        elif how != "the run ends":
            eve.send(messages.Leaving())
        if how != "and the gateway restarts":
            pool.finish() if how == "the run ends" else pool.audit()
            assert rows_of(pool, eve) == []
    with Pool(config) as pool:
        pool.finish()
        assert rows_of(pool, eve) == []
    assert slots_of(stored_rows(config.out)) == all_slots(12)


@pytest.mark.parametrize("settings", [{}, {"samples": None, "goal": {"attempts": 2}}])
def test_leases_and_standing_outlive_a_restart(tmp_path, settings):
    config = pool_config(tmp_path, 40, **settings)
    with Pool(config) as pool:
        ada = Visitor(pool, "ada")
        ada.work(6)
        leases = ada.lease(8)
        assert len(leases) > 4
    with Pool(config) as ada.pool:
        pool = ada.pool
        assert not {job.seed for job in pool.work("owner")} & {lease.seed for lease in leases}
        assert ada.lease(8, held=[lease.id for lease in leases[1:]])[0] == leases[0]
        assert set(ada.submit(leases)) == {"stored"}
        assert set(ada.submit(leases)) == {"no_lease"}
        assert pool.coordinator.audits[pool.key].trust[ada.worker].streak == 6
        ada.send(messages.Leaving())
        pool.finish()
        assert len(rows_of(pool, ada)) == 6 + len(leases)


def test_nobody_can_submit_on_anothers_lease_or_past_its_budget(tmp_path):
    with Pool(pool_config(tmp_path)) as pool:
        ada, eve = Visitor(pool, "ada"), Visitor(pool, "eve")
        (lease,), _ = ada.lease(1), eve.lease(1)
        assert eve.submit([lease]) == ["no_lease"]
        long = written(lease).model_copy(update={"output_ids": [33] * 41})
        assert ada.send(messages.Submitting(traces=[long])).outcomes == ["too_long"]
        assert ada.submit([lease, lease]) == ["stored", "no_lease"]


def test_hoarding_is_limited_and_shown_and_buys_no_new_seeds(tmp_path, capsys):
    with Pool(pool_config(tmp_path, 100)) as pool:
        eve = Visitor(pool, "eve")
        first = eve.lease(500)
        assert len(first) == 4
        eve.submit(first)
        assert eve.lease(500) == []  # until those are audited
        pool.audit()
        eve.work(16)
        hoard = eve.lease(500)
        assert 8 < len(hoard) <= 24
        for _ in range(7):
            pool.now += 100
            assert eve.lease(0, held=[each.id for each in hoard], steps=10**6) == []
            pool.service.tick()
        assert set(eve.submit(hoard)) == {"no_lease"}
        again = eve.lease(500)
        assert len(again) < len(hoard) * 0.6
        assert not {each.seed for each in again} & {each.seed for each in hoard}
        assert {each.seed for each in hoard} <= {job.seed for job in pool.work("owner")}
    assert listed(capsys, tmp_path / "run")["eve"]["dropped"] == len(hoard)


def test_fresh_keys_cannot_have_a_task_set_aside_and_run_out(tmp_path):
    with Pool(pool_config(tmp_path, 1, {"keys_per_hour": 12})) as pool:
        for _ in range(12):
            eve = Visitor(pool, "eve")
            eve.submit(eve.lease(), weights=1)
            pool.audit()
        with pytest.raises(Refused, match="new keys an hour"):
            Visitor(pool, "eve")
        Visitor(pool, "ada", address="127.0.0.2")
        assert pool.finish().set_aside == 0
    assert slots_of(stored_rows(tmp_path / "run")) == all_slots(1)


def test_entry_is_by_invitation_unless_the_owner_says_otherwise(tmp_path, capsys):
    with Pool(pool_config(tmp_path, gateway={"entry": "invitation"})) as pool:
        for wrong in (None, "", "guess"):
            with pytest.raises(Refused, match="needs a valid invitation"):
                Visitor(pool, "eve", invitation=wrong)
        Visitor(pool, "ada", invitation=pool.registry.invitations.read_text().strip())
        assert main(["contributors", pool.config.out, "--invite"]) == 0
        Visitor(pool, "bo", invitation=(token := capsys.readouterr().out.strip()))
        assert pool.registry.invitations.stat().st_mode & 0o077 == 0
    assert token not in (tmp_path / "run" / "contributors.json").read_text()


def test_the_owner_bans_and_pardons_whether_or_not_the_run_is_going(tmp_path, capsys):
    config = pool_config(tmp_path)
    with Pool(config) as pool:
        ada = Visitor(pool, "ada")
        ada.work(3)
        pool.parts.flush()
    assert listed(capsys, config.out, "--ban", "ada")["ada"]["rejected"] == 3
    assert stored_rows(config.out) == []
    assert main(["contributors", config.out, "--ban", "nobody"]) == 2
    assert listed(capsys, config.out, "--pardon", ada.worker)["ada"]["banned"] is None
    with Pool(config) as ada.pool:
        for action in ("ban", "pardon"):
            ada.pool.registry.place(Order(action=action, key=ada.key))
            ada.pool.service.tick()
            if action == "ban":
                with pytest.raises(Refused, match="decision of the run's owner"):
                    ada.lease()
        ada.work(2)
        ada.pool.finish()
        assert len(rows_of(ada.pool, ada)) == 2
    assert slots_of(stored_rows(config.out)) == all_slots(10)


def test_only_what_the_owner_can_audit_is_offered(tmp_path):
    endpoint = {"name": "r1", "endpoint": {"url": "http://127.0.0.1:1/v1"}}
    models = [{"name": SMALL}, {"name": SMALL, "quantization": "fp8"}, endpoint]
    with Pool(pool_config(tmp_path, models=models)) as pool:
        ada = Visitor(pool, "ada")
        offer = ada.send(messages.Joining(name="ada"))
        assert [(each.id, each.dtype) for each in offer.models] == [(pool.key, "float32")]
        assert offer.more_to_come
        assert ada.send(asking(pool.models[1].key)).leases == []
        for refused in (asking(pool.models[2].key), asking(pool.key, dtype="bfloat16")):
            with pytest.raises(Refused):
                ada.send(refused)
        ada.lease(accelerator="An Odd Card")
        assert not pool.coordinator.audits[pool.key].calibrator.active
    with pytest.raises(InputError, match="must be audited"):
        pool_config(tmp_path, audit__proofs=False)


@pytest.mark.parametrize("seed", range(3))
def test_whatever_contributors_do_each_slot_ends_with_one_honest_trace(tmp_path, seed):
    rng, config, visitors = random.Random(seed), pool_config(tmp_path, 40), {}
    for life in range(3):
        with Pool(config) as pool:
            for name in ("ada", "bo", "eve"):
                visitors.setdefault(name, [Visitor(pool, name), []])[0].pool = pool
            for _ in range(40):
                name = rng.choice(list(visitors))
                visitor, held = visitors[name]
                try:
                    held += visitor.lease(rng.randint(0, 6), held=[each.id for each in held])
                    done = [held.pop() for _ in range(rng.randint(0, len(held)))]
                    visitor.submit(done, weights=int(name == "eve" and life > 0))
                    if rng.random() < 0.1:
                        visitor.send(messages.Leaving())
                except Refused:
                    assert name == "eve"
                pool.now += rng.choice([1, 1, 1, 400])
                rng.choice([pool.audit, pool.parts.flush, pool.service.tick])()
            if life == 2:
                pool.now += 1000
                pool.service.tick()
                pool.finish()
    rows = stored_rows(config.out)
    assert slots_of(rows) == all_slots(40)
    assert not any(row["worker"].startswith("eve@") for row in rows)


def test_any_name_that_is_let_in_is_a_contributors(tmp_path):
    with Pool(pool_config(tmp_path)) as pool:
        Visitor(pool, "\U0002ebf0a").work(1)  # a letter that is newer than Python's tables


def test_the_end_of_the_only_model_is_not_told_as_a_change_of_model(tmp_path):
    with Pool(pool_config(tmp_path, 1)) as pool:
        ada = Visitor(pool, "ada")
        ada.work(1)
        ada.submit(ada.lease())
        pool.work("owner")
        assert ada.send(asking(pool.key)).state == "running"
        pool.service.close()
        assert pool.service.untold == {ada.worker}
        assert ada.send(asking(pool.key)).state == "finished"


def test_a_ban_reaches_traces_that_a_crash_left_on_their_way_to_a_part(
    tmp_path, monkeypatch, capsys
):
    config = pool_config(tmp_path, 2)
    with Pool(config) as pool, monkeypatch.context() as patch:
        Visitor(pool, "eve").work(2)
        patch.setattr(PartWriter, "_write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            pool.parts.flush()
    listed(capsys, config.out, "--ban", "eve")
    with Pool(config) as pool:
        pool.finish()
    assert [row["worker"] for row in stored_rows(config.out)] == ["owner"] * 4


def test_a_release_leaves_out_a_key_whose_ban_has_yet_to_be_carried_out(tmp_path):
    with Pool(pool_config(tmp_path, 2)) as pool:
        (eve := Visitor(pool, "eve")).work(2)
        pool.finish()
        pool.registry.place(Order(action="ban", key=eve.key))
    assert main(["release", pool.config.out, "--out", str(tmp_path / "release")]) == 0
    assert [row["worker"] for row in stored_rows(tmp_path / "release")] == ["owner"] * 2


def test_nothing_is_built_on_a_strangers_trace_before_it_is_audited(tmp_path, monkeypatch):
    with Pool(pool_config(tmp_path, 20), digits=50) as pool, monkeypatch.context() as patch:
        (eve := Visitor(pool, "eve")).work(10)
        patch.setattr("tracemill.pipeline.audit.audits.picked_for_audit", lambda *_: False)
        eve.work(1, weights=1)
        eve.work(11)
        pool.parts.flush()
    for _ in range(2):
        with Pool(pool_config(tmp_path, 20, sampling__max_tokens=200), digits=50) as pool:
            pool.finish()
            assert pool.registry.of_worker(eve.worker).banned
    rows = stored_rows(tmp_path / "run")
    assert slots_of(rows) == all_slots(20)
    assert sum(row["segments"][0]["worker"] == eve.worker for row in rows) <= 10


def test_a_model_is_offered_only_to_contributors_that_declare_its_sampling_keys(tmp_path):
    models = [{"name": SMALL, "sampling": {"min_p": 0}}]
    models.append({"name": SMALL, "label": "new", "sampling": {"presence_penalty": 1.5}})
    with Pool(pool_config(tmp_path, models=models)) as pool:
        pool.join("second", model=1)
        pool.service.tick()
        ada, (plain, new) = Visitor(pool, "ada"), (model.key for model in pool.models)
        declared = {"sampling_keys": ["presence_penalty"]}
        assert [each.id for each in ada.send(messages.Joining(name="ada")).models] == [plain]
        assert len(ada.send(messages.Joining(name="ada", **declared)).models) == 2
        with pytest.raises(Refused, match="not on offer"):
            ada.send(asking(new))
        assert ada.send(asking(new, **declared)).leases[0].presence_penalty == 1.5


def test_a_contributor_that_can_run_no_model_is_told_to_upgrade(tmp_path):
    with (
        Pool(pool_config(tmp_path, sampling__min_p=0.1)) as pool,
        pytest.raises(Refused, match=r"samples with min_p\. Upgrade"),
    ):
        Visitor(pool, "ada")


def test_a_contributors_progress_is_its_tokens_and_else_its_steps(tmp_path):
    with Pool(pool_config(tmp_path, 100)) as pool:
        ada = Visitor(pool, "ada")
        *leases, last = ada.lease(3)
        held = pool.coordinator.workers.by_name[ada.worker].leases
        ada.lease(0, steps=10)
        assert [held[each.id].progress for each in leases] == [10, 10]
        ada.lease(0, written={leases[0].id: 30})
        ada.submit([last])
        assert [held[each.id].progress for each in leases] == [30, 0]
