"""A trace's turns, as its page shows them."""

import json
from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

from tracemill.pipeline.models.tool_messages import arguments_of
from tracemill.pipeline.trace.episode import Episode, first_turn
from tracemill.tasks.layouts.chat import turns_in
from tracemill.tasks.tools import PYTHON
from tracemill.verifiers.python_tool import program_in
from tracemill.verifiers.reasoning.formats import unescaped
from tracemill.verifiers.response import Response


class ShownCall(NamedTuple):
    name: str
    text: str
    language: str
    result: str | None
    """None if the call ended the episode."""


class ShownTurn(NamedTuple):
    reasoning: str
    said: str
    calls: list[ShownCall]
    reply: str | None
    """The message that answered a turn without a call."""
    is_last: bool


def shown_turns(row: Mapping[str, Any]) -> list[ShownTurn]:
    if not (row["tool_calls"] or row["episode"]):
        return []
    shown, at = list[ShownTurn](), first_turn(row)
    for text, replies in turns_in(row["messages"][at:]):
        listed = [call for call in row["tool_calls"] or () if call["message"] == at]
        results = replies[: len(listed)]
        calls = [_shown(call, row["episode"], each) for call, each in zip_longest(listed, results)]
        before = Response((text or "")[: listed[0]["start"] if listed else None])
        said = (before.after_reasoning() or "").strip()
        reply = None if calls or not replies else replies[0]
        if calls or replies:
            shown.append(ShownTurn(unescaped(before.reasoning), said, calls, reply, not replies))
        at += 1 + len(replies)
    return shown


def _shown(call: Mapping[str, Any], episode: Episode | None, result: str | None) -> ShownCall:
    arguments = arguments_of(call, episode)
    if call["name"] == PYTHON and (program := program_in(arguments)) is not None:
        return ShownCall(PYTHON, program, "python", result)
    text = json.dumps(arguments, ensure_ascii=False, indent=2 if len(call["code"]) > 60 else None)
    return ShownCall(call["name"], text, "json", result)
