import random
from types import SimpleNamespace

import pytest

from tests.support.bench import Bench
from tests.support.runs import all_slots, slots_of, small_config, stored_rows
from tracemill.pipeline.scheduling.protocol import AuditJob, Report
from tracemill.pipeline.scheduling.stragglers import fills_its_slot


def beat(bench, seconds, **steps):
    bench.now += seconds
    for name, count in steps.items():
        bench.coordinator.receive(name, Report(steps=count))
    bench.coordinator.tick()


@pytest.fixture
def hedged(tmp_path):
    """The last two slots are on a slow worker, and copies of them on a fast one."""
    with Bench(small_config(tmp_path, tasks=2, audit__proofs=False), digits=20) as bench:
        bench.join("slow", capacity=2)
        bench.join("fast", capacity=2)
        slow, own = (bench.coordinator.jobs_for(name) for name in bench.names)
        beat(bench, 10, slow=2, fast=20)
        bench.answer("fast", own, steps=21)
        copies = bench.coordinator.jobs_for("fast")
        assert [job.seed for job in copies] == [job.seed for job in slow]
        yield bench, slow, copies


def test_an_idle_worker_overtakes_a_straggler_and_the_slot_is_filled_once(hedged):
    bench, slow, copies = hedged
    bench.answer("fast", copies, steps=42)
    bench.grade()
    assert bench.coordinator.done
    bench.answer("slow", slow, steps=21)
    bench.finish()
    rows = stored_rows(bench.config.out)
    assert (slots_of(rows), {row["worker"] for row in rows}) == (all_slots(2), {"fast"})


@pytest.mark.parametrize("lost", [["slow"], ["fast"], ["slow", "fast"]])
def test_a_hedged_slot_survives_the_loss_of_either_copy_or_both(hedged, lost):
    bench, slow, copies = hedged
    for name in lost:
        bench.leave(name)
    for name in bench.names:
        bench.answer(name, slow if name == "slow" else copies, steps=42)
    bench.finish()
    assert slots_of(stored_rows(bench.config.out)) == all_slots(2)


def test_hedging_does_not_favour_short_traces():
    rng, kept, first_to_end = random.Random(0), [], []
    for _ in range(20_000):
        # The original is 300 tokens in when a copy starts that is four times as fast.
        lengths = [rng.expovariate(1 / 1000) for _ in range(2)]
        if lengths[0] <= 300:
            kept.append(lengths[0])
            first_to_end.append(lengths[0])
            continue
        ends = [lengths[0] - 300, lengths[1] / 4]
        first = int(ends[1] < ends[0])
        copies = [
            SimpleNamespace(beaten=False, progress=progress)
            for progress in (300 + ends[first], 4 * ends[first])
        ]
        copies[0].twin, copies[1].twin = copies[1], copies[0]
        wins = [fills_its_slot(copies[each], lengths[each]) for each in (first, 1 - first)]
        assert sum(wins) == 1
        kept.append(lengths[first if wins[0] else 1 - first])
        first_to_end.append(lengths[first])
    assert sum(kept) / len(kept) == pytest.approx(1000, rel=0.02)
    assert sum(first_to_end) / len(kept) < 800


def test_a_worker_far_slower_than_its_like_is_found_and_a_slower_kind_is_not(tmp_path):
    with Bench(small_config(tmp_path, tasks=50, cluster__lease_seconds=60)) as bench:
        for name in ("a", "b", "sick"):
            bench.join(name)
        bench.join("old", capacity=2)
        for name in bench.names:
            bench.coordinator.jobs_for(name)
        for n in range(1, 9):
            assert bench.coordinator.crawling() == []
            beat(bench, 10, a=500 * n, b=400 * n, sick=10 * n, old=10 * n)
        assert (bench.coordinator.crawling(), bench.coordinator.expired()) == (["sick"], {})


def run_with_crashes(bench, crashes_engine):
    crashes = 0
    for _ in range(500):
        for name in list(bench.names):
            jobs = bench.coordinator.jobs_for(name)
            if any(crashes_engine(name, job) for job in jobs):
                crashes += 1
                bench.leave(name, "illegal memory access")
                bench.join(name, capacity=8)
            else:
                bench.answer(name, jobs)
        bench.grade()
        if bench.coordinator.done:
            bench.finish()
            return crashes
    raise AssertionError("the run does not end")


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("poison", [{"t0"}, {"t5", "t6"}, {"t19"}])
def test_only_the_tasks_that_crash_engines_are_set_aside(tmp_path, workers, poison):
    with Bench(small_config(tmp_path, tasks=20)) as bench:
        for number in range(workers):
            bench.join(f"w{number}", capacity=8)

        def crashes_engine(name, job):
            return not isinstance(job, AuditJob) and bench.task_of(name, job).problem_id in poison

        assert run_with_crashes(bench, crashes_engine) <= 6 * len(poison)
        reasons = [reason for _, reason in bench.ledger.slots.aside()]
    assert len(reasons) == 2 * len(poison)
    assert all("crashed an engine" in each and "illegal memory" in each for each in reasons)
    expected = [slot for slot in all_slots(20) if slot[0] not in poison]
    assert slots_of(stored_rows(tmp_path / "run")) == expected


def test_crashes_that_no_task_causes_set_nothing_aside(tmp_path):
    rng = random.Random(3)
    with Bench(small_config(tmp_path, tasks=60)) as bench:
        bench.join("w", capacity=8)
        assert run_with_crashes(bench, lambda *_: rng.random() < 0.03) > 3
    assert slots_of(stored_rows(tmp_path / "run")) == all_slots(60)


def test_a_trace_whose_audit_crashes_engines_is_rejected_and_no_other(tmp_path):
    with Bench(small_config(tmp_path, tasks=6)) as bench:
        bench.join("w", capacity=8)

        def crashes_engine(name, job):
            unaudited = bench.coordinator.roster.by_name[name].auditing.get(job.id)
            return bool(unaudited) and unaudited.trace == 3

        run_with_crashes(bench, crashes_engine)
    (rejected,) = stored_rows(tmp_path / "run", "rejected")
    assert "its audit crashes engines" in rejected["audit_reason"]
    assert slots_of(stored_rows(tmp_path / "run")) == all_slots(6)
