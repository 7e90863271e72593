"""Runs a row's tool calls again, to see whether their stored results are true."""

import ast
import re
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from typing import Any, NamedTuple

from tracemill.pipeline.models.tool_format import ToolFormat
from tracemill.pipeline.models.tool_messages import arguments_of, offered_in
from tracemill.pipeline.trace.episode import first_turn
from tracemill.tasks.tools import PYTHON
from tracemill.verifiers.code.compare import output_difference
from tracemill.verifiers.code.executor import Hindered
from tracemill.verifiers.guests.cell import parse_cell
from tracemill.verifiers.python_tool import SCHEMA, SESSION_SCHEMA, STOPPED, PythonTool, program_in
from tracemill.verifiers.settings import CodeSettings

_RUNS, _ROUNDING, _LONGEST_RESULT = 3, 1e-9, 20_000
_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]+")
_ERROR = re.compile(r"(\w+Error): .*line [0-9]+\)")
_LIMIT = re.compile(
    re.escape(STOPPED)
    + r"(?:was killed|crashed \([A-Za-z ]+\)|[a-z ]+ than [0-9.e+]+ (?:s|MB)[A-Za-z ]{0,30})\]"
)
_CUT = re.compile(r"\n\[[0-9]+ bytes left out\]\n")
_VARYING_MODULES = frozenset(
    {
        *("random", "secrets", "uuid", "time", "timeit", "datetime", "os", "platform", "socket"),
        *("subprocess", "threading", "multiprocessing", "concurrent", "tempfile", "pathlib"),
    }
)
_VARYING_CALLS = frozenset({"open", "id", "hash", "help", "dir"})
_VARYING_ATTRIBUTES = frozenset({"random", "version", "version_info", "__version__", "getsizeof"})


class Checked(NamedTuple):
    """What became of a row's results. With `forged`, the row fails."""

    forged: str | None = None
    confirmed: int = 0
    undecided: int = 0
    not_run: int = 0

    @property
    def remark(self) -> str:
        """For an audit's reason."""
        clauses = {
            "; {} of its tool results came out the same when run again": self.confirmed,
            "; {} of its tool results depend on chance or the machine, and are unchecked": (
                self.undecided
            ),
            "; {} of its results are from the run's own tools or environment, and are unchecked": (
                self.not_run
            ),
        }
        return "".join(clause.format(count) for clause, count in clauses.items() if count)


class Reruns:
    def __init__(self, packages: tuple[str, ...]) -> None:
        self._settings = CodeSettings(packages=packages)

    @cached_property
    def _tool(self) -> PythonTool:
        tool = PythonTool(self._settings)
        tool.prepare()
        return tool

    def check(self, row: Mapping[str, Any], tool_format: ToolFormat) -> Checked:
        """Runs only the Python tool's calls, in the sandbox. A row's other tools are never run."""
        episode, messages = row.get("episode"), row["messages"]
        offered = [] if episode and episode["environment"] else offered_in(row)
        variables = b"" if SESSION_SCHEMA in offered else None
        has_python = variables is not None or SCHEMA in offered
        replies = [each for each in messages[first_turn(row) :] if each["role"] != "assistant"]
        results = [each["content"] for each in replies if each["role"] == "tool"]
        confirmed, undecided, may_vary = 0, 0, False
        for number, (call, stored) in enumerate(
            zip(row["tool_calls"] or (), results, strict=False)
        ):
            is_python = has_python and call["name"] == PYTHON
            if not is_python or (code := program_in(arguments_of(call, episode))) is None:
                continue
            # What depends on chance stays in the variables.
            may_vary = _may_vary(code) or (variables is not None and (may_vary or undecided > 0))
            same, variables = self._gives(code, variables, stored, tool_format, may_vary)
            if same is False:
                return Checked(
                    f"its tool call {number + 1} gives another result when it is run again"
                )
            confirmed += bool(same)
            undecided += same is None
        return Checked(None, confirmed, undecided, len(replies) - confirmed - undecided)

    def _gives(
        self, code: str, before: bytes | None, stored: str, form: ToolFormat, may_vary: bool
    ) -> tuple[bool | None, bytes | None]:
        """Returns whether the program gives that result, if that can be told, and its variables."""
        seen, after = set(), before
        for _ in range(_RUNS if len(stored) <= _LONGEST_RESULT else 0):
            try:
                output, after = self._tool.run_with(before, code)
            except Hindered:
                return None, before
            again = form.as_text(output)
            if not output_difference(_essence(stored), _essence(again).encode(), _ROUNDING):
                return True, after
            if may_vary or _met_a_limit(stored, again) or _met_a_limit(again, stored):
                return None, after
            seen.add(again)
        return None if len(seen) > 1 else False, after


_reruns = cache(Reruns)


def reruns_with(packages: Sequence[str] | None) -> Reruns:
    """`packages` are those that the run's programs could import, if that is known."""
    return _reruns(CodeSettings().packages if packages is None else tuple(packages))


def _essence(result: str) -> str:
    """Without objects' addresses, and an error's wording, which Python's versions change."""
    printed, _, last = _ADDRESS.sub("", result).rpartition("\n")
    return f"{printed}\n{error[1] if (error := _ERROR.fullmatch(last)) else last}"


def _met_a_limit(result: str, other: str) -> bool:
    """Whether it is the start of the other's output, cut short by a slower or smaller machine."""
    printed, _, last = result.rpartition("\n")
    if not _LIMIT.fullmatch(last):
        return False
    return other.startswith(_CUT.split(printed)[0])


def _may_vary(code: str) -> bool:
    try:
        nodes = list(ast.walk(parse_cell(code)))
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    for node in nodes:
        match node:
            case ast.alias(name=name) | ast.ImportFrom(module=str(name)):
                if _VARYING_MODULES.intersection(name.split(".")):
                    return True
            case ast.Call(func=ast.Name(id=name)) if name in _VARYING_CALLS:
                return True
            case ast.Attribute(attr=name) if name in _VARYING_ATTRIBUTES:
                return True
    return False
