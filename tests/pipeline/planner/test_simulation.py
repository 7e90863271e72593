"""The simulation copies some of the coordinator's rules for speed. These hold it to them."""

import math
from copy import deepcopy

import pytest

from tests.support.harness import Harness
from tests.support.models import LARGE, SMALL, engine_spec
from tests.support.plans import simulated
from tests.support.runs import small_config, write_rows
from tracemill.pipeline.planner.scenario import SimTasks, scenario_of
from tracemill.pipeline.planner.sim_fleet import SimFleet, SimWorker
from tracemill.pipeline.workers.protocol import Report, Submission, VerifyResult
from tracemill.pipeline.workers.worker import WorkerSpec
from tracemill.verifiers.verdict import Verdict

PLAN = {
    "fleet": [
        {"model": SMALL, "accelerator": "A", "workers": 3, "tokens_per_second": 8, "batch_size": 4},
        {"model": LARGE, "accelerator": "B", "workers": 1, "tokens_per_second": 9, "batch_size": 8},
    ],
    "kinds": [
        {"name": "easy", "share": 0.6, "tokens": 8, "solves": [0.9, 1]},
        {"name": "hard", "share": 0.4, "tokens": 20, "solves": [0.1, 0.8]},
    ],
    "spread": 0.2,
}


def config_of(folder, tasks, **overrides):
    models = [{"name": SMALL}, {"name": LARGE}]
    settings = {"samples": None, "audit__proofs": False, "plan": deepcopy(PLAN)}
    config = small_config(folder, models=models, **settings | overrides, plan__tasks=tasks)
    cohorts = SimTasks(scenario_of(config)).cohorts
    levels = {task: cohort.level for cohort in cohorts for task in cohort.tasks.tolist()}
    rows = [
        {"id": task, "question": f"{task}", "answer": "1", "difficulty": levels[task]}
        for task in sorted(levels)
    ]
    write_rows(folder / "tasks.jsonl", rows)
    return config


def coordinated(config):
    """The real coordinator and ledger, over the simulation's workers and tasks."""
    scenario = scenario_of(config)
    sim_tasks, groups = SimTasks(scenario), [g for g in scenario.fleet for _ in range(g.workers)]
    workers = {
        str(n): SimWorker(group, scenario.plan.lone_speedup) for n, group in enumerate(groups)
    }
    with Harness(config) as harness:
        coordinator, traces = harness.coordinator, [0, 0]
        for name, worker in workers.items():
            harness.join(name, worker.capacity, model=worker.group.model)
        while not coordinator.done:
            coordinator.tick()
            for name, worker in workers.items():
                worker.advance(harness.now)
                for job in coordinator.jobs_for(name):
                    task = coordinator.workers.by_name[name].leases[job.id].stored.task
                    worker.lease(int(job.id), sim_tasks.length(int(task.problem_id), 0))
            ends = {name: w.next_end() if w.held else math.inf for name, w in workers.items()}
            name = min(ends, key=ends.get)
            harness.now, model = ends[name], workers[name].group.model
            workers[name].advance(harness.now)
            lease, tokens = workers[name].finish()
            # With no steps reported, every worker seems equally slow, and none is hedged.
            sent = Submission.of(str(lease), [32] * (tokens - 1) + [2], None, 1)
            coordinator.receive(name, Report(submissions=[sent]))
            for job in coordinator.grading.take(1):
                correct = sim_tasks.verdict(int(job.task.problem_id), model)
                verdict = Verdict(float(correct), "correct" if correct else "incorrect", "")
                coordinator.receive_verdicts([VerifyResult(job.trace, "", verdict, "", 0)])
                traces[model] += 1
        return harness.now, coordinator.goal.solved, traces


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"goal": {}}, marks=pytest.mark.slow),
        pytest.param({"goal": {}, "samples": 1}, marks=pytest.mark.slow),
        {"goal": {}, "stop": {"correct": 900}},
    ],
)
def test_the_real_coordinator_does_what_the_simulation_predicts(tmp_path, settings):
    """The two draw their verdicts in different orders, so they agree only within chance."""
    config = config_of(tmp_path, 1000, **settings)
    seconds, solved, traces = coordinated(config)
    run = simulated(scenario_of(config))
    assert run.seconds == pytest.approx(seconds, rel=0.15)
    assert run.solved == pytest.approx(solved, rel=0.02)
    assert [fleet.traces for fleet in run.fleets] == pytest.approx(traces, rel=0.15)


@pytest.mark.parametrize("tasks", [1, 7, 30])
def test_the_last_slots_are_shared_out_as_the_coordinator_does(tmp_path, tasks):
    config = config_of(tmp_path, tasks, samples=1)
    fleet = SimFleet(scenario_of(config), 0)
    with Harness(config) as harness:
        for name, worker in enumerate(fleet.workers):
            harness.join(str(name), worker.capacity)
        assert len(harness.coordinator.jobs_for("0")) == fleet.room(fleet.workers[0], tasks)


@pytest.mark.parametrize("size", [1, 24, 64])
def test_a_simulated_worker_holds_as_many_leases_as_a_real_one(tmp_path, size):
    scenario = scenario_of(config_of(tmp_path, 1, **{"plan.fleet.0.batch_size": size}))
    real = WorkerSpec("worker", "model", engine_spec(batch_size=size), True, None)
    assert SimFleet(scenario, 0).workers[0].capacity == real.capacity
