"""The tasks of all runs, each once, and which of them are held out."""

import hashlib
import json
import logging
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tracemill.pipeline.config.release import ReleaseSettings
from tracemill.pipeline.release.questions import revoked_questions
from tracemill.pipeline.release.snapshot import RunSnapshot, gathered
from tracemill.pipeline.release.task_columns import PublishedColumns
from tracemill.pipeline.store.parts.arrays import Mask, Rows, as_mask
from tracemill.pipeline.store.parts.read import column_of
from tracemill.pipeline.store.task_columns import TaskColumns
from tracemill.pipeline.trace.ids import task_keys
from tracemill.tasks.code_tests import PROGRAM_TYPES
from tracemill.tasks.errors import BadTask, InputError
from tracemill.tasks.statements import has_unchecked_answers
from tracemill.tasks.voting import IN_JSON, STAND_INS

_log = logging.getLogger(__name__)
_BEYOND_ANY_DATE = 2**60
_CHECK = "verification_info"


class TaskIndex:
    """Numbers the tasks. One that several runs hold comes from the last to set its gold answer.

    A given gold answer outranks any vote.
    """

    def __init__(self, runs: Sequence[RunSnapshot], settings: ReleaseSettings) -> None:
        self._runs = runs[::-1]
        rules = (run.config.get("verify") or {} for run in runs)
        self.played = [name for each in rules for name in each.get("environments") or ()]
        """The families whose tasks only an environment can pose and score."""
        files = [run.tasks for run in self._runs]
        keys = column_of(files, "key")
        voted = np.concatenate(list(map(_voted, self._runs)))
        order = np.lexsort((-np.concatenate(list(map(_authority, self._runs))), voted))
        codes = keys.dictionary_encode().indices.to_numpy()
        self._first: Mask = np.zeros(len(keys), bool)
        self._first[order[np.unique(codes[order], return_index=True)[1]]] = True
        self._keys = keys.filter(self._first)
        self.voted: Mask = voted[self._first]
        """Its gold answer is a vote, or is to be one."""
        self._checks: pa.Array | None = None
        self.families = column_of(files, "task_type").filter(self._first)
        withdrawn = keys.filter(column_of(files, "withdrawn").is_valid())
        withdrawn = pa.concat_arrays([withdrawn, revoked_questions(runs)])
        self.withdrawn = as_mask(pc.is_in(self._keys, withdrawn))
        """By any of the runs."""
        columns = TaskColumns(lambda names: (table for _, _, table in self.read(names)))
        self.unpicked: Mask = np.zeros(len(self), bool)
        """`release.where` leaves it out."""
        if settings.where:
            self.unpicked = ~columns.meeting(settings.where, "release.where")
        self.left_out: Mask = self.withdrawn | self.unpicked
        self.columns = PublishedColumns(columns, settings)
        self.held: Mask = np.zeros(len(self), bool)
        if held_out := settings.held_out:
            for _, span, table in self.read(["prompt"]):
                self.held[span] = [_draw(text) < held_out for text in table["prompt"].to_pylist()]
            if self.held.all() or not self.held.any():
                _log.warning("All tasks fell into one split. Change held_out, or add tasks.")

    def __len__(self) -> int:
        return len(self._keys)

    @cached_property
    def several_answers(self) -> Mask:
        """The tasks that allow several answers and have no checker."""
        found: Mask = np.zeros(len(self), bool)
        is_code = as_mask(pc.is_in(self.families, pa.array(PROGRAM_TYPES)))
        columns = ["task_type", "prompt", "verification_info"]
        for _, span, table in self.read(columns) if is_code.any() else ():
            for at in np.flatnonzero(is_code[span]):
                family, prompt, info = (table[name][at].as_py() for name in columns)
                with suppress(BadTask):
                    found[span.start + at] = has_unchecked_answers(family, prompt, json.loads(info))
        return found

    def numbers_of(self, trace_ids: pa.Array) -> Rows:
        numbers = pc.index_in(task_keys(trace_ids), self._keys)
        if numbers.null_count:
            files = " or ".join(str(run.tasks.path) for run in self._runs)
            raise InputError(
                f"The task of trace {trace_ids.filter(numbers.is_null())[0]} is not in {files}. "
                "Resume the run, which writes that file again."
            )
        return np.asarray(numbers, np.intp)

    def replace_checks(self, checks: Mapping[str, str]) -> None:
        """From now on, `read` gives these tasks this `verification_info`. They are named by key."""
        places = pc.index_in(self._keys, pa.array(checks.keys(), pa.string()))
        self._checks = pa.array(checks.values(), pa.string()).take(places)

    def read(self, columns: Sequence[str]) -> Iterator[tuple[RunSnapshot, slice, pa.Table]]:
        """Each batch with its run, and its span of the tasks' numbers."""
        position = done = 0
        for run in self._runs:
            for table in gathered(run.tasks.batches(columns)):
                first = self._first[position : position + len(table)]
                position += len(table)
                if count := int(first.sum()):
                    span = slice(done, done + count)
                    yield run, span, self._with_checks(table.filter(first), span)
                    done += count

    def _with_checks(self, table: pa.Table, span: slice) -> pa.Table:
        if self._checks is None or _CHECK not in table.column_names:
            return table
        checks = pc.coalesce(self._checks[span], table[_CHECK])
        return table.set_column(table.column_names.index(_CHECK), _CHECK, checks)


def _voted(run: RunSnapshot) -> Mask:
    voted = as_mask(pc.is_in(column_of([run.tasks], "task_type"), pa.array(list(STAND_INS))))
    if voted.any():
        tables = run.tasks.batches([_CHECK])
        voted &= np.concatenate([as_mask(pc.match_substring(t[0], IN_JSON)) for t in tables])
    return voted


def _authority(run: RunSnapshot) -> NDArray[np.int64]:
    """For each task, when the run last set its gold. `regrade --tasks` outranks any source."""
    keys, corrected = (column_of([run.tasks], name) for name in ("key", "corrected_at"))
    times = corrected.cast(pa.timestamp("ms", "UTC")).cast(pa.int64()).fill_null(run.began)
    by_hand = as_mask(pc.is_in(keys, pa.array(run.corrections, pa.string())))
    return np.asarray(times.to_numpy() + by_hand * _BEYOND_ANY_DATE, np.int64)


def _draw(prompt: str) -> float:
    """Hashes the wording to [0, 1), so a task keeps its split under any id, in any release."""
    wording = "".join(unicodedata.normalize("NFKC", prompt).casefold().split())
    return int.from_bytes(hashlib.sha256(wording.encode()).digest()[:6]) / 2**48
