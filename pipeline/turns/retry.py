"""Starts again, on a resume, the episodes that a fault ended or that have no turn yet."""

import logging

import pyarrow.compute as pc

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.models.tool_calls import UNANSWERED
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.parts.stored_traces import StoredTraces

_log = logging.getLogger(__name__)
_ROW_GROUPS_HELD = 4


def reopen_failed_episodes(config: Config, folder: RunFolder, ledger: Ledger) -> None:
    """A regrade cannot mend them. Those with side effects stay, since none may be repeated."""
    if not ledger.tasks.allow_tools():
        return
    stored = StoredTraces(folder, ledger, _ROW_GROUPS_HELD, pc.field("status") == "error")
    count = 0
    with ledger.transaction():
        ledger.turns.drop_unwritten()  # their tools or environment may have been corrected
        for entry in ledger.errors():
            if not config.has_turns(ledger.tasks.get(entry.slot.task).task):
                continue
            trace = stored.load(entry)
            is_played = trace.task_type in config.verify.environments
            acts = config.tools.act_in(trace.task_type, trace.tools or ())
            if (is_played or trace.finish_reason == UNANSWERED) and not acts:
                ledger.revoke(entry.number, "a fault had ended its episode, so it started again")
                ledger.slots.reopen(entry.slot)
                count += 1
    if count:
        _log.info(f"Episodes that a fault had ended, and that start again: {count:,}.")
