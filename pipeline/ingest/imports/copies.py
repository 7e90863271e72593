"""Knows a trace again by a hash of its model and its conversation, which is stored as its seed."""

import hashlib
from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.parts.read import Part
from tracemill.tasks.task import Task

UNKNOWN_MODEL = "unknown"


def content_hash(task: Task, text: str) -> int:
    """It leaves out the task's id, since many sets number each of their rows."""
    return _hash("\0".join([*(each["content"] for each in task.history), task.prompt, text]))


def of_copy(content: int, earlier: int) -> int:
    """Returns the hash of a text that its source has given `earlier` times before."""
    return _hash(f"{content} {earlier}") if earlier else content


def seed_of(content: int, model: str) -> int:
    return content ^ _model_hash(model)


class KnownTraces:
    """The seeds of the run's stored traces, and of those that this import has met."""

    def __init__(self, folder: RunFolder, models: Iterable[str], with_ids: bool) -> None:
        self._models = list(models)
        self._stored = set[int]()
        self.met = Counter[int]()
        """How often this import has taken each text, by the seed of its first copy."""
        self.unplanned: dict[int, str] = {}
        """With `with_ids`, the `trace_id` for each seed of a trace that no pass rate counts."""
        for path in folder.own_parts(folder.traces):
            with Part(path) as part:
                for table in part.batches(["seed", "trace_id", "planned"]):
                    self._stored.update(table["seed"].to_pylist())
                    rows = table.to_pylist() if with_ids else ()
                    self.unplanned |= {r["seed"]: r["trace_id"] for r in rows if not r["planned"]}

    def stored_as(self, content: int, model: str) -> int | None:
        """Returns its seed in the run. A trace whose model is unknown matches that of any."""
        models = self._models if model == UNKNOWN_MODEL else (model, UNKNOWN_MODEL)
        seeds = (seed_of(content, each) for each in models)
        return next((seed for seed in seeds if seed in self._stored), None)


def _hash(text: str) -> int:
    return int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1  # it must fit an int64


_model_hash = lru_cache(maxsize=1024)(_hash)
