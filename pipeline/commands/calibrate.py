"""Measures a config's honest drift afresh, and changes nothing in its run but the thresholds."""

import tempfile
from contextlib import ExitStack
from pathlib import Path

from tracemill.pipeline.cluster.connect import connect
from tracemill.pipeline.commands.session import open_session
from tracemill.pipeline.config.load import out_of
from tracemill.pipeline.config.run import Config, StopSettings
from tracemill.pipeline.config.writer import solvers_on_seeds
from tracemill.pipeline.coordinator.work_left import Mode
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.ingest.load import require_sources
from tracemill.pipeline.models.resolve import at_pinned_revision
from tracemill.pipeline.proofs.thresholds import Calibration
from tracemill.pipeline.store.audit_records import AuditRecords
from tracemill.pipeline.store.folder import open_folder
from tracemill.pipeline.store.open import disk_faults
from tracemill.tasks.errors import InputError


def calibrate(config: Config) -> dict[Path, Calibration]:
    """Replaces the run's calibrations with fresh ones, and returns them by path."""
    if not config.audit.proofs:
        raise InputError("A run without proofs has nothing to calibrate. Set audit.proofs: true.")
    if not (proven := [model for model in config.models if not model.endpoint]):
        raise InputError("An endpoint makes no proofs, so there is nothing to calibrate.")
    require_sources(config.tasks)
    out = out_of(config)
    with disk_faults(out), open_folder(out) as folder, ExitStack() as stack:
        changes = {
            "audit": config.audit.model_copy(update={"rate": 1}),
            "models": [at_pinned_revision(each, folder.manifest()) for each in proven],
            "goal": None,
            "gateway": None,
            "rollouts": None,
            "store": config.store.model_copy(update={"mirror": None}),
            "stop": StopSettings(),
        }
        config = solvers_on_seeds(config).model_copy(update=changes)
        # The tasks are taken into a scratch folder, which leaves the run's own as they are.
        place = stack.enter_context(tempfile.TemporaryDirectory(prefix="tracemill-"))
        scratch = stack.enter_context(open_session(config, place))
        scratch.records = AuditRecords(folder)
        stack.enter_context(connect(config.cluster))
        scratch.drive(coordinator := scratch.coordinator(Mode.CALIBRATE))
        made = {
            folder.calibration(key): audits.calibrator.calibration
            for key, audits in coordinator.audits.items()
        }
    for key in coordinator.models:
        if cause := coordinator.audits[key].halted:
            raise RunFailed(cause)
    for calibration in made.values():
        if not calibration.fits:
            raise RunFailed(f"{calibration.model} could not be calibrated; the cause is above.")
    return made
