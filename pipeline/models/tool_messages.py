"""Stored turns as messages with `tool_calls`, which trainers and endpoints take."""

import json
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

from tracemill.pipeline.models.function_format import offer_functions
from tracemill.pipeline.models.tool_calls import calling, result_of
from tracemill.pipeline.models.tool_format import in_plain_text
from tracemill.pipeline.trace.episode import Episode, Schema, schemas_of
from tracemill.tasks.layouts.chat import Message
from tracemill.verifiers.python_tool import SCHEMA

ListedCalls = Sequence[Mapping[str, Any]]
"""Entries of the `tool_calls` column."""


def arguments_of(call: Mapping[str, Any], episode: Episode | None) -> dict[str, Any]:
    """Without an episode, `code` is the Python tool's program. With one, it is JSON."""
    return dict(json.loads(call["code"])) if episode else {"code": call["code"]}


def offered_in(row: Mapping[str, Any]) -> list[Schema]:
    if episode := row.get("episode"):
        return schemas_of(episode)
    return [SCHEMA] if row["tools"] else []


def with_calls(
    messages: Sequence[Message], calls: ListedCalls, episode: Episode | None
) -> list[dict[str, Any]]:
    """Takes each call's markup out of its message, and gives the calls and results their ids."""
    by_message = {at: list(own) for at, own in groupby(calls, lambda call: call["message"])}
    converted, answered = list[dict[str, Any]](), 0
    for at, message in enumerate(messages):
        if own := by_message.get(at):
            text = message["content"][: own[0]["start"]].rstrip()
            made = [(call["name"], arguments_of(call, episode)) for call in own]
            converted.append(calling(text, made, answered))
        elif message["role"] == "tool":
            converted.append(result_of(message["content"], answered, calls[answered]["name"]))
            answered += 1
        else:
            converted.append(dict(message))
    return converted


def for_endpoint(
    messages: Sequence[Message], calls: ListedCalls, episode: Episode | None
) -> tuple[list[dict[str, Any]], list[Schema] | None]:
    """Returns the `messages` and `tools` of a request for the next turn."""
    if episode is None:
        return in_plain_text(messages), None
    if not episode["native"]:
        return offer_functions(messages, episode)[0], None
    sent = with_calls(messages, calls, episode)
    for message in sent:
        message.pop("name", None)  # some servers refuse it on a result
        for call in message.get("tool_calls", ()):
            function = call["function"]
            function["arguments"] = json.dumps(function["arguments"], ensure_ascii=False)
    # Strict servers refuse what transformers adds about a function's return value.
    functions = (each["function"] for each in schemas_of(episode))
    tools = [
        {"type": "function", "function": {k: v for k, v in each.items() if k != "return"}}
        for each in functions
    ]
    return sent, tools or None
