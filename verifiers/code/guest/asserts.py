"""The two sides of assert-style tests: the program serves, and the tests ask."""

import builtins
import json
import marshal
import sys
from typing import Any

from . import prelude, programs, values
from .handle import Handle
from .link import Broken, Link

_TESTS_MODULE = "__main__"
# Another name for the same module, so that a main guard in the preamble stays shut.
_PREAMBLE_MODULE = "task"
_SHOWN_CHARACTERS = 200


def answer_calls(
    preamble: bytes, source: str, entry_points: tuple[str, ...], calls: list[tuple[str, list[Any]]]
) -> None:
    """Writes each result on a line as it comes, so that a later hang does not hide it."""
    answer = programs.take_stdout()
    names = _load(preamble, source)
    functions = {name: programs.look_up(names, name) for name in entry_points}
    for name, arguments in calls:
        result = values.encode(functions[name](*arguments), _opaque)
        programs.write_all(answer, f"{values.to_json(result)}\n".encode(errors="surrogatepass"))


def _opaque(value: object) -> list[str]:
    return ["object"]


def _load(preamble: bytes, source: str) -> dict[str, Any]:
    program = compile(source, programs.FILE, "exec", dont_inherit=True)
    return programs.load([marshal.loads(preamble), program], prelude.TYPES)


def serve(preamble: bytes, source: str) -> None:
    programs.take_stdout()
    link = Link(_load(preamble, source))
    try:  # noqa: SIM105 - contextlib would slow each job
        link.serve()
    except Broken:
        pass


class _ToProgram(Link):
    """Lets the program call what it is given, and use the public parts of the tests' classes.

    Any other attribute could lead to the tests' globals, and so to the expected values.
    """

    def __init__(self) -> None:
        super().__init__({})
        self.used = False
        self.last_result: list[Any] = []
        self.last_error: BaseException | None = None

    def ask(self, operation: str, *operands: Any) -> Any:
        self.used |= operation != "name"
        try:
            result = super().ask(operation, *operands)
        except Exception as error:
            self.last_error = error
            raise
        # A name that is a plain value is used without any request.
        self.used |= type(result) is not Handle
        if operation == "call":
            self.last_result = [result]
        return result

    def permit(self, operation: str, operands: tuple[Any, ...]) -> None:
        if operation in ("getattr", "setattr"):
            target, name = operands[:2]
            public = type(name) is str and not name.startswith("_")
            if not public or type(target).__module__ not in (_TESTS_MODULE, _PREAMBLE_MODULE):
                raise AttributeError(f"the tests do not show the attribute {name!r}")


class _Builtins(dict[str, Any]):
    """Supplies what the tests leave undefined, such as a module that they forgot to import."""

    def __missing__(self, name: str) -> Any:
        if name in prelude.TYPES:
            return self.setdefault(name, prelude.TYPES[name])
        if name in sys.stdlib_module_names:
            return __import__(name)
        raise KeyError(name)


def run_tests(preamble: bytes, tests: list[bytes], entry_points: tuple[str, ...]) -> None:
    """Writes a JSON object to standard output: empty if all passed, or else the first failure."""
    answer = programs.take_stdout()
    link = _ToProgram()
    names = programs.new_module(_TESTS_MODULE)
    sys.modules[_PREAMBLE_MODULE] = sys.modules[_TESTS_MODULE]
    names["__builtins__"] = _Builtins(__import__=builtins.__import__)
    index, file = -1, ""
    failure: dict[str, Any] = {}
    try:
        names["__name__"] = _PREAMBLE_MODULE
        exec(marshal.loads(preamble), names)
        names["__name__"] = _TESTS_MODULE
        for name in entry_points:
            names[name] = link.ask("name", name)
        for index, test in enumerate(tests):  # noqa: B007 - read after a failure
            code = marshal.loads(test)
            file, link.last_result = code.co_filename, []
            _run(code, names)
        if link.broken:
            raise Broken
        if not link.used:
            failure = {"index": -1, "line": 0, "blame": "task", "how": "they never use the program"}
    except BaseException as error:
        failure = {"index": index, "line": programs.last_line(error, file), **_blame(error, link)}
    programs.write_all(answer, json.dumps(failure).encode() if failure else b"{}")


def _run(code: Any, names: dict[str, Any]) -> None:
    try:
        exec(code, names)
    except SystemExit as stop:  # unittest.main() always exits
        if programs.exit_status(stop):
            raise AssertionError from None


def _blame(error: BaseException, link: _ToProgram) -> dict[str, str]:
    if link.broken:
        return {"blame": "ending", "how": ""}
    if error is link.last_error:
        return {"blame": "program", "how": f"raised {programs.summary(error)}"}
    undefined = type(error) is NameError or isinstance(error, ImportError)
    if undefined or not (link.used or isinstance(error, AssertionError)):
        return {"blame": "task", "how": f"they raise {programs.summary(error)}"}
    how = "failed" if isinstance(error, AssertionError) else f"raised {programs.summary(error)}"
    if link.last_result:
        how += f"; the program returned {_show(link.last_result[0])}"
    return {"blame": "program", "how": how}


def _show(value: Any) -> str:
    try:
        return repr(value)[:_SHOWN_CHARACTERS]
    except (Exception, Broken):
        return "an object"
