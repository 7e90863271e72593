"""How a model is offered any functions, calls them and gets their results.

The format is learnt from the chat template, by rendering known calls and reading them back.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from tracemill.pipeline.models.function_calls import JSON_CALLS, FunctionSyntax, Pairs
from tracemill.pipeline.models.tool_calls import calling, result_of
from tracemill.pipeline.models.tool_format import (
    PROBE_RESULTS,
    Bridge,
    Render,
    ToolFormat,
    around,
    as_written,
    at_end_token,
    in_plain_text,
    probe_reply_bridge,
    turn_header,
)
from tracemill.pipeline.trace.episode import Episode, Schema, schemas_of
from tracemill.tasks.layouts.chat import Message
from tracemill.verifiers.reasoning.formats import ReasoningFormat
from tracemill.verifiers.reasoning.learning import ASKED
from tracemill.verifiers.response import Response

# The plain-text format. Stored traces are audited against these words, so they cannot change.
BEFORE_SCHEMAS = "\n\nYou may use these tools:\n"
AFTER_SCHEMAS = (
    '\n\nTo call one, end your message with <tool_call>{"name": ..., "arguments": {...}}'
    "</tool_call>. The next message holds its result."
)
RESULT_TAGS = "<tool_response>\n", "\n</tool_response>"

_NAME = "look_up_stock"
_KINDS = {"k1_item": "string", "k2_shop": "string", "k3_count": "integer", "k4_sizes": "array"}
PROBE_SCHEMA: Schema = {
    "type": "function",
    "function": {
        "name": _NAME,
        "description": "Counts what a shop has of an item.",
        "parameters": {
            "type": "object",
            "properties": {key: {"type": kind, "description": key} for key, kind in _KINDS.items()},
            "required": [],
        },
    },
}
_OFFERED = {"tools": [PROBE_SCHEMA]}
_PLAIN_VALUES = {"k1_item": "kettle", "k2_shop": "harbour"}
# They hold whatever a template might escape, or write as Python does.
_HARD_VALUES = {"k1_item": '1 < "é"\n\\t', "k2_shop": "7", "k3_count": 7, "k4_sizes": ["S", True]}
_NAME_IN_OBJECT = re.compile(r'\{\s*"name"\s*:\s*"$')
_SAID = "Let me see."


class ToolFormats(NamedTuple):
    """A model's ways to use tools. The defaults are an endpoint's."""

    python: ToolFormat = ToolFormat()
    """That of the Python tool alone, with its default settings."""
    plain: ToolFormat = ToolFormat(JSON_CALLS)
    native: ToolFormat | None = ToolFormat(JSON_CALLS, native=True)
    """None if the chat template has no form that can be read back."""

    def of(self, episode: Episode | None) -> ToolFormat:
        if episode is None:
            return self.python
        return (episode["native"] and self.native) or self.plain


def offer_functions(
    messages: Sequence[Message], episode: Episode
) -> tuple[list[Message], dict[str, Any]]:
    """Returns the messages and template variables that offer an episode's tools."""
    if not (schemas := schemas_of(episode)):
        return list(messages), {}
    if episode["native"]:
        return list(messages), {"tools": schemas}
    listed = "\n".join(json.dumps(each["function"], ensure_ascii=False) for each in schemas)
    offer = BEFORE_SCHEMAS + listed + AFTER_SCHEMAS
    return in_plain_text(messages, offer, RESULT_TAGS, episode["first_message"] - 1), {}


def probe_function_formats(
    render: Render, stop_tokens: Sequence[str], form: ReasoningFormat
) -> tuple[ToolFormat, ToolFormat | None]:
    """Returns the plain format and the template's own. Raises if it allows no second turn."""
    reply = probe_reply_bridge(render, stop_tokens, form)
    plain = ToolFormat(JSON_CALLS, reply.wrapping(*RESULT_TAGS), reply=reply)
    with suppress(Exception):  # a template may raise anything
        syntax, bridge = _Learner(render, stop_tokens, form).learn()
        return plain, ToolFormat(syntax, bridge, native=True, reply=reply)
    return plain, None


