"""Audits every trace of a run that was only vouched for, on the run's own workers."""

import logging
from collections.abc import Callable
from functools import partial

from tracemill.pipeline.cluster.connect import connect
from tracemill.pipeline.commands.offline_run import edit_stopped_run
from tracemill.pipeline.commands.session import RunSession
from tracemill.pipeline.config.load import load_config
from tracemill.pipeline.coordinator.work_left import Mode
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.models.resolve import resolve_models
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.contributions import VOUCHED
from tracemill.pipeline.store.ledger.database import LedgerError, query_readonly
from tracemill.pipeline.store.parts.file import amend_parts
from tracemill.pipeline.terminal import pacer
from tracemill.pipeline.workers.worker import EngineLoader
from tracemill.tasks.errors import InputError

_log = logging.getLogger(__name__)
_VOUCHED = f"SELECT 1 FROM traces WHERE {VOUCHED} LIMIT 1"
_AMENDED = "SELECT 1 FROM columns CROSS JOIN traces ON id = trace WHERE stage = 'stored' LIMIT 1"


def audit_all(
    folder: RunFolder, load: EngineLoader | None = None, only_contributors: bool = False
) -> None:
    if folder.in_use():
        raise InputError(f"{folder.path} is in use. Stop its run, or release without --audit-all.")
    config = load_config(folder.config)
    with edit_stopped_run(folder, config) as ledger:
        rejected = partial(ledger.total, "audit:revoked", "audit:failed")
        vouched = partial(ledger.total, "audit:vouched")
        left = ledger.contributions.vouched if only_contributors else vouched
        try:
            if left():
                _log.info(f"Vouched traces to audit: {left():,}.")
                before = rejected()
                models = resolve_models(config, folder.manifest())
                _audit(RunSession(config, folder, ledger, models), load, only_contributors, left)
                if more := rejected() - before:
                    _log.warning(f"Traces rejected: {more:,}. Resume the run to fill their slots.")
        finally:
            amend_parts(folder, ledger)


def audit_contributors(folder: RunFolder) -> None:
    """Audits contributors' vouched traces if it can. A release leaves out any that remain."""
    if folder.in_use() or not folder.ledgers():
        return
    try:
        if query_readonly(folder, _VOUCHED) or query_readonly(folder, _AMENDED):
            audit_all(folder, only_contributors=True)
    except (InputError, RunFailed, LedgerError) as error:
        _log.warning("Contributors' traces of %s cannot be audited now. %s", folder.path, error)


def _audit(
    session: RunSession, load: EngineLoader | None, only_contributors: bool, left: Callable[[], int]
) -> None:
    coordinator = session.coordinator(Mode.AUDIT)
    with session.ledger.transaction():
        for audits in coordinator.audits.values():
            if only_contributors:
                audits.reviews.ask_for_contributors()
            else:
                audits.reviews.ask_for(None)
    due = pacer()

    def report() -> None:
        if due():
            _log.info(f"Vouched traces left to audit: {left():,}.")

    with connect(session.config.cluster):
        session.drive(coordinator, report, load)
