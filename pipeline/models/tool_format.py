"""How a model is offered the Python tool, calls it and gets its results.

The format is learnt from the chat template, by rendering a known conversation.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tokenizers import Tokenizer

from tracemill.pipeline.models.function_calls import FunctionSyntax
from tracemill.pipeline.models.tool_calls import Call, Syntax, result_of, running
from tracemill.pipeline.trace.episode import Schema
from tracemill.tasks.layouts.chat import Message
from tracemill.verifiers.python_tool import SCHEMA
from tracemill.verifiers.reasoning.formats import CLOSE, OPEN, THINK, ReasoningFormat
from tracemill.verifiers.reasoning.learning import ASKED
from tracemill.verifiers.response import Response

# The plain-text format, for endpoints and for chat templates that know no tools.
# Stored traces are audited against these words, so they cannot change.
SYNTAX = Syntax("<python>\n", "\n</python>\n<python>\n", "\n</python>")
OUTPUT_TAGS = "<output>\n", "\n</output>"
OFFER = (
    f"\n\nYou may use a tool. {SCHEMA['function']['description']} To call it, end your message "
    "with the program between <python> and </python>. The next message holds its output."
)
_OFFERED = {"tools": [SCHEMA]}
_TAG = re.compile(r"<[^<>\s]+>|\[/?[A-Z_]{4,}\]")
# Other tokenizers' special tokens too, since a release trains other models.
_ALWAYS_RESERVED = (
    *("<|", "<｜", OPEN, CLOSE, "<s>", "</s>"),
    *("<tool_response>", "</tool_response>", "<output>", "</output>"),
)
Render = Callable[[Sequence[Mapping[str, Any]], Mapping[str, Any]], str]
"""Takes messages and variables, and ends with the opening of the model's turn."""

# They hold whatever a template might escape.
_PROGRAMS = [f"if {n} < 2 & 3:\n    print(\"é\\t\", '{n}')" for n in (1, 2)]
PROBE_RESULTS = [f'{n} < "é"\n\\{n}' for n in (1, 2)]


def in_plain_text(
    messages: Sequence[Message],
    offer: str = OFFER,
    tags: tuple[str, str] = OUTPUT_TAGS,
    asked: int | None = None,
) -> list[Message]:
    """Turns results into user messages, and adds the offer to the user's last or to `asked`."""
    if asked is None:
        asked = max(at for at, message in enumerate(messages) if message["role"] == "user")
    sent = list[Message]()
    for at, message in enumerate(messages):
        content = message["content"]
        if message["role"] != "tool":
            sent.append({"role": message["role"], "content": content + offer * (at == asked)})
        elif messages[at - 1]["role"] == "tool":
            sent[-1]["content"] += "\n" + content.join(tags)
        else:
            sent.append({"role": "user", "content": content.join(tags)})
    return sent


@dataclass(frozen=True)
class Bridge:
    """The text from the end token of a turn to the start of the next, around the results."""

    before: str
    between: str
    after: str
    quoted: bool = False
    opens_reasoning: bool = False

    def text(self, results: Sequence[str]) -> str:
        shown = (json.dumps(each, ensure_ascii=False) if self.quoted else each for each in results)
        return self.before + self.between.join(shown) + self.after

    def wrapping(self, opening: str, closing: str) -> "Bridge":
        """Returns the bridge that puts each result between two tags, inside this one."""
        before, after = self.before + opening, closing + self.after
        return replace(self, before=before, between=f"{closing}\n{opening}", after=after)


@dataclass(frozen=True)
class ToolFormat:
    """How a model calls tools and gets their results. The defaults are an endpoint's."""

    syntax: Syntax | FunctionSyntax = SYNTAX
    bridge: Bridge = Bridge("", "", "")
    native: bool = False
    """The chat template itself offers the tool."""
    special_tokens: tuple[str, ...] = ()
    reply: Bridge = Bridge("", "", "")
    """Around an environment's own message. The Python tool alone needs none."""

    def calls(self, turn: Response, schemas: Sequence[Schema] = ()) -> list[Call]:
        """Raises BadCall."""
        if isinstance(self.syntax, Syntax):
            return self.syntax.calls(turn)
        return self.syntax.calls(turn, schemas)

    def bridge_to(self, role: str) -> Bridge:
        return self.bridge if role == "tool" else self.reply

    def offer(self, messages: list[Message]) -> tuple[list[Message], dict[str, Any]]:
        """Returns the messages and template variables that offer the Python tool."""
        if self.native:
            return messages, _OFFERED
        return in_plain_text(messages), {}

    def as_text(self, output: str) -> str:
        """Breaks up special tokens in a program's output, so that it cannot fake another turn."""
        return self._reserved.sub(lambda found: f"{found[0]} ", output)

    @cached_property
    def _reserved(self) -> re.Pattern[str]:
        """Matches each reserved token's first character, so that nested ones are found too."""
        markup = [*vars(self.bridge).values(), *vars(self.reply).values()]
        if isinstance(self.syntax, FunctionSyntax):
            markup += [self.syntax.opening, self.syntax.closing]
        own = (tag for text in markup for tag in _TAG.findall(str(text)))
        special = (token for token in self.special_tokens if not token.startswith(("<|", "<｜")))
        marks = sorted(each for each in {*_ALWAYS_RESERVED, *own, *special} if each[1:].strip())
        return re.compile(f"(?={'|'.join(map(re.escape, marks))}).", re.DOTALL)


