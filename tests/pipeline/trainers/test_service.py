"""A run's rules for its trainer, with a real coordinator and scripted workers."""

import json
import random

import numpy as np
import pytest

from tests.support.doubles import DIGITS
from tests.support.endpoint import unused_port
from tests.support.harness import Harness
from tests.support.rollouts import RolloutRun, rollout_config, version_at
from tests.support.runs import small_config, stored_rows
from tests.support.tiny_models import write_model
from tests.support.visitors import Visitor, asking
from tracemill import InputError
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.gateway.service import GatewayService
from tracemill.pipeline.contributors.protocol import Refused
from tracemill.pipeline.trace.packed_ids import unpack
from tracemill.pipeline.workers.protocol import Lease, Reload, VerifyResult
from tracemill.verifiers.verdict import Verdict

GUEST = "guest@0123456789abcdef"
ABOVE_USUAL, MARGINAL = 2.2, 3.0
"""Drifts of a trace of 32 tokens, which passes and just fails its audit."""


@pytest.fixture
def run(tmp_path):
    with RolloutRun(rollout_config(tmp_path)) as run:
        run.join("owner", capacity=16)
        yield run


def rows_of(run, place="traces"):
    run.parts.flush()
    return {row["trace_id"]: row for row in stored_rows(run.folder.path, place)}


def test_a_group_comes_back_whole_audited_and_graded_or_not_at_all(run):
    run.want("a", 0)
    assert run.work("owner") == [Reload(run.version)]
    leases = run.coordinator.jobs_for("owner")
    for stage in (lambda: run.answer("owner", leases[:3]), run.settle):
        stage()
        assert run.take("a") is None
    run.answer("owner", leases[3:])
    run.work("owner")
    assert run.take("a") is None
    run.grade()

    (group,), rows = run.take("a"), rows_of(run)
    assert len(group.rollouts) == len(rows) == 4 and not run.coordinator.done
    for rollout in group.rollouts:
        row = rows[rollout.trace_id]
        assert (row["audit"], row["model_revision"]) == ("passed", version_at())
        assert (row["input_ids"], row["score"]) == (group.input_ids, rollout.score)
        assert unpack(rollout.output_ids).tolist() == row["output_ids"]
        logprobs = np.frombuffer(rollout.logprobs, "<f4")
        assert logprobs == pytest.approx([-np.log(1.01)] * len(row["output_ids"]))
    run.orders.clear()
    run.take(ends_run=True)
    assert run.coordinator.done


def test_an_auditor_finishes_the_older_version_while_others_run_ahead(run):
    run.join("other", audits=False)
    run.want("old", 0)
    run.work("owner")
    old = run.coordinator.jobs_for("owner")
    run.step(1)
    run.want("new", 1, size=16)
    run.answer("owner", old[:1])
    assert run.work("other") == [Reload(version_at(1))]
    assert {job.version for job in run.work("other")} == {version_at(1)}
    assert not any(isinstance(job, Lease) for job in run.work("owner"))
    run.answer("owner", old[1:])
    run.settle()
    groups, rows = run.take("old", "new"), rows_of(run)
    for group, version in zip(groups, (version_at(), version_at(1)), strict=True):
        assert {rows[each.trace_id]["model_revision"] for each in group.rollouts} == {version}
    assert not rows_of(run, "rejected")


def test_a_group_from_too_old_a_version_is_not_returned(run):
    run.want("a", 0)
    run.settle()
    run.step(1)
    assert len(run.take("a")[0].rollouts) == 4
    run.step(1, 2)
    (group,) = run.take("a")
    assert group.too_old and not group.rollouts


def test_a_trainer_that_resumes_from_an_older_checkpoint_forks_the_versions(run):
    run.step(1)
    run.step(1, 2)
    run.want("lost", 0)
    run.work("owner")
    under_way, lost = run.coordinator.jobs_for("owner"), run.orders["lost"]
    run.want("queued", 1)
    run.name, run.orders = "second", {"lost": lost}
    run.step(1)
    run.want("a", 2)
    run.step(1, 3)
    run.want("b", 3)
    run.answer("owner", under_way)
    run.settle()

    old, a, b = run.take("lost", "a", "b")
    assert old.too_old and (a.version, b.version) == (version_at(1), version_at(1, 3))
    stored = [row["model_revision"] for row in rows_of(run).values()]
    assert sorted(stored) == sorted(4 * [version_at(1), version_at(1, 2), version_at(1, 3)])
    assert not run.ledger.total("open")
    run.name = "first"
    with pytest.raises(Refused, match="Another trainer"):
        run.take()


