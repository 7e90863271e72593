"""Writes `sft` and `preference`, in one more pass over the conversations."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemill.pipeline.release.merge import MergedRuns
from tracemill.pipeline.release.snapshot import RunSnapshot, rows_at
from tracemill.pipeline.release.subsets.reasoning_field import placed_in
from tracemill.pipeline.release.subsets.shards import MB, SubsetWriter
from tracemill.pipeline.release.subsets.tool_chats import COLUMNS, tool_chats
from tracemill.pipeline.release.subsets.traces import Facts
from tracemill.pipeline.release.task_index import TaskIndex
from tracemill.pipeline.store.graded_with import AGREEMENT
from tracemill.pipeline.store.parts.arrays import Mask, Rows, as_mask, flat_field
from tracemill.verifiers.reasoning.formats import CLOSE, OPEN

_TASK = ["problem_id", "task_type", "source"]
_BUCKET_BYTES = 64 * MB


def read_chats(
    runs: Sequence[RunSnapshot], merged: MergedRuns, facts: Facts, rows: Rows, reasoning_in: str
) -> Iterator[tuple[Rows, pa.Table]]:
    """Rising `rows` in batches, with the columns of `sft` and the messages in each `answer`."""
    tools, votes = bool(facts.tools.any()), not np.isnan(facts.agreement).all()
    columns = ["problem_id", "source", "model", "messages", "reasoning_open", *COLUMNS * tools]
    for _, span, table in rows_at(runs, columns, merged.positions[rows]):
        messages = _opened(table["messages"].combine_chunks(), table["reasoning_open"])
        chats = {
            "trace_id": merged.ids.take(rows[span]),
            "problem_id": table["problem_id"],
            # These two may have been graded again.
            "task_type": pa.array(facts.family.names).take(facts.family.codes[rows[span]]),
            **{name: table[name] for name in ("source", "model")},
            "score": pa.array(facts.score[rows[span]], from_pandas=True),
            "tokens": facts.tokens[rows[span]].astype(np.int32),
            "messages": messages,
            "answer": np.ones(len(table), np.int32),
        }
        if votes:
            chats[AGREEMENT] = pa.array(facts.agreement[rows[span]], from_pandas=True)
        if tools:
            chats |= tool_chats(table, messages)
        chats["messages"] = placed_in(chats["messages"], reasoning_in)
        yield rows[span], pa.table(chats)


def _opened(messages: pa.ListArray, reasoning_open: pa.Array) -> pa.ListArray:
    """Puts back the `<think>` that was in the prompt. An endpoint's only sign of one is its end."""
    turns, ends = messages.flatten(), np.cumsum(messages.value_lengths())
    role, content = turns.field("role"), turns.field("content")
    answers = content.take(ends - 1)
    lacking = as_mask(reasoning_open) & ~as_mask(pc.match_substring_regex(answers, rf"^\s*{OPEN}"))
    lacking |= as_mask(pc.match_substring_regex(answers, CLOSE)) & ~as_mask(
        pc.match_substring_regex(answers, OPEN)
    )
    if lacking.any():
        tags = np.zeros(len(turns), np.int8)
        tags[ends - 1] = lacking * (2 - as_mask(pc.starts_with(answers, "\n")))
        opening = pa.array(["", OPEN, f"{OPEN}\n"]).take(tags)
        content = pc.binary_join_element_wise(opening, content, "")
    return conversations(np.append(0, ends), role, content)


def conversations(offsets: Rows, roles: pa.Array, contents: pa.Array) -> pa.ListArray:
    turns = pa.StructArray.from_arrays([roles, contents], ["role", "content"])
    return pa.ListArray.from_arrays(offsets.astype(np.int32), turns)


