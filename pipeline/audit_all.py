"""Audits every trace of a run that was only vouched for, on the run's own workers."""

import logging
import time
from functools import partial
from itertools import count

from tracemill.pipeline.cluster.connect import connect
from tracemill.pipeline.config_file import load_config
from tracemill.pipeline.gateway.bans import enforce_bans
from tracemill.pipeline.gateway.registry import Registry
from tracemill.pipeline.intake.enrol import resolve_models
from tracemill.pipeline.scheduling.audits import Audits
from tracemill.pipeline.scheduling.coordinator import Coordinator
from tracemill.pipeline.scheduling.member import Member
from tracemill.pipeline.store.audit_records import AuditRecords
from tracemill.pipeline.store.database import open_database
from tracemill.pipeline.store.folder import RunFolder, open_folder
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.mirror import mirrored
from tracemill.pipeline.store.parts import PartWriter
from tracemill.pipeline.store.recovery import reconcile
from tracemill.pipeline.store.stored_rows import amend_parts
from tracemill.pipeline.worker import EngineLoader
from tracemill.tasks.errors import InputError

_log = logging.getLogger(__name__)
_TICKS_FOR_A_LINE = 40


class AuditingCoordinator(Coordinator):
    """Leases nothing, so the slots of what it rejects wait for a resume."""

    def unfinished(self, model: str) -> bool:
        return self.has_work(model)

    def has_work(self, model: str) -> bool:
        judges = bool(self.judging and self.judging.model == model and self.judging.docket)
        return judges or self.audits[model].due

    def _may_lease(self, member: Member, audits: Audits) -> bool:
        return False


def audit_all(run: RunFolder, load: EngineLoader | None = None) -> None:
    if run.in_use():
        raise InputError(f"{run.path} is still running. Stop it, or release without --audit-all.")
    config = load_config(run.path / "config.yaml")
    with (
        open_folder(str(run.path)) as folder,
        mirrored(folder, config.store.mirror) as start_mirror,
        open_database(folder.ledger) as database,
    ):
        reconcile(folder, ledger := Ledger(database))
        enforce_bans(registry := Registry(folder), ledger)
        start_mirror()
        if _vouched(ledger):
            models, records = resolve_models(config, folder.manifest()), AuditRecords(folder)
            metadata = partial(records.for_outsiders, config.seed, models)
            parts = PartWriter(folder, ledger, config.store, metadata)
            parts.flush()
            coordinator = AuditingCoordinator(
                config, models, ledger, records, time.monotonic, time.time
            )
            coordinator.on_ban, ticks = registry.note_ban, count()
            with ledger.transaction():
                for audits in coordinator.audits.values():
                    audits.reviews.ask_for(None)

            def on_tick() -> None:
                parts.flush_if_due(time.monotonic())
                if not next(ticks) % _TICKS_FOR_A_LINE:
                    _log.info(f"Vouched traces left to audit: {_vouched(ledger):,}.")

            rejected = _rejected(ledger)
            with connect(config.cluster):
                from tracemill.pipeline.cluster.loop import drive

                drive(config, coordinator, on_tick, load)
            parts.flush()
            if more := _rejected(ledger) - rejected:
                _log.warning(f"Traces rejected: {more:,}. Resume the run to fill their slots.")
        amend_parts(folder, ledger)


def _vouched(ledger: Ledger) -> int:
    return sum(counts["audit:vouched"] for counts in ledger.counts.values())


def _rejected(ledger: Ledger) -> int:
    return sum(each["audit:revoked"] + each["audit:failed"] for each in ledger.counts.values())
