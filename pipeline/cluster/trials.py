"""Tries and times workers, outside any run."""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeVar

import ray
from ray.exceptions import GetTimeoutError, RayError

from tracemill.pipeline.cluster.actors import HEARTBEAT_SECONDS, Started, cause_of, start_worker
from tracemill.pipeline.cluster.placement import Placement
from tracemill.pipeline.workers.protocol import Lease, Report, Submission, Trial
from tracemill.pipeline.workers.worker import load_configured_engine

_ASK_SECONDS = 10
_T = TypeVar("_T")


@dataclass(frozen=True)
class Tried:
    placement: Placement
    where: str
    outcome: Trial | str
    """A text says why it failed."""
    warnings: list[str]


def try_workers(placements: Sequence[Placement], seconds: float) -> list[Tried]:
    """Starts all workers at once, and has each run its trial."""
    deadline, tried = time.monotonic() + seconds, []
    workers = [start_worker(placement, load_configured_engine) for placement in placements]
    try:
        for worker in workers:
            outcome, warnings = _await_trial(worker, deadline), []
            with suppress(RayError):
                warnings = ray.get(worker.actor.warnings.remote(), timeout=_ASK_SECONDS)
            tried.append(Tried(worker.placement, worker.where, outcome, warnings))
    finally:
        for worker in workers:
            worker.stop()
    return tried


def _await_trial(worker: Started, deadline: float) -> Trial | str:
    return _await(worker, deadline, "ready", lambda report: report.trial)


def time_worker(
    placement: Placement, choose: Callable[[Trial], Sequence[Lease]], seconds: float
) -> list[Submission] | str:
    """Starts the worker and gives it the chosen leases. Returns its traces, or why it failed."""
    worker = start_worker(placement, load_configured_engine)
    leases: list[Lease] = []
    done: list[Submission] = []

    def traces(report: Report) -> list[Submission] | None:
        if report.trial:
            leases.extend(choose(report.trial))
            worker.actor.deliver.remote(leases)
        done.extend(report.submissions)
        return done if len(done) == len(leases) else None

    try:
        return _await(worker, time.monotonic() + seconds, "done", traces)
    finally:
        worker.stop()


def _await(
    worker: Started, deadline: float, state: str, result_of: Callable[[Report], _T | None]
) -> _T | str:
    """Reads the worker's reports until one gives a result. Returns that, or why none came."""
    try:
        while (left := deadline - time.monotonic()) > 0:
            report: Report = ray.get(worker.actor.report.remote(HEARTBEAT_SECONDS), timeout=left)
            if outcome := report.error or result_of(report):
                return outcome
    except GetTimeoutError:
        pass
    except RayError as error:
        return cause_of(error) + worker.last_words()
    return f"not {state} in time. Check that its GPUs are free, or raise cluster.start_seconds."
