"""Holds open every trace of a run that may be live: in its parts, and still in its ledger.

That needs no lock and no right to write, and leaves nothing in the run's folder.
"""

import json
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow.parquet as pq

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.database import (
    LedgerError,
    open_readonly,
    query_readonly,
    rebuild_advice,
)
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.parts.read import MissingPart, Part, column_of
from tracemill.pipeline.store.parts.write import METADATA, row_groups
from tracemill.pipeline.store.status import find_status
from tracemill.pipeline.trace.schema import WIDE_SCHEMA
from tracemill.pipeline.trace.trace import TraceEntry, TraceState
from tracemill.tasks.errors import InputError

_REVOKING = "SELECT trace_id FROM traces WHERE stage != 'stored' AND stage = 'revoking'"


@dataclass(frozen=True)
class HeldTraces:
    traces: list[Part]
    """The parts of `traces/`, and a temporary one with the ledger's finished traces."""
    rejected: list[Part]
    set_aside: int
    revoking: list[str] = field(default_factory=list)
    """The ids of revoked traces that the run has yet to move out of `traces/`."""
    unfinished: int = 0
    """How many traces wait for an audit or a verdict."""
    rejecting: dict[str, str | None] = field(default_factory=dict)
    """The `audit` of each rejected trace that is not yet in a part, by its id."""


def hold_parts(paths: Sequence[Path], stack: ExitStack) -> list[Part]:
    """Opens the parts that still exist, until `stack` closes."""
    parts = []
    for path in paths:
        with suppress(MissingPart):
            parts.append(stack.enter_context(Part(path)).require(WIDE_SCHEMA.names))
    return parts


def hold_traces(folder: RunFolder, stack: ExitStack) -> HeldTraces:
    """Opens the run's traces, until `stack` closes. A missing part is an error."""
    if not folder.ledgers():
        return _without_ledger(folder, stack)
    try:
        with open_readonly(folder) as database:
            database.execute("BEGIN")  # every query then sees the same moment
            return _with_ledger(folder, Ledger(database), stack)
    except LedgerError as error:
        raise InputError(
            f"{folder.ledger_file} cannot be read ({error}), and it may hold traces and "
            "revocations. Check its owner. If it is damaged, move it out of the folder and resume "
            "the run."
        ) from None


def _without_ledger(folder: RunFolder, stack: ExitStack) -> HeldTraces:
    """Only the run's last status can show that a part is missing."""
    traces = hold_parts(folder.parts(folder.traces), stack)
    if status := find_status(folder):
        stored = status.counts.filled - sum(status.queues.values())
        if (found := sum(part.rows for part in traces)) < stored:
            raise InputError(
                f"{folder.traces} has {found:,} traces, and the run had stored {stored:,}. Put the "
                "missing parts back, or resume the run to write them again."
            )
    aside = folder.set_aside.read_bytes().splitlines() if folder.set_aside.exists() else []
    return HeldTraces(traces, hold_parts(folder.parts(folder.rejected), stack), len(aside))


def _with_ledger(folder: RunFolder, ledger: Ledger, stack: ExitStack) -> HeldTraces:
    # A row moves from the ledger to traces/ to rejected/, and arrives before it leaves. So reading
    # them in that order misses none.
    written = {
        name for name, state in ledger.parts.states().items() if state in ("written", "regrading")
    }
    traces = hold_parts(folder.parts(folder.traces), stack)
    revoking = [trace_id for (trace_id,) in query_readonly(folder, _REVOKING)]
    rejected = hold_parts(folder.parts(folder.rejected), stack)
    for name in sorted(written - {folder.name_of(part.path) for part in (*traces, *rejected)}):
        # Asked afresh, since the run may just have revoked all of that part's rows.
        if (name,) in query_readonly(folder, "SELECT name FROM parts WHERE state != 'stale'"):
            raise InputError(
                f"{folder.path / name} is missing, so the release would lack traces. Put it back. "
                f"Or, to go on without it: {rebuild_advice(folder.ledger_file)}"
            )
    if finished := _waiting(ledger, TraceState.FLUSHING, TraceState.READY):
        newer = (part for part in traces if folder.name_of(part.path) not in written)
        stored = set(column_of(newer, "trace_id").to_pylist())
        unwritten = [trace for trace in finished if trace.trace_id not in stored]
        traces.append(_temporary_part(ledger, unwritten, stack))
    unfinished = len(_waiting(ledger, TraceState.AUDIT, TraceState.VERIFY))
    unstored = ledger.waiting(TraceState.VERIFY, TraceState.READY, TraceState.FLUSHING)
    rejecting = {each.trace_id: each.audit for each in unstored if each.rejected}
    return HeldTraces(traces, rejected, len(ledger.slots.aside()), revoking, unfinished, rejecting)


def _waiting(ledger: Ledger, *states: TraceState) -> list[TraceEntry]:
    # A continuation is left out, since its cut-off row is still in a part.
    return [each for each in ledger.waiting(*states) if not each.rejected and not each.continues]


def _temporary_part(ledger: Ledger, traces: Sequence[TraceEntry], stack: ExitStack) -> Part:
    path = Path(stack.enter_context(tempfile.TemporaryDirectory()), "ledger.parquet")
    metadata = {"tracemill": json.dumps(ledger.notes.get(METADATA, {}))}
    with pq.ParquetWriter(path, WIDE_SCHEMA.with_metadata(metadata)) as writer:
        for group in row_groups(ledger, traces, writer.schema):
            writer.write_table(group)
    return stack.enter_context(Part(path))
