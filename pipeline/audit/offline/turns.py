"""Checks that a row's messages, tool calls and results belong together."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, Field, TypeAdapter, field_validator

from tracemill.pipeline.models.function_calls import UnreadableCall
from tracemill.pipeline.models.model import Messages
from tracemill.pipeline.models.tool_calls import UNANSWERED, BadCall, Call, Syntax, as_column
from tracemill.pipeline.models.tool_format import ToolFormat
from tracemill.pipeline.trace.episode import Episode, first_turn, schemas_of
from tracemill.tasks.layouts.chat import Message
from tracemill.verifiers.response import Response

_MISMATCH = "its tool_calls are not those in its messages"


class ListedCall(BaseModel):
    message: Annotated[int, Field(ge=1)]
    start: int
    name: str
    code: str


class _Parameters(BaseModel):
    properties: dict[str, Any] = {}


class _Function(BaseModel):
    name: str
    parameters: _Parameters = _Parameters()


class _OfferedTool(BaseModel):
    function: _Function


_SCHEMAS = TypeAdapter(list[_OfferedTool])


class ClaimedEpisode(BaseModel):
    first_message: Annotated[int, Field(ge=1)]
    tools: str
    native: bool
    environment: str | None

    @field_validator("tools")
    @classmethod
    def _schemas(cls, tools: str) -> str:
        _SCHEMAS.validate_json(tools)
        return tools


class Conversation(BaseModel):
    """What an endpoint's row has too."""

    response: str
    messages: Annotated[Messages, Field(min_length=2)]
    finish_reason: str
    tools: list[str] | None = None
    tool_calls: list[ListedCall] | None = None
    episode: ClaimedEpisode | None = None

    @cached_property
    def as_row(self) -> dict[str, Any]:
        return self.model_dump(include=set(Conversation.model_fields))

    @property
    def offered(self) -> Episode | bool:
        episode: Episode | None = self.as_row["episode"]
        return episode or bool(self.tools)

    @property
    def first(self) -> int:
        """The first message that the model wrote."""
        return first_turn(self.as_row)


class ClaimedTurn(NamedTuple):
    """What the model wrote, and the messages that answered it, which share a role."""

    text: str
    role: str
    replies: list[str]


def claimed_turns(messages: Sequence[Message]) -> list[ClaimedTurn] | None:
    """Takes the messages from the model's first on. None if the roles do not take turns."""
    turns = list[ClaimedTurn]()
    for message in messages:
        role, content = message.get("role", ""), message.get("content", "")
        if role == "assistant" and (not turns or turns[-1].replies):
            turns.append(ClaimedTurn(content, "", []))
        elif turns and (turns[-1].role, role) in (("", "user"), ("", "tool"), ("tool", "tool")):
            turns[-1] = ClaimedTurn(turns[-1].text, role, [*turns[-1].replies, content])
        else:
            return None
    return turns if turns and not turns[-1].replies else None


def in_conversation(row: Conversation, tool_format: ToolFormat, opened: bool) -> str | None:
    """Returns what contradicts. `opened` says that the first turn began inside its reasoning."""
    if row.messages[-1] != {"role": "assistant", "content": row.response}:
        return "its last message is not its response"
    turns = claimed_turns(row.messages[row.first :])
    if turns is None or any(each.get("role") == "tool" for each in row.messages[: row.first]):
        return _MISMATCH
    if not row.offered:
        used = row.tool_calls or row.finish_reason == UNANSWERED
        return "it calls a tool, and its task allows none" if used else None
    if row.episode and row.episode.environment and row.tools:
        return "it has an environment, although its task names tools"
    if row.episode and not row.episode.environment:
        names = {each["function"]["name"].lower() for each in json.loads(row.episode.tools)}
        if names != set(row.tools or ()):
            return "it was offered other tools than its task names"
    return _in_calls(row.as_row, turns, tool_format, opened)


def _in_calls(
    row: Mapping[str, Any], turns: Sequence[ClaimedTurn], tool_format: ToolFormat, opened: bool
) -> str | None:
    stored, episode = row["tool_calls"] or [], row["episode"]
    is_played = bool(episode and episode["environment"])
    listed, message = list[dict[str, Any]](), first_turn(row)
    for text, role, replies in turns[:-1]:
        start = next((call["start"] for call in stored if call["message"] == message), None)
        calls = _read(Response(text, reasoning_open=opened), tool_format, episode, start)
        if role == "tool" and (isinstance(calls, BadCall) or len(calls) != len(replies)):
            return "it has a tool result that answers no call"
        if role == "user" and not (isinstance(calls, UnreadableCall) or (is_played and not calls)):
            return "it has a message that no tool or environment would have sent"
        listed += [] if isinstance(calls, BadCall) else as_column(calls, message)
        opened, message = tool_format.bridge_to(role).opens_reasoning, message + 1 + len(replies)
    last = Response(turns[-1].text, row["finish_reason"], opened)
    calls = _read(last, tool_format, episode)
    if is_played:  # its last calls may have ended it, and then have no result
        ending = [] if isinstance(calls, BadCall) else as_column(calls, message)
        return None if stored in (listed, listed + ending) else _MISMATCH
    if listed != stored:
        return _MISMATCH
    if bool(calls) != (row["finish_reason"] == UNANSWERED) and not _is_mention(last, tool_format):
        return "its finish_reason does not match its last turn"
    return None


def _read(
    turn: Response, tool_format: ToolFormat, episode: Episode | None, start: int | None = None
) -> list[Call] | BadCall:
    try:
        # Format 1 began a call at the first tag, even at one that was only spoken of.
        if isinstance(tool_format.syntax, Syntax):
            return tool_format.syntax.calls(turn, start)
        return tool_format.calls(turn, schemas_of(episode) if episode else ())
    except BadCall as error:
        return error


def _is_mention(turn: Response, tool_format: ToolFormat) -> bool:
    """Format 1 ended a trace on a tag that was only spoken of."""
    syntax = tool_format.syntax
    with suppress(BadCall):
        return isinstance(syntax, Syntax) and syntax.has_mark(turn) and not syntax.calls(turn)
    return False
