"""Finds the JSON that a response ends with, in time linear in its length."""

import json
import re
from collections.abc import Iterator
from typing import Any

from tracemill.tasks.code_tests import read_integer
from tracemill.verifiers.answers import Candidate, NoAnswer, final

_OBJECT = re.compile(r"""\{\s*+["'}]""")
_OBJECT_OR_ARRAY = re.compile(r"""\{\s*+["'}]|\[\s*+(?:[-\d"\[\]{]|true|false|null)""")
_TOKEN = re.compile(r""""(?:[^"\\\n]|\\.)*+"?|[\[\]{}]|```""")
_WORDS_FOLLOW = re.compile(r"[^\w\n]{0,20}+\w")


def last_json(text: str, arrays: bool = False) -> str:
    """The text of the last outermost object, valid or not. Raises NoAnswer or Hedged."""
    found = list(_bracketed(text, _OBJECT_OR_ARRAY if arrays else _OBJECT))
    # A closing remark may quote a piece of the answer in the middle of a sentence.
    while len(found) > 1 and _is_quoted_piece(text, found[-1], found[0]):
        found.pop()
    if (answer := final(text, found)) is None:
        raise NoAnswer("the response has no JSON")
    return answer.text


def strict_json(text: str) -> Any:
    """Raises ValueError, also for NaN and for a key that has two values."""
    try:
        return json.loads(
            text, parse_int=read_integer, parse_constant=_refuse, object_pairs_hook=_unique
        )
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _bracketed(text: str, opening: re.Pattern[str]) -> Iterator[Candidate]:
    position = 0
    while match := opening.search(text, position):
        depth, position = 0, len(text)
        for token in _TOKEN.finditer(text, match.start()):
            depth += {"{": 1, "[": 1, "}": -1, "]": -1}.get(token[0], 0)
            if depth == 0 or token[0] == "```":
                position = token.end() if depth == 0 else token.start()
                break
        yield Candidate(match.start(), position, text[match.start() : position])


def _is_quoted_piece(text: str, last: Candidate, first: Candidate) -> bool:
    is_small = 2 * len(last.text) < len(first.text)
    return is_small and bool(_WORDS_FOLLOW.match(text, last.end))


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    if len(values) < len(pairs):
        for key, value in pairs:
            if values[key] != value:
                raise ValueError(f'the key "{key[:60]}" has two values')
    return values
