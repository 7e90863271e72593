import json
import os
from collections import Counter

import datasets
import pytest

from tests.support.bench import Bench
from tests.support.models import SMALL
from tests.support.runs import all_slots, slots_of, small_config, stored_rows
from tracemill.pipeline.scheduling.member import Member
from tracemill.pipeline.scheduling.protocol import Lease, Report, Submission

HONEST, EIGHT_BIT, MARGINAL = 1.3, 2.1, 4.5


def long_traces(tmp_path, tasks=40, **settings):
    config = small_config(tmp_path, tasks=tasks, sampling__max_tokens=100, **settings)
    return Bench(config, digits=95)


def removals(bench):
    path = bench.folder.removed
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def rejected(bench):
    return stored_rows(bench.folder.path, "rejected")


def rounds(bench, count):
    for _ in range(count):
        for name in bench.names:
            bench.work(name)
        bench.grade()


@pytest.mark.parametrize("rate", [1.0, 0.05])
def test_a_gross_cheat_is_removed_and_its_slots_are_leased_again(tmp_path, rate):
    with Bench(small_config(tmp_path, tasks=40, audit__rate=rate)) as bench:
        bench.join("cheat", audits=False, cheats=True)
        bench.join("honest")
        summary = bench.finish()
    kept = stored_rows(bench.folder.path)
    assert slots_of(kept) == all_slots(40)
    assert {row["worker"] for row in kept} == {"honest"}
    assert {(row["worker"], row["score"]) for row in rejected(bench)} == {("cheat", None)}
    assert len(rejected(bench)) == summary.rejected == 4
    assert {row["seed"] for row in rejected(bench)} <= {row["seed"] for row in kept}
    (removal,) = removals(bench)
    assert removal["reason"].startswith("a gross failure, confirmed by honest")


def test_a_rare_marginal_failure_rejects_only_that_trace(tmp_path):
    with long_traces(tmp_path, tasks=60) as bench:
        bench.join("unlucky", capacity=1, audits=False)
        bench.join("auditor", capacity=1)
        for number in range(100):
            bench.drifts["unlucky"] = MARGINAL if number % 12 == 0 else HONEST
            rounds(bench, 1)
        bench.finish()
    assert Counter(row["audit"] for row in rejected(bench)) == {"failed": 9}
    assert removals(bench) == []


def test_repeated_marginal_failures_remove_a_worker(tmp_path):
    with long_traces(tmp_path, samples=1) as bench:
        bench.join("cheat", capacity=1, audits=False, drift=MARGINAL)
        bench.join("auditor", capacity=1)
        bench.finish()
    assert removals(bench)[0]["reason"].startswith("repeated failures")
    assert 4 <= len({row["problem_id"] for row in rejected(bench)}) <= 8


def test_steady_drift_removes_a_worker_within_ten_traces_and_revokes_those_that_passed(tmp_path):
    with long_traces(tmp_path, audit__rate=0.1, store__part_mb=0.001) as bench:
        bench.join("8-bit", capacity=1, audits=False, drift=EIGHT_BIT)
        bench.join("honest", capacity=1, audits=False, drift=HONEST)
        bench.join("auditor", capacity=2, drift=HONEST)
        summary = bench.finish()
    assert [(each["worker"], each["reason"][:12]) for each in removals(bench)] == [
        ("8-bit", "steady drift")
    ]
    assert {(row["worker"], row["audit"]) for row in rejected(bench)} == {("8-bit", "revoked")}
    assert len(rejected(bench)) == summary.rejected <= 10
    kept = stored_rows(bench.folder.path)
    assert slots_of(kept) == all_slots(40)
    assert "8-bit" not in {row["worker"] for row in kept}
    assert sum(summary.statuses.values()) == len(kept)


