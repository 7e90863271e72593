"""Carries chats and replies between the coordinator and the endpoints' workers."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import wait

from tracemill.pipeline.cluster.connect import address_to_join
from tracemill.pipeline.cluster.endpoint_process import EndpointProcess
from tracemill.pipeline.cluster.placement import require_prices
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.workers.protocol import Report
from tracemill.pipeline.workers.specs import endpoint_spec
from tracemill.pipeline.workers.state import WorkerState
from tracemill.pipeline.workers.worker import CHAT_TRIAL, EndpointSpec

_log = logging.getLogger(__name__)
_RESTARTS = 8
_LAST_REPORT_SECONDS = 0.2


class EndpointPool:
    """One worker for each model behind an endpoint. A worker that crashes is replaced."""

    def __init__(self, config: Config, coordinator: Coordinator) -> None:
        self._config, self._coordinator = config, coordinator
        self._unstarted = {k: m for k, m in coordinator.models.items() if m.settings.endpoint}
        self._restarts: Counter[str] = Counter()
        self.workers: dict[str, EndpointProcess] = {}
        self.errors: dict[str, str] = {}
        """For each model, why its worker was given up."""

    @contextmanager
    def head_start(self) -> Iterator[None]:
        """Sends the first requests before the block starts Ray, unless a check must come first."""
        if self._has_nothing_to_check():
            require_prices(self._config, [])
            self.start_wanted()
            for name in self.workers:
                self._coordinator.receive(name, Report(trial=CHAT_TRIAL))
            self.dispatch()
            self._coordinator.tick()  # the run's hours count from its first request
        try:
            yield
        except BaseException:
            # The replies so far are paid for: first the report under way, then all since.
            self.collect(_LAST_REPORT_SECONDS)
            self.collect(_LAST_REPORT_SECONDS)
            raise

    def start_wanted(self) -> bool:
        """Starts the workers of models that have come to need one. Returns whether any started."""
        wanted = list(filter(self._coordinator.work.wants_workers, self._unstarted))
        for model in map(self._unstarted.pop, wanted):
            self._start(endpoint_spec(f"{model.label}#0", model))
        return bool(wanted)

    def adjust(self) -> None:
        self.start_wanted()
        self.collect()  # a report may have waited since before Ray started
        for name, cause in self._coordinator.expired().items():
            if name in self.workers:
                self._replace(name, cause)

    def dispatch(self) -> None:
        for name, worker in self.workers.items():
            if jobs := self._coordinator.jobs_for(name):
                worker.deliver(jobs)

    def collect(self, seconds: float = 0) -> None:
        """Takes in the reports that have come, after waiting up to `seconds` for the first."""
        ready = wait([worker.connection for worker in self.workers.values()], seconds)
        for name in [name for name, each in self.workers.items() if each.connection in ready]:
            report = self.workers[name].report()
            self._coordinator.receive(name, report)
            if report.replies:
                del self._restarts[name]
            if report.error:
                self._replace(name, report.error, report.final)
            else:
                self.workers[name].ask_for_report()

    def close(self) -> None:
        for worker in self.workers.values():
            worker.stop()

    def _has_nothing_to_check(self) -> bool:
        """Whether no GPU, sandbox, judge or other machine has to be tried before money is spent."""
        config, tasks = self._config, self._coordinator.ledger.tasks
        if config.verify.judge or not all(model.endpoint for model in config.models):
            return False
        needs_something = tasks.allow_tools() or any(need is not None for _, need in tasks.needs())
        return not needs_something and address_to_join(config.cluster) == "local"

    def _start(self, spec: EndpointSpec) -> None:
        self.workers[spec.name] = EndpointProcess(spec)
        self._coordinator.join(WorkerState(spec.name, spec.model, spec.capacity, audits=False))

    def _replace(self, name: str, cause: str, final: bool = False) -> None:
        worker, cause = self.workers.pop(name), cause.rstrip(".")
        worker.stop()
        self._coordinator.leave(name)
        self._restarts[name] += 1
        if self._restarts[name] <= _RESTARTS and not final:
            _log.warning("%s failed, and is being replaced: %s.", name, cause)
            self._start(worker.spec)
        else:
            self.errors[worker.spec.model] = f"{name} failed: {cause}."
            _log.warning("%s The run goes on without it.", self.errors[worker.spec.model])
