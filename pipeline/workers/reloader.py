"""Keeps a worker's engine on the version of the weights that its jobs name."""

from collections.abc import Callable, Sequence

from tracemill.pipeline.engines.base import Engine
from tracemill.pipeline.weights.snapshot import BadWeights
from tracemill.pipeline.weights.working_copy import WorkingCopy
from tracemill.pipeline.workers.protocol import AuditJob, Lease, Reload
from tracemill.tasks.errors import InputError


class Reloader:
    """Holds back the jobs of other versions, and reloads the engine once it is idle."""

    def __init__(self, copy: WorkingCopy, on_reloaded: Callable[[], None]) -> None:
        self._copy, self._on_reloaded = copy, on_reloaded
        self.waiting: list[Lease | AuditJob | Reload] = []
        self.version: str | None = None
        """What the engine holds. None is the model that it started with."""

    def startable(
        self, engine: Engine, jobs: Sequence[Lease | AuditJob | Reload], idle: bool
    ) -> list[Lease | AuditJob]:
        """Takes new jobs, and returns all that the engine may begin now."""
        self.waiting += jobs
        if idle and self.waiting and not any(map(self._can_start, self.waiting)):
            # An audit is short, and the trainer may be waiting for it.
            first = min(self.waiting, key=lambda job: not isinstance(job, AuditJob))
            assert first.version is not None
            self._reload(engine, first.version)
        ready = list(filter(self._can_start, self.waiting))
        self.waiting = [job for job in self.waiting if not self._can_start(job)]
        if any(isinstance(job, Reload) for job in ready):
            self._on_reloaded()
        return [job for job in ready if not isinstance(job, Reload)]

    def _can_start(self, job: Lease | AuditJob | Reload) -> bool:
        return job.version in (None, self.version)

    def _reload(self, engine: Engine, version: str) -> None:
        try:
            engine.reload(self._copy.move_to(version))
        except BadWeights as error:
            raise InputError(
                f"the weights {version} did not load: {error}. Check that the trainer and the run "
                "have the same model, and that the run's weights/ is whole"
            ) from None
        self.version = version
