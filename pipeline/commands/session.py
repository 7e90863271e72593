"""The one way to open a run in order to work on it."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tracemill.pipeline.cluster.endpoints import EndpointPool
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.contributors.gateway.bans import enforce_bans
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.coordinator.work_left import Mode
from tracemill.pipeline.ingest.add_to_run import add_to_run
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.store.audit_records import AuditRecords
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.open import open_store
from tracemill.pipeline.store.parts.file import amend_parts
from tracemill.pipeline.store.parts.write import PartWriter
from tracemill.pipeline.store.registry import Registry
from tracemill.pipeline.workers.worker import EngineLoader

if TYPE_CHECKING:
    from tracemill.pipeline.contributors.gateway.process import Gateway
    from tracemill.pipeline.trainers.server import TrainerServer


class RunSession:
    """An open run. Creating it finishes any work that a crash, a ban or an upgrade left."""

    def __init__(
        self, config: Config, folder: RunFolder, ledger: Ledger, models: Sequence[Model]
    ) -> None:
        self.config = config
        self.folder = folder
        self.ledger = ledger
        self.models = models
        self.used_elsewhere: Mapping[str, float] = {}
        self.records = AuditRecords(folder)
        self.registry = Registry(folder)
        metadata = partial(self.records.audit_metadata, config, models)
        self.parts = PartWriter(folder, ledger, config.store, metadata)
        self.parts.upgrade()
        enforce_bans(self.registry, ledger)
        self.parts.flush()
        amend_parts(folder, ledger)

    def coordinator(
        self,
        mode: Mode = Mode.GENERATE,
        clock: Callable[[], float] = time.monotonic,
        wall_clock: Callable[[], float] = time.time,
    ) -> Coordinator:
        stores = self.ledger, self.records, self.registry
        coordinator = Coordinator(self.config, self.models, *stores, mode, clock, wall_clock)
        coordinator.budget.used_elsewhere = self.used_elsewhere
        return coordinator

    def drive(
        self,
        coordinator: Coordinator,
        report: Callable[[], None] = lambda: None,
        load: EngineLoader | None = None,
        gateway: "Gateway | None" = None,
        connect: Callable[[], None] = lambda: None,
        trainer: "TrainerServer | None" = None,
    ) -> None:
        """Runs the coordinator on Ray, and stores all that it finishes.

        Without `connect`, the caller must be connected already.
        """

        def on_tick() -> None:
            self.parts.flush_if_due(time.monotonic())
            report()

        try:
            with closing(EndpointPool(self.config, coordinator)) as endpoints:
                with endpoints.head_start():
                    connect()
                from tracemill.pipeline.cluster.loop import drive

                drive(self.config, coordinator, endpoints, on_tick, load, gateway, trainer)
        finally:
            self.ledger.rollback()  # an interrupt may have cut a change in half
            coordinator.usage.save()
            self.parts.flush()
        amend_parts(self.folder, self.ledger)


@contextmanager
def open_session(config: Config, out: str | Path) -> Iterator[RunSession]:
    """Opens or makes a run, and adds the config's tasks and models to it."""
    with open_store(out, config.store.mirror) as (folder, ledger, start_mirror):
        models = add_to_run(config, folder, ledger)
        start_mirror()
        yield RunSession(config, folder, ledger, models)
