"""Carries jobs and reports between the coordinator and the worker actors."""

import logging
from collections import Counter
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import RayError

from tracemill.pipeline.cluster.actors import HEARTBEAT_SECONDS, cause_of, live_nodes, start_worker
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.scheduling.coordinator import Coordinator
from tracemill.pipeline.scheduling.placement import Placement
from tracemill.pipeline.scheduling.protocol import Report
from tracemill.pipeline.worker import EngineLoader

_log = logging.getLogger(__name__)
_RESTARTS = 2


class WorkerPool:
    """One call for a report is always open to each worker, and returns as soon as there is news."""

    def __init__(self, coordinator: Coordinator, load: EngineLoader) -> None:
        self._coordinator, self._load = coordinator, load
        self._placements: dict[str, Placement] = {}
        self._actors: dict[str, Any] = {}
        self._has_started: set[str] = set()
        self._restarts: Counter[str] = Counter()
        self.calls: dict[Any, str] = {}
        self.errors: dict[str, str] = {}
        """For each model, why a worker of it was last given up."""

    def start(self, placements: Sequence[Placement]) -> None:
        for placement in placements:
            spec = placement.spec
            self._placements[spec.name] = placement
            self._actors[spec.name] = start_worker(placement, self._load)
            self._coordinator.join(spec.name, spec.model, spec.capacity, spec.audits)
            self._ask_for_report(spec.name)

    def dispatch(self) -> None:
        for name, actor in self._actors.items():
            if jobs := self._coordinator.jobs_for(name):
                # If this call fails the actor is dead, which its open report call shows.
                actor.deliver.remote(jobs)

    def collect(self, call: Any) -> None:
        name = self.calls.pop(call)
        try:
            report: Report = ray.get(call)
        except RayError as error:
            self._replace(name, cause_of(error))
            return
        self._coordinator.receive(name, report)
        if report.trial:
            self._has_started.add(name)
            _log.info("%s is ready: %s on %s.", name, report.trial.engine, report.trial.accelerator)
        if report.submissions:
            del self._restarts[name]
        if report.error:
            self._replace(name, report.error)
        else:
            self._ask_for_report(name)

    def replace_expired(self) -> None:
        for name in [name for name in self._actors if self._coordinator.is_removed(name)]:
            self._end(name)
        for name, cause in self._coordinator.expired().items():
            self._replace(name, cause)

    def close(self) -> None:
        for actor in self._actors.values():
            ray.kill(actor)

    def _ask_for_report(self, name: str) -> None:
        self.calls[self._actors[name].report.remote(HEARTBEAT_SECONDS)] = name

    def _end(self, name: str) -> None:
        ray.kill(self._actors.pop(name))
        self.calls = {call: owner for call, owner in self.calls.items() if owner != name}
        self._coordinator.leave(name)

    def _replace(self, name: str, cause: str) -> None:
        """A worker that never got through its trial would only fail in the same way again."""
        self._end(name)
        placement, cause = self._placements[name], cause.rstrip(".")
        self._restarts[name] += 1
        if (
            name in self._has_started
            and self._restarts[name] <= _RESTARTS
            and placement.node in live_nodes()
        ):
            _log.warning("%s failed, and is being replaced: %s.", name, cause)
            self.start([placement])
            return
        model = placement.spec.model
        self.errors[model] = f"{name} failed: {cause}."
        ran = any(self._placements[other].spec.model == model for other in self._has_started)
        if not ran and self._coordinator.stalled(model):
            raise RunFailed(self.errors[model])
        _log.warning("%s The run goes on without it.", self.errors[model])
