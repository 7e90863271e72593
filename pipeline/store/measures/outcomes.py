"""Reads how each model did on each task: its samples, its correct ones and its wrong answers."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemill.pipeline.store.measures.estimators import MOST_VOTERS
from tracemill.pipeline.store.parts.arrays import Mask, Rows, as_mask, ranks_in_groups
from tracemill.pipeline.store.parts.read import MissingPart, Part
from tracemill.pipeline.store.pass_rates import measured_rows
from tracemill.pipeline.trace.ids import model_keys, model_names, task_keys
from tracemill.pipeline.trace.trace import REJECTED
from tracemill.tasks.task import Task
from tracemill.tasks.voting import STAND_INS
from tracemill.verifiers.verdict import HEDGES

_READ = [
    *("trace_id", "model", "model_revision", "source", "task_type", "sample"),
    *("planned", "audit", "score", "status", "reason", "extracted", "graded_with"),
]


class Ballots(NamedTuple):
    """The arguments of `maj_at_k`."""

    samples: int
    correct: int
    wrong: tuple[int, ...]


@dataclass(frozen=True)
class Outcomes:
    """Each array has an entry for each model and task that have a sample that counts."""

    model_names: list[str]
    model: Rows
    source_names: list[str]
    source: Rows
    samples: Rows
    correct: Rows
    ballots: list[Ballots | None]
    """None where answers cannot be compared."""


def read_outcomes(parts: Sequence[Path], excluded: Collection[str] = ()) -> Outcomes:
    """`excluded` has the keys of tasks to leave out."""
    traces = measured_rows(_batches(parts, _READ), _counted)
    if excluded:
        traces = traces.filter(~as_mask(pc.is_in(traces["task"], pa.array(list(excluded)))))
    traces = traces.unify_dictionaries()
    keys, task = _encoded(traces["task"])
    authors, author = _authors(traces["author"])
    _, first, pair = np.unique(task * len(authors) + author, return_index=True, return_inverse=True)
    sources, source = _encoded(traces["source"])
    correct = as_mask(traces["correct"])
    present = np.unique(author)
    named = [authors[at] for at in present]
    voters = ranks_in_groups(pair, np.asarray(traces["sample"])) < MOST_VOTERS
    return Outcomes(
        model_names=model_names(named),
        model=present.searchsorted(author[first]),
        source_names=sources.to_pylist(),
        source=source[first],
        samples=np.bincount(pair),
        correct=np.bincount(pair[correct], minlength=len(first)),
        ballots=_ballots(parts, traces.filter(voters), pair[voters], keys.take(task[first])),
    )


def _authors(column: pa.ChunkedArray) -> tuple[list[tuple[str, str, str]], Rows]:
    """Returns each model's label, revision and key. The versions of a trainer's are one model."""
    names, codes = _encoded(column)
    split = [name.split("\0") for name in names.to_pylist()]
    revisions = {(label, key): revision for label, revision, key in split}
    numbers = {model: number for number, model in enumerate(revisions)}
    merged = np.array([numbers[label, key] for label, _, key in split], np.intp)
    return [(label, each, key) for (label, key), each in revisions.items()], merged[codes]


def _batches(parts: Sequence[Path], columns: Sequence[str]) -> Iterator[pa.Table]:
    for path in parts:
        with suppress(MissingPart), Part(path) as part:
            yield from part.batches(columns)


def _counted(batch: pa.Table) -> pa.Table:
    rows = batch.filter(~_among(batch["audit"], REJECTED))
    compared = _among(rows["task_type"], STAND_INS)
    # As in a vote, a response that gives several answers votes for none.
    hedges = as_mask(pc.match_substring(rows["reason"], HEDGES))
    wrong = compared & _among(rows["status"], ["incorrect"]) & ~hedges
    names = (rows[name].fill_null("") for name in ("model", "model_revision"))
    author = pc.binary_join_element_wise(*names, model_keys(rows["trace_id"]), "\0")
    return pa.table(
        {
            "task": task_keys(rows["trace_id"]),
            "author": author.dictionary_encode(),
            "source": rows["source"].fill_null("").dictionary_encode(),
            "sample": rows["sample"].fill_null(0),
            "correct": _among(rows["status"], ["correct"]),
            "compared": compared,
            "wrong_answer": pc.if_else(wrong, rows["extracted"], None).cast(pa.large_string()),
        }
    )


def _among(column: pa.ChunkedArray, values: Collection[str]) -> Mask:
    return as_mask(pc.is_in(column, pa.array(list(values))))


def _encoded(column: pa.ChunkedArray) -> tuple[pa.Array, Rows]:
    """The distinct values, and each row's place among them."""
    encoded = column.combine_chunks().dictionary_encode()
    return encoded.dictionary, np.asarray(encoded.indices, np.intp)


def _ballots(
    parts: Sequence[Path], traces: pa.Table, pair: Rows, keys: pa.Array
) -> list[Ballots | None]:
    """All correct traces vote together, since each equals the gold. Wrong answers are compared."""
    samples = np.bincount(pair)
    correct = np.bincount(pair[as_mask(traces["correct"])], minlength=len(samples))
    compared = np.bincount(pair[as_mask(traces["compared"])], minlength=len(samples)) == samples
    # Without a correct trace the vote is lost, however the others split.
    wrong = as_mask(traces["wrong_answer"].is_valid()) & (correct > 0)[pair]
    texts, text = _encoded(traces["wrong_answer"].filter(wrong))
    spellings: defaultdict[int, Counter[str]] = defaultdict(Counter)
    answers = texts.to_pylist()
    for at, number in zip(pair[wrong].tolist(), text.tolist(), strict=True):
        spellings[at][answers[number]] += 1
    sizes = {at: tuple(counts.values()) for at, counts in spellings.items()}
    split = {at: counts for at, counts in spellings.items() if len(counts) > 1}
    sizes |= _grouped(parts, split, keys) if split else {}
    figures = zip(samples.tolist(), correct.tolist(), compared.tolist(), strict=True)
    shared: dict[Ballots, Ballots] = {}  # most tasks have one of a few outcomes
    return [
        shared.setdefault(each := Ballots(n, right, sizes.get(at, ())), each) if votes else None
        for at, (n, right, votes) in enumerate(figures)
    ]


def _grouped(
    parts: Sequence[Path], spellings: dict[int, Counter[str]], keys: pa.Array
) -> dict[int, tuple[int, ...]]:
    """Joins equal answers. That can depend on the question, which is read from the traces."""
    # Here, so that a run with no answers to compare loads no verifier.
    from tracemill.verifiers.registry import Verifiers
    from tracemill.verifiers.vote.groups import group_sizes

    waiting = defaultdict[str, list[int]](list)
    for at, key in zip(spellings, keys.take(list(spellings)).to_pylist(), strict=True):
        waiting[key].append(at)
    verifiers, sizes = Verifiers(), {}
    for batch in _batches(parts, ["trace_id", "task_type", "prompt"]):
        own, codes = _encoded(task_keys(batch["trace_id"]))
        firsts = np.unique(codes, return_index=True)[1].tolist()
        for key, row in zip(own.to_pylist(), firsts, strict=True):
            for at in waiting.pop(key, ()):
                task = Task(key, batch["task_type"][row].as_py(), batch["prompt"][row].as_py(), {})
                sizes[at] = tuple(sorted(group_sizes(verifiers, task, spellings[at])))
    return sizes
