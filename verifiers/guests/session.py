"""Runs a cell with the variables that earlier cells left, and writes them after its output.

They travel as a pickle that only sandboxes ever load. A value that cannot be pickled is dropped.
"""

import decimal
import functools
import io
import marshal
import operator
import os
import pickle
import random
import sys
from typing import Any

import cloudpickle

TRAILER = b"\0variables\0"
MOST_BYTES = 16 * 2**20
_NAMESPACE = "namespace"


_CACHED: Any = type(functools.cache(len))


class _Decorator:
    """Loads as `lru_cache` with these parameters. By itself, a cached function is only a name."""

    def __init__(self, parameters: dict[str, Any]) -> None:
        self._parameters = parameters

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.lru_cache, (self._parameters["maxsize"], self._parameters["typed"])


def _dumps(value: object, namespace: dict[str, Any]) -> bytes:
    """A function must find the next cell's globals, and not a copy of this one's."""
    stand_in: dict[str, Any] = {}

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> str | None:
            return _NAMESPACE if value is stand_in or value is namespace else None

        def reducer_override(self, value: Any) -> Any:
            if isinstance(value, _CACHED) and value.__module__ == "__main__":
                return operator.call, (_Decorator(value.cache_parameters()), value.__wrapped__)
            return super().reducer_override(value)

    pickler = Pickler(file := io.BytesIO())
    pickler.globals_ref[id(namespace)] = stand_in
    pickler.dump(value)
    return file.getvalue()


def _loads(state: bytes, namespace: dict[str, Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: object) -> object:
            return namespace

    return Unpickler(io.BytesIO(state)).load()


def _can_keep(value: object, namespace: dict[str, Any]) -> bool:
    """Some values dump and do not load. Loading changes classes, so a child process tries it."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    try:
        state = _dumps(value, namespace)
        sys.modules["__main__"] = module = type(sys)("__main__")
        _loads(state, vars(module))
        os._exit(len(state) > MOST_BYTES)
    finally:
        os._exit(1)


def _saved(namespace: dict[str, Any]) -> bytes:
    variables = {name: value for name, value in namespace.items() if not name.startswith("__")}
    if not _can_keep(variables, namespace):
        lost = [name for name, value in variables.items() if not _can_keep(value, namespace)]
        variables = {name: value for name, value in variables.items() if name not in lost}
        if not _can_keep(variables, namespace):
            lost, variables = [*lost, *variables], {}
        print(f"[not kept for the next call: {', '.join(lost)}]")
    numpy = sys.modules.get("numpy")
    chance = random.getstate(), numpy and numpy.random.get_state()
    return _dumps((variables, decimal.getcontext(), sys.getrecursionlimit(), chance), namespace)


def _restore(state: bytes, namespace: dict[str, Any]) -> None:
    variables, context, depth, (chance, numpy_chance) = _loads(state, namespace)
    namespace.update(variables)
    decimal.setcontext(context)
    sys.setrecursionlimit(depth)
    random.setstate(chance)
    if numpy_chance:
        __import__("numpy.random").random.set_state(numpy_chance)


def main() -> None:
    cell_code, state, source = marshal.loads(sys.stdin.buffer.read())
    cell: dict[str, Any] = {"__name__": "cell"}
    exec(marshal.loads(cell_code), cell)
    namespace = cell["new_namespace"]()
    random.seed(0)  # a restored episode runs its cells again
    if state:
        _restore(state, namespace)
    try:
        cell["run_cell"](source, namespace)
    finally:
        sys.stdout.flush()
        saved = _saved(namespace)
        sys.stdout.flush()
        with os.fdopen(1, "wb", closefd=False) as output:
            output.write(saved + len(saved).to_bytes(8) + TRAILER)


if __name__ == "__main__":
    main()
