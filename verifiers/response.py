"""A model's response, and the part of it that counts as the answer."""

from dataclasses import dataclass

_OPEN, _CLOSE = "<think>", "</think>"


class NoAnswer(Exception):
    """The message says why the response has no answer."""


@dataclass(frozen=True)
class Response:
    """`reasoning_open` says that the chat template had opened `<think>` before the text."""

    text: str
    finish_reason: str | None = None
    reasoning_open: bool = False

    @property
    def cut_off(self) -> bool:
        return self.finish_reason == "length"

    @property
    def awaits_tool(self) -> bool:
        return self.finish_reason == "tool_calls"

    @property
    def has_reasoning(self) -> bool:
        """Whether the text marks an end of reasoning. Without one, all of it may be reasoning."""
        return _CLOSE in self.text

    def after_reasoning(self) -> str | None:
        """The text after the reasoning, or None if the reasoning never ended."""
        _, closed, rest = self.text.rpartition(_CLOSE)
        if _OPEN in rest or (self.reasoning_open and not closed):
            return None
        return rest

    def conclusion(self) -> str:
        """The same text. Raises NoAnswer if it may all be reasoning that never ended."""
        if (text := self.after_reasoning()) is None:
            raise NoAnswer("the reasoning never ended")
        if self.cut_off and not self.has_reasoning:
            raise NoAnswer("the response was cut off, and nothing shows that its reasoning ended")
        return text