@pytest.mark.parametrize("drift", [1.9, MARGINAL])
@pytest.mark.parametrize("names", ["ab", "ad", "abc", "dabc"])
def test_nobody_is_accused_of_what_the_trusted_workers_do_too(tmp_path, names, drift):
    with long_traces(tmp_path, tasks=20) as bench:
        for name in names:
            bench.join(name, capacity=2, audits=name != "d", drift=drift)
        bench.finish()
    assert removals(bench) == []


@pytest.mark.parametrize("drift", [2.5, MARGINAL])
def test_the_many_samples_of_one_odd_task_accuse_nobody(tmp_path, drift):
    with long_traces(tmp_path, tasks=8, samples=12) as bench:
        odd = bench.models[0].prompt("What is 5 / 5?\n\nPut your final answer in \\boxed{}.")
        for name in "abc":
            bench.join(name, capacity=12)
        while not bench.coordinator.done:
            for name in bench.names:
                for job in bench.coordinator.jobs_for(name):
                    is_odd = getattr(job, "input_ids", None) == odd.input_ids
                    bench.drifts[name] = drift if is_odd else HONEST
                    bench.answer(name, [job])
            bench.grade()
        summary = bench.finish()
    assert removals(bench) == []
    assert summary.set_aside == (12 if drift == MARGINAL else 0)


def test_two_auditors_that_drift_apart_are_warned_of(tmp_path, caplog):
    with long_traces(tmp_path) as bench:
        bench.join("8-bit", drift=EIGHT_BIT)
        bench.join("a", drift=HONEST)
        bench.finish()
    assert caplog.text.count("8-bit drifts steadily from its auditor") == 1


def test_a_cheat_found_out_only_after_a_resume_loses_its_vouched_traces(tmp_path):
    config = small_config(tmp_path, tasks=100, audit__rate=0.3)
    with Bench(config) as bench:
        for name in "abc":
            bench.join(name)
        rounds(bench, 12)
        bench.weights["a"], honest_until = 1, bench.ledger.last_trace()
        for _ in range(15):
            bench.answer("a", [j for j in bench.coordinator.jobs_for("a") if isinstance(j, Lease)])
            bench.coordinator.leave("a")
            bench.join("a", cheats=True, audits=False)
        forged = {
            t["trace_id"]: t["audit"]
            for t in bench.ledger.written_by("a")
            if t["id"] > honest_until
        }
        assert {"vouched", None} == set(forged.values())
    with Bench(config) as bench:
        for name in "abc":
            bench.join(name)
        bench.finish()
    kept = stored_rows(config.out)
    assert slots_of(kept) == all_slots(100)
    assert not forged.keys() & {row["trace_id"] for row in kept}
    assert removals(bench) == []


def test_a_model_that_lost_its_auditor_does_not_hold_up_another(tmp_path):
    models = [{"name": SMALL}, {"name": SMALL, "quantization": "fp8"}]
    with Bench(small_config(tmp_path, models=models, store__backlog_mb=0.002)) as bench:
        bench.coordinator.join(Member("loading", bench.key, 4, True))
        bench.join("writer", audits=False)
        bench.work("writer")
        bench.coordinator.leave("loading")
        bench.join("other", model=1)
        assert bench.finish().models[f"{SMALL}:fp8"].filled == 8


def test_thresholds_that_fail_everybody_stop_the_run_early(tmp_path):
    with long_traces(tmp_path, tasks=200) as bench:
        bench.join("a", drift=MARGINAL)
        assert bench.finish().generated < 100
        assert "fail marginally" in bench.coordinator.distrust(bench.key)


def test_a_broken_auditor_is_removed_and_those_it_accused_are_not(tmp_path):
    with Bench(small_config(tmp_path, tasks=30)) as bench:
        for name in ("a", "broken", "b"):
            bench.join(name, cheats=name == "broken")
        bench.finish()
    assert [each["worker"] for each in removals(bench)] == ["broken"]
    kept = stored_rows(bench.folder.path)
    assert slots_of(kept) == all_slots(30)
    assert {row["worker"] for row in kept} == {"a", "b"}


