"""Reads a chat completion, whole or as a stream of events, from the bytes that arrive.

A summary of the reasoning is dropped. It is known by `reasoning_details`, or by having fewer bytes
than the usage counts reasoning tokens. Invalid UTF-8 becomes U+FFFD.
"""

import json
from collections.abc import Iterable
from typing import Any

from tracemill.pipeline.engines.chat import Chat, Reply, estimate
from tracemill.pipeline.engines.endpoint.faults import Fault, Kind, reported_fault
from tracemill.pipeline.engines.endpoint.reasoning import with_tags
from tracemill.pipeline.engines.endpoint.streamed_calls import StreamedCalls
from tracemill.verifiers.reasoning.formats import CLOSE, OPEN, ReasoningFormat
from tracemill.verifiers.reasoning.known import after_parser
from tracemill.verifiers.response import Ending, ending_of

_BOM = b"\xef\xbb\xbf"

_FILTERED = {
    *("content_filter", "content_filtered", "guardrail_intervened", "safety", "recitation"),
    *("prohibited_content", "refusal", "sensitive"),
}
# OpenRouter passes these providers' summaries on as plain reasoning.
_SUMMARISING = ("anthropic-claude", "google-gemini")


class Answer:
    """Collects one response. Its first byte tells JSON from a stream, whichever was asked for."""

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
        self._calls = StreamedCalls()
        self._usage: dict[str, Any] = {}
        self._began = False
        self.finish_reason = ""
        self.ended = False

    def feed(self, data: bytes) -> bool:
        """Reads more bytes, and returns whether the text grew. Keep-alive comments do not count."""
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
        return len(self._reasoning) + len(self._summary) + len(self._content) + self._calls.pieces

    def reply(
        self, seconds: float, reasoning_open: bool, form: ReasoningFormat | None = None
    ) -> Reply:
        """Returns the reply once the body has ended. Raises Fault unless it is whole."""
        self._read_rest()
        ending = self._ending()
        reasoning, content = "".join(self._reasoning), "".join(self._content)
        (prompt_tokens, tokens), budget = self.billed(), self._chat.sampling.max_tokens
        if self._calls.pieces:  # calls are stored as text, and read from there
            content = f"{content.rstrip()}\n{self._calls.as_text()}".removeprefix("\n")
        cut_off = ending == "length" or (ending == "tool_calls" and tokens >= budget)
        shown: bool | None
        if self._is_summary(reasoning):
            unended = cut_off and not content.strip()
            text, shown = OPEN if unended else after_parser(content), False
        else:
            text, shown = with_tags(reasoning, content, cut_off, reasoning_open, form)
        # Reasoning that the server keeps to itself can use up the budget, and leave no text.
        reasoned = self._summary or self._reasoning_tokens or 2 * tokens >= budget
        if not text.replace(OPEN, "").replace(CLOSE, "").strip() and not (cut_off and reasoned):
            raise _unusable("an empty reply", "empty reply")
        return Reply(
            id=self._chat.id,
            text=well_formed(text),
            finish_reason="length" if cut_off else "stop",
            prompt_tokens=prompt_tokens,
            tokens=tokens,
            seconds=seconds,
            shows_opened=shown,
            server_finish_reason=self.finish_reason,
        )

    def billed(self) -> tuple[int, int]:
        """The tokens of the prompt and of the reply: as the server says, or from what arrived."""
        if not (self._began or self._usage):
            return 0, 0
        prompt, tokens, total = (
            _count(self._usage.get(f"{name}_tokens")) for name in ("prompt", "completion", "total")
        )
        # Some servers count the reasoning, which they bill, only in the total.
        tokens = max(tokens, total - prompt if prompt else 0)
        if not tokens:
            text = "".join(
                [*self._reasoning, *self._summary, *self._content, self._calls.as_text()]
            )
            tokens = min(estimate(text), self._chat.sampling.max_tokens)
        return prompt or self._chat.prompt_estimate, tokens

    def _ending(self) -> Ending:
        words = f'the finish reason "{self.finish_reason}"'
        if self.finish_reason.lower() in _FILTERED or self._refusal:
            raise Fault(Kind.WITHHELD, "".join(self._refusal) or words)
        if ending := ending_of(self.finish_reason):
            return ending
        if self.finish_reason:
            raise _unusable(words, "bad finish reason")
        if not self._began:
            raise self._unreadable()
        if self.ended:
            raise _unusable("a reply without a finish reason", "no finish reason")
        raise Fault(Kind.FAILED, "a stream that broke off", cause="no finish reason")

    @property
    def _reasoning_tokens(self) -> int:
        details = self._usage.get("completion_tokens_details")
        return _count(details.get("reasoning_tokens")) if isinstance(details, dict) else 0

    def _is_summary(self, reasoning: str) -> bool:
        """Whether the reasoning is marked as a summary, or has fewer bytes than billed tokens."""
        too_short = 0 < len(reasoning.encode(errors="replace")) < self._reasoning_tokens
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
            body = json.loads(data.removeprefix(_BOM).decode(errors="replace"))
        except (ValueError, RecursionError):
            raise self._unreadable() from None
        self.read_body(body)

    def read_body(self, body: Any) -> None:
        """Reads a completion or an event that is already parsed. Raises Fault."""
        try:
            if isinstance(body.get("usage"), dict):
                self._usage = body["usage"]
            if body.get("error") or body.get("object") == "error":
                raise reported_fault(body.get("error") or body)
            for choice in (body.get("choices") or [])[:1]:
                self._read_choice(choice)
        except (ValueError, TypeError, AttributeError, KeyError, RecursionError):
            raise self._unreadable() from None

    def _read_choice(self, choice: dict[str, Any]) -> None:
        self._began = True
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
        if self._chat.tools:
            self._calls.read(message.get("tool_calls") or ())
        for part in content if isinstance(content, list) else ():
            _gather(part.get("thinking"), self._reasoning)
        # A proxy may close any stream with a "stop" of its own, which must not hide the first.
        if choice.get("finish_reason") and ending_of(self.finish_reason or "stop") == "stop":
            self.finish_reason = str(choice["finish_reason"])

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


def _unusable(words: str, cause: str) -> Fault:
    return Fault(Kind.FAILED, words, cause=cause, replied=True)


def _gather(value: Any, pieces: list[str]) -> None:
    """Appends text that is a string, or a list of parts."""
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