def bridge_ids(results: list[str], bridge: Bridge, tokenizer: Tokenizer) -> list[int]:
    """Encodes the text between two turns, with the tool's results in it."""
    return list(tokenizer.encode(bridge.text(results), add_special_tokens=False).ids)


def probe_native_format(
    render: Render, stop_tokens: Sequence[str], form: ReasoningFormat = THINK
) -> ToolFormat | None:
    """Learns the template's own tool format, or returns None if it has none that can be parsed."""
    with suppress(Exception):  # a template may raise anything
        opened = render([ASKED], _OFFERED)
        if SCHEMA["function"]["description"] not in opened:
            return None
        syntax, bridge = _learn(render, opened, stop_tokens, form, 1)
        with suppress(Exception):
            several, bridged = _learn(render, opened, stop_tokens, form, 2)
            if (replace(several, between=None), replace(bridged, between="")) == (syntax, bridge):
                syntax, bridge = several, bridged
        return ToolFormat(syntax, bridge, native=True)
    return None


def probe_plain_format(
    render: Render, stop_tokens: Sequence[str], form: ReasoningFormat = THINK
) -> ToolFormat:
    """Builds the plain-text tool format. Raises if the template allows no second turn."""
    return ToolFormat(bridge=probe_reply_bridge(render, stop_tokens, form).wrapping(*OUTPUT_TAGS))


def probe_reply_bridge(render: Render, stop_tokens: Sequence[str], form: ReasoningFormat) -> Bridge:
    """Learns what the template puts around a user's message between two turns."""
    said, told = "Let me see.", "It printed this."
    turns = [ASKED, {"role": "assistant", "content": said}, {"role": "user", "content": told}]
    _, before, after = around(render(turns, {}), [said, told])
    with suppress(ValueError):
        _, before = at_end_token(before, stop_tokens)
    return Bridge(before, "", after, opens_reasoning=form.opened_by(after))


def _learn(
    render: Render, opened: str, stop_tokens: Sequence[str], form: ReasoningFormat, count: int
) -> tuple[Syntax, Bridge]:
    """Renders `count` known calls, and extracts the markup around them. Raises ValueError."""
    programs, results = _PROGRAMS[:count], PROBE_RESULTS[:count]
    turns = [ASKED, running("", programs, 0), *map(result_of, results, range(count))]
    text = render(turns, _OFFERED)
    if text != render(
        [ASKED, running("", programs, 5), *map(result_of, results, (5, 6))], _OFFERED
    ):
        raise ValueError("the model would have to make up each call's id")
    (calls, quoted), (told, told_quoted) = as_written(programs, text), as_written(results, text)
    lead, *gaps, after = around(text, calls + told)
    header = turn_header(opened, form)
    if not lead.startswith(header):
        raise ValueError("a turn with a call does not begin as the model's turns do")
    opening = lead[len(header) :].rpartition(form.close)[2]
    if not quoted and opening.endswith(("'", '"')):
        raise ValueError("the model would escape a program in a way that the template does not")
    closing, before = at_end_token(gaps[count - 1], stop_tokens)
    syntax = Syntax(opening.lstrip(), gaps[0] if count > 1 else None, closing, quoted)
    written = syntax.opening + (syntax.between or "").join(calls) + closing
    if [call.code for call in syntax.calls(Response(written))] != programs:
        raise ValueError("its calls cannot be read back")
    between = gaps[-1] if count > 1 else ""
    return syntax, Bridge(before, between, after, told_quoted, form.opened_by(after))


def turn_header(opened: str, form: ReasoningFormat) -> str:
    """Returns a prompt without the reasoning's markers at its end."""
    return re.sub(rf"(?:\s|{form.markers.pattern})*$", "", opened)


def as_written(values: list[str], text: str) -> tuple[list[str], bool]:
    """Returns the values as the text spells them, and whether that is as JSON strings."""
    if values[0] in text:
        return values, False
    return [json.dumps(each, ensure_ascii=False) for each in values], True


def around(text: str, parts: Sequence[str]) -> list[str]:
    """Returns the text before, between and after the parts. Raises ValueError if one is missing."""
    pieces = []
    for part in parts:
        piece, text = text.split(part, 1)
        pieces.append(piece)
    return [*pieces, text]


def at_end_token(text: str, stop_tokens: Sequence[str]) -> tuple[str, str]:
    """Splits text at its first stop token. Raises ValueError if there is none."""
    at, token = min((text.index(token), token) for token in stop_tokens if token in text)
    return text[:at], text[at + len(token) :]
