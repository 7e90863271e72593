import pytest

from tests.support.bench import Bench
from tests.support.runs import all_slots, slots_of, small_config, stored_rows
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.reporter import Reporter
from tracemill.pipeline.scheduling.prices import hourly_price, require_prices
from tracemill.pipeline.scheduling.sizing import Node
from tracemill.pipeline.status import read_status
from tracemill.tasks.errors import InputError


def test_a_run_stops_soon_after_enough_correct_traces_and_can_go_on(tmp_path):
    with Bench(small_config(tmp_path, tasks=100, stop__correct=10)) as bench:
        bench.join("wide", capacity=128)
        summary = bench.finish()
        assert bench.coordinator.meter.reached == "stop.correct"
    assert 10 <= summary.correct <= 25
    with Bench(small_config(tmp_path, tasks=100)) as bench:
        bench.finish()
    assert slots_of(stored_rows(tmp_path / "run")) == all_slots(100)


def test_a_token_cap_is_passed_by_less_than_one_trace(tmp_path):
    with Bench(small_config(tmp_path, tasks=100, stop__tokens=500), digits=30) as bench:
        bench.join("wide", capacity=128)
        assert 500 <= bench.finish().tokens < 500 + 40


@pytest.mark.parametrize("cap", [{"hours": 2}, {"cost": 48}])
def test_hours_and_money_add_up_over_resumes_and_traces_under_way_are_kept(tmp_path, cap):
    config = small_config(tmp_path, tasks=50, stop=cap, audit__proofs=False)
    for resume in range(2):
        with Bench(config) as bench:
            bench.join("node", gpus=8, price=24)
            bench.coordinator.tick()
            jobs = bench.coordinator.jobs_for("node")
            bench.now += 3600
            bench.coordinator.tick()
            assert bool(bench.coordinator.meter.reached) == bool(resume)
            assert not bench.coordinator.done
            bench.answer("node", jobs)
            if resume:
                summary = bench.finish()
    assert (summary.generated, summary.gpu_hours, summary.cost) == (8, 16, 48)


def test_a_cap_in_money_needs_the_price_of_every_kind_of_gpu(tmp_path):
    config = small_config(tmp_path, stop__cost=5, cluster__prices={"h100": 2, "L4": 0.5})
    h100, other = Node("a", 8, 8, "H100"), Node("b", 8, 1, "A100")
    require_prices(config, [h100])
    with pytest.raises(InputError, match=r"Set cluster\.prices\.A100"):
        require_prices(config, [h100, other])
    assert (hourly_price(config, h100, 4), hourly_price(config, other, 1)) == (8, 2)


def test_a_nearly_full_disk_stops_leasing_and_keeps_what_was_under_way(tmp_path):
    config = small_config(tmp_path, tasks=10)
    with (
        Bench(config) as bench,
        pytest.raises(RunFailed, match="nearly full"),
        Reporter(bench.folder, bench.coordinator, print),
    ):
        bench.join("only")
        jobs = bench.coordinator.jobs_for("only")
        bench.coordinator.meter.note_free_bytes(1000)
        bench.answer("only", jobs)
        bench.finish()
    assert (len(stored_rows(config.out)), read_status(config.out).state) == (4, "failed")
    with Bench(config) as bench:
        bench.finish()
    assert slots_of(stored_rows(config.out)) == all_slots(10)
