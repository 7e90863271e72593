"""Carries out the owner's bans in a run that is stopped."""

import logging
import time
from itertools import chain

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.registry import Entry, Registry
from tracemill.pipeline.store.removals import note_removal

_log = logging.getLogger(__name__)


def enforce_bans(registry: Registry, ledger: Ledger) -> None:
    """Revokes the traces of every banned key. A ban is saved first, so a crash can leave some."""
    for entry in chain(registry.entries.values(), registry.carry_out_orders()):
        if entry.banned:
            _revoke(entry, entry.banned, registry.folder, ledger)


def _revoke(entry: Entry, why: str, folder: RunFolder, ledger: Ledger) -> None:
    name, reason = entry.worker, f"its worker was removed for {why}"
    with ledger.transaction():
        names = ledger.contributions.with_groups(name)
        own = chain.from_iterable(map(ledger.written_by, names))
        turns = chain.from_iterable(map(ledger.turns.written_by, names))
        traces = ledger.revoke_all(own, turns, reason)
        for slot in (trace.slot for trace in traces if not trace.continued):
            ledger.slots.reopen(slot)
    if traces:
        note_removal(folder, name, why, len(traces), time.time())
        _log.warning("%s is banned. Traces revoked: %d.", name, len(traces))
