"""Runs or resumes: the way from a config to stored traces."""

import socket
import sqlite3
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tracemill.pipeline.cluster.connect import connect
from tracemill.pipeline.config import Config, StopSettings
from tracemill.pipeline.config_file import load_config
from tracemill.pipeline.engines.endpoint import read_key
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.gateway.bans import enforce_bans
from tracemill.pipeline.gateway.desk import Desk
from tracemill.pipeline.gateway.link import Gateway, listening
from tracemill.pipeline.gateway.registry import Registry
from tracemill.pipeline.intake.enrol import at_pinned_revision, enrol
from tracemill.pipeline.intake.models import Model
from tracemill.pipeline.intake.tasks import require_sources
from tracemill.pipeline.progress import Show, show_progress
from tracemill.pipeline.proofs.calibration import Calibration
from tracemill.pipeline.release.at_end import releasing
from tracemill.pipeline.reporter import Reporter
from tracemill.pipeline.scheduling.coordinator import CalibrationCoordinator, Coordinator
from tracemill.pipeline.store.audit_records import AuditRecords
from tracemill.pipeline.store.continuation import reopen_cut_off
from tracemill.pipeline.store.database import open_database
from tracemill.pipeline.store.folder import RunFolder, open_folder
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.mirror import mirrored
from tracemill.pipeline.store.parts import PartWriter
from tracemill.pipeline.store.recovery import reconcile
from tracemill.pipeline.store.stored_rows import amend_parts
from tracemill.pipeline.summary import Summary, summarise
from tracemill.pipeline.worker import EngineLoader
from tracemill.tasks.errors import InputError

# Good news is not worth writing a whole large run again.
_PARTS_AMENDED = 16


def run(
    config: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Summary:
    """Runs or resumes a config: a YAML file, a shipped config's name, or a mapping.

    `overrides` has dotted keys, as `--set` does. Raises InputError for bad input or settings,
    and RunFailed if the run could not finish.
    """
    changes = {**(overrides or {}), **({"out": str(out)} if out else {})}
    with show_progress() as show:
        return execute(load_config(config, changes), show)


def execute(config: Config, show: Show, load: EngineLoader | None = None) -> Summary:
    with (
        releasing(_out(config), config.release) as check_release,
        _opened(config) as (folder, ledger, models),
        listening(config.gateway) as listener,
        ExitStack() as stack,
    ):
        check_release(folder)
        records = AuditRecords(folder)
        metadata = partial(records.for_outsiders, config.seed, models)
        parts = PartWriter(folder, ledger, config.store, metadata)
        registry = Registry(folder)
        enforce_bans(registry, ledger)
        parts.flush()
        reopen_cut_off(ledger, models)
        while True:
            coordinator = Coordinator(config, models, ledger, records, time.monotonic, time.time)
            with Reporter(folder, coordinator, show) as reporter:
                if coordinator.grading.unfinished or any(
                    map(coordinator.unfinished, coordinator.models)
                ):
                    with _gateway(config, coordinator, registry, listener) as gateway:
                        stack.enter_context(connect(config.cluster))
                        _generate(config, coordinator, parts, reporter, load, gateway)
                    amend_parts(folder, ledger, _PARTS_AMENDED)
            # A resume may also have finished traces that an earlier budget had cut off.
            if coordinator.meter.reached or not reopen_cut_off(ledger, models):
                return summarise(folder, reporter.status)


@contextmanager
def _gateway(
    config: Config, coordinator: Coordinator, registry: Registry, listener: socket.socket | None
) -> Iterator[Gateway | None]:
    if listener is None:
        coordinator.on_ban = registry.note_ban
        yield None
        return
    with closing(Gateway(Desk(config, coordinator, registry, time.monotonic), listener)) as gateway:
        try:
            yield gateway
        finally:
            registry.save()
        gateway.say_farewell()


def _generate(
    config: Config,
    coordinator: Coordinator,
    parts: PartWriter,
    reporter: Reporter,
    load: EngineLoader | None,
    gateway: Gateway | None,
) -> None:
    from tracemill.pipeline.cluster.loop import drive

    def on_tick() -> None:
        parts.flush_if_due(time.monotonic())
        reporter.tick()

    try:
        drive(config, coordinator, on_tick, load, gateway)
    finally:
        coordinator.ledger.transaction().rollback()  # an interrupt may have cut a change in half
        coordinator.meter.save()
        parts.flush()


def calibrate(config: Config) -> dict[Path, Calibration]:
    """Replaces the run's calibrations with fresh ones, and gives them by their files."""
    if not config.audit.proofs:
        raise InputError("A run without proofs has nothing to calibrate. Set audit.proofs: true.")
    if not (proven := [model for model in config.models if not model.endpoint]):
        raise InputError("An endpoint makes no proofs, so there is nothing to calibrate.")
    with ExitStack() as stack:
        require_sources(config.tasks)
        stack.enter_context(_disk_faults(_out(config)))
        folder = stack.enter_context(open_folder(_out(config)))
        # Tasks are taken into a scratch folder, so that nothing but the run's thresholds changes.
        changes = {
            "out": stack.enter_context(tempfile.TemporaryDirectory(prefix="tracemill-")),
            "audit": config.audit.model_copy(update={"rate": 1}),
            "models": [at_pinned_revision(each, folder.manifest()) for each in proven],
            "goal": None,
            "gateway": None,
            "stop": StopSettings(),
            "store": config.store.model_copy(update={"mirror": None}),
        }
        config = config.model_copy(update=changes)
        _, ledger, models = stack.enter_context(_opened(config))
        stack.enter_context(connect(config.cluster))
        from tracemill.pipeline.cluster.loop import drive

        coordinator = CalibrationCoordinator(
            config, models, ledger, AuditRecords(folder), time.monotonic, time.time
        )
        drive(config, coordinator, lambda: None)
        made = {folder.calibration(key): coordinator.calibration(key) for key in coordinator.models}
    for calibration in made.values():
        if not calibration.fits:
            raise RunFailed(f"{calibration.model} could not be calibrated; the cause is above.")
    return made


def _out(config: Config) -> str:
    if config.out is None:
        raise InputError('The run has no folder. Set "out" in the config, or pass --out.')
    return config.out


@contextmanager
def _opened(config: Config) -> Iterator[tuple[RunFolder, Ledger, list[Model]]]:
    out = _out(config)
    require_sources(config.tasks)
    for model in config.models:
        if model.endpoint:
            read_key(model.endpoint)
    with (
        _disk_faults(out),
        open_folder(out) as folder,
        mirrored(folder, config.store.mirror) as start_mirror,
        open_database(folder.ledger) as database,
    ):
        ledger = Ledger(database)
        reconcile(folder, ledger)
        models = enrol(config, folder, ledger)
        start_mirror()
        yield folder, ledger, models


@contextmanager
def _disk_faults(out: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise RunFailed(f"{out}: {error}. Check the disk, then run again to resume.") from error
