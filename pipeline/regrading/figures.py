"""Brings the figures beside the parts into line with new verdicts."""

from collections import Counter
from dataclasses import replace

import numpy as np

from tracemill.pipeline.config import Config
from tracemill.pipeline.intake.models import model_label
from tracemill.pipeline.reading.catalog import Catalog
from tracemill.pipeline.reading.overview import status_of
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.pass_rates import write_pass_rates
from tracemill.pipeline.store.slot import Slot
from tracemill.pipeline.summary import Counts


def update_figures(config: Config, folder: RunFolder, ledger: Ledger) -> None:
    write_pass_rates(folder)
    if (status := status_of(folder)) is None:
        return
    keys = _model_keys(folder, ledger)
    correct = [
        ledger.attempts(keys[label])["correct"]
        for label in (model_label(model) for model in config.models if model.writes_data)
        if label in keys
    ]
    each_task = np.bincount(np.concatenate([np.zeros(0, np.int64), *correct]))
    changes = {
        "solved": int((each_task >= (config.goal.correct if config.goal else 1)).sum()),
        "counts": _recounted(status.counts, sum(ledger.counts.values(), Counter[str]())),
        "models": {
            label: _recounted(counts, ledger.counts[keys[label]]) if label in keys else counts
            for label, counts in status.models.items()
        },
    }
    folder.write_text(folder.status, status.model_copy(update=changes).model_dump_json())


def _model_keys(folder: RunFolder, ledger: Ledger) -> dict[str, str]:
    """By label. They are read off the traces, since working one out would need the Hub."""
    outline = Catalog(folder).now().outline
    firsts = outline.group_by("model", use_threads=False).aggregate([("trace_id", "first")])
    ids = dict(zip(firsts["model"].to_pylist(), firsts["trace_id_first"].to_pylist(), strict=True))
    for trace in ledger.waiting("ready") + ledger.waiting("flushing"):
        ids[ledger.columns(trace["id"])["model"]] = trace["trace_id"]
    return {label: Slot.of_trace(trace_id).model for label, trace_id in ids.items()}


def _recounted(old: Counts, counts: Counter[str]) -> Counts:
    named = ((name.partition("status:")[2], count) for name, count in sorted(counts.items()))
    statuses = {status: count for status, count in named if status and count}
    return replace(old, correct=statuses.get("correct", 0), statuses=statuses)
