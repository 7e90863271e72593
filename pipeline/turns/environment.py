"""The public interface for multi-turn tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tracemill.pipeline.turns.functions import FunctionTool, no_such_tool
from tracemill.tasks.task import Task
from tracemill.verifiers.verdict import Verdict

Replies = str | Sequence[object] | None


@dataclass(frozen=True)
class ToolCall:
    name: str
    arguments: dict[str, Any]


@dataclass(frozen=True)
class Turn:
    """What the model wrote: `text` is without its reasoning and its calls."""

    text: str
    calls: list[ToolCall] = field(default_factory=list)


class Environment:
    """Plays one episode with a model. A subclass overrides what it needs, and `score`.

    Each episode has an instance and a thread of its own. Raise ConnectionError to be tried again
    later. Any other exception gives the trace an `error`.
    """

    def start(self, task: Task, seed: int) -> str | None:
        """Begins the episode, and may return text to add to the prompt.

        All samples of a task get one seed. Draw any chance from it, so that replays agree.
        """
        return None

    def tools(self) -> Sequence[Callable[..., object] | Mapping[str, Any]]:
        """Returns what the model may call: typed and documented methods, or JSON schemas."""
        return ()

    def step(self, turn: Turn) -> Replies:
        """Answers a turn, with a result for each call or else with a message. None ends it.

        By default the methods of `tools` answer the calls, and a turn without a call is the last.
        """
        return [self._result(call) for call in turn.calls] or None

    def score(self) -> float | bool | Verdict | None:
        """Returns a score from 0 to 1, when the episode has ended or used up its turns."""
        return None

    def close(self) -> None:
        """Frees what the episode holds, however it ended."""

    @cached_property
    def _functions(self) -> dict[str, FunctionTool]:
        tools = [FunctionTool(each) for each in self.tools() if callable(each)]
        return {tool.name: tool for tool in tools}

    def _result(self, call: ToolCall) -> object:
        if tool := self._functions.get(call.name):
            return tool.call(call.arguments)
        return no_such_tool(call.name, self._functions)
