"""A run of endpoints without Ray: the real coordinator, worker, judge and grader in one process."""

import threading
import time

from tests.support.resumed import Resumed
from tests.support.runs import small_config
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.grader import Grader
from tracemill.pipeline.judging.endpoint import judging_endpoint
from tracemill.pipeline.reporter import Reporter
from tracemill.pipeline.scheduling.member import Member
from tracemill.pipeline.scheduling.worker_specs import endpoint_spec
from tracemill.pipeline.store.stored_rows import amend_parts
from tracemill.pipeline.summary import summarise
from tracemill.pipeline.worker import EndpointWorker


def config_for(folder, server, tasks=4, endpoint=(), **more):
    model = {"name": "r1", "endpoint": {"url": server.url, **dict(endpoint)}}
    return small_config(folder, tasks, models=[model], **more)


def run_here(config):
    with Resumed(config, calibrated=False) as bench:
        with Reporter(bench.folder, bench.coordinator, print) as reporter:
            spec = endpoint_spec("worker", bench.models[0])
            worker = EndpointWorker(spec)
            threading.Thread(target=worker.run, daemon=True).start()
            bench.coordinator.join(Member(spec.name, spec.model, spec.capacity, audits=False))
            try:
                _serve(config, bench.coordinator, worker)
            finally:
                worker.stop()
                bench.parts.flush()
                amend_parts(bench.folder, bench.ledger)
        return summarise(bench.folder, reporter.status)


def _serve(config, coordinator, worker):
    dialects = {key: model.dialect for key, model in coordinator.models.items()}
    grader, deadline = Grader(config.verify, {}, None, dialects), time.monotonic() + 60
    with judging_endpoint(config, coordinator) as judge:
        while not coordinator.done:
            assert time.monotonic() < deadline, "the run does not end"
            coordinator.receive("worker", report := worker.report(0.01))
            if report.error:
                raise RunFailed(report.error)
            coordinator.grading.submit(grader.grade(coordinator.grading.take(100)))
            judge()
            worker.deliver(coordinator.jobs_for("worker"))
