"""Reports a run's progress: on the terminal, to Prometheus, and in the run's folder."""

import json
import logging
import shutil
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING, Self

from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.coordinator.status import status_of
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.generate.budget import DISK
from tracemill.pipeline.progress import Show
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.measures.compute import measure_run
from tracemill.pipeline.store.measures.estimate import Estimate
from tracemill.pipeline.store.pass_rates import write_pass_rates
from tracemill.pipeline.store.status import State
from tracemill.pipeline.terminal import by_cause
from tracemill.pipeline.waits import watch_waits

if TYPE_CHECKING:
    from tracemill.pipeline.cluster.metrics import Metrics

_log = logging.getLogger(__name__)
_SHOW_SECONDS, _WRITE_SECONDS = 0.5, 2


class Reporter:
    """Publishes the run's status. As a context manager, it records how the run ended."""

    def __init__(self, folder: RunFolder, coordinator: Coordinator, show: Show) -> None:
        self._folder, self._coordinator, self._show = folder, coordinator, show
        self._metrics: Metrics | None = None
        self._shown_at = self._written_at = 0.0
        self._blocked_on: Sequence[str] = ()
        self._watching = ExitStack()
        self.status = status_of(coordinator, "running")

    def __enter__(self) -> Self:
        self._write("running")
        self._watch_disk()
        self._watching.enter_context(watch_waits(self._note_waits))
        return self

    def tick(self) -> None:
        """Updates the status. Call it only while Ray is connected."""
        self._watch_disk()
        if (now := time.monotonic()) - self._shown_at < _SHOW_SECONDS:
            return
        self._shown_at = now
        if now - self._written_at < _WRITE_SECONDS:
            self._update("running")
        else:
            from tracemill.pipeline.cluster.metrics import Metrics

            self._written_at = now
            self._write("running")
            self._metrics = self._metrics or Metrics(self._folder.path.name)
            self._metrics.publish(self.status)
        self._show(self.status)

    def __exit__(self, kind: object, error: BaseException | None, where: object) -> None:
        self._watching.close()
        if error is None and self._coordinator.budget.reached != DISK:
            self._list_set_aside()
            write_pass_rates(self._folder)
            reached = self._coordinator.budget.reached
            self._write("stopped" if reached else "finished", reached, measure_run(self._folder))
            self._show(self.status)
            self._log_faults_and_unjudged()
            return
        failure = error or RunFailed(
            f"The disk of {self._folder.path} is nearly full, so the run has stopped. "
            "Every finished trace is safe. Make room, and run again to resume."
        )
        with suppress(OSError):  # the first failure is the one to report
            self._list_set_aside()
            if isinstance(failure, KeyboardInterrupt):
                self._write("interrupted")
            else:
                self._write("failed", str(failure))
        if error is None:
            raise failure

    def _log_faults_and_unjudged(self) -> None:
        if faults := self.status.counts.retried_faults:
            _log.info("Faults of servers that were retried: %s.", by_cause(faults))
        if kept := self._coordinator.work.kept_for_the_judge:
            _log.warning(
                f"Traces that wait for the judge: {kept:,}. They are kept in the ledger. "
                "Raise stop.cost, and the same command judges them."
            )

    def _note_waits(self, waits: Sequence[str]) -> None:
        self._blocked_on = waits
        self._write("running")
        self._show(self.status)

    def _update(self, state: State, reason: str | None = None) -> None:
        self.status = status_of(self._coordinator, state, reason)
        if self._blocked_on and state == "running":
            self.status.waiting_for = list(self._blocked_on)

    def _watch_disk(self) -> None:
        self._coordinator.note_free_bytes(shutil.disk_usage(self._folder.path).free)

    def _write(
        self, state: State, reason: str | None = None, measures: list[Estimate] | None = None
    ) -> None:
        self._update(state, reason)
        self.status.measures = measures
        self._folder.write_text(self._folder.status, self.status.model_dump_json())

    def _list_set_aside(self) -> None:
        ledger, models = self._coordinator.ledger, self._coordinator.models
        rows = [
            {
                "problem_id": ledger.tasks.get(slot.task).task.problem_id,
                "model": models[slot.model].label,
                "sample": slot.sample,
                "reason": reason,
            }
            for slot, reason in ledger.slots.aside()
        ]
        path = self._folder.set_aside
        if not rows:
            self._folder.remove(path)
            return
        self._folder.write_text(path, "".join(json.dumps(row) + "\n" for row in rows))
        _log.warning(
            "Slots set aside: %d, listed in %s. The first: %s", len(rows), path, rows[0]["reason"]
        )
