"""Puts together the tool calls of a chat completion, which a stream sends in pieces."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tracemill.pipeline.models.function_calls import written_calls


@dataclass
class _StreamedCall:
    index: object
    id: object
    name: str = ""
    arguments: list[str] = field(default_factory=list)


class StreamedCalls:
    def __init__(self) -> None:
        self._calls: list[_StreamedCall] = []
        self.pieces = 0

    def read(self, pieces: Iterable[Mapping[str, Any]]) -> None:
        for piece in pieces:
            call, function = self._call_of(piece), piece.get("function") or {}
            call.name = call.name or str(function.get("name") or "")
            given = function.get("arguments") or ""
            call.arguments.append(given if isinstance(given, str) else json.dumps(given))
            self.pieces += 1

    def as_text(self) -> str:
        return written_calls((call.name, "".join(call.arguments)) for call in self._calls)

    def _call_of(self, piece: Mapping[str, Any]) -> _StreamedCall:
        """Some servers give no index, or the same to every call, so a new name starts one too."""
        index, given_id = piece.get("index"), piece.get("id")
        last = next((call for call in reversed(self._calls) if call.index == index), None)
        is_named = bool((piece.get("function") or {}).get("name"))
        is_other = last and (index is None or (given_id and given_id != last.id))
        if last is None or (is_named and last.name and is_other):
            self._calls.append(last := _StreamedCall(index, given_id))
        return last
