"""The tasks of all runs, each once, and which of them are held out."""

import hashlib
import logging
import unicodedata
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemill.pipeline.release.held_file import column_of, gathered
from tracemill.pipeline.release.snapshot import Mask, Rows, Run
from tracemill.tasks.errors import InputError
from tracemill.tasks.task import KEY_DIGITS

_log = logging.getLogger(__name__)


class TaskIndex:
    """A task that several runs hold is taken from the newest, whose gold answer may be mended."""

    def __init__(self, runs: Sequence[Run], held_out: float) -> None:
        self._runs = runs[::-1]
        files = [run.tasks for run in self._runs]
        keys = column_of(files, "key").dictionary_encode()
        self._keys = keys.dictionary
        self._first: Mask = np.zeros(len(keys), bool)
        self._first[np.unique(keys.indices.to_numpy(), return_index=True)[1]] = True
        self.families = column_of(files, "task_type").filter(self._first)
        self.withdrawn: Mask = np.zeros(len(self), bool)
        """By any of the runs."""
        self.withdrawn[keys.indices.filter(column_of(files, "withdrawn").is_valid()).to_numpy()] = (
            True
        )
        self.held: Mask = np.zeros(len(self), bool)
        if held_out:
            for _, span, table in self.read(["prompt"]):
                self.held[span] = [_draw(text) < held_out for text in table["prompt"].to_pylist()]
            if self.held.all() or not self.held.any():
                _log.warning("All tasks fell into one split. Change held_out, or add tasks.")

    def __len__(self) -> int:
        return len(self._keys)

    def numbers_of(self, trace_ids: pa.Array) -> Rows:
        keys = pc.binary_slice(trace_ids.cast(pa.binary()), 0, KEY_DIGITS)
        numbers = pc.index_in(keys, self._keys.cast(pa.binary()))
        if numbers.null_count:
            files = " or ".join(str(run.tasks.path) for run in self._runs)
            raise InputError(
                f"The task of trace {trace_ids.filter(numbers.is_null())[0]} is not in {files}. "
                "Resume the run, which writes that file again."
            )
        return np.asarray(numbers, np.intp)

    def read(self, columns: Sequence[str]) -> Iterator[tuple[Run, slice, pa.Table]]:
        """Each batch with its run, and its span of the tasks' numbers."""
        position = done = 0
        for run in self._runs:
            for table in gathered(run.tasks.read(columns)):
                first = self._first[position : position + len(table)]
                position += len(table)
                if count := int(first.sum()):
                    yield run, slice(done, done + count), table.filter(first)
                    done += count


def _draw(prompt: str) -> float:
    """From the wording alone, so a task keeps its side under another id and in later releases."""
    wording = "".join(unicodedata.normalize("NFKC", prompt).casefold().split())
    return int.from_bytes(hashlib.sha256(wording.encode()).digest()[:6]) / 2**48
