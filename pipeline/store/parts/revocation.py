"""Moves stored traces that were revoked from `traces/` to `rejected/`.

The rows are first copied to a new part in `rejected/`, and only then is their old part replaced.
A crash between the two leaves that part marked stale, and the next flush replaces it.
"""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.parts.file import by_part, new_part_names, rewrite_part, with_changes
from tracemill.pipeline.trace.trace import TraceEntry, TraceState


def move_revoked(folder: RunFolder, ledger: Ledger, most_parts: int | None = None) -> None:
    _prune_stale(folder, ledger)
    for source, traces in list(by_part(ledger.waiting(TraceState.REVOKING)).items())[:most_parts]:
        _copy_out(folder, ledger, source, traces)
        _prune_stale(folder, ledger)


def _copy_out(folder: RunFolder, ledger: Ledger, source: str, traces: Sequence[TraceEntry]) -> None:
    parts, flushing = ledger.parts.states(), by_part(ledger.waiting(TraceState.FLUSHING))
    # A copy that a crash cut short is written again under its name.
    cut_short = [name for name, state in parts.items() if state == "begun" and name not in flushing]
    name = cut_short[0] if cut_short else f"{folder.rejected.name}/{next(new_part_names(parts))}"
    with ledger.transaction():
        ledger.parts.mark(name, "begun")
    changes = {trace.trace_id: ledger.changes(trace.number) for trace in traces}

    def revoked(group: pa.Table) -> pa.Table:
        wanted = [each in changes for each in group["trace_id"].to_pylist()]
        return with_changes(changes, group.filter(wanted))

    copied = rewrite_part(folder, source, revoked, target=name)
    with ledger.transaction():
        ledger.parts.finish(name, traces)
        if not copied:  # continuations replaced the rows before a crash, and are rejected instead
            ledger.parts.forget(name)
        ledger.parts.mark(source, "stale")


def _prune_stale(folder: RunFolder, ledger: Ledger) -> None:
    def unmoved(name: str, group: pa.Table) -> pa.Table:
        entries = map(ledger.named, group["trace_id"].to_pylist())
        # After a crash, a continuation may be here before the ledger knows its part.
        return group.filter([not (e and e.rejected and e.part != name) for e in entries])

    for name in [name for name, state in ledger.parts.states().items() if state == "stale"]:
        kept = (folder.path / name).exists() and rewrite_part(folder, name, partial(unmoved, name))
        with ledger.transaction():
            if kept:
                ledger.parts.mark(name, "written")
            else:
                ledger.parts.forget(name)