def test_a_restarted_run_audits_old_traces_by_their_version_and_fills_groups_anew(tmp_path):
    with RolloutRun(config := rollout_config(tmp_path)) as run:
        run.join("owner", capacity=2)
        run.join(GUEST, capacity=1, audits=False, cheats=True)
        run.want("a", 0, size=6)
        for name in ("owner", GUEST, "owner", GUEST):
            run.work(name)
    with RolloutRun(config) as run:
        run.join("owner", capacity=16)
        run.step(1)
        run.want("a", 0, size=6)
        run.settle()
        (group,), rows = run.take("a"), rows_of(run)
        assert {rows[each.trace_id]["model_revision"] for each in group.rollouts} == {run.version}
        assert [row["audit"] for row in rows.values()] == ["passed"] * 8
        assert len(rows_of(run, "rejected")) == 1 and not run.ledger.total("open")


def test_no_rollout_of_a_cheat_is_returned_and_an_honest_contributor_is_never_charged(tmp_path):
    cheat = "cheat@00000000000000aa"
    with RolloutRun(rollout_config(tmp_path)) as run:
        run.join(cheat, audits=False, cheats=True)
        run.join(GUEST, audits=False)
        run.join("owner")
        returned = []
        for step in range(1, 9):
            run.want(str(step), step % 6, size=12)
            if step > 1:
                returned += run.finished(str(step - 1))[0].rollouts
                del run.orders[str(step - 1)]
            run.step(*range(1, step + 1))
        rows, trust = rows_of(run), run.coordinator.audits[run.key].trust
        assert {rows[each.trace_id]["worker"] for each in returned} == {GUEST, "owner"}
        assert {row["audit"] for row in rows.values()} == {"passed"}
        assert trust[cheat].removed and trust[GUEST].audited > 20 and not trust[GUEST].failures


def test_a_ban_redoes_what_was_not_yet_returned_and_counts_what_was(run):
    run.join(GUEST, capacity=16, audits=False)
    run.leave("owner")
    run.join("owner", capacity=1)
    run.names.sort(key=lambda name: name == "owner")
    run.want("a", 0, size=12)
    run.want("b", 1)
    run.settle()
    (returned,), before = run.take("a"), rows_of(run)
    del run.orders["a"]
    run.take()
    run.coordinator.ban(GUEST, "a test")
    assert run.take("b") is None
    run.settle()
    (group,), rows = run.take("b"), rows_of(run)
    assert [rows[each.trace_id]["worker"] for each in group.rollouts] == ["owner"] * 4
    assert run.last.revoked == sum(before[e.trace_id]["worker"] == GUEST for e in returned.rollouts)
    assert run.last.revoked and not run.ledger.total("open")


def authors_of(run, groups):
    rows = rows_of(run)
    return [rows[each.trace_id]["worker"] for group in groups for each in group.rollouts]


def write(run, name, drifts):
    """Has a worker write a rollout with each of these drifts."""
    run.script = lambda _: [DIGITS[1]] * 31 + [2]
    while not (leases := [job for job in run.coordinator.jobs_for(name) if isinstance(job, Lease)]):
        run.answer(name, [Reload(run.coordinator.workers.by_name[name].reloading)])
    for lease, run.drifts[name] in zip(leases, drifts, strict=True):
        run.answer(name, [lease])
    run.drifts[name] = 0