class _Learner:
    """Every method raises ValueError if the template's form is not one that we can read."""

    def __init__(self, render: Render, stop_tokens: Sequence[str], form: ReasoningFormat) -> None:
        self._render, self._stops, self._form = render, stop_tokens, form
        self._opened = render([ASKED], _OFFERED)
        self._header = turn_header(self._opened, form)

    def learn(self) -> tuple[FunctionSyntax, Bridge]:
        if PROBE_SCHEMA["function"]["description"] not in self._opened:
            raise ValueError("it offers no tools")
        if _PLAIN_VALUES["k1_item"] not in self._conversation([_PLAIN_VALUES]):
            return self._as_instructed()
        if self._conversation([_PLAIN_VALUES]) != self._conversation([_PLAIN_VALUES], first=5):
            raise ValueError("the model would have to make up each call's id")
        syntax, bridge = self._learn(1)
        with suppress(Exception):
            several, bridged = self._learn(2)
            if replace(bridged, between="") == bridge and several.closing == syntax.closing:
                return several, bridged
        return syntax, bridge

    def _as_instructed(self) -> tuple[FunctionSyntax, Bridge]:
        """Some templates tell the model how to call, and expect the call in a message's text."""
        if not all(each in self._opened for each in (JSON_CALLS.opening.strip(), '"arguments"')):
            raise ValueError("it does not show how to call")
        results = [result_of(text, at, _NAME) for at, text in enumerate(PROBE_RESULTS)]
        said = {"role": "assistant", "content": _SAID}
        _, rest = around(self._render([ASKED, said, *results], _OFFERED), [_SAID])
        return JSON_CALLS, self._bridge(at_end_token(rest, self._stops)[1], 2)

    def _conversation(self, calls: Sequence[dict[str, Any]], first: int = 0) -> str:
        turn = calling("", [(_NAME, arguments) for arguments in calls], first)
        results = (result_of(PROBE_RESULTS[at], first + at, _NAME) for at in range(len(calls)))
        return self._render([ASKED, turn, *results], _OFFERED)

    def _turn(self, calls: Sequence[dict[str, Any]]) -> tuple[str, str]:
        """Returns what the model would write for these calls, and what follows its end token."""
        if not (text := self._conversation(calls)).startswith(self._header):
            raise ValueError("a turn with a call does not begin as the model's turns do")
        lead, name, rest = text[len(self._header) :].partition(_NAME)
        written, after = at_end_token(rest, self._stops)
        return lead.rpartition(self._form.close)[2].lstrip() + name + written, after

    def _learn(self, count: int) -> tuple[FunctionSyntax, Bridge]:
        written, after = self._turn([_PLAIN_VALUES] * count)
        syntax = self._syntax(written, count)
        for values in (_HARD_VALUES, {}):
            calls = syntax.calls(Response(self._turn([values] * count)[0]), [PROBE_SCHEMA])
            if [(each.name, json.loads(each.code)) for each in calls] != [(_NAME, values)] * count:
                raise ValueError("its calls cannot be read back")
        return syntax, self._bridge(after, count)

    def _syntax(self, written: str, count: int) -> FunctionSyntax:
        if (arguments := json.dumps(_PLAIN_VALUES)) in written:
            opening, after_name, *rest, closing = around(written, [_NAME, arguments] * count)
            between = rest[0] if rest else None
            if not _NAME_IN_OBJECT.search(opening):
                return FunctionSyntax(opening, between, closing, after_name)
            # The whole object is read as JSON, so the order of its keys does not matter.
            between = between and _NAME_IN_OBJECT.sub("", between).removeprefix("}")
            return FunctionSyntax(
                _NAME_IN_OBJECT.sub("", opening), between, closing.removeprefix("}")
            )
        parts = [_NAME, *(each for pair in _PLAIN_VALUES.items() for each in pair)]
        opening, after_name, after_key, after_value, _, *rest = around(written, parts * count)
        _, *empty = around(self._turn([{}] * count)[0], [_NAME] * count)
        pairs = Pairs(after_key, after_value, empty[-1], empty[0] if count > 1 else None)
        return FunctionSyntax(opening, rest[0] if count > 1 else None, rest[-1], after_name, pairs)

    def _bridge(self, text: str, count: int) -> Bridge:
        if _NAME in text:
            raise ValueError("a result repeats its tool's name")
        results, quoted = as_written(PROBE_RESULTS[:count], text)
        before, *between, after = around(text, results)
        return Bridge(before, "".join(between), after, quoted, self._form.opened_by(after))
