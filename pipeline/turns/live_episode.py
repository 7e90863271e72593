"""One episode while it is played: its environment, and what both sides have said."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, TypeVar

from tracemill.pipeline.config.tools import ToolSettings
from tracemill.pipeline.models.function_calls import UnreadableCall
from tracemill.pipeline.models.tool_calls import BadCall, Call
from tracemill.pipeline.models.tool_format import ToolFormat
from tracemill.pipeline.models.tool_messages import arguments_of
from tracemill.pipeline.trace.episode import Episode, Schema, schemas_of
from tracemill.pipeline.turns.environment import Environment, ToolCall, Turn
from tracemill.pipeline.turns.functions import FunctionTool
from tracemill.pipeline.turns.own_thread import OwnThread
from tracemill.pipeline.turns.results import as_result
from tracemill.pipeline.turns.toolbox import Toolbox
from tracemill.tasks.layouts.chat import Message, turns_in
from tracemill.tasks.task import Task
from tracemill.tasks.tools import PYTHON
from tracemill.verifiers.reasoning.formats import unescaped
from tracemill.verifiers.response import Response

T = TypeVar("T")
_ADDRESS = re.compile(r"(?<= at 0x)[0-9a-f]+")


class Action(NamedTuple):
    """A turn as it was read. With a `complaint`, its environment never sees it."""

    turn: Turn
    calls: list[Call]
    complaint: str | None = None

    @classmethod
    def of(cls, written: Response, tool_format: ToolFormat, episode: Episode | None) -> "Action":
        """Raises BadCall if the trace must end here."""
        try:
            calls = tool_format.calls(written, schemas_of(episode) if episode else ())
        except UnreadableCall as error:
            return cls(Turn(""), [], f"Error: {error}. Nothing was run.")
        said = written.text[written.answer_start : calls[0].start if calls else None]
        made = [ToolCall(call.name, arguments_of(vars(call), episode)) for call in calls]
        return cls(Turn(unescaped(said).strip(), made), calls)

    @property
    def role(self) -> str:
        """That of the messages which answer it."""
        return "tool" if self.calls else "user"


class BadReply(Exception):
    """An environment has broken its interface."""


class LiveEpisode:
    """Calls into the environment raise what it raises, or TooSlow."""

    def __init__(
        self, make: Callable[[], Environment], settings: ToolSettings, timed: bool, acts: bool
    ) -> None:
        """With `timed`, each call has the time limit. `acts` says that it has side effects."""
        self._settings = settings
        self._thread = OwnThread(settings.seconds) if timed else None
        self._make = make
        self._acts = acts
        self._environment: Environment | None = None
        self.messages: list[Message] = []

    @property
    def environment(self) -> Environment:
        self._environment = self._environment or self._make()
        return self._environment

    @property
    def has_state(self) -> bool:
        return not isinstance(self.environment, Toolbox) or self.environment.variables is not None

    def start(self, task: Task, seed: int, message: str, form: ToolFormat) -> list[Schema]:
        """Begins `messages` with the task's, and returns the tools that are offered."""
        opening = self._call(lambda: self.environment.start(task, seed))
        if opening is not None and (text := self._as_text(opening, form).strip()):
            message = f"{message}\n\n{text}"
        self.messages = [{"role": "user", "content": message}]
        return self._call(self._schemas)

    def answer(self, text: str, action: Action, form: ToolFormat) -> list[str] | None:
        """Returns the messages that answer a turn, or None if the episode has ended."""
        replies = action.complaint or self._call(partial(self.environment.step, action.turn))
        if replies is None:
            return None
        listed = list(replies) if isinstance(replies, list | tuple) else [replies]
        if action.calls and len(listed) != len(action.calls):
            raise BadReply(f"step gave {len(listed)} results for {len(action.calls)} calls")
        if not listed:
            raise BadReply("step gave no message. Return None to end the episode")
        texts = [self._as_text(_content(each), form) for each in listed]
        # Chat templates want the user and the model to take turns.
        texts = texts if action.calls else ["\n\n".join(texts)]
        self.messages += [{"role": "assistant", "content": text}]
        self.messages += [{"role": action.role, "content": each} for each in texts]
        return texts

    def replay(self, earlier: Sequence[Message], episode: Episode | None, form: ToolFormat) -> bool:
        """Takes the earlier actions again, and says whether each got the same answer."""
        if not self.has_state:
            return True
        if self.messages != list(earlier[:1]):
            return False
        for text, stored in turns_in(earlier[1:]):
            try:
                action = Action.of(Response(text), form, episode)
            except BadCall:
                return False
            if isinstance(self.environment, Toolbox):
                action, stored = _only_programs(action, stored)
                if not stored:
                    continue
            again = self.answer(text, action, form)
            if again is None or _comparable(again) != _comparable(stored):
                return False
        self.messages = list(earlier)
        return True

    def score(self) -> object:
        return self._call(self.environment.score)

    def close(self, wait: bool = True) -> None:
        """Without `wait`, the environment is closed whenever its present call ends."""
        if self._thread is None:
            return
        if self._environment and wait:
            with suppress(BaseException):
                self._call(self._environment.close)
        elif self._environment:
            self._thread.submit(self._environment.close)
        self._thread.close()

    def _call(self, function: Callable[[], T]) -> T:
        return self._thread.call(function, not self._acts) if self._thread else function()

    def _as_text(self, value: object, form: ToolFormat) -> str:
        return form.as_text(as_result(value, self._settings.result_bytes))

    def _schemas(self) -> list[Schema]:
        schemas = [
            FunctionTool(each).schema if callable(each) else _as_schema(each)
            for each in self.environment.tools()
        ]
        return list(json.loads(json.dumps(schemas, allow_nan=False)))


def _as_schema(given: object) -> Schema:
    function = given.get("function", given) if isinstance(given, Mapping) else None
    if not (isinstance(function, Mapping) and isinstance(function.get("name"), str)):
        raise BadReply('tools gave something that is neither a method nor a schema with a "name"')
    return {"type": "function", "function": dict(function)}


def _content(reply: object) -> object:
    """A chat message gives only its text, since the turn decides who speaks next."""
    is_message = isinstance(reply, Mapping) and reply.keys() == {"role", "content"}
    return reply["content"] if isinstance(reply, Mapping) and is_message else reply


def _only_programs(action: Action, stored: list[str]) -> tuple[Action, list[str]]:
    """Functions hold no state of the episode, and are not called again."""
    wanted = [at for at, call in enumerate(action.calls) if call.name == PYTHON]
    turn = Turn(action.turn.text, [action.turn.calls[at] for at in wanted])
    return Action(turn, [action.calls[at] for at in wanted]), [stored[at] for at in wanted]


def _comparable(texts: list[str]) -> list[str]:
    return [_ADDRESS.sub("", text) for text in texts]
