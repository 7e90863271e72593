"""Each worker's credit, for `tracemill contributors` and for the card."""

from collections import Counter, defaultdict
from contextlib import ExitStack

import pyarrow as pa

from tracemill.pipeline.release.merge import standing_rows
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.held_traces import hold_traces
from tracemill.pipeline.store.parts.read import batches_of, column_of
from tracemill.pipeline.trace.group_names import parties_to, shared_by_layers


class Credit:
    """By worker, the tokens that it generated and the traces that it wrote any part of.

    A group's traces count for each of its stages, who share its tokens by their layers.
    """

    def __init__(self) -> None:
        self.traces = Counter[str]()
        self.tokens = Counter[str]()
        self._totals = Counter[str]()

    def add(self, traces: pa.Table) -> None:
        segments = traces["segments"].combine_chunks()
        spans = pa.table(segments.flatten()).append_column("row", segments.value_parent_indices())
        totals = spans.group_by("worker").aggregate([("row", "distinct"), ("tokens", "sum")])
        rows: defaultdict[str, list[pa.Array]] = defaultdict(list)
        for at, worker in enumerate(totals["worker"].fill_null("").to_pylist()):
            self._add_tokens(worker, totals["tokens_sum"][at].as_py() or 0)
            for name in parties_to(worker):
                rows[name].append(totals["row_distinct"][at].values)
        for name, found in rows.items():
            self.traces[name] += len(pa.concat_arrays(found).unique())

    def _add_tokens(self, worker: str, tokens: int) -> None:
        """Shares out a group's total, so that rounding does not depend on the batches."""
        self.tokens.subtract(shared_by_layers({worker: self._totals[worker]}))
        self._totals[worker] += tokens
        self.tokens.update(shared_by_layers({worker: self._totals[worker]}))


def credit_in(folder: RunFolder) -> Credit:
    """Counts the finished traces of a run, which may be live, that are not rejected."""
    credit, done = Credit(), 0
    with ExitStack() as stack:
        held = hold_traces(folder, stack)
        standing, _ = standing_rows(held, column_of(held.traces, "trace_id"))
        for table in batches_of(held.traces, ["segments"]):
            credit.add(table.filter(standing[done : done + len(table)]))
            done += len(table)
    return credit
