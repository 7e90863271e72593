"""The environment of a task that names tools: the Python tool, and a user's functions."""

from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property, partial
from threading import Semaphore
from typing import Any

from tracemill.pipeline.config.tools import ToolSettings
from tracemill.pipeline.trace.episode import Schema
from tracemill.pipeline.turns.environment import Environment, ToolCall
from tracemill.pipeline.turns.functions import FunctionTool, no_such_tool
from tracemill.pipeline.turns.own_thread import OwnThread, TooSlow
from tracemill.pipeline.turns.results import Verbatim
from tracemill.tasks.errors import InputError
from tracemill.tasks.tools import PYTHON
from tracemill.verifiers.families.custom import Plugin, load_plugin, summary_of
from tracemill.verifiers.ordered_map import cores
from tracemill.verifiers.python_tool import SCHEMA, SESSION_SCHEMA, PythonTool, program_in
from tracemill.verifiers.settings import CodeSettings
from tracemill.verifiers.verdict import TRIES


class Tools:
    """A run's tools, which all episodes of a process share."""

    def __init__(
        self, settings: ToolSettings, code: CodeSettings, plugins: Mapping[str, Plugin]
    ) -> None:
        self.settings = settings
        self.waiting_programs: list[object] = []
        self._code = code
        self._plugins = plugins
        self._sandboxes = Semaphore(min(2 * cores(), 8))

    @cached_property
    def python(self) -> PythonTool:
        return PythonTool(self._code)

    @cached_property
    def functions(self) -> dict[str, FunctionTool]:
        """By their names in lower case, as tasks have them. Raises InputError."""
        return {name.lower(): _function_tool(name, each) for name, each in self._plugins.items()}

    def schemas(self, names: Sequence[str]) -> list[Schema]:
        python = SESSION_SCHEMA if self.settings.keep_variables else SCHEMA
        return [python if name == PYTHON else self.function(name).schema for name in names]

    def function(self, name: str) -> FunctionTool:
        if tool := self.functions.get(name.lower()):
            return tool
        raise InputError(f'there is no tool "{name}". Add it to tools.custom.')

    def run_program(self, code: str, variables: bytes | None) -> tuple[str, bytes | None]:
        """Returns the output, and the variables if they are kept. Raises InputError."""
        self.waiting_programs.append(code)
        with self._sandboxes:
            self.waiting_programs.pop()
            for _ in range(TRIES - 1):
                with suppress(InputError):
                    return self.python.run_with(variables, code)
            return self.python.run_with(variables, code)


class Toolbox(Environment):
    """It gives no score: the task's verifier grades the last turn."""

    def __init__(self, tools: Tools, offered: Sequence[Schema]) -> None:
        self._tools = tools
        self._offered = offered
        self._names = [each["function"]["name"] for each in offered]
        self.variables: bytes | None = b"" if SESSION_SCHEMA in offered else None
        """All that it keeps from one turn to the next."""

    def tools(self) -> Sequence[Mapping[str, Any]]:
        return self._offered

    def _result(self, call: ToolCall) -> object:
        if call.name not in self._names:
            return no_such_tool(call.name, self._names)
        if call.name != PYTHON:
            return self._function_result(call)
        if (code := program_in(call.arguments)) is None:
            return f'Error: bad arguments for {PYTHON}. Give only "code", as a string.'
        output, self.variables = self._tools.run_program(code, self.variables)
        return Verbatim(output)

    def _function_result(self, call: ToolCall) -> object:
        tool, settings = self._tools.function(call.name), self._tools.settings
        # It is better to let such a call end late than to break it off halfway.
        acts = call.name in settings.side_effects
        with closing(OwnThread(settings.seconds)) as thread:
            try:
                return thread.call(partial(tool.call, call.arguments), interrupt=not acts)
            except TooSlow as error:
                return f"Error: {error}" + (", and it may still take effect." if acts else ".")


def _function_tool(name: str, plugin: Plugin) -> FunctionTool:
    try:
        return FunctionTool(load_plugin(plugin), name)
    except (Exception, SystemExit) as error:
        raise InputError(
            f"the tool {plugin.name} cannot be loaded: {summary_of(error)}. It must be a function "
            'with type hints, and a docstring that describes each argument under "Args:".'
        ) from None
