import json
import os
from collections import Counter

import datasets
import pytest

from tests.support.harness import Harness
from tests.support.models import SMALL
from tests.support.runs import all_slots, slots_of, small_config, stored_rows
from tracemill.pipeline.workers.protocol import Lease, Report, Submission
from tracemill.pipeline.workers.state import WorkerState

HONEST, EIGHT_BIT, MARGINAL = 1.3, 2.1, 4.5


def long_traces(tmp_path, tasks=40, **settings):
    config = small_config(tmp_path, tasks=tasks, sampling__max_tokens=100, **settings)
    return Harness(config, digits=95)


def removals(harness):
    path = harness.folder.removed
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def rejected(harness):
    return stored_rows(harness.folder.path, "rejected")


def rounds(harness, count):
    for _ in range(count):
        for name in harness.names:
            harness.work(name)
        harness.grade()


@pytest.mark.parametrize("rate", [1.0, 0.05])
def test_a_gross_cheat_is_removed_and_its_slots_are_leased_again(tmp_path, rate):
    with Harness(small_config(tmp_path, tasks=40, audit__rate=rate)) as harness:
        harness.join("cheat", audits=False, cheats=True)
        harness.join("honest")
        summary = harness.finish()
    kept = stored_rows(harness.folder.path)
    assert slots_of(kept) == all_slots(40)
    assert {row["worker"] for row in kept} == {"honest"}
    assert {(row["worker"], row["score"]) for row in rejected(harness)} == {("cheat", None)}
    assert len(rejected(harness)) == summary.rejected == 4
    assert {row["seed"] for row in rejected(harness)} <= {row["seed"] for row in kept}
    (removal,) = removals(harness)
    assert removal["reason"].startswith("a gross failure, confirmed by honest")


def test_a_rare_marginal_failure_rejects_only_that_trace(tmp_path):
    with long_traces(tmp_path, tasks=60) as harness:
        harness.join("unlucky", capacity=1, audits=False)
        harness.join("auditor", capacity=1)
        for number in range(100):
            harness.drifts["unlucky"] = MARGINAL if number % 12 == 0 else HONEST
            rounds(harness, 1)
        harness.finish()
    assert Counter(row["audit"] for row in rejected(harness)) == {"failed": 9}
    assert removals(harness) == []


def test_repeated_marginal_failures_remove_a_worker(tmp_path):
    with long_traces(tmp_path, samples=1) as harness:
        harness.join("cheat", capacity=1, audits=False, drift=MARGINAL)
        harness.join("auditor", capacity=1)
        harness.finish()
    assert removals(harness)[0]["reason"].startswith("repeated failures")
    assert 4 <= len({row["problem_id"] for row in rejected(harness)}) <= 8


def test_steady_drift_removes_a_worker_within_ten_traces_and_revokes_those_that_passed(tmp_path):
    with long_traces(tmp_path, audit__rate=0.1, store__part_mb=0.001) as harness:
        harness.join("8-bit", capacity=1, audits=False, drift=EIGHT_BIT)
        harness.join("honest", capacity=1, audits=False, drift=HONEST)
        harness.join("auditor", capacity=2, drift=HONEST)
        summary = harness.finish()
    assert [(each["worker"], each["reason"][:12]) for each in removals(harness)] == [
        ("8-bit", "steady drift")
    ]
    assert {(row["worker"], row["audit"]) for row in rejected(harness)} == {("8-bit", "revoked")}
    assert len(rejected(harness)) == summary.rejected <= 10
    kept = stored_rows(harness.folder.path)
    assert slots_of(kept) == all_slots(40)
    assert "8-bit" not in {row["worker"] for row in kept}
    assert sum(summary.statuses.values()) == len(kept)


@pytest.mark.parametrize("drift", [1.9, MARGINAL])
@pytest.mark.parametrize("names", ["ab", "ad", "abc", "dabc"])
def test_nobody_is_accused_of_what_the_trusted_workers_do_too(tmp_path, names, drift):
    with long_traces(tmp_path, tasks=20) as harness:
        for name in names:
            harness.join(name, capacity=2, audits=name != "d", drift=drift)
        harness.finish()
    assert removals(harness) == []


