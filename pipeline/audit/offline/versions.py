"""Gives an offline audit the version of a trainer's weights that each row names."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import groupby, islice
from typing import Any

from tracemill.pipeline.engines.base import Engine
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.versions import VersionStore
from tracemill.tasks.errors import InputError

Row = dict[str, Any]
_SORTED_AT_ONCE = 4096
NO_WEIGHTS = "its model_revision is in the weights/ of no run at hand"


class TrainedWeights:
    def __init__(self, label: str, runs: Sequence[RunFolder]) -> None:
        self._stores = list(filter(None, map(VersionStore, runs)))
        if not self._stores:
            raise InputError(
                f"The traces of {label} were written by a trainer's weights, which are in their "
                "run's weights/. Give --model that run's folder."
            )
        self._store_of = cache(self._find_store)
        self._loaded: str | None = None

    def has(self, row: Row) -> bool:
        return self._store_of(_version(row)) is not None

    def by_version(self, rows: Iterator[Row]) -> Iterator[Iterator[Row]]:
        """Groups the rows, oldest version first, so that few reloads are needed."""
        while some := list(islice(rows, _SORTED_AT_ONCE)):
            depths = {version: self._depth(version) for version in set(map(_version, some))}
            some.sort(key=lambda row: (depths[_version(row)], _version(row)))
            yield from (alike for _, alike in groupby(some, _version))

    def load(self, engine: Engine, version: str) -> None:
        if version != self._loaded:
            if not (store := self._store_of(version)):
                raise InputError(f"The run's weights/ lacks {version}. Restore its files.")
            engine.reload(store.weights(version))
            self._loaded = version

    def _find_store(self, version: str) -> VersionStore | None:
        return next((store for store in self._stores if version in store), None)

    def _depth(self, version: str) -> int:
        return store.depth(version) if (store := self._store_of(version)) else 0


def _version(row: Row) -> str:
    return str(row["model_revision"])
