import random
from dataclasses import fields

import pytest

from tests.support.harness import Harness
from tests.support.runs import all_slots, slots_of, small_config, stored_rows, write_rows
from tracemill.pipeline.audit.trust import picked_for_audit
from tracemill.pipeline.workers.protocol import AuditJob, Report, Submission, VerifyResult
from tracemill.pipeline.workers.state import WorkerState
from tracemill.verifiers.verdict import Verdict


def test_a_worker_is_told_only_ids_a_seed_and_how_to_sample(tmp_path):
    with Harness(small_config(tmp_path)) as harness:
        harness.join("a", capacity=3)
        leases = harness.coordinator.jobs_for("a")
        assert len({lease.seed for lease in leases}) == 3
        assert {field.name for field in fields(leases[0])} == {
            "id",
            "input_ids",
            "sampling",
            "seed",
            "ends_loops",
            "version",
        }
        assert harness.coordinator.jobs_for("a") == []


def test_expired_lease_returns_to_the_queue_with_its_seed(tmp_path):
    with Harness(small_config(tmp_path, tasks=1, cluster__lease_seconds=10)) as harness:
        harness.join("hung")
        first = harness.coordinator.jobs_for("hung")
        harness.now = 9
        harness.coordinator.receive("hung", Report(steps=1))
        harness.now = 18
        harness.coordinator.receive("hung", Report(steps=1))
        assert harness.coordinator.expired() == {}
        harness.now = 20
        assert list(harness.coordinator.expired()) == ["hung"]
        harness.coordinator.leave("hung")
        harness.join("other")
        assert [job.seed for job in harness.coordinator.jobs_for("other")] == [
            j.seed for j in first
        ]


def test_an_idle_worker_does_not_expire_and_one_that_never_loads_does(tmp_path):
    with Harness(small_config(tmp_path)) as harness:
        harness.join("idle")
        harness.coordinator.join(WorkerState("loading", harness.key, 4, True))
        harness.now = 4000
        assert harness.coordinator.jobs_for("idle")
        assert list(harness.coordinator.expired()) == ["loading"]


def test_a_trace_sent_twice_or_on_anothers_lease_fills_nothing(tmp_path):
    with Harness(small_config(tmp_path)) as harness:
        harness.join("a")
        harness.join("b")
        jobs = harness.coordinator.jobs_for("a")
        for name in "baa":
            harness.answer(name, jobs)
        assert harness.ledger.counts[harness.key]["generated"] == len(jobs)
        assert harness.finish().generated == 8


def test_audits_come_first_and_go_to_another_worker(tmp_path):
    with Harness(small_config(tmp_path, tasks=20)) as harness:
        harness.join("a")
        harness.join("b")
        harness.work("a")
        assert not any(isinstance(job, AuditJob) for job in harness.work("a"))
        assert all(isinstance(job, AuditJob) for job in harness.work("b"))
        harness.finish()
    assert {(r["worker"], r["auditor"]) for r in stored_rows(harness.folder.path)} <= {
        ("a", "b"),
        ("b", "a"),
    }


def test_the_last_slots_are_shared_by_capacity(tmp_path):
    with Harness(small_config(tmp_path, tasks=4)) as harness:
        harness.join("small", capacity=10)
        harness.join("large", capacity=30)
        assert [len(harness.coordinator.jobs_for(name)) for name in harness.names] == [2, 6]


def test_a_slot_that_always_fails_is_set_aside(tmp_path):
    with Harness(small_config(tmp_path, tasks=1, samples=1)) as harness:
        harness.join("marginal", drift=9)
        summary = harness.finish()
        assert (summary.rejected, summary.set_aside, summary.filled) == (3, 1, 0)
    with Harness(small_config(tmp_path, tasks=1, samples=1)) as harness:
        assert harness.finish().filled == 1


def test_a_sampled_audit_vouches_only_for_a_worker_in_good_standing(tmp_path):
    with Harness(small_config(tmp_path, tasks=100, audit__rate=0.1)) as harness:
        harness.finish()
    audits = {row["problem_id"]: row["audit"] for row in stored_rows(harness.folder.path)}
    assert audits["t0"] == audits["t1"] == "passed"
    assert 60 < list(audits.values()).count("vouched") < 99


def test_audits_are_drawn_at_the_rate_and_from_the_secret():
    picks = [
        {n for n in range(4000) if picked_for_audit(key, str(n), 0.25)} for key in (b"a", b"b")
    ]
    assert len(picks[0]) == pytest.approx(1000, abs=100)
    assert len(picks[0] & picks[1]) == pytest.approx(250, abs=60)


def test_without_proofs_traces_are_unproven(tmp_path):
    with Harness(small_config(tmp_path, audit__proofs=False)) as harness:
        assert harness.finish().audited == 0
    assert {(r["audit"], r["proof"]) for r in stored_rows(harness.folder.path)} == {
        ("unproven", None)
    }