class PairWriter:
    """Writes `preference`. A pair's sides may lie far apart, so they are joined on disk."""

    def __init__(self, pairs: Rows, facts: Facts, scratch: Path) -> None:
        self._tasks = facts.task[pairs[0]]
        self._places = np.full(len(facts.task), -1)
        self._places[pairs.T.ravel()] = np.arange(pairs.size)
        self._buckets = np.cumsum(facts.size[pairs].sum(axis=0) + 512) // _BUCKET_BYTES
        self._scratch, self._stack = scratch, ExitStack()
        self._files: dict[int, pa.RecordBatchStreamWriter] = {}

    def add(self, rows: Rows, chats: pa.Table) -> None:
        places = self._places[rows]
        chats = chats.append_column("place", pa.array(places))
        buckets = np.append(self._buckets, -1)[places // 2]
        for bucket in np.unique(buckets[places >= 0]).tolist():
            if bucket not in self._files:
                file = self._stack.enter_context(pa.OSFile(str(self._path(bucket)), "wb"))
                self._files[bucket] = pa.ipc.new_stream(file, chats.schema)
            self._files[bucket].write_table(chats.take(np.flatnonzero(buckets == bucket)))

    def write(self, writer: SubsetWriter, tasks: TaskIndex) -> Counter[str]:
        """Counts the pairs that it drops, by their reason."""
        self._stack.close()
        dropped = Counter[str]()
        for bucket in sorted(self._files):
            with pa.OSFile(str(self._path(bucket))) as file:
                sides = pa.ipc.open_stream(file).read_all().combine_chunks()
            self._path(bucket).unlink()
            order = np.argsort(sides["place"])
            chosen, rejected = sides.take(order[::2]), sides.take(order[1::2])
            table = _side_by_side(chosen, rejected)
            differ = as_mask(pc.not_equal(_text(table["chosen"]), _text(table["rejected"])))
            kept = differ & _begin_alike(chosen, rejected)
            dropped["both sides have the same text"] += int((~differ).sum())
            dropped["its episodes began differently"] += int((differ & ~kept).sum())
            own = self._tasks[self._buckets == bucket][kept]
            writer.write(tasks.columns.added_to(table.filter(kept), own), tasks.held[own])
        return dropped

    def _path(self, bucket: int) -> Path:
        return self._scratch / f"pairs-{bucket}.arrow"


def _side_by_side(chosen: pa.Table, rejected: pa.Table) -> pa.Table:
    columns = {name: chosen[name] for name in _TASK}
    columns["prompt"], columns["chosen"] = _prompt_and_answer(chosen)
    _, columns["rejected"] = _prompt_and_answer(rejected)
    columns |= {name: chosen[name] for name in chosen.column_names if name in ("tools", AGREEMENT)}
    for name, side in (("chosen", chosen), ("rejected", rejected)):
        columns[f"{name}_id"] = side["trace_id"]
        columns |= {f"{name}_{column}": side[column] for column in ("model", "score")}
    return pa.table(columns)


def _begin_alike(chosen: pa.Table, rejected: pa.Table) -> Mask:
    """An environment may add another text to each sample's prompt, or offer other tools."""
    if "tools" not in chosen.column_names:
        return np.ones(len(chosen), bool)
    ours, theirs = (
        zip(_prompt_and_answer(side)[0].to_pylist(), side["tools"].to_pylist(), strict=True)
        for side in (chosen, rejected)
    )
    pairs = zip(ours, theirs, strict=True)
    return np.array([(a[-1], one) == (b[-1], other) for (a, one), (b, other) in pairs], bool)


def _prompt_and_answer(chats: pa.Table) -> tuple[pa.ListArray, pa.ListArray]:
    messages = chats["messages"].combine_chunks()
    turns, lengths = messages.flatten(), np.asarray(messages.value_lengths())
    answers = np.asarray(chats["answer"])
    asked = np.arange(len(turns)) < np.repeat(np.cumsum(lengths) - answers, lengths)
    prompt, answer = (
        pa.ListArray.from_arrays(np.append(0, np.cumsum(sizes)).astype("i4"), turns.filter(kept))
        for sizes, kept in ((lengths - answers, asked), (answers, ~asked))
    )
    return prompt, answer


def _text(answers: pa.ChunkedArray) -> pa.Array:
    if pa.types.is_struct(answers.type.value_type):
        return flat_field(answers, "content")
    return pc.binary_join(answers.cast(pa.list_(pa.string())), "")
