"""What passes to and from an endpoint, which takes messages and gives text."""

from dataclasses import dataclass

from tracemill.pipeline.config import Sampling


@dataclass(frozen=True)
class Chat:
    id: str
    messages: list[dict[str, str]]
    sampling: Sampling
    seed: int


@dataclass(frozen=True)
class Reply:
    """`text` has any separate reasoning in front, between think tags."""

    id: str
    text: str
    finish_reason: str
    """`stop` or `length`."""
    prompt_tokens: int
    tokens: int
    seconds: float
    shows_opened: bool | None = None
    """Whether its markers show that the prompt had opened the reasoning. None without any."""


@dataclass(frozen=True)
class Refusal:
    """The endpoint will not answer this chat, although it answers others."""

    id: str
    reason: str