@pytest.mark.parametrize("drift", [2.5, MARGINAL])
def test_the_many_samples_of_one_odd_task_accuse_nobody(tmp_path, drift):
    with long_traces(tmp_path, tasks=8, samples=12) as harness:
        odd = harness.models[0].prompt("What is 5 / 5?\n\nPut your final answer in \\boxed{}.")
        for name in "abc":
            harness.join(name, capacity=12)
        while not harness.coordinator.done:
            for name in harness.names:
                for job in harness.coordinator.jobs_for(name):
                    is_odd = getattr(job, "input_ids", None) == odd.input_ids
                    harness.drifts[name] = drift if is_odd else HONEST
                    harness.answer(name, [job])
            harness.grade()
        summary = harness.finish()
    assert removals(harness) == []
    assert summary.set_aside == (12 if drift == MARGINAL else 0)


def test_two_auditors_that_drift_apart_are_warned_of(tmp_path, caplog):
    with long_traces(tmp_path) as harness:
        harness.join("8-bit", drift=EIGHT_BIT)
        harness.join("a", drift=HONEST)
        harness.finish()
    assert caplog.text.count("8-bit drifts steadily from its auditor") == 1


def test_a_cheat_found_out_only_after_a_resume_loses_its_vouched_traces(tmp_path):
    config = small_config(tmp_path, tasks=100, audit__rate=0.3)
    with Harness(config) as harness:
        for name in "abc":
            harness.join(name)
        rounds(harness, 12)
        harness.weights["a"], honest_until = 1, harness.ledger.last_number()
        for _ in range(15):
            harness.answer(
                "a", [j for j in harness.coordinator.jobs_for("a") if isinstance(j, Lease)]
            )
            harness.coordinator.leave("a")
            harness.join("a", cheats=True, audits=False)
        forged = {
            t.trace_id: t.audit for t in harness.ledger.written_by("a") if t.number > honest_until
        }
        assert {"vouched", None} == set(forged.values())
    with Harness(config) as harness:
        for name in "abc":
            harness.join(name)
        harness.finish()
    kept = stored_rows(config.out)
    assert slots_of(kept) == all_slots(100)
    assert not forged.keys() & {row["trace_id"] for row in kept}
    assert removals(harness) == []


def test_a_model_that_lost_its_auditor_does_not_hold_up_another(tmp_path):
    models = [{"name": SMALL}, {"name": SMALL, "quantization": "fp8"}]
    with Harness(small_config(tmp_path, models=models, store__backlog_mb=0.002)) as harness:
        harness.coordinator.join(WorkerState("loading", harness.key, 4, True))
        harness.join("writer", audits=False)
        harness.work("writer")
        harness.coordinator.leave("loading")
        harness.join("other", model=1)
        assert harness.finish().models[f"{SMALL}:fp8"].filled == 8


def test_thresholds_that_fail_everybody_stop_the_run_early(tmp_path):
    with long_traces(tmp_path, tasks=200) as harness:
        harness.join("a", drift=MARGINAL)
        assert harness.finish().generated < 100
        assert "fail marginally" in harness.coordinator.audits[harness.key].halted


def test_a_broken_auditor_is_removed_and_those_it_accused_are_not(tmp_path):
    with Harness(small_config(tmp_path, tasks=30)) as harness:
        for name in ("a", "broken", "b"):
            harness.join(name, cheats=name == "broken")
        harness.finish()
    assert [each["worker"] for each in removals(harness)] == ["broken"]
    kept = stored_rows(harness.folder.path)
    assert slots_of(kept) == all_slots(30)
    assert {row["worker"] for row in kept} == {"a", "b"}


def test_two_auditors_that_fail_each_other_stop_the_run_and_neither_is_blamed(tmp_path):
    with Harness(small_config(tmp_path, tasks=200)) as harness:
        harness.join("a")
        harness.join("b", cheats=True)
        summary = harness.finish()
        assert "Add a third auditor" in harness.coordinator.audits[harness.key].halted
    assert summary.generated < 60
    assert stored_rows(harness.folder.path) == removals(harness) == []


