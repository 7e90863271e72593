"""What passes between a run and its trainer."""

from contextlib import suppress
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.weights.snapshot import VERSION

RUN, GROUPS, VERSIONS, SNAPSHOTS, PATCHES = (
    f"/v1/{name}" for name in ("run", "groups", "versions", "snapshots", "patches")
)
_Version = Annotated[str, Field(pattern=VERSION)]


class TrainerMessage(BaseModel):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")


class TrainerAddress(TrainerMessage):
    """In the run's `trainer/address.json`, which only its owner can read."""

    url: str
    token: str

    @classmethod
    def of(cls, folder: RunFolder) -> Self | None:
        with suppress(OSError, ValidationError):
            return cls.model_validate_json(folder.trainer_address.read_bytes())
        return None


class TaskRow(TrainerMessage):
    task: str
    problem_id: str
    prompt: list[dict[str, str]]


class RunDetails(TrainerMessage):
    model: str
    sizes: dict[str, int]
    """The model's, by their names in config.json."""
    vocabulary: int
    sampling: Sampling
    lag: int
    replace_equal: int
    tasks: list[TaskRow]


class GroupOrder(TrainerMessage):
    id: str
    version: _Version
    size: int = Field(ge=1, le=1024)
    tasks: list[str] = Field(min_length=1, max_length=64)
    """Its task, and then those that replace it in turn while its scores are equal."""


class Wanted(TrainerMessage):
    """All that a trainer still wants, so a request can be sent again, also to a restarted run."""

    trainer: str
    """A new one takes the place of the one before."""
    batch: int = Field(ge=0)
    version: _Version | None
    """The trainer's weights at that batch."""
    progress: float = Field(default=0, ge=0, le=1)
    groups: list[GroupOrder] = []
    """Oldest first. The run drops any others."""
    take: list[str] = []
    """Those to return. They come together, once all have ended."""
    ends_run: bool = False


class Rollout(TrainerMessage):
    trace_id: str
    output_ids: bytes
    """As little-endian int32."""
    logprobs: bytes
    """As little-endian float32. They are the auditor's, whoever wrote the tokens."""
    score: float | None
    status: str


class EndedGroup(TrainerMessage):
    """Has all of its rollouts, or none."""

    id: str
    version: str
    task: str = ""
    input_ids: list[int] = []
    rollouts: list[Rollout] = []
    replaced: int = 0
    failure: str | None = None
    too_old: bool = False


class GroupsAnswer(TrainerMessage):
    groups: list[EndedGroup] | None
    """None if one of them is still under way."""
    revoked: int = 0
    """How many returned rollouts have been revoked since the last answer."""