@pytest.mark.parametrize(
    ("drifts", "returned"),
    [
        pytest.param([0] * 12, 12, id="honest"),
        pytest.param([0] * 11 + [ABOVE_USUAL], 12, id="honest with an outlier"),
        pytest.param([0] * 8, 0, id="new"),
        pytest.param([0, MARGINAL, MARGINAL, MARGINAL] * 3, 0, id="failing"),
        pytest.param([0] * 11 + [MARGINAL], 0, id="failing at last"),
        pytest.param([1.7] * 12, 0, id="drifting a little"),
        pytest.param([0] * 12 + [ABOVE_USUAL] * 8, 0, id="drifting at last"),
    ],
)
def test_the_owner_writes_again_what_a_doubted_contributor_wrote(run, drifts, returned):
    run.join(GUEST, capacity=999, audits=False)
    for task in range(len(drifts) // 4):
        run.want(str(task), task)
    write(run, GUEST, drifts)
    run.names.remove(GUEST)
    run.settle()
    standing = run.coordinator.audits[run.key].trust[GUEST]
    assert standing.failures == drifts.count(MARGINAL) and not standing.removed
    run.names.insert(0, GUEST)
    authors = authors_of(run, run.finished(*run.orders))
    assert (len(authors), authors.count(GUEST)) == (len(drifts), returned)
    assert standing.audited == len(drifts) and not run.ledger.total("open")


def test_two_workers_that_each_failed_a_slot_of_another_version_swap_them(run):
    run.want("old", 0)
    run.work("owner")
    first, *others = run.coordinator.jobs_for("owner")
    run.join("other", capacity=99, audits=False)
    run.step(1)
    run.want("new", 1)
    write(run, "other", [MARGINAL, 0, 0, 0])
    run.work("owner")
    run.drifts["owner"] = MARGINAL
    run.answer("owner", [first])
    run.drifts["owner"] = 0
    run.answer("owner", others)
    authors = authors_of(run, run.finished("old", "new"))
    assert authors == ["other", *["owner"] * 4, *["other"] * 3]


def test_a_restarted_run_loads_no_weights_before_its_trainer_names_them(tmp_path):
    with RolloutRun(config := rollout_config(tmp_path)) as run:
        run.want("never written", 0)
    with RolloutRun(config) as run:
        run.join("owner")
        assert run.work("owner") == []
        run.version = None
        run.take(ends_run=True)
        assert run.work("owner") == [] and run.coordinator.done


def test_a_restarted_run_audits_what_was_left_without_a_trainer(tmp_path):
    with RolloutRun(config := rollout_config(tmp_path)) as run:
        run.join("owner")
        run.want("a", 0)
        write(run, "owner", [0] * 4)
        run.step(1)
    with RolloutRun(config) as run:
        run.join("owner")
        run.settle()
        assert [row["audit"] for row in rows_of(run).values()] == ["passed"] * 4
        assert run.loaded == {"owner": version_at()}


def test_a_rollout_waits_while_its_worker_is_accused(run):
    run.want("a", 0)
    run.settle()
    standing = run.coordinator.audits[run.key].trust["owner"]
    standing.accused = True
    assert run.take("a") is None
    standing.acquit()
    assert run.take("a")


def test_a_rollout_that_could_not_be_graded_has_no_score(run):
    run.want("a", 0)
    for _ in range(3):
        run.work("owner")
    first, *others = run.coordinator.grading.take(9)
    fault = Verdict(None, "error", "the sandbox is down")
    run.coordinator.receive_verdicts([VerifyResult(first.trace, "1", fault, None, 0)])
    run.grade(others)
    scores = [(each.status, each.score) for each in run.take("a")[0].rollouts]
    assert len(scores) == 4 and [e for e in scores if e[1] is None] == [("error", None)]


def test_a_group_with_equal_scores_is_replaced_while_it_has_spares(run):
    digits = iter([2] * 4 + [1] * 4 + [1, 2, 1, 2] + [2] * 8)
    run.script = lambda _: [DIGITS[next(digits)], 2]
    run.want("mixed at last", 0, 1, 2, 3)
    run.settle()
    run.want("never mixed", 4, 5)
    run.settle()
    mixed, equal = run.take("mixed at last", "never mixed")
    assert (mixed.task, mixed.replaced) == (run.keys[2], 2)
    assert [each.score for each in mixed.rollouts] == [1, 0, 1, 0]
    assert (equal.task, [each.score for each in equal.rollouts]) == (run.keys[5], [0] * 4)


def test_a_group_that_cannot_be_generated_says_why(run):
    run.coordinator.leases[run.key].bisector.convicted[run.keys[0]] = "it crashes engines."
    run.want("failed", 0)
    run.want("replaced", 0, 1)
    run.coordinator.leases[run.key]._withdrawn[run.keys[2]] = "edited"
    run.want("withdrawn", 2)
    run.settle()
    failed, replaced = run.take("failed", "replaced")
    assert "withdrawn" in run.take("withdrawn")[0].failure
    assert (failed.failure, failed.rollouts) == ("it crashes engines.", [])
    assert (replaced.task, len(replaced.rollouts)) == (run.keys[1], 4)


@pytest.mark.parametrize("seed", range(3))
def test_whatever_befalls_the_workers_each_group_is_whole_and_of_its_version(run, seed):
    rng, held, returned = random.Random(seed), {}, []
    run.script = lambda _: [DIGITS[1]] * 31 + [2]
    for step in range(1, 7):
        run.want(str(step), *rng.choices(range(6), k=2))
        for turn in range(999):
            if step == 1 or (groups := run.take(str(step - 1))):
                break
            name = rng.choice(run.names)
            if rng.random() < 0.1 and name != "owner":
                run.leave(name, rng.choice([None, "a crash"]))
            elif rng.random() < 0.1:
                run.join(f"w{step}-{turn}", capacity=3, audits=rng.random() < 0.5)
            else:
                run.drifts[name] = MARGINAL * (rng.random() < 0.1)
                run.answer(name, held.pop(name, []))
                held[name] = run.coordinator.jobs_for(name)
            run.grade()
        returned += groups if step > 1 else []
        run.orders.pop(str(step - 1), None)
        run.step(*range(1, step + 1))
    rows = rows_of(run)
    for step, group in enumerate(returned):
        own = [rows[each.trace_id] for each in group.rollouts]
        assert [row["model_revision"] for row in own] == [version_at(*range(1, step + 1))] * 4
    assert len(returned) == 5
    assert all("mantissa" in row["audit_reason"] for row in rows_of(run, "rejected").values())


def test_calibration_uses_the_trainers_weights(tmp_path):
    with RolloutRun(rollout_config(tmp_path), calibrated=False) as run:
        run.join("owner")
        run.want("a", 0)
        run.work("owner")
        run.step(1)
        run.settle()
        assert run.take("a") and run.coordinator.audits[run.key].calibrator.calibration.fits


class Guest(Visitor):
    def send(self, request):
        if isinstance(request, messages.Declaring):
            request.reloads = True
        return super().send(request)


def test_a_contributor_gets_leases_only_once_it_has_fetched_their_weights(tmp_path):
    gateway = {"entry": "open", "port": unused_port()}
    config = rollout_config(tmp_path, gateway=gateway, rollouts={"share_weights": True})
    with RolloutRun(config) as run:
        run.join("owner", capacity=1)
        run.want("a", 0)
        run.service = GatewayService(config, run.coordinator, lambda: run.now)
        with pytest.raises(Refused, match="Upgrade tracemill"):
            Visitor(run, "old")
        guest = Guest(run, "new")
        for _ in range(2):
            granted = guest.send(asking(run.key))
            assert (granted.reload, granted.leases) == (run.version, [])
        piece = guest.send(messages.Fetching(have=None, want=run.version, offset=0))
        assert piece.is_snapshot and piece.version == run.version
        assert {lease.version for lease in guest.lease(version=run.version)} == {run.version}
        with pytest.raises(Refused, match="no such weights"):
            guest.send(messages.Fetching(have=None, want=version_at(9), offset=0))
        run.service._shares_weights = False
        with pytest.raises(Refused, match="no such weights"):
            guest.send(messages.Fetching(have=None, want=run.version, offset=0))


@pytest.mark.parametrize("leaves", [False, True])
def test_a_contributor_that_never_delivers_holds_up_few_batches_and_not_for_long(tmp_path, leaves):
    gateway = {"entry": "open", "port": unused_port()}
    config = rollout_config(tmp_path, gateway=gateway, rollouts={"share_weights": True})
    with RolloutRun(config) as run:
        run.join("owner")
        run.service = GatewayService(config, run.coordinator, lambda: run.now)
        guest, waits = Guest(run, "idle"), []
        owner = run.coordinator.workers.by_name["owner"]
        owner._recent_seconds, owner._recent_steps = 10, 100
        for batch in map(str, range(12)):
            run.want(batch, 0, size=8)
            began, held = run.now, [each.id for each in guest.lease(version=run.version)]
            while not run.finished(batch):
                run.now += 10
                guest.lease(version=run.version, held=held, steps=100)
                if leaves:
                    guest.send(messages.Leaving())
                run.coordinator.tick()
                run.service.tick()
            waits.append(run.now - began)
            del run.orders[batch]
            run.now += 50
    # The owner would take 4 s for 40 tokens. The pauses last 1, 4 and 16 minutes.
    assert [at for at, wait in enumerate(waits) if wait] == [0, 2, 7]
    assert max(waits) == (10 if leaves else 50)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"gateway": {}}, "share_weights: true"),
        ({"audit__rate": 0.5}, "all audited"),
        ({"audit__proofs": False}, "all audited"),
        ({"samples": 2}, "as the trainer asks"),
        ({"sampling__temperature": 0}, "temperature above 0"),
        ({"sampling__presence_penalty": 1}, "no min_p or penalty"),
        ({"tasks__answers": "vote"}, "gold answer"),
        ({"models": [{"name": "a/b"}, {"name": "c/d"}]}, "one model"),
        ({"models__0__quantization": "fp8"}, "Remove quantization"),
        ({"models__0__workers": {"nodes": 2, "gpus": 1}}, "on one node"),
        ({"tasks__tools": "python"}, "single turns"),
    ],
)
def test_settings_that_rollouts_rule_out_are_refused(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        RolloutRun(rollout_config(tmp_path, **changes))


@pytest.mark.slow
def test_a_quantised_checkpoint_is_refused(tmp_path):
    config = write_model(tmp_path / "model") / "config.json"
    method = {"quantization_config": {"quant_method": "fp8"}}
    config.write_text(json.dumps(json.loads(config.read_text()) | method))
    with pytest.raises(InputError, match="is quantised"):
        RolloutRun(rollout_config(tmp_path, models__0__name=str(config.parent)))


def test_a_worker_is_never_spread_over_nodes(run):
    assert [group.nodes for group in run.models[0].settings.workers] == [1]


def test_an_ordinary_run_cannot_become_one_of_rollouts(tmp_path):
    with Harness(small_config(tmp_path, 6, samples=1)) as run:
        run.finish()
    with pytest.raises(InputError, match="contradict"):
        RolloutRun(rollout_config(tmp_path))