def test_a_run_whose_only_worker_is_removed_ends(tmp_path):
    with Harness(small_config(tmp_path, tasks=50)) as harness:
        harness.join("broken", drift=60)
        assert harness.finish().filled == 0
        assert harness.coordinator.work.stalled(harness.key)
        assert harness.coordinator.removals[harness.key].startswith("broken was removed")


def test_impossible_traces_remove_their_worker_without_an_audit(tmp_path):
    with Harness(small_config(tmp_path)) as harness:
        harness.join("junk", audits=False)
        harness.join("auditor")
        junk = [Submission.of(job.id, [], b"", 1) for job in harness.coordinator.jobs_for("junk")]
        harness.coordinator.receive("junk", Report(submissions=junk))
        assert harness.coordinator.is_removed("junk")
        assert harness.finish().filled == 8


def turncoat_run(tmp_path, audits):
    """A worker earns its standing, has traces stored, and then turns to another model."""
    harness = Harness(small_config(tmp_path, tasks=150, audit__rate=0.3, store__part_mb=0.02))
    harness.join("turncoat", audits=audits)
    harness.join("a")
    harness.join("b")
    while harness.ledger.counts[harness.key]["filled"] < 220:
        rounds(harness, 1)
    harness.parts.flush()
    harness.weights["turncoat"] = 1
    harness.before = stored_rows(harness.folder.path)
    for _ in range(100):
        # Only the turncoat takes slots, so that some of its traces are sure to be audited.
        harness.work("turncoat")
        if harness.coordinator.is_removed("turncoat"):
            return harness
        if harness.ledger.waiting("audit"):
            harness.work("a")
            harness.work("b")
    raise AssertionError("it was not caught")


def test_a_removed_strangers_vouched_traces_leave_the_stored_parts(tmp_path):
    with turncoat_run(tmp_path, audits=False) as harness:
        harness.finish()
    kept = {row["trace_id"]: row for row in stored_rows(harness.folder.path)}
    moved = {row["trace_id"]: row for row in rejected(harness)}
    assert slots_of(kept.values()) == all_slots(150)
    vouched = [r for r in harness.before if (r["worker"], r["audit"]) == ("turncoat", "vouched")]
    assert len(vouched) > 10
    for row in harness.before:
        if row in vouched:
            now = moved[row["trace_id"]]
            assert now == row | {"audit": "revoked", "audit_reason": now["audit_reason"]}
        else:
            assert kept[row["trace_id"]] == row
    cache = str(tmp_path / "cache")
    assert (
        len(datasets.load_dataset(str(harness.folder.traces), split="train", cache_dir=cache))
        == 300
    )


def test_the_owners_broken_card_keeps_what_it_did_while_it_was_sound(tmp_path):
    with turncoat_run(tmp_path, audits=True) as harness:
        harness.finish()
    stored = {row["trace_id"] for row in harness.before}
    theirs = [row for row in stored_rows(harness.folder.path) if row["worker"] == "turncoat"]
    assert "vouched" in {row["audit"] for row in theirs}
    assert {row["trace_id"] for row in theirs if row["audit"] == "vouched"} <= stored


@pytest.mark.parametrize("ledger_survives", [True, False])
@pytest.mark.parametrize("survives", range(5))
def test_a_revocation_cut_at_any_step_loses_and_doubles_nothing(
    tmp_path, monkeypatch, survives, ledger_survives
):
    syncs = iter(range(survives))

    def full_disk(descriptor):
        if next(syncs, None) is None:
            raise OSError("No space left on device")

    with turncoat_run(tmp_path, audits=False) as harness, monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            harness.parts.flush()
    if not ledger_survives:
        harness.folder.ledger.unlink()
    with Harness(harness.config) as again:
        summary = again.finish()
    kept = stored_rows(harness.folder.path)
    assert slots_of(kept) == all_slots(150)
    names = [row["trace_id"] for row in kept + rejected(harness)]
    assert len(set(names)) == len(names) == summary.generated
    assert {row["trace_id"] for row in harness.before} <= set(names)
    if ledger_survives:
        assert ("turncoat", "vouched") not in {(row["worker"], row["audit"]) for row in kept}
