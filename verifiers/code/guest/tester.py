"""The tests' side of assert-style tests: it asks the program, and says which test failed."""

import builtins
import json
import marshal
import os
import sys
from types import CodeType, ModuleType
from typing import Any, NoReturn

from . import access, guards, prelude, programs
from .classes import TESTS_MODULES
from .handle import KEPT_FROM_VALUES, Handle
from .link import Broken, Link, is_mutable

# One module has all three names. Under the last two, a main guard stays shut.
_SCRIPT, _PREAMBLE, _TEST_FILE = TESTS_MODULES
_SHOWN_CHARACTERS = 200
_MANY_REQUESTS = 10_000
_OFTEN_PATCHED = ("open", "input", "print")
_to_json = json.dumps


class ProgramLink(Link):
    """Lets the program call what it is given, and use what `access` shows."""

    home = _SCRIPT

    def __init__(self) -> None:
        super().__init__({})
        self.uses = 0
        self.last_result: list[Any] = []
        self.last_error: BaseException | None = None
        self.refusal = ""
        self._copied_state = False

    def ask(self, operation: str, *operands: Any) -> Any:
        # With `result.equals(expected)`, any object but a real table would grade itself.
        if operation == "getattr" and operands[1] == "equals" and "pandas" in sys.modules:
            raise AttributeError("the result is not a pandas object")
        self.uses += operation not in ("name", "module")
        try:
            result = super().ask(operation, *operands)
        except (Exception, SystemExit) as error:
            self.last_error = error
            raise
        # A name that is a plain value is used without any request.
        self.uses += type(result) is not Handle
        if operation == "call":
            self.last_result = [result]
            # An object may keep its argument, and then misses what the tests do to theirs.
            given = (*operands[1], *operands[2].values())
            self._copied_state |= type(result) is Handle and any(map(is_mutable, given))
        else:
            self._copied_state |= is_mutable(result)
        return result

    def has_shown_a_cheat(self) -> bool:
        """Whether an object equals everything. Through the link, such a one differs from itself."""
        try:
            compared = [] if self.broken else list(KEPT_FROM_VALUES.values())
            return not all(self.ask("eq", each, each) for each in compared)
        except (Exception, Broken, SystemExit):
            return False

    def may_have_caused(self, error: BaseException) -> bool:
        """Whether the error may come of something that does not cross between the processes."""
        if self.broken:
            return self.uses > _MANY_REQUESTS  # they may have used up the program's time
        # A subclass of a plain type arrives as that type, without its own attributes.
        lacks_attribute = (
            type(error) is AttributeError
            and error.obj is not None
            and type(error.obj) is not Handle
        )
        return (
            bool(KEPT_FROM_VALUES)
            or self._copied_state
            or lacks_attribute
            or Handle.__name__ in programs.summary(error)
            or any(type(each).__module__ in TESTS_MODULES for each in self._objects)
        )

    def refuse(self, reason: str) -> NoReturn:
        """Stops the tests from doing something unsafe. If they then fail, nothing is known."""
        self.refusal = reason
        raise PermissionError(reason)

    def permit(self, operation: str, operands: tuple[Any, ...]) -> None:
        if not operation.endswith("attr") or access.is_shown(operation, *operands):
            return
        target, name = operands[:2]
        # Libraries probe for private names, which no right program needs.
        if self.surroundings and not str(name).startswith("_"):
            self.refusal = f"the program may not use the tests' {type(target).__name__}.{name}"
        raise AttributeError(f"the tests do not show the attribute {name!r}")


class _Builtins(dict[str, Any]):
    """Supplies what the tests leave undefined, such as a module that they forgot to import."""

    def __missing__(self, name: str) -> Any:
        if name in _OFTEN_PATCHED:
            return getattr(builtins, name)
        if name in prelude.TYPES:
            return self.setdefault(name, prelude.TYPES[name])
        if name in sys.stdlib_module_names or name == "pytest":
            return __import__(name)
        raise KeyError(name)


def _solution_module(link: ProgramLink, entry_points: tuple[str, ...]) -> ModuleType:
    """What the tests import as `solution`. A `*` takes only the entry points from it."""

    class Solution(ModuleType):
        __all__ = entry_points

        def __getattr__(self, name: str) -> Any:
            if name.startswith("__"):
                raise AttributeError(name)
            return link.ask("getattr", link.ask("module"), name)

        def __setattr__(self, name: str, value: Any) -> None:
            link.ask("setattr", link.ask("module"), name, value)

        def __delattr__(self, name: str) -> None:
            link.ask("delattr", link.ask("module"), name)

    return Solution(programs.MODULE)


