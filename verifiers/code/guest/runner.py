"""Prepares the fork server, and starts each kind of job."""

import _thread
import json
import os
import random
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

from . import asserts, native, prelude, programs, sharing, tester, together, values

_RECURSION_LIMIT = 200_000
_THREAD_STACK_BYTES = 32 << 20

# Importing one of these costs several times what a job does.
_OFTEN_IMPORTED = ("array", "fractions", "queue")

_WARM_UP_ROUNDS = 20
_SAMPLE = """
from typing import List
def sample(items: List[int]):
    return [(item, {1: True}) for item in items if item]
"""

_JOBS: dict[str, Callable[..., object]] = {
    "compile": programs.compile_source,
    "script": programs.run_script,
    "checker": programs.run_checker,
    "call": programs.call_function,
    "calls": asserts.answer_calls,
    "serve": asserts.serve,
    "test": tester.run_tests,
    "together": together.run_together,
    "build": native.build,
    "execute": native.execute,
}


class _Packages:
    """Finds the allowed packages, without showing the rest of the folders that they are in."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._folders:
            return None
        from importlib.util import spec_from_file_location

        return spec_from_file_location(name, self._folders[name])


def prepare(options: tuple[tuple[tuple[str, str], ...], tuple[str, ...]]) -> Callable[[Any], int]:
    """`options` holds each package's first file by name, and the modules to import now."""
    packages, preloaded = options
    sys.meta_path.insert(sys.meta_path.index(PathFinder) + 1, _Packages(dict(packages)))
    sys.meta_path.insert(sys.meta_path.index(PathFinder), sharing.OnImport())
    del os.environ["LD_BIND_NOW"]
    sys.argv = [programs.FILE]
    sys.set_int_max_str_digits(0)
    sys.setrecursionlimit(_RECURSION_LIMIT)
    _thread.stack_size(_THREAD_STACK_BYTES)
    for name in (*_OFTEN_IMPORTED, *preloaded):
        __import__(name)
    # Every job starts from this state, so the same program gets the same verdict again.
    random.seed(0)
    native.restore_signals()
    os.utime = _set_times
    _warm_up()
    return _run


def _set_times(path: Any, *_: Any, dir_fd: int | None = None, **__: Any) -> None:
    """The sandbox ignores the call, but `Path.touch` needs it to fail if there is no file."""
    os.stat(path, dir_fd=dir_fd)


def _warm_up() -> None:
    """Python sets up its compiler and tunes a function on first use. Each job would pay again."""
    for _ in range(_WARM_UP_ROUNDS):
        names = programs.load([compile(_SAMPLE, programs.FILE, "exec")], prelude.TYPES)
        sample = values.encode(programs.look_up(names, "sample")([1.5, "a"]), repr)
        values.decode(json.loads(values.to_json(sample)), repr)
    del sys.modules[names["__name__"]]


def _run(request: tuple[Any, ...]) -> int:
    try:
        _JOBS[request[0]](*request[1:])
    except SystemExit as stop:
        return programs.exit_status(stop)
    except BaseException as error:
        programs.report(error)
        return 1
    return 0
