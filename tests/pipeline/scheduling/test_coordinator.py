import random
from dataclasses import fields

import pytest

from tests.support.bench import Bench
from tests.support.runs import all_slots, slots_of, small_config, stored_rows, write_rows
from tracemill.pipeline.scheduling.member import Member
from tracemill.pipeline.scheduling.protocol import AuditJob, Report, Submission, VerifyResult
from tracemill.pipeline.scheduling.trust import picked_for_audit
from tracemill.verifiers.verdict import Verdict


def test_a_worker_is_told_only_ids_sampling_and_a_seed(tmp_path):
    with Bench(small_config(tmp_path)) as bench:
        bench.join("a", capacity=3)
        leases = bench.coordinator.jobs_for("a")
        assert len({lease.seed for lease in leases}) == 3
        assert {field.name for field in fields(leases[0])} == {
            "id",
            "input_ids",
            "sampling",
            "seed",
        }
        assert bench.coordinator.jobs_for("a") == []


def test_expired_lease_returns_to_the_queue_with_its_seed(tmp_path):
    with Bench(small_config(tmp_path, tasks=1, cluster__lease_seconds=10)) as bench:
        bench.join("hung")
        first = bench.coordinator.jobs_for("hung")
        bench.now = 9
        bench.coordinator.receive("hung", Report(steps=1))
        bench.now = 18
        bench.coordinator.receive("hung", Report(steps=1))
        assert bench.coordinator.expired() == {}
        bench.now = 20
        assert list(bench.coordinator.expired()) == ["hung"]
        bench.coordinator.leave("hung")
        bench.join("other")
        assert [job.seed for job in bench.coordinator.jobs_for("other")] == [j.seed for j in first]


def test_an_idle_worker_does_not_expire_and_one_that_never_loads_does(tmp_path):
    with Bench(small_config(tmp_path)) as bench:
        bench.join("idle")
        bench.coordinator.join(Member("loading", bench.key, 4, True))
        bench.now = 4000
        assert bench.coordinator.jobs_for("idle")
        assert list(bench.coordinator.expired()) == ["loading"]


def test_a_trace_sent_twice_or_on_anothers_lease_fills_nothing(tmp_path):
    with Bench(small_config(tmp_path)) as bench:
        bench.join("a")
        bench.join("b")
        jobs = bench.coordinator.jobs_for("a")
        for name in "baa":
            bench.answer(name, jobs)
        assert bench.ledger.counts[bench.key]["generated"] == len(jobs)
        assert bench.finish().generated == 8


def test_audits_come_first_and_go_to_another_worker(tmp_path):
    with Bench(small_config(tmp_path, tasks=20)) as bench:
        bench.join("a")
        bench.join("b")
        bench.work("a")
        assert not any(isinstance(job, AuditJob) for job in bench.work("a"))
        assert all(isinstance(job, AuditJob) for job in bench.work("b"))
        bench.finish()
    assert {(r["worker"], r["auditor"]) for r in stored_rows(bench.folder.path)} <= {
        ("a", "b"),
        ("b", "a"),
    }


def test_the_last_slots_are_shared_by_capacity(tmp_path):
    with Bench(small_config(tmp_path, tasks=4)) as bench:
        bench.join("small", capacity=10)
        bench.join("large", capacity=30)
        assert [len(bench.coordinator.jobs_for(name)) for name in bench.names] == [2, 6]


def test_a_slot_that_always_fails_is_set_aside(tmp_path):
    with Bench(small_config(tmp_path, tasks=1, samples=1)) as bench:
        bench.join("marginal", drift=9)
        summary = bench.finish()
        assert (summary.rejected, summary.set_aside, summary.filled) == (3, 1, 0)
    with Bench(small_config(tmp_path, tasks=1, samples=1)) as bench:
        assert bench.finish().filled == 1


def test_a_sampled_audit_vouches_only_for_a_worker_in_good_standing(tmp_path):
    with Bench(small_config(tmp_path, tasks=100, audit__rate=0.1)) as bench:
        bench.finish()
    audits = {row["problem_id"]: row["audit"] for row in stored_rows(bench.folder.path)}
    assert audits["t0"] == audits["t1"] == "passed"
    assert 60 < list(audits.values()).count("vouched") < 99


def test_audits_are_drawn_at_the_rate_and_from_the_secret():
    picks = [
        {n for n in range(4000) if picked_for_audit(key, str(n), 0.25)} for key in (b"a", b"b")
    ]
    assert len(picks[0]) == pytest.approx(1000, abs=100)
    assert len(picks[0] & picks[1]) == pytest.approx(250, abs=60)


