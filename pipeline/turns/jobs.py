"""What passes between the coordinator and the actors that run episodes."""

from dataclasses import dataclass, field

from tracemill.pipeline.models.tool_calls import Allowance, Answered, Call
from tracemill.pipeline.trace.episode import Episode
from tracemill.pipeline.trace.slot import Place
from tracemill.tasks.layouts.chat import Message
from tracemill.tasks.task import Task
from tracemill.verifiers.verdict import Verdict


@dataclass(frozen=True)
class WrittenTurn:
    output: bytes | str
    """Packed token ids, or an endpoint's text."""
    finish_reason: str
    reasoning_open: bool
    left: Allowance
    episode: Episode | None
    earlier: list[Message]
    """The episode so far, from the message that the model first answered."""
    repeated: bool = False
    """Its calls may have been run already."""
    revoked: bool = False
    """It will not be accepted, so its calls must not be run."""


@dataclass(frozen=True)
class TurnJob:
    """Without a `turn`, it starts the episode."""

    id: int
    place: Place
    task: Task
    message: str
    seed: int
    turn: WrittenTurn | None = None

    @property
    def model(self) -> str:
        return self.place[1]


@dataclass(frozen=True)
class Begun:
    """`message` is the task's, with what its environment has added."""

    message: str
    tools: str
    environment: str | None


@dataclass(frozen=True)
class Reaction:
    """The episode goes on."""

    text: str
    answered: Answered


@dataclass(frozen=True)
class LastTurn:
    """Without a verdict, the task's verifier gives one."""

    text: str | None
    """None if no actor has lived to decode it."""
    verdict: Verdict | None = None
    unanswered: bool = False
    """It ends on a call that got no result."""
    calls: list[Call] = field(default_factory=list)
    """Those with which the model ended the episode."""


@dataclass(frozen=True)
class NotStarted:
    reason: str


@dataclass(frozen=True)
class Unrestorable:
    """The environment no longer answers as it did."""

    reason: str


@dataclass(frozen=True)
class Unavailable:
    """The environment is full or out of reach. `in_step` says that this turn may be the cause."""

    reason: str
    in_step: bool = False


Progress = Begun | Reaction | LastTurn | NotStarted | Unrestorable | Unavailable


@dataclass(frozen=True)
class TurnResult:
    job: int
    progress: Progress
    live: bool = False
    """The actor keeps the episode's state, and should get its next turn."""
