"""A trace, and a task's samples. Both draw themselves in a notebook."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from tracemill.pipeline.results.gold import (
    PROGRAMS,
    FailingTest,
    failing_test,
    find_task,
    gold_answers,
)
from tracemill.pipeline.results.html.prose import visible
from tracemill.pipeline.results.html.render import in_notebook
from tracemill.pipeline.results.margins import Margin, stored_margins
from tracemill.pipeline.results.sample_counts import SampleCounts
from tracemill.pipeline.results.selection import CHOICES, LIGHT_COLUMNS, Batch, Filters, Selection
from tracemill.pipeline.results.turns import ShownTurn, shown_turns
from tracemill.pipeline.store.parts.catalog import Catalog
from tracemill.pipeline.trace.episode import first_turn
from tracemill.pipeline.trace.ids import task_key
from tracemill.pipeline.trace.trace import REJECTED
from tracemill.tasks.errors import InputError
from tracemill.tasks.task import Task
from tracemill.verifiers.reasoning.formats import unescaped
from tracemill.verifiers.response import Response

_SIDE_BY_SIDE = 16


class TraceView(Mapping[str, Any]):
    """A row without its token ids and proof, and with `tokens` and `vote_agreement`."""

    def __init__(self, catalog: Catalog, row: dict[str, Any], metadata: bytes) -> None:
        self._catalog, self._row, self._metadata = catalog, row, metadata

    def __getitem__(self, column: str) -> Any:
        return self._row[column]

    def __iter__(self) -> Iterator[str]:
        return iter(self._row)

    def __len__(self) -> int:
        return len(self._row)

    @property
    def _response(self) -> Response:
        return Response(self["response"] or "", reasoning_open=bool(self["reasoning_open"]))

    @cached_property
    def final(self) -> str | None:
        """The text after the reasoning, or None if the reasoning never ended."""
        return self._response.after_reasoning()

    @cached_property
    def reasoning(self) -> str:
        return unescaped(self._response.reasoning)

    @cached_property
    def _turns(self) -> list[ShownTurn]:
        """Those before the response, and that too if it ends its episode with a call."""
        return shown_turns(self)

    @property
    def _opening(self) -> str:
        """What the model was first sent beyond the prompt, if an environment may have added it."""
        if not (self["episode"] and self["episode"]["environment"]):
            return ""
        asked: str = self["messages"][first_turn(self) - 1]["content"]
        return asked.removeprefix(self["prompt"]).strip()

    @cached_property
    def task(self) -> Task | None:
        """None if a release has left it out."""
        return find_task(self._catalog.folder, self)

    @property
    def language(self) -> str:
        """That of the program that was asked for, or else empty."""
        if self["task_type"] not in PROGRAMS:
            return ""
        return str((self.task and self.task.verification_info.get("language")) or "python")

    @property
    def gold(self) -> list[str]:
        return gold_answers(self.task) if self.task else []

    @property
    def failing_test(self) -> FailingTest | None:
        return failing_test(self.task, self["reason"] or "") if self.task else None

    @property
    def margins(self) -> dict[str, Margin]:
        return stored_margins(self, self._metadata)

    @property
    def samples(self) -> "Samples":
        """Every accepted trace of its task."""
        return Samples(self._catalog, task_key(self["trace_id"]))

    def __repr__(self) -> str:
        return visible(f"<Trace {self['trace_id']}: {self['problem_id']!r}, {self['status']}>")

    def __str__(self) -> str:
        """For a terminal, on which the text cannot act."""
        verdicts = f"{self['status']}: {self['reason']}\n{self['audit']}: {self['audit_reason']}"
        earlier = self["messages"][first_turn(self) : -1] if self["messages"] else []
        turns = [*(message["content"] for message in earlier), self["response"]]
        return visible("\n\n".join(map(str, [self["prompt"], *turns, verdicts])))

    def _repr_html_(self) -> str:
        return in_notebook("trace", self)


def traces_in(catalog: Catalog, batch: Batch) -> Iterator[TraceView]:
    return (TraceView(catalog, row, batch.metadata) for row in batch.table.to_pylist())


def find_trace(catalog: Catalog, trace_id: str) -> tuple[TraceView, int]:
    """With its number. While a revoked trace is in both folders, the later copy counts."""
    scan = Selection(catalog).where(trace_id=trace_id, audit=CHOICES["audit"]).now()
    for batch in scan.batches(LIGHT_COLUMNS, backwards=True):
        return next(traces_in(catalog, batch)), int(batch.numbers[0])
    raise InputError(f'{catalog.folder.path} has no trace "{trace_id[:80]}". Check its id.')


class Samples:
    """The accepted traces of one task. `shown` are each model's first, by model and sample.

    The viewer asks for another `page`, or for the one that holds the trace with the number `at`.
    It also shows the rejected traces, after the others.
    """

    key: str
    count: int
    correct: int
    pass_rate: float | None
    shown: list[TraceView]

    def __init__(
        self,
        catalog: Catalog,
        key: str,
        page: int | None = None,
        at: int | None = None,
        with_rejected: bool = False,
    ) -> None:
        audits = CHOICES["audit"] if with_rejected else None
        scan = Selection(catalog).where(task=key, audit=audits).now()
        outline = scan.snapshot.outline.take(scan.candidates)
        self._counts = counts = SampleCounts.of(outline.filter(Filters().matches(outline)))
        self._rejected = len(outline) - counts.traces
        self.key, self.count, self.correct = key, counts.traces, counts.correct
        self.pass_rate = counts.counted_correct / counts.counted if counts.counted else None

        turns = map(_turn_in_pages, outline.select(["trace_id", "model", "audit"]).to_pylist())
        numbers = [n for _, n in sorted(zip(turns, scan.candidates.tolist(), strict=True))]
        if page is None:
            page = 1 + (numbers.index(at) if at in numbers else 0) // _SIDE_BY_SIDE
        self._pages = max(1, math.ceil(len(numbers) / _SIDE_BY_SIDE))
        self._page = min(max(1, page), self._pages)
        start = (self._page - 1) * _SIDE_BY_SIDE
        batches = scan.batches(LIGHT_COLUMNS, np.sort(numbers[start : start + _SIDE_BY_SIDE]))
        traces = (trace for batch in batches for trace in traces_in(catalog, batch))
        self.shown = sorted(traces, key=lambda t: (t["audit"] in REJECTED, t["model"], t["sample"]))
        for trace in self.shown[1:]:
            trace.task = self.shown[0].task

    def __repr__(self) -> str:
        return visible(f"<Samples of task {self.key}: {self.correct} of {self.count} correct>")

    def _repr_html_(self) -> str:
        return in_notebook("samples", self)


def _turn_in_pages(row: Mapping[str, str]) -> tuple[bool, str, str]:
    """Orders by sample before model, so that every page has every model."""
    sample = row["trace_id"].rpartition("-")[0].rpartition("-")[2]
    return row["audit"] in REJECTED, sample.zfill(12), row["model"]