def test_two_auditors_that_fail_each_other_stop_the_run_and_neither_is_blamed(tmp_path):
    with Bench(small_config(tmp_path, tasks=200)) as bench:
        bench.join("a")
        bench.join("b", cheats=True)
        summary = bench.finish()
        assert "Add a third auditor" in bench.coordinator.distrust(bench.key)
    assert summary.generated < 60
    assert stored_rows(bench.folder.path) == removals(bench) == []


def test_a_run_whose_only_worker_is_removed_ends(tmp_path):
    with Bench(small_config(tmp_path, tasks=50)) as bench:
        bench.join("broken", drift=60)
        assert bench.finish().filled == 0
        assert bench.coordinator.stalled(bench.key)
        assert bench.coordinator.removals[bench.key].startswith("broken was removed")


def test_impossible_traces_remove_their_worker_without_an_audit(tmp_path):
    with Bench(small_config(tmp_path)) as bench:
        bench.join("junk", audits=False)
        bench.join("auditor")
        junk = [Submission.of(job.id, [], b"", 1) for job in bench.coordinator.jobs_for("junk")]
        bench.coordinator.receive("junk", Report(submissions=junk))
        assert bench.coordinator.is_removed("junk")
        assert bench.finish().filled == 8


def turncoat_run(tmp_path, audits):
    """A worker earns its standing, has traces stored, and then turns to another model."""
    bench = Bench(small_config(tmp_path, tasks=150, audit__rate=0.3, store__part_mb=0.02))
    bench.join("turncoat", audits=audits)
    bench.join("a")
    bench.join("b")
    while bench.ledger.counts[bench.key]["filled"] < 220:
        rounds(bench, 1)
    bench.parts.flush()
    bench.weights["turncoat"] = 1
    bench.before = stored_rows(bench.folder.path)
    for _ in range(100):
        # Only the turncoat takes slots, so that some of its traces are sure to be audited.
        bench.work("turncoat")
        if bench.coordinator.is_removed("turncoat"):
            return bench
        if bench.ledger.waiting("audit"):
            bench.work("a")
            bench.work("b")
    raise AssertionError("it was not caught")


def test_a_removed_strangers_vouched_traces_leave_the_stored_parts(tmp_path):
    with turncoat_run(tmp_path, audits=False) as bench:
        bench.finish()
    kept = {row["trace_id"]: row for row in stored_rows(bench.folder.path)}
    moved = {row["trace_id"]: row for row in rejected(bench)}
    assert slots_of(kept.values()) == all_slots(150)
    vouched = [r for r in bench.before if (r["worker"], r["audit"]) == ("turncoat", "vouched")]
    assert len(vouched) > 10
    for row in bench.before:
        if row in vouched:
            now = moved[row["trace_id"]]
            assert now == row | {"audit": "revoked", "audit_reason": now["audit_reason"]}
        else:
            assert kept[row["trace_id"]] == row
    cache = str(tmp_path / "cache")
    assert (
        len(datasets.load_dataset(str(bench.folder.traces), split="train", cache_dir=cache)) == 300
    )


def test_the_owners_broken_card_keeps_what_it_did_while_it_was_sound(tmp_path):
    with turncoat_run(tmp_path, audits=True) as bench:
        bench.finish()
    stored = {row["trace_id"] for row in bench.before}
    theirs = [row for row in stored_rows(bench.folder.path) if row["worker"] == "turncoat"]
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

    with turncoat_run(tmp_path, audits=False) as bench, monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            bench.parts.flush()
    if not ledger_survives:
        bench.folder.ledger.unlink()
    with Bench(bench.config) as again:
        summary = again.finish()
    kept = stored_rows(bench.folder.path)
    assert slots_of(kept) == all_slots(150)
    names = [row["trace_id"] for row in kept + rejected(bench)]
    assert len(set(names)) == len(names) == summary.generated
    assert {row["trace_id"] for row in bench.before} <= set(names)
    if ledger_survives:
        assert ("turncoat", "vouched") not in {(row["worker"], row["audit"]) for row in kept}
