"""A model's response, and the part of it that counts as the answer."""

from dataclasses import dataclass
from typing import Self

from tracemill.verifiers.endings import FAULT, as_stored
from tracemill.verifiers.reasoning.formats import CLOSE, OPEN, ReasoningFormat, unescaped
from tracemill.verifiers.reasoning.known import stored_form


class NoAnswer(Exception):
    """The message says why the response has no answer."""


@dataclass(frozen=True)
class Response:
    """`text` is in the stored form. `reasoning_open` says that the prompt opened its reasoning."""

    text: str
    finish_reason: str | None = None
    reasoning_open: bool = False

    @classmethod
    def as_written(
        cls,
        text: str,
        finish_reason: str | None = None,
        reasoning_open: bool = False,
        form: ReasoningFormat | None = None,
    ) -> Self:
        """From a model's own text, with whichever markers it has, and a server's finish reason."""
        ending = as_stored(finish_reason)
        return cls(stored_form(text, reasoning_open, form), ending, reasoning_open)

    @property
    def broken_off(self) -> bool:
        """The server failed, so the text is not all that the model would have written."""
        return self.finish_reason == FAULT

    @property
    def cut_off(self) -> bool:
        return self.finish_reason == "length"

    @property
    def awaits_tool(self) -> bool:
        return self.finish_reason == "tool_calls"

    @property
    def has_reasoning(self) -> bool:
        """Whether the text marks an end of reasoning. Without one, all of it may be reasoning."""
        return CLOSE in self.text

    @property
    def answer_start(self) -> int | None:
        """Where the answer begins in `text`, or None if the reasoning never ended."""
        _, closed, rest = self.text.rpartition(CLOSE)
        if OPEN in rest or (self.reasoning_open and not closed):
            return None
        return len(self.text) - len(rest)

    @property
    def reasoning(self) -> str:
        """All that comes before the answer, without the tags around it."""
        text = self.text[: self.answer_start].strip()
        return text.removeprefix(OPEN).removesuffix(CLOSE).strip()

    def after_reasoning(self) -> str | None:
        """The text after the reasoning, or None if the reasoning never ended."""
        return None if (start := self.answer_start) is None else unescaped(self.text[start:])

    def conclusion(self) -> str:
        """The same text. Raises NoAnswer if it may all be reasoning that never ended."""
        if (text := self.after_reasoning()) is None:
            raise NoAnswer("the reasoning never ended")
        if self.cut_off and not self.has_reasoning:
            raise NoAnswer("the response was cut off, and nothing shows that its reasoning ended")
        return text
