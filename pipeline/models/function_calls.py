"""Reads calls of any function, with any arguments, from a model's turn.

Chat templates write a call in one of three ways: as one JSON object, as a name and then a JSON
object, or as a name and then each key and value in markup.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tracemill.pipeline.models.tool_calls import GOES_ON, MOST_CALLS, BadCall, Call, loosely
from tracemill.pipeline.trace.episode import Schema
from tracemill.verifiers.reasoning.formats import escaped, unescaped
from tracemill.verifiers.response import Response
from tracemill.verifiers.text.tool_marks import first_call

_TAG = re.compile(r"\s*(?:<[^<>\s]+>|\[\w+\])")
_BARE_OBJECT = re.compile(r'\{\s*"name"\s*:\s*"[^"]{1,64}"\s*,\s*"(?:parameters|arguments)"')
_SPACE = r"\s*"
_NAME = re.compile(r"\s*([\w.-]{1,64})")
_OBJECT_START = re.compile(r"\s*(?=\{)")
_DECODER = json.JSONDecoder(strict=False)
_LITERALS = {"True": True, "False": False, "None": None}


class UnreadableCall(BadCall):
    """A call that the model may write again, once it is told."""


@dataclass(frozen=True)
class Pairs:
    """The markup of arguments that are not JSON. `empty` and `between` follow a lone name."""

    after_key: str
    after_value: str
    empty_closing: str
    empty_between: str | None


@dataclass(frozen=True)
class FunctionSyntax:
    """The markup around a turn's calls. White space in it is optional."""

    opening: str
    between: str | None
    """None if a turn holds one call at most."""
    closing: str
    after_name: str | None = None
    """None if the name is inside the JSON object."""
    pairs: Pairs | None = None

    @cached_property
    def _mark(self) -> re.Pattern[str]:
        tag = _TAG.match(self.opening)
        return loosely(tag[0] if tag else self.opening) if self.opening.strip() else _BARE_OBJECT

    def calls(self, turn: Response, schemas: Sequence[Schema]) -> list[Call]:
        """Parses the calls after the turn's reasoning. Raises BadCall."""
        text, start = turn.text, turn.answer_start
        if not schemas or turn.cut_off or start is None:
            return []
        if not (marked := first_call(self._mark, text, start)):
            return []
        if not (lead := loosely(self.opening).match(text, marked.start())):
            raise UnreadableCall("the tool call does not begin as it should")
        calls = list[Call]()
        while len(calls) < MOST_CALLS:
            name, arguments, end = self._call(text, lead.end(), schemas)
            calls.append(Call(lead.start(), _as_json(arguments), name))
            closing, between = self._endings(bool(arguments))
            if loosely(closing).fullmatch(text[end:].strip()):
                return calls
            if between is None or not (lead := loosely(between, _SPACE).match(text, end)):
                if loosely(closing, _SPACE).match(text, end):
                    raise BadCall(GOES_ON)
                raise UnreadableCall("the tool call does not end as it should")
        raise UnreadableCall(f"a turn may make {MOST_CALLS} tool calls at most")

    def _endings(self, has_arguments: bool) -> tuple[str, str | None]:
        if self.pairs and not has_arguments:
            return self.pairs.empty_closing, self.pairs.empty_between
        return self.closing, self.between

    def _call(self, text: str, at: int, schemas: Sequence[Schema]) -> tuple[str, Any, int]:
        """Returns the name and arguments that begin at `at`, and where they end."""
        if self.after_name is None:
            call, end = _object(text, at)
            name, arguments = call.get("name"), call.get("arguments", call.get("parameters"))
            if not (isinstance(name, str) and _NAME.fullmatch(name)):
                raise UnreadableCall('the tool call needs a "name" and "arguments"')
            if isinstance(arguments, str):  # as OpenAI's API has them
                arguments, _ = _object(arguments, 0)
            return name.strip(), arguments or {}, end
        if not (named := _NAME.match(text, at)):
            raise UnreadableCall("the tool call names no tool")
        head = loosely(self.after_name, _SPACE).match(text, named.end())
        if self.pairs and head:
            kinds = _parameters_of(named[1], schemas)
            return named[1], *self._pairs(text, head.end(), self.pairs, kinds)
        if self.pairs:
            return named[1], {}, named.end()
        if not head:
            raise UnreadableCall("the tool call has no arguments")
        return named[1], *_object(text, head.end())

    def _pairs(
        self, text: str, at: int, pairs: Pairs, kinds: Mapping[str, Any]
    ) -> tuple[dict[str, Any], int]:
        arguments: dict[str, Any] = {}
        endings = [
            loosely(each) for each in (pairs.after_value, self.between, self.closing) if each
        ]
        while key := _NAME.match(text, at):
            if not (value := loosely(pairs.after_key, _SPACE).match(text, key.end())):
                break
            found = [end for each in endings if (end := each.search(text, value.end()))]
            if not (end := min(found, key=lambda match: match.start(), default=None)):
                break
            written = text[value.end() : end.start()].removeprefix("\n").removesuffix("\n")
            arguments[key[1]] = _typed(written, kinds.get(key[1]))
            if end.re is not endings[0]:
                return arguments, end.start()
            at = end.end()
        raise UnreadableCall("the tool call's arguments cannot be read")


JSON_CALLS = FunctionSyntax("<tool_call>\n", "\n</tool_call>\n<tool_call>\n", "\n</tool_call>")
"""The form that most open models know. An endpoint's calls are stored in it."""


def written_calls(calls: Iterable[tuple[str, str]]) -> str:
    """Writes names with their JSON arguments as `JSON_CALLS` reads them."""
    objects = (
        f'{{"name": {json.dumps(name)}, "arguments": {escaped(arguments.strip() or "{}")}}}'
        for name, arguments in calls
    )
    return "\n".join(f"{JSON_CALLS.opening}{each}{JSON_CALLS.closing}" for each in objects)


def _parameters_of(name: str, schemas: Sequence[Schema]) -> Mapping[str, Any]:
    functions = {each["function"]["name"]: each["function"] for each in schemas}
    return dict(functions.get(name, {}).get("parameters", {}).get("properties", {}))


def _object(text: str, at: int) -> tuple[dict[str, Any], int]:
    if not (start := _OBJECT_START.match(text, at)):
        raise UnreadableCall("the tool call holds no JSON object")
    try:
        return _DECODER.raw_decode(text, start.end())
    except (ValueError, RecursionError):
        # Python's wording changes between versions, and a restored episode must get the same.
        raise UnreadableCall("the tool call is not valid JSON") from None


def _typed(written: str, kind: object) -> Any:
    """In markup, only the schema tells the text `5` from the number."""
    if not (isinstance(kind, Mapping) and kind.get("type") == "string"):
        with suppress(ValueError, RecursionError):
            return _LITERALS[written] if written in _LITERALS else json.loads(written)
    return written


def _as_json(arguments: object) -> str:
    if not isinstance(arguments, dict):
        raise UnreadableCall("the tool call's arguments are no JSON object")
    try:
        text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
    except (ValueError, RecursionError):
        raise UnreadableCall("the tool call is not valid JSON") from None
    return unescaped(text).encode(errors="replace").decode()
