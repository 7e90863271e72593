"""Lets traces that were cut off go on, once the budget is larger."""

import logging
from collections.abc import Sequence

import pyarrow.compute as pc

from tracemill.pipeline.models.model import Model
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.turns import EMPTY, PartialTrace
from tracemill.pipeline.store.parts.stored_traces import StoredTraces
from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.worker_names import is_contributor

_log = logging.getLogger(__name__)
_ROW_GROUPS_HELD = 16


def reopen_cut_off(ledger: Ledger, models: Sequence[Model]) -> int:
    """Opens a slot for each stored trace that may now be longer, and returns their number."""
    with ledger.transaction():
        count = sum(_reopen(ledger, model) for model in models)
    if count:
        _log.info(f"Traces that were cut off, and now have room to go on: {count:,}.")
    return count


def _reopen(ledger: Ledger, model: Model) -> int:
    traces = ledger.cut_offs.continuable(model.key, model.sampling.max_tokens, model.context)
    if model.settings.endpoint:
        # An endpoint cannot go on, and to replace only its failures would bias pass rates.
        return sum(ledger.slots.add_redraw(trace.slot) for trace in traces)
    # A ban could not reach what others have built on, so a contributor's part is audited first.
    unaudited = {t.number for t in traces if t.audit == "vouched" and is_contributor(t.worker)}
    ledger.contributions.review(sorted(unaudited))
    for trace in traces:
        if trace.number not in unaudited:
            ledger.cut_offs.reopen(trace)
    return len(traces) - len(unaudited)


class PartialTraces:
    """Finds what a slot's next lease goes on from."""

    def __init__(self, folder: RunFolder, ledger: Ledger) -> None:
        self._ledger = ledger
        self._tools = ledger.tasks.allow_tools()
        cut_off = pc.field("finish_reason") == "length"
        self._stored = StoredTraces(folder, ledger, _ROW_GROUPS_HELD, cut_off)

    def of(self, slot: Slot) -> PartialTrace:
        if self._tools and (held := self._ledger.turns.partial_trace(slot)):
            return held
        if not slot.attempt or (old := self._ledger.cut_offs.being_continued(slot)) is None:
            return EMPTY
        trace = self._stored.load(old)
        if trace.output_ids is None:  # an endpoint cannot go on from the middle of a turn
            return PartialTrace(old.number)
        return PartialTrace.of(trace, old.number)