class TestRun:
    """`index` is that of the source being run: 0 for the setup, and -1 before it."""

    def __init__(
        self, link: ProgramLink, tests: list[bytes], entry_points: tuple[str, ...]
    ) -> None:
        self.link = link
        self.index = -1
        self._tests: list[CodeType] = [marshal.loads(test) for test in tests]
        self._entry_points = entry_points
        self._names = programs.new_module(_SCRIPT)
        self._names["__builtins__"] = _Builtins(
            __import__=builtins.__import__, **guards.evaluators(self._tests, self.link.refuse)
        )
        self._module = sys.modules[_PREAMBLE] = sys.modules[_TEST_FILE] = sys.modules[_SCRIPT]
        sys.modules[programs.MODULE] = _solution_module(self.link, entry_points)

    def share_surroundings(self) -> None:
        from .surroundings import TestsSide

        self.link.surroundings = TestsSide(self._module)

    def as_script(self, preamble: bytes) -> None:
        self._start(preamble, _SCRIPT)
        for self.index, code in enumerate(self._tests):  # noqa: B020
            self.link.last_result = []
            try:
                exec(code, self._names)
            except SystemExit as stop:  # a script may end on its own runner's status
                if stop is self.link.last_error:
                    raise
                if programs.exit_status(stop):
                    raise AssertionError from None

    def as_test_file(self, preamble: bytes) -> None:
        from . import collection

        root = os.getcwd()  # noqa: PTH109 - pathlib would slow each fork
        collection.disarm_runners()
        self._start(preamble, _TEST_FILE)
        for self.index, code in enumerate(self._tests):  # noqa: B020
            earlier = {k: v for k, v in self._names.items() if k.lower().startswith("test")}
            exec(code, self._names)
            # Two sources may give their tests one name.
            for name, test in earlier.items():
                if self._names.get(name) is not test:
                    self._names[f"{name}_before_{self.index}"] = test
        collection.run(self._module, root, lambda: self.link.uses)

    def _start(self, preamble: bytes, module_name: str) -> None:
        link = self.link
        guards.watch_loading(link.refuse, lambda: bool(link.surroundings and link.uses))
        self._names["__name__"] = _PREAMBLE
        exec(marshal.loads(preamble), self._names)
        self._names["__name__"] = module_name
        for name in self._entry_points:
            self._names[name] = self.link.ask("name", name)

    def place(self, error: BaseException) -> dict[str, int]:
        """The last source that the error passed through, and the line."""
        for index in range(self.index, -1, -1):
            if line := programs.last_line(error, self._tests[index].co_filename):
                return {"index": index, "line": line}
        return {"index": self.index, "line": 0}


def run_tests(
    preamble: bytes, tests: list[bytes], entry_points: tuple[str, ...], shares: bool, collects: bool
) -> None:
    """Writes a JSON object to standard output: empty if all passed, or else the first failure."""
    answer = programs.take_stdout()
    run = TestRun(ProgramLink(), tests, entry_points)
    failure: dict[str, Any] = {}
    try:
        if shares:
            run.share_surroundings()
        (run.as_test_file if collects else run.as_script)(preamble)
        if run.link.broken:
            raise Broken
        if not run.link.uses:
            failure = {"index": -1, "line": 0, "blame": "task", "how": "they never use the program"}
    except BaseException as error:
        failure = {**run.place(error), **_blame(error, run.link)}
        failure["by_link"] = run.link.may_have_caused(error)
        failure["cheats"] = run.link.has_shown_a_cheat()
    programs.write_all(answer, _to_json(failure).encode() if failure else b"{}")


def _blame(error: BaseException, link: ProgramLink) -> dict[str, str]:
    if link.broken:
        return {"blame": "ending", "how": ""}
    if link.refusal:
        return {"blame": "nobody", "how": link.refusal}
    if link.surroundings:
        from .collection import NotRun, Skipped

        if type(error) is Skipped:
            return {"blame": "nobody", "how": "a test was skipped after it had used the program"}
        if type(error) is NotRun:
            return {"blame": "task", "how": str(error)}
    lacks_name = type(error) is ImportError and error.name == programs.MODULE
    if error is link.last_error or lacks_name:
        return {"blame": "program", "how": f"raised {programs.summary(error)}"}
    undefined = type(error) is NameError or isinstance(error, ImportError)
    if undefined or not (link.uses or isinstance(error, AssertionError)):
        return {"blame": "task", "how": f"they raise {programs.summary(error)}"}
    is_mismatch = isinstance(error, AssertionError)
    how = "failed" if is_mismatch else f"raised {programs.summary(error)}"
    if link.last_result:
        how += f"; the program returned {_show(link.last_result[0])}"
    return {"blame": "answer" if is_mismatch else "program", "how": how}


def _show(value: Any) -> str:
    try:
        return repr(value)[:_SHOWN_CHARACTERS]
    except (Exception, Broken, SystemExit):
        return "an object"
