"""The tasks' other columns as columns of a table: their names, their types, and filters on them.

`tasks.parquet` holds them as JSON under `extra`, since rows may differ in their columns and types.
"""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from tracemill.pipeline.config.condition import Condition, meets
from tracemill.pipeline.store.ledger.tasks import COLUMNS
from tracemill.pipeline.store.parts.arrays import Mask
from tracemill.pipeline.store.private_columns import risk_in_name, risk_in_value
from tracemill.pipeline.store.private_text import has_opaque_token
from tracemill.pipeline.trace.schema import WIDE_SCHEMA
from tracemill.tasks.errors import InputError, suggest
from tracemill.tasks.layouts.columns import ABSENT, KNOWN, OPTION_COLUMN, column_name, look_up
from tracemill.tasks.layouts.other_columns import EXTRA, FOR_VERIFIER
from tracemill.tasks.layouts.traces import TRACE_COLUMNS

ReadTasks = Callable[[Sequence[str]], Iterable[pa.Table]]
"""Yields these columns of `tasks.parquet` in batches, always in the same order."""

PREFIX = "task_"
OWN_FILTERS = ("problem_id", "task_type", "source", "difficulty", "metadata")
"""A task's own columns that a filter may name too."""

# What our tables have, and what trainers or our own readers would act on.
_TAKEN = frozenset(
    {
        *(*WIDE_SCHEMA.names, *COLUMNS, *TRACE_COLUMNS, *(KNOWN - {"description", "level"})),
        *("task", "tokens", "pass_rate", "solved", "index", "place", "ability", "data_source"),
        *("extra_info", "chosen", "rejected", "label", "labels", "image", "images", "margin"),
        *("prompts", "completion_ids", "settings", "judge", "log_metric", "trainer_state"),
        *("length", "seq_lengths", "chat_template_kwargs", "environment", "agent_name", "uid"),
        FOR_VERIFIER,
    }
)
_TAKEN_FORMS = re.compile(
    rf"(chosen|rejected)_.*|(?!{PREFIX}).*_(samples|masks?)|{OPTION_COLUMN.pattern}"
)
_EXACT_IN_A_FLOAT, _INT64 = 2**53, 2**63


def is_taken(name: str) -> bool:
    return name in _TAKEN or bool(_TAKEN_FORMS.fullmatch(name))


class _Survey:
    """What one column's values have been so far."""

    def __init__(self) -> None:
        self.kinds: set[type] = set()
        self.largest = 0
        self.risk: str | None = None
        self.is_opaque = False

    def add(self, value: object) -> None:
        self.kinds.add(type(value))
        if isinstance(value, int):
            self.largest = max(self.largest, abs(value))
        self.risk = self.risk or risk_in_value(value)
        if isinstance(value, str) and not (self.risk or self.is_opaque):
            self.is_opaque = has_opaque_token(value)

    @property
    def type(self) -> pa.DataType:
        """Mixed values become text, which changes none of them."""
        if self.kinds == {bool}:
            return pa.bool_()
        if self.kinds == {int} and self.largest < _INT64:
            return pa.int64()
        if self.kinds <= {int, float} and self.largest <= _EXACT_IN_A_FLOAT:
            return pa.float64()
        return pa.string()


class TaskColumns:
    """A column whose name is taken, such as `score`, is called `task_score` here."""

    def __init__(self, read: ReadTasks) -> None:
        self._read = read
        surveys: dict[str, _Survey] = defaultdict(_Survey)
        for table in read([EXTRA]):
            for text in table[EXTRA].drop_null().unique().to_pylist():
                for name, value in json.loads(text).items():
                    surveys[name].add(value)
        self.own_names: dict[str, str] = {}
        """By its name here, each column's name in its rows."""
        for name in sorted(surveys):
            self.own_names[_free_name(name, {*surveys, *self.own_names})] = name
        self.schema = pa.schema((here, surveys[own].type) for here, own in self.own_names.items())
        self.risks = {
            here: risk
            for here, own in self.own_names.items()
            if (risk := risk_in_name(own) or surveys[own].risk)
        }
        """Why a column is only given out to someone who names it."""
        self.opaque = [here for here, own in self.own_names.items() if surveys[own].is_opaque]
        """The columns that hold hashes, or keys: nothing tells which."""

    @property
    def plain(self) -> list[str]:
        """The columns of short, single values that show no sign of being private."""
        return [name for name in self.own_names if name not in self.risks]

    def name_here(self, given: str) -> str | None:
        """Takes a column's name here or in its rows, in any spelling."""
        name = column_name(given)
        return next((here for here, own in self.own_names.items() if name in (here, own)), None)

    def values(self, names: Sequence[str]) -> dict[str, pa.ChunkedArray]:
        """Returns these columns, with a value for each task."""
        chunks: dict[str, list[pa.Array]] = {name: [] for name in names}
        for table in self._read([EXTRA]) if names else ():
            texts = table[EXTRA].fill_null("{}").combine_chunks().dictionary_encode()
            rows = list(map(json.loads, texts.dictionary.to_pylist()))
            for name in names:
                distinct = [row.get(self.own_names[name]) for row in rows]
                array = _as_array(distinct, self.schema.field(name).type)
                chunks[name].append(array.take(texts.indices))
        return {n: pa.chunked_array(chunks[n], self.schema.field(n).type) for n in names}

    def meeting(self, where: Mapping[str, Condition], setting: str) -> Mask:
        """Marks the tasks that meet every condition. Raises InputError for an unknown column."""
        own = {given: self.own_names.get(column_name(given), given) for given in where}
        unseen, marks = set(where), []
        for row in self._rows():
            values = {given: look_up(row, name) for given, name in own.items()}
            unseen -= {given for given in unseen if values[given] is not ABSENT}
            marks.append(
                all(meets(None if v is ABSENT else v, where[k]) for k, v in values.items())
            )
        if unseen:
            hint = suggest(min(unseen), [*self.own_names, *OWN_FILTERS])
            raise InputError(f'{setting}: no task has the column "{min(unseen)}". {hint}')
        return np.array(marks, bool)

    def _rows(self) -> Iterator[dict[str, Any]]:
        for table in self._read([*OWN_FILTERS, "origin", EXTRA]):
            for row in table.to_pylist():
                row["source"] = row["source"] or row["origin"]
                row["metadata"] = _parsed(row["metadata"] or "{}")
                yield _parsed(row[EXTRA] or "{}") | {name: row[name] for name in OWN_FILTERS}


@lru_cache(maxsize=256)
def _parsed(text: str) -> dict[str, Any]:
    return dict(json.loads(text))


def _free_name(name: str, others: Container[str]) -> str:
    if not is_taken(name):
        return name
    name = PREFIX + name
    while name in others or name in _TAKEN:
        name = PREFIX + name
    return name


def _as_array(values: list[Any], kind: pa.DataType) -> pa.Array:
    if kind == pa.string():
        values = [
            each if isinstance(each, str | None) else json.dumps(each, ensure_ascii=False)
            for each in values
        ]
    return pa.array(values, kind)
