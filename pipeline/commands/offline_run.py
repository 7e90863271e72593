"""Edits a stopped run, for a ban, a regrade or `--audit-all`, and refreshes its status."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from tracemill.pipeline.commands.regrade import regrade_votes
from tracemill.pipeline.config.load import load_config
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.contributors.gateway.bans import enforce_bans
from tracemill.pipeline.models.model import model_label
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.measures.compute import measure_run
from tracemill.pipeline.store.mirror.files import Record
from tracemill.pipeline.store.open import open_store
from tracemill.pipeline.store.parts.catalog import Catalog
from tracemill.pipeline.store.parts.revocation import move_revoked
from tracemill.pipeline.store.pass_rates import write_pass_rates
from tracemill.pipeline.store.registry import Registry
from tracemill.pipeline.store.solved import solved_in
from tracemill.pipeline.store.status import Status, find_status
from tracemill.pipeline.store.summary import Counts, count_by_label
from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.trace import TraceState

_log = logging.getLogger(__name__)
_QUEUES = {"audit": TraceState.AUDIT, "verdict": TraceState.VERIFY, "flush": TraceState.READY}


@contextmanager
def edit_stopped_run(folder: RunFolder, config: Config, dry_run: bool = False) -> Iterator[Ledger]:
    """Opens the ledger and applies pending bans. Afterwards, updates votes, status and mirror."""
    mirror = None if dry_run else config.store.mirror
    if mirror and not _may_write(folder, mirror):
        _log.warning("%s is a copy of a run, so the mirror is left as it is.", folder.path)
        mirror = None
    with open_store(folder.path, mirror) as store:
        store.start_mirror()
        if not dry_run:
            enforce_bans(Registry(folder), store.ledger)
        move_revoked(folder, store.ledger)
        yield store.ledger
        if not dry_run:
            if store.ledger.tasks.have_votes():  # by the run's own settings, without any --set
                regrade_votes(load_config(folder.config), folder, store.ledger)
            refresh_status(config, folder, store.ledger)


def _may_write(folder: RunFolder, mirror: str) -> bool:
    """Whether the mirror is this folder's own, and not that of the run which it is a copy of."""
    return Record.read(folder).wrote(folder) or mirror != load_config(folder.config).store.mirror


def refresh_status(config: Config, folder: RunFolder, ledger: Ledger) -> None:
    write_pass_rates(folder)
    if (old := find_status(folder)) is None:
        return
    keys = _model_keys(folder, ledger)
    total, by_model = count_by_label(ledger, keys)
    new = old.model_copy(update=ledger.notes.get("usage", {}))
    new.solved = _solved(config, ledger, keys)
    new.measures = None if old.measures is None else measure_run(folder)
    new.counts = _recounted(old.counts, total)
    new.models = {
        label: _recounted(counts, by_model.get(label, counts))
        for label, counts in old.models.items()
    }
    new.queues = {name: ledger.counter.waiting(state) for name, state in _QUEUES.items()}
    if undone := _share_undone(config, old, new):
        new.progress = max(0, old.progress - undone)
        new.state = "interrupted" if old.state == "finished" else old.state
    folder.write_text(folder.status, new.model_dump_json())


def _model_keys(folder: RunFolder, ledger: Ledger) -> dict[str, str]:
    """Returns each model's key by label, read from the traces: resolving it needs the Hub."""
    outline = Catalog(folder).now().outline
    firsts = outline.group_by("model", use_threads=False).aggregate([("trace_id", "first")])
    keys = {row["model"]: Slot.of_trace(row["trace_id_first"]).model for row in firsts.to_pylist()}
    for trace in ledger.waiting(*_QUEUES.values(), TraceState.FLUSHING):
        if trace.model not in keys.values():
            keys[ledger.load(trace.number).model] = trace.model
    return keys


def _solved(config: Config, ledger: Ledger, keys: dict[str, str]) -> int:
    writers = (model_label(model) for model in config.models if model.writes_data)
    labels = keys if config.imported else (label for label in writers if label in keys)
    return solved_in(ledger, map(keys.__getitem__, labels), config.correct_to_solve)


def _recounted(old: Counts, new: Counts) -> Counts:
    """Keeps the old speed and slots, which a rebuilt ledger does not know."""
    return replace(new, slots=max(old.slots, new.slots), tokens_per_second=old.tokens_per_second)


def _share_undone(config: Config, old: Status, new: Status) -> float:
    """Returns the share that a resume must redo: emptied slots, and tasks no longer solved."""
    emptied = (old.counts.filled - new.counts.filled) / max(1, new.counts.slots)
    unsolved = (old.solved - new.solved) / max(1, new.tasks) if config.goal else 0
    return max(0, emptied, unsolved)