def test_without_proofs_traces_are_unproven(tmp_path):
    with Bench(small_config(tmp_path, audit__proofs=False)) as bench:
        assert bench.finish().audited == 0
    assert {(r["audit"], r["proof"]) for r in stored_rows(bench.folder.path)} == {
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
    with Bench(small_config(tmp_path, tasks=1, samples=1, audit__rate=0)) as bench:
        bench.join("a")
        (lease,) = bench.coordinator.jobs_for("a")
        bench.coordinator.receive("a", Report(submissions=[Submission.of(lease.id, ids, proof, 1)]))
        assert bench.finish().filled == 1
    (rejected,) = stored_rows(bench.folder.path, "rejected")
    assert reason in rejected["audit_reason"]


def test_a_prompt_past_the_context_is_set_aside_and_a_long_one_gets_what_is_left(tmp_path):
    rows = [{"id": n, "question": "word " * n, "answer": n} for n in (60, 500)]
    source = str(write_rows(tmp_path / "long.jsonl", rows))
    config = small_config(tmp_path, tasks__source=source, models__0__context=128, samples=1)
    with Bench(config) as bench:
        assert bench.finish().set_aside == 1
        assert "the context is 128" in bench.ledger.slots.aside()[0][1]
    (row,) = stored_rows(bench.folder.path)
    assert row["sampling"]["max_tokens"] == 128 - len(row["input_ids"]) < 40


def test_leasing_pauses_while_the_backlog_is_over_its_cap(tmp_path):
    with Bench(small_config(tmp_path, audit__rate=0, store__backlog_mb=0.001)) as bench:
        bench.join("a", capacity=2)
        assert bench.work("a")
        assert not bench.work("a")
        bench.grade()
        bench.parts.flush_if_due(bench.now)
        assert bench.work("a")


@pytest.mark.parametrize(("faults", "status"), [(2, "correct"), (3, "error")])
def test_a_verifiers_fault_is_retried_and_never_a_zero(tmp_path, faults, status):
    with Bench(small_config(tmp_path, tasks=1, samples=1, audit__rate=0)) as bench:
        bench.join("a")
        bench.work("a")
        for attempt in range(3):
            (job,) = bench.coordinator.grading.take(10)
            verdict = Verdict(None, "error", "half a pair \ud800")
            verdict = verdict if attempt < faults else Verdict(1.0, "correct", "")
            bench.coordinator.grading.submit([VerifyResult(job.trace, "1", verdict, "v", 0)])
        assert bench.finish().statuses == {status: 1}
    assert stored_rows(bench.folder.path)[0]["score"] == {"correct": 1, "error": None}[status]


def test_a_trace_that_kills_its_verifier_takes_no_other_with_it(tmp_path):
    with Bench(small_config(tmp_path, tasks=2, audit__rate=0)) as bench:
        bench.join("a")
        bench.work("a")
        while jobs := bench.coordinator.grading.take(10):
            if any(job.trace == 1 and not job.verdict for job in jobs):
                bench.coordinator.grading.lost([job.trace for job in jobs])
            else:
                bench.grade(jobs)
        assert bench.finish().statuses["error"] == 1


@pytest.mark.parametrize("seed", range(25))
def test_any_order_of_events_and_restarts_fills_each_slot_once(tmp_path, seed):
    rng = random.Random(seed)
    config = small_config(
        tmp_path, tasks=12, store__part_mb=0.004, audit__rate=rng.choice([0.3, 1])
    )
    for _ in range(5):
        with Bench(config) as bench:
            held = {"cheat": [], "a": [], "b": []}
            for name in held:
                bench.join(name, audits=name != "cheat", cheats=name == "cheat")
            for _ in range(rng.randrange(40)):
                name, event = rng.choice(list(held)), rng.random()
                if event < 0.35:
                    held[name] += bench.coordinator.jobs_for(name)
                elif event < 0.7:
                    bench.answer(
                        name, rng.sample(held[name], len(held[name]) // 2 + bool(held[name]))
                    )
                elif event < 0.8:
                    bench.coordinator.leave(name)
                    bench.join(name, audits=name != "cheat", cheats=name == "cheat")
                elif event < 0.93:
                    bench.grade()
                else:
                    bench.parts.flush()
            live = bench.ledger.counts[bench.key].copy(), bench.ledger.bytes_at.copy()
            bench.ledger.recount()
            assert live == (bench.ledger.counts[bench.key], bench.ledger.bytes_at)
    with Bench(config) as bench:
        summary = bench.finish()
    kept = stored_rows(config.out)
    assert slots_of(kept) == all_slots(12)
    assert "cheat" not in {row["worker"] for row in kept}
    assert summary.generated == len(kept) + len(stored_rows(config.out, "rejected"))
