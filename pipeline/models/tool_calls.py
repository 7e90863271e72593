"""Tool calls: parsing them from a turn, and writing them for stored rows and for trainers."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tracemill.tasks.tools import PYTHON
from tracemill.verifiers.reasoning.formats import unescaped
from tracemill.verifiers.response import Response
from tracemill.verifiers.text.tool_marks import first_call

MOST_CALLS = 8

_JSON_STRING = re.compile(r'\s*("(?:[^"\\]|\\.)*")', re.DOTALL)
_MARK = re.compile(r"(?is).*?(?:tool|function|call|python)[^\s<>\]\"]*[>\]\"]?")
GOES_ON = "its tool call cannot be read, or it goes on without waiting for the result"
UNANSWERED = "tool_calls"
"""The `finish_reason` of a trace that ends on a call which was not run."""


class BadCall(ValueError):
    """A tool call that cannot be read or answered."""


@dataclass(frozen=True)
class Call:
    start: int
    """Where its markup begins, in characters of the turn."""
    code: str
    """The Python tool's program, or in an episode the arguments as JSON."""
    name: str = PYTHON


@dataclass(frozen=True)
class Syntax:
    """The markup around a turn's calls of the Python tool. White space in it is optional."""

    opening: str
    between: str | None
    """None if a turn holds one call at most."""
    closing: str
    quoted: bool = False
    """A program is a JSON string."""

    @cached_property
    def mark(self) -> str | None:
        """The start of the opening, as far as it takes to tell a call from prose."""
        return (found := _MARK.match(self.opening)) and found[0]

    def has_mark(self, turn: Response) -> bool:
        return bool(self.mark and loosely(self.mark).search(turn.after_reasoning() or ""))

    def calls(self, turn: Response, at: int | None = None) -> list[Call]:
        """Parses the calls after the turn's reasoning, or those `at` a place. Raises BadCall."""
        text, start = turn.text, turn.answer_start
        if turn.cut_off or start is None or not self.mark:
            return []
        mark = loosely(self.mark)
        marked = first_call(mark, text, start) if at is None else mark.match(text, max(at, start))
        if not marked:
            return []
        calls, lead = list[Call](), loosely(self.opening).match(text, marked.start())
        while lead:
            if len(calls) == MOST_CALLS:
                raise BadCall(f"it makes more than {MOST_CALLS} tool calls in one turn")
            code, end = self._program(text, lead.end())
            calls.append(Call(lead.start(), unescaped(code)))
            if loosely(self.closing).fullmatch(text[end:].strip()):
                return calls
            lead = loosely(self.between, r"\s*").match(text, end) if self.between else None
        raise BadCall(GOES_ON)

    def _program(self, text: str, start: int) -> tuple[str, int]:
        """Returns the program that begins at `start`, and where it ends."""
        if not self.quoted:
            ends = (
                loosely(each).search(text, start) for each in (self.between, self.closing) if each
            )
            if found := [each.start() for each in ends if each]:
                return text[start : min(found)].strip("\n"), min(found)
        elif literal := _JSON_STRING.match(text, start):
            try:
                code: str = json.loads(literal[1], strict=False)
                return code.encode(errors="replace").decode(), literal.end()
            except ValueError:
                pass
        raise BadCall("its tool call cannot be read")


def loosely(markup: str, before: str = "") -> re.Pattern[str]:
    return re.compile(before + r"\s*".join(map(re.escape, re.findall(r"\w+|\S", markup))))


@dataclass(frozen=True)
class Allowance:
    """The turns and tokens that a trace has left."""

    turns: int
    tokens: int


@dataclass(frozen=True)
class Answered:
    """A turn's calls, the messages that answer it, and the tokens that lead to the next turn."""

    calls: list[Call]
    role: str
    results: list[str]
    bridge_ids: list[int]
    reasoning_open: bool


def as_column(calls: Sequence[Call], message: int) -> list[dict[str, Any]]:
    """Converts calls to entries of the `tool_calls` column."""
    return [{"message": message, "start": c.start, "name": c.name, "code": c.code} for c in calls]


def calling(text: str, made: Sequence[tuple[str, dict[str, Any]]], first: int) -> dict[str, Any]:
    """Builds an assistant message from names and arguments. `first` counts the earlier calls."""
    calls = [
        {"id": _id(n), "type": "function", "function": {"name": name, "arguments": arguments}}
        for n, (name, arguments) in enumerate(made, first)
    ]
    return {"role": "assistant", "content": text, "tool_calls": calls}


def running(text: str, programs: Sequence[str], first: int) -> dict[str, Any]:
    return calling(text, [(PYTHON, {"code": code}) for code in programs], first)


def result_of(result: str, call: int, name: str = PYTHON) -> dict[str, Any]:
    return {"role": "tool", "name": name, "tool_call_id": _id(call), "content": result}


def _id(call: int) -> str:
    """Mistral's templates want nine letters and digits."""
    return f"call{call:05}"
