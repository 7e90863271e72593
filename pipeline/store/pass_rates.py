"""Each model's pass rate on each task.

Only planned samples count. The others were drawn because earlier ones had failed, and stop at a
success, which would inflate the rate. A trace without a score is no zero, and is left out.
"""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.schema import TRACE_SCHEMA
from tracemill.tasks.task import KEY_DIGITS

_KEYS = ["task", "source", "problem_id", "model"]
_READ = ["trace_id", "source", "problem_id", "model", "score", "status"]


def pass_rates(parts: Iterable[Path]) -> pa.Table:
    """`task` is the task's key, as in `tasks.parquet` and at the start of each `trace_id`."""
    counted = pc.field("planned") & pc.field("score").is_valid()
    traces = pa.concat_tables(
        [
            TRACE_SCHEMA.empty_table().select(_READ),
            *(pq.read_table(part, columns=_READ, filters=counted) for part in parts),
        ]
    )
    traces = traces.append_column(
        "task", pc.utf8_slice_codeunits(traces["trace_id"], 0, KEY_DIGITS)
    ).append_column("correct", pc.equal(traces["status"], "correct").cast(pa.int64()))
    figures = {"score_count": "samples", "correct_sum": "correct", "score_mean": "avg_reward"}
    rates = traces.group_by(_KEYS, use_threads=False).aggregate(
        [tuple(name.split("_")) for name in figures]
    )
    return rates.rename_columns(figures)


def write_pass_rates(folder: RunFolder) -> None:
    rates = pass_rates(sorted(folder.traces.glob("part-*.parquet")))
    with folder.replacing(folder.pass_rates) as draft:
        pq.write_table(rates, draft, compression="zstd")
