"""Runs or resumes: the way from a config to stored traces."""

import json
import logging
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tracemill.pipeline.cluster.connect import connect
from tracemill.pipeline.config import Config
from tracemill.pipeline.config_file import load_config
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.intake.enrol import at_pinned_revision, enrol
from tracemill.pipeline.intake.models import Model
from tracemill.pipeline.intake.tasks import require_sources
from tracemill.pipeline.progress import show_progress
from tracemill.pipeline.proofs.calibration import Calibration
from tracemill.pipeline.scheduling.coordinator import CalibrationCoordinator, Coordinator
from tracemill.pipeline.store.audit_records import AuditRecords
from tracemill.pipeline.store.database import open_database
from tracemill.pipeline.store.folder import RunFolder, open_folder
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.parts import PartWriter, reconcile
from tracemill.pipeline.summary import Summary, summarise
from tracemill.pipeline.worker import EngineLoader
from tracemill.tasks.errors import InputError

_log = logging.getLogger(__name__)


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


def execute(
    config: Config,
    show: Callable[[Summary, tuple[int, int]], None],
    load: EngineLoader | None = None,
) -> Summary:
    """`show` gets the counts, and how many workers of how many are ready."""
    with _opened(config) as (folder, ledger, models):
        records = AuditRecords(folder)
        metadata = partial(records.for_outsiders, config.seed, models)
        parts = PartWriter(folder, ledger, config.store, metadata)
        parts.flush()
        coordinator = Coordinator(config, models, ledger, records, time.monotonic, time.time)

        def on_tick() -> None:
            parts.flush_if_due(time.monotonic())
            show(summarise(folder, ledger, models), coordinator.ready_workers())

        if coordinator.grading.unfinished or any(map(coordinator.has_work, coordinator.models)):
            with connect(config.cluster):
                from tracemill.pipeline.cluster.loop import drive

                try:
                    drive(config, coordinator, ledger.tasks.needs(), on_tick, load)
                finally:
                    ledger.transaction().rollback()  # an interrupt may have cut a change in half
                    parts.flush()
                    _list_set_aside(folder, ledger, coordinator.models)
                on_tick()
        return summarise(folder, ledger, models)


def calibrate(config: Config) -> dict[Path, Calibration]:
    """Replaces the run's calibrations with fresh ones, and gives them by their files."""
    if not config.audit.proofs:
        raise InputError("A run without proofs has nothing to calibrate. Set audit.proofs: true.")
    with ExitStack() as stack:
        require_sources(config.tasks)
        stack.enter_context(_disk_faults(_out(config)))
        folder = stack.enter_context(open_folder(_out(config)))
        # Tasks are taken into a scratch folder, so that nothing but the run's thresholds changes.
        changes = {
            "out": stack.enter_context(tempfile.TemporaryDirectory(prefix="tracemill-")),
            "audit": config.audit.model_copy(update={"rate": 1}),
            "models": [at_pinned_revision(each, folder.manifest()) for each in config.models],
        }
        config = config.model_copy(update=changes)
        _, ledger, models = stack.enter_context(_opened(config))
        stack.enter_context(connect(config.cluster))
        from tracemill.pipeline.cluster.loop import drive

        coordinator = CalibrationCoordinator(
            config, models, ledger, AuditRecords(folder), time.monotonic, time.time
        )
        drive(config, coordinator, ledger.tasks.needs(), lambda: None)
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
    with (
        _disk_faults(out),
        open_folder(out) as folder,
        open_database(folder.ledger) as database,
    ):
        ledger = Ledger(database)
        reconcile(folder, ledger)
        yield folder, ledger, enrol(config, folder, ledger)


@contextmanager
def _disk_faults(out: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.OperationalError) as error:
        raise RunFailed(f"{out}: {error}. Check the disk, then run again to resume.") from error


def _list_set_aside(folder: RunFolder, ledger: Ledger, models: Mapping[str, Model]) -> None:
    rows = [
        {
            "problem_id": ledger.tasks.get(slot.task).task.problem_id,
            "model": models[slot.model].label,
            "sample": slot.sample,
            "reason": reason,
        }
        for slot, reason in ledger.slots_aside()
    ]
    path = folder.path / "set_aside.jsonl"
    if not rows:
        path.unlink(missing_ok=True)
        return
    folder.write_text(path.name, "".join(json.dumps(row) + "\n" for row in rows))
    _log.warning(
        "Slots set aside: %d, listed in %s. The first: %s", len(rows), path, rows[0]["reason"]
    )