@pytest.mark.parametrize(
    ("ids", "proof", "reason"),
    [
        ([], b"", "0 tokens"),
        ([5] * 41, bytes(516), "41 tokens"),
        ([5, 2**31 - 1, 2], bytes(258), "outside the vocabulary"),
        ([-1, 2], bytes(258), "outside the vocabulary"),
        ([5, 2, 5, 2], bytes(258), "after an end token"),
        ([5, 5], bytes(258), "neither an end token"),
        ([5, 2], None, "0 bytes"),
    ],
)
def test_an_impossible_trace_is_rejected_even_with_audits_off(tmp_path, ids, proof, reason):
    with Harness(small_config(tmp_path, tasks=1, samples=1, audit__rate=0)) as harness:
        harness.join("a")
        (lease,) = harness.coordinator.jobs_for("a")
        harness.coordinator.receive(
            "a", Report(submissions=[Submission.of(lease.id, ids, proof, 1)])
        )
        assert harness.finish().filled == 1
    (rejected,) = stored_rows(harness.folder.path, "rejected")
    assert reason in rejected["audit_reason"]


def test_a_prompt_past_the_context_is_set_aside_and_a_long_one_gets_what_is_left(tmp_path):
    rows = [{"id": n, "question": "word " * n, "answer": n} for n in (60, 500)]
    source = str(write_rows(tmp_path / "long.jsonl", rows))
    config = small_config(tmp_path, tasks__source=source, models__0__context=128, samples=1)
    with Harness(config) as harness:
        assert harness.finish().set_aside == 1
        assert "the context is 128" in harness.ledger.slots.aside()[0][1]
    (row,) = stored_rows(harness.folder.path)
    assert row["sampling"]["max_tokens"] == 128 - len(row["input_ids"]) < 40


def test_leasing_pauses_while_the_backlog_is_over_its_cap(tmp_path):
    with Harness(small_config(tmp_path, audit__rate=0, store__backlog_mb=0.001)) as harness:
        harness.join("a", capacity=2)
        assert harness.work("a")
        assert not harness.work("a")
        harness.grade()
        harness.parts.flush_if_due(harness.now)
        assert harness.work("a")


def test_a_verifiers_fault_is_never_a_zero(tmp_path):
    with Harness(small_config(tmp_path, tasks=1, samples=1, audit__rate=0)) as harness:
        harness.join("a")
        harness.work("a")
        (job,) = harness.coordinator.grading.take(10)
        verdict = Verdict(None, "error", "half a pair \ud800")
        harness.coordinator.receive_verdicts([VerifyResult(job.trace, "1", verdict, "v", 0)])
        assert harness.finish().statuses == {"error": 1}
    assert stored_rows(harness.folder.path)[0]["score"] is None


def test_a_trace_that_kills_its_verifier_takes_no_other_with_it(tmp_path):
    with Harness(small_config(tmp_path, tasks=2, audit__rate=0)) as harness:
        harness.join("a")
        harness.work("a")
        while jobs := harness.coordinator.grading.take(10):
            if any(job.trace == 1 and not job.verdict for job in jobs):
                harness.coordinator.grading.lost([job.trace for job in jobs])
            else:
                harness.grade(jobs)
        assert harness.finish().statuses["error"] == 1


@pytest.mark.parametrize("seed", range(25))
def test_any_order_of_events_and_restarts_fills_each_slot_once(tmp_path, seed):
    rng = random.Random(seed)
    config = small_config(
        tmp_path, tasks=12, store__part_mb=0.004, audit__rate=rng.choice([0.3, 1])
    )
    for _ in range(5):
        with Harness(config) as harness:
            held = {"cheat": [], "a": [], "b": []}
            for name in held:
                harness.join(name, audits=name != "cheat", cheats=name == "cheat")
            for _ in range(rng.randrange(40)):
                name, event = rng.choice(list(held)), rng.random()
                if event < 0.35:
                    held[name] += harness.coordinator.jobs_for(name)
                elif event < 0.7:
                    harness.answer(
                        name, rng.sample(held[name], len(held[name]) // 2 + bool(held[name]))
                    )
                elif event < 0.8:
                    harness.coordinator.leave(name)
                    harness.join(name, audits=name != "cheat", cheats=name == "cheat")
                elif event < 0.93:
                    harness.grade()
                else:
                    harness.parts.flush()
            live = harness.ledger.counts[harness.key].copy(), harness.ledger.bytes_at.copy()
            harness.ledger.recount()
            assert live == (harness.ledger.counts[harness.key], harness.ledger.bytes_at)
    with Harness(config) as harness:
        summary = harness.finish()
    kept = stored_rows(config.out)
    assert slots_of(kept) == all_slots(12)
    assert "cheat" not in {row["worker"] for row in kept}
    assert summary.generated == len(kept) + len(stored_rows(config.out, "rejected"))
