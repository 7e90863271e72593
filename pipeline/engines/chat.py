"""What passes to and from an endpoint, which takes messages and gives text."""

from dataclasses import dataclass, field
from typing import Any

from tracemill.pipeline.config.sampling import Sampling

BYTES_PER_TOKEN = 4


def estimate(text: str) -> int:
    """Estimates a text's tokens, where no server has counted them."""
    return -(-len(text.encode(errors="replace")) // BYTES_PER_TOKEN)


@dataclass(frozen=True)
class Chat:
    id: str
    messages: list[dict[str, Any]]
    sampling: Sampling
    seed: int
    refused_before: bool = False
    """Its task has been set aside before, so another failure says nothing about the server."""
    tools: list[dict[str, Any]] | None = None

    @property
    def prompt_estimate(self) -> int:
        calls = (message.get("tool_calls") for message in self.messages)
        structured = sum(estimate(str(each)) for each in (self.tools, *calls) if each)
        return structured + sum(estimate(message["content"]) for message in self.messages)


@dataclass(frozen=True)
class Reply:
    """An endpoint's answer. Any separate reasoning comes first in `text`, between think tags."""

    id: str
    text: str
    finish_reason: str
    """`stop` or `length`."""
    prompt_tokens: int
    tokens: int
    seconds: float
    shows_opened: bool | None = None
    """Whether its markers show that the prompt had opened the reasoning. None without any."""
    server_finish_reason: str | None = field(default=None, compare=False)
    """The server's own word for it."""
    had_budget: bool = True
    """False if `max_tokens` was left out, since it overflowed the context."""


@dataclass(frozen=True)
class Refusal:
    """The endpoint will not answer this chat, although it answers others."""

    id: str
    reason: str


@dataclass(frozen=True)
class Deferral:
    """A paid try that gave no trace. Add the chat again if the budget allows."""

    id: str


Ended = Reply | Refusal | Deferral


@dataclass(frozen=True)
class Overhead:
    """Tokens that are billed and in no trace, or the cause of a fault that is being retried."""

    prompt_tokens: int = 0
    tokens: int = 0
    retried: str | None = None
