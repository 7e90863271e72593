"""Lets `multiprocessing` do without /dev/shm, which Landlock cannot make a program's own."""

from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

_SEMAPHORE_BYTES = 64


def _unnamed_locks(synchronize: Any) -> None:
    """Forked processes can share a semaphore in memory that has no name."""
    import ctypes
    import mmap

    named, libc, kept = synchronize._multiprocessing.SemLock, ctypes.CDLL(None), []

    class SemLock(named):  # type: ignore[misc, valid-type]
        def __new__(cls, kind: int, value: int, maxvalue: int, name: str, unlink: bool) -> Any:
            if not unlink:  # a spawned process finds it by its name
                return named(kind, value, maxvalue, name, unlink)
            memory = mmap.mmap(-1, _SEMAPHORE_BYTES)
            address = ctypes.addressof(ctypes.c_char.from_buffer(memory))
            if libc.sem_init(ctypes.c_void_p(address), 1, value):
                raise OSError("a semaphore cannot start at that value")
            kept.append(memory)
            return named._rebuild(address, kind, maxvalue, None)

    synchronize._multiprocessing.SemLock = SemLock


def _arrays_in_scratch(heap: Any) -> None:
    heap.Arena._dir_candidates = []


_CHANGES: dict[str, Callable[[Any], None]] = {
    "multiprocessing.synchronize": _unnamed_locks,
    "multiprocessing.heap": _arrays_in_scratch,
}


class OnImport:
    """Changes each module as it loads, since having them would make every fork dearer."""

    def find_spec(self, name: str, path: Any = None, target: object = None) -> ModuleSpec | None:
        if name not in _CHANGES or not (spec := PathFinder.find_spec(name, path)):
            return None
        loader: Any = spec.loader
        execute = loader.exec_module

        def exec_module(module: Any) -> None:
            execute(module)
            _CHANGES[name](module)

        loader.exec_module = exec_module
        return spec
