"""Gives an offline audit the version of a trainer's weights that each row names."""

from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any

from tracemill.pipeline.engines.base import Engine
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.versions import VersionStore
from tracemill.tasks.errors import InputError

Row = dict[str, Any]
_SORTED_AT_ONCE = 4096


class TrainedWeights:
    def __init__(self, label: str, run: RunFolder | None) -> None:
        if run is None or not (store := VersionStore(run)):
            raise InputError(
                f"The traces of {label} were written by a trainer's weights, which are in their "
                "run's weights/. Give --model that run's folder."
            )
        self._store = store
        self._loaded: str | None = None

    def has(self, row: Row) -> bool:
        return _version(row) in self._store

    def by_version(self, rows: Iterator[Row]) -> Iterator[Iterator[Row]]:
        """Groups the rows, oldest version first, so that few reloads are needed."""
        while some := list(islice(rows, _SORTED_AT_ONCE)):
            depths = {version: self._store.depth(version) for version in set(map(_version, some))}
            some.sort(key=lambda row: (depths[_version(row)], _version(row)))
            yield from (alike for _, alike in groupby(some, _version))

    def load(self, engine: Engine, version: str) -> None:
        if version != self._loaded:
            engine.reload(self._store.weights(version))
            self._loaded = version


def _version(row: Row) -> str:
    return str(row["model_revision"])
