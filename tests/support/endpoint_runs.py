"""A run of endpoints without Ray: the real coordinator, worker, judge and grader in one process."""

import threading
import time

from tests.support.harness import answer_turns, runner_for
from tests.support.resumed import Resumed
from tests.support.runs import small_config
from tracemill.pipeline.cluster.loop import judging_endpoint
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.grade.grader import Grader
from tracemill.pipeline.reporter import Reporter
from tracemill.pipeline.store.parts.file import amend_parts
from tracemill.pipeline.store.summary import summarise
from tracemill.pipeline.workers.specs import endpoint_spec
from tracemill.pipeline.workers.state import WorkerState
from tracemill.pipeline.workers.worker import EndpointWorker


def config_for(folder, server, tasks=4, endpoint=(), **more):
    model = {"name": "r1", "endpoint": {"url": server.url, **dict(endpoint)}}
    return small_config(folder, tasks, models=[model], **more)


def run_here(config):
    with Resumed(config, calibrated=False) as harness:
        with Reporter(harness.folder, harness.coordinator, print) as reporter:
            spec = endpoint_spec("worker", harness.models[0])
            worker = EndpointWorker(spec)
            threading.Thread(target=worker.run, daemon=True).start()
            harness.coordinator.join(
                WorkerState(spec.name, spec.model, spec.capacity, audits=False)
            )
            try:
                serve(config, harness.coordinator, worker)
            finally:
                worker.stop()
                harness.parts.flush()
                amend_parts(harness.folder, harness.ledger)
        return summarise(harness.folder, reporter.status)


def serve(config, coordinator, worker):
    runner = coordinator.turns and runner_for(config, coordinator)
    grader, deadline = Grader(config.verify, {}), time.monotonic() + 60
    with judging_endpoint(config, coordinator) as judge:
        while not coordinator.done:
            assert time.monotonic() < deadline, "the run does not end"
            coordinator.receive("worker", report := worker.report(0.01))
            if report.error:
                raise RunFailed(report.error)
            if runner:
                answer_turns(coordinator, runner)
            coordinator.receive_verdicts(grader.grade(coordinator.grading.take(100)))
            judge()
            worker.deliver(coordinator.jobs_for("worker"))
