"""Carries jobs and reports between the coordinator and the worker actors, and replaces the dead."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray.exceptions import RayError

from tracemill.pipeline.cluster.actors import HEARTBEAT_SECONDS, Started, cause_of, start_worker
from tracemill.pipeline.cluster.capacity import Capacity
from tracemill.pipeline.cluster.nodes import live_ids
from tracemill.pipeline.cluster.placement import Placement, hourly_price, require_prices
from tracemill.pipeline.cluster.worker_logs import may_pass
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.workers.protocol import Report
from tracemill.pipeline.workers.state import WorkerState
from tracemill.pipeline.workers.worker import EngineLoader

_log = logging.getLogger(__name__)
# Finding the task that crashes an engine takes four crashes, and two such tasks may come together.
_RESTARTS, _RESTARTS_BEFORE_A_TRIAL = 8, 2


class WorkerPool:
    """The worker actors. Each has one open call for a report, which returns when there is news."""

    def __init__(self, config: Config, coordinator: Coordinator, load: EngineLoader) -> None:
        self._config, self._coordinator, self._load = config, coordinator, load
        self.capacity = Capacity(config, list(coordinator.models.values()))
        self._fleet = self.capacity.fleet
        self._workers: dict[str, Started] = {}
        self._have_started: set[str] = set()
        self._models_that_ran: set[str] = set()
        self._restarts: Counter[str] = Counter()
        self._node_left_at: dict[str, float] = {}
        self.calls: dict[Any, str] = {}
        self.errors: dict[str, str] = {}
        """For each model, why a worker of it was last given up."""

    def require_room(self) -> None:
        self.capacity.open(self._models(self._coordinator.work.wants_workers))
        require_prices(self._config, self.capacity.live)

    def adjust(self) -> None:
        """Follows the nodes that came and went, and the models that have finished."""
        self._follow_nodes()
        coordinator = self._coordinator
        for name in [name for name in self._workers if coordinator.is_removed(name)]:
            self._end(name)  # its GPUs stay taken, since they are not to be trusted
        for name, cause in coordinator.expired().items():
            if name in self._workers:
                self._replace(name, cause)
        for name in coordinator.crawling():
            self._replace(name, "it is over ten times slower than its peers", crashed=False)
        self._serve(wanted := self._models(coordinator.work.wants_workers))
        self.capacity.ask(wanted)
        coordinator.waits.pop("nodes", None)
        if awaited := self.capacity.awaited:
            coordinator.waits["nodes"] = awaited

    def find_more(self) -> bool:
        """Starts workers for models that have none. Returns False if there never will be any."""
        self._follow_nodes()
        coordinator, patience = self._coordinator, self._config.cluster.node_seconds
        left = self._models(
            lambda key: coordinator.work.wants_workers(key) and coordinator.work.unstaffed(key)
        )
        if self._serve([key for key in left if self._fleet.could_place(key, self.capacity.live)]):
            return True
        if left and self.capacity.growing:
            return True
        since = [self._node_left_at[key] for key in left if key in self._node_left_at]
        return bool(since) and (
            self.capacity.nodes.asking or time.monotonic() < max(since) + patience
        )

    def dispatch(self, names: Sequence[str] | None = None) -> None:
        for name in self._workers if names is None else self._workers.keys() & names:
            if jobs := self._coordinator.jobs_for(name):
                # If this call fails the actor is dead, which its open report call shows.
                self._workers[name].actor.deliver.remote(jobs)

    def collect(self, call: Any) -> str:
        name = self.calls.pop(call)
        try:
            report: Report = ray.get(call)
        except RayError as error:
            self._replace(name, cause_of(error), died=True)
            return name
        self._coordinator.receive(name, report)
        if report.trial:
            self._have_started.add(name)
            self._models_that_ran.add(self._workers[name].placement.spec.model)
            _log.info("%s is ready: %s on %s.", name, report.trial.engine, report.trial.accelerator)
        if report.fetch:
            self._workers[name].actor.supply.remote(self._coordinator.versions.piece(report.fetch))
        if report.submissions:
            del self._restarts[name]
        if report.error:
            self._replace(name, report.error, crashed=not report.final, final=report.final)
        else:
            self._ask_for_report(name)
        return name

    def close(self) -> None:
        self.capacity.close()
        for worker in self._workers.values():
            worker.stop()

    def _models(self, wanted: Callable[[str], bool]) -> list[str]:
        return [key for key in self._coordinator.models if wanted(key)]

    def _follow_nodes(self) -> None:
        self.capacity.look()
        ids = {node.id for node in self.capacity.live}
        for name, worker in list(self._workers.items()):
            if any(node.id not in ids for node in worker.placement.nodes):
                self._node_left(name)

    def _serve(self, models: list[str]) -> bool:
        """Stops other models' workers and starts what fits. Returns whether any started."""
        for name, worker in list(self._workers.items()):
            if models and worker.placement.spec.model not in models:
                self._end(name)
                self.capacity.give_back(name)
        placements = self.capacity.fill(models)
        if count := len(placements):
            _log.info("Starting workers: %d. Each loads its model and runs a trial.", count)
        for placement in placements:
            self._start(placement)
        return bool(placements)

    def _start(self, placement: Placement) -> None:
        spec, nodes = placement.spec, placement.nodes
        if not self._config.cluster.prices:  # or a GPU that joins later would count as free
            require_prices(self._config, nodes)
        price = sum(hourly_price(self._config, node, placement.gpus) for node in nodes)
        gpus = placement.gpus * len(nodes)
        self._workers[spec.name] = start_worker(placement, self._load)
        self._coordinator.join(
            WorkerState(spec.name, spec.model, spec.capacity, spec.audits, gpus, price)
        )
        self._ask_for_report(spec.name)

    def _ask_for_report(self, name: str) -> None:
        self.calls[self._workers[name].actor.report.remote(HEARTBEAT_SECONDS)] = name

    def _end(self, name: str, crash: str | None = None) -> Placement:
        worker = self._workers.pop(name)
        worker.stop()
        self.calls = {call: owner for call, owner in self.calls.items() if owner != name}
        self._coordinator.leave(name, crash)
        return worker.placement

    def _node_left(self, name: str) -> None:
        model = self._end(name).spec.model
        self._fleet.vacate(name)
        self.capacity.note_node_left()
        self._node_left_at[model] = time.monotonic()
        self.errors[model] = f"{name} was let go: its node left the cluster."
        _log.warning("%s", self.errors[model])

    def _replace(
        self, name: str, cause: str, crashed: bool = True, final: bool = False, died: bool = False
    ) -> None:
        """Restarts a worker or gives it up. Before its trial, most errors would only recur."""
        worker, cause = self._workers[name], cause.rstrip(".")
        if not live_ids().issuperset(node.id for node in worker.placement.nodes):
            self._node_left(name)
            return
        placement = self._end(name, cause if crashed else None)
        self._restarts[name] += 1
        is_passing = name in self._have_started or may_pass(cause)
        allowed = _RESTARTS if is_passing else died * _RESTARTS_BEFORE_A_TRIAL
        if self._restarts[name] <= allowed and not final:
            _log.warning("On %s: %s failed, and is being replaced: %s.", worker.where, name, cause)
            self._start(placement)
            return
        self._fleet.vacate(name, failed=True)
        model = placement.spec.model
        cause += worker.last_words().rstrip(".") if died else ""
        self.errors[model] = f"On {worker.where}: {name} failed: {cause}."
        if model not in self._models_that_ran and self._coordinator.work.unstaffed(model):
            raise RunFailed(self.errors[model])
        _log.warning("%s The run goes on without it.", self.errors[model])
