"""Reads a chat completion, whole or as a stream of events, from the bytes that arrive."""

import json
from collections.abc import Iterable
from typing import Any

from tracemill.pipeline.engines.chat import Chat, Reply
from tracemill.pipeline.engines.endpoint_faults import Fault, Kind, reported_fault
from tracemill.pipeline.engines.endpoint_reasoning import with_tags
from tracemill.verifiers.reasoning.formats import OPEN, ReasoningFormat
from tracemill.verifiers.reasoning.known import after_parser

_BYTES_PER_TOKEN = 4
_BOM = b"\xef\xbb\xbf"

_STOPPED = {"stop", "eos", "eos_token", "stop_sequence", "end_turn"}
_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_length", "repetition"}
_FILTERED = {"content_filter", "safety", "recitation", "refusal", "sensitive"}
_BROKEN = {"abort", "aborted", "error", "cancelled", "timeout", "insufficient_system_resource"}
# OpenRouter passes these providers' summaries on as plain reasoning.
_SUMMARISING = ("anthropic-claude", "google-gemini")


class Answer:
    """The body itself shows which form it has, since servers mislabel it or ignore `stream`."""

    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        # A stream wraps each token in a few hundred bytes.
        self._limit = 2**20 + 2**10 * chat.sampling.max_tokens
        self._size = 0
        self._start = b""
        self._unread = bytearray()
        self._event: list[bytearray] = []
        self._reasoning: list[str] = []
        self._content: list[str] = []
        self._refusal: list[str] = []
        self._summary: list[str] = []
        self._usage: dict[str, Any] = {}
        self.finish_reason = ""
        self.ended = False

    def feed(self, data: bytes) -> bool:
        """Returns whether the trace grew. What only keeps the connection open is no progress."""
        self._size += len(data)
        if self._size > self._limit:
            raise Fault(Kind.WITHHELD, f"an answer of over {self._limit:,} bytes")
        self._unread += data
        if len(self._start) < 1000:
            self._start = (self._start + data[:1000]).lstrip(_BOM + b" \t\r\n")
        if self._start.startswith(b"{") or b"\n" not in data:
            return False
        before = self._pieces
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            self._read_line(line)
        return self._pieces > before

    @property
    def _pieces(self) -> int:
        return len(self._reasoning) + len(self._summary) + len(self._content)

    def reply(
        self, seconds: float, reasoning_open: bool, form: ReasoningFormat | None = None
    ) -> Reply:
        """Call it when no more will come."""
        self._read_rest()
        reasoning, content = "".join(self._reasoning), "".join(self._content)
        if self.finish_reason in _FILTERED or self._refusal:
            words = "".join(self._refusal) or f'the finish reason "{self.finish_reason}"'
            raise Fault(Kind.WITHHELD, words)
        if self.finish_reason in _BROKEN:
            raise Fault(Kind.FAILED, f'the finish reason "{self.finish_reason}"')
        if not self.finish_reason and not (self.ended and (reasoning or content)):
            if reasoning or content:
                raise Fault(Kind.FAILED, "a stream that broke off")
            raise self._unreadable()
        counted = _count(self._usage.get("completion_tokens"))
        cut_off = self.finish_reason in _CUT_OFF or (
            self.finish_reason not in _STOPPED and counted >= self._chat.sampling.max_tokens
        )
        prompt = "".join(message["content"] for message in self._chat.messages)
        shown: bool | None
        if self._is_summary(reasoning):
            unended = cut_off and not content.strip()
            text, shown = OPEN if unended else after_parser(content), False
        else:
            text, shown = with_tags(reasoning, content, cut_off, reasoning_open, form)
        return Reply(
            id=self._chat.id,
            text=well_formed(text),
            finish_reason="length" if cut_off else "stop",
            prompt_tokens=_count(self._usage.get("prompt_tokens")) or _estimate(prompt),
            tokens=counted or min(_estimate(reasoning + content), self._chat.sampling.max_tokens),
            seconds=seconds,
            shows_opened=shown,
        )

    def _is_summary(self, reasoning: str) -> bool:
        """The reply says so, or has counted more tokens of reasoning than the text has bytes."""
        details = self._usage.get("completion_tokens_details")
        spent = _count(details.get("reasoning_tokens")) if isinstance(details, dict) else 0
        too_short = 0 < len(reasoning.encode(errors="replace")) < spent
        return too_short or bool(self._summary and not reasoning)

    def _read_rest(self) -> None:
        if self._start.startswith(b"{"):
            self._read_object(self._unread)
            self.ended = True
            return
        try:
            self._read_line(self._unread)
            self._read_line(bytearray())
        except Fault:
            # Only the usage can follow the finish reason, and the trace is whole without it.
            if not self.finish_reason:
                raise

    def _read_line(self, line: bytearray) -> None:
        line = line.removeprefix(_BOM).strip()
        if line.startswith(b"data:"):
            self._event.append(line[5:])
        elif not line and self._event:
            data, self._event = bytearray(b"\n").join(self._event).strip(), []
            if data == b"[DONE]":
                self.ended = True
            elif data:
                self._read_object(data)

    def _read_object(self, data: bytearray) -> None:
        try:
            body = json.loads(data.decode(errors="replace").removeprefix("\ufeff"), strict=False)
            if body.get("error") or body.get("object") == "error":
                raise reported_fault(body.get("error") or body)
            if isinstance(body.get("usage"), dict):
                self._usage = body["usage"]
            for choice in (body.get("choices") or [])[:1]:
                self._read_choice(choice)
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            raise self._unreadable() from None

    def _read_choice(self, choice: dict[str, Any]) -> None:
        if choice.get("error"):
            raise reported_fault(choice["error"])
        message = choice["delta"] if choice.get("delta") is not None else choice.get("message")
        if message is None and (choice.get("text") or self._start.startswith(b"{")):
            raise self._unreadable()
        message = message or {}
        # Some servers send the same text under both names.
        whole = message.get("reasoning_content") or message.get("reasoning")
        self._read_reasoning(whole, message.get("reasoning_details") or ())
        _gather(message.get("refusal"), self._refusal)
        content = message.get("content")
        _gather(content, self._content)
        for part in content if isinstance(content, list) else ():
            _gather(part.get("thinking"), self._reasoning)
        self.finish_reason = str(choice.get("finish_reason") or self.finish_reason).lower()

    def _read_reasoning(self, whole: Any, details: Iterable[dict[str, Any]]) -> None:
        """The details tell the reasoning itself from a summary of it."""
        texts, summaries = list[str](), list[str]()
        for detail in details:
            summarises = str(detail.get("format")).startswith(_SUMMARISING)
            _gather(detail.get("text"), summaries if summarises else texts)
            _gather(detail.get("summary"), summaries)
        self._summary += summaries
        _gather("".join(texts) or (None if summaries else whole), self._reasoning)

    def _unreadable(self) -> Fault:
        shown = self._start.decode(errors="replace") or "it is empty"
        return Fault(Kind.FAILED, f"an answer that is no whole chat completion: {shown}")


def _gather(value: Any, pieces: list[str]) -> None:
    """Text comes as a string, or as a list of parts."""
    if isinstance(value, list):
        for part in value:
            _gather(part.get("text"), pieces)
    elif value is not None and not isinstance(value, str):
        raise TypeError("not text")
    elif value:
        pieces.append(value)


def well_formed(text: str) -> str:
    """Joins surrogate pairs that a stream split, and replaces lone halves, which UTF-8 lacks."""
    if text.isascii():
        return text
    return text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def _count(value: object) -> int:
    return int(value) if isinstance(value, int | float) and 0 < value < 2**31 else 0


def _estimate(text: str) -> int:
    return -(-len(text.encode(errors="replace")) // _BYTES_PER_TOKEN)
