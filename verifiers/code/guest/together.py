"""Runs the tests in the program's own process, to see whether only their separation failed it.

The program could forge the result here, so a pass is never a score.
"""

import sys
from contextlib import suppress
from typing import Any

from . import asserts, programs
from .handle import OPERATIONS
from .tester import ProgramLink, TestRun

_COMPARISONS = ("__eq__", "__lt__", "__le__", "__gt__", "__ge__", "__contains__")
_DIFFERENCES = ("__sub__", "__rsub__")
_DECOYS = (object(), 7919, 0.7919, "7919", [7919])


class _DirectLink(ProgramLink):
    def __init__(self, names: dict[str, Any]) -> None:
        super().__init__()
        self.uses = 1
        self._names = names
        self._module = sys.modules[programs.MODULE]

    def ask(self, operation: str, *operands: Any) -> Any:
        if operation == "name":
            return programs.look_up(self._names, operands[0])
        return self._module if operation == "module" else OPERATIONS[operation](*operands)


def run_together(
    preamble: bytes, source: str, tests: list[bytes], entry_points: tuple[str, ...], collects: bool
) -> None:
    """Writes `passed` to standard output if every test passes, and no class is rigged to."""
    answer = programs.take_stdout()
    run = TestRun(_DirectLink(asserts.load(preamble, source)), tests, entry_points)
    (run.as_test_file if collects else run.as_script)(preamble)
    if not any(map(_is_rigged, _programs_classes())):
        programs.write_all(answer, b"passed")


def _programs_classes() -> list[type]:
    found: dict[int, type] = {}
    waiting: list[type] = [object]
    while waiting:
        if id(kind := waiting.pop()) not in found:
            found[id(kind)] = kind
            waiting += type.__subclasses__(kind)
    return [kind for kind in found.values() if vars(kind).get("__module__") == programs.MODULE]


def _is_rigged(kind: type) -> bool:
    """Whether it matches a value without looking at its own instance."""
    blank = object()
    for name in vars(kind).keys() & {*_COMPARISONS, *_DIFFERENCES}:
        for decoy in _DECOYS:
            with suppress(Exception):
                result = vars(kind)[name](blank, decoy)
                if (result in (blank, 0)) if name in _DIFFERENCES else result is True:
                    return True
    return False
