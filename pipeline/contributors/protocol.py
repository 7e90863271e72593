"""Version 1 of what passes between a gateway and its contributors. Each side checks all of it."""

import base64
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from tracemill.pipeline.config.gateway import MOST_LEASES
from tracemill.pipeline.config.models import MOST_DRIFT_CEILING, CachePrecision
from tracemill.pipeline.weights.snapshot import VERSION as WEIGHTS

VERSION = "/v1"
MOST_TRACES = 64
MOST_STAGES = 16
NAME_PATTERN = r"^[\p{L}\p{N}][\p{L}\p{N}\p{M} ._'-]*$"
_HUB_ID = r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,95}/[A-Za-z0-9][A-Za-z0-9_.-]{0,95}$"


def _decodable(text: str) -> str:
    base64.b64decode(text, validate=True)
    return text


Count = Annotated[int, Field(ge=0, lt=2**63)]
Token = Annotated[int, Field(ge=0, lt=2**31)]
LeaseId = Annotated[str, Field(pattern=r"^[0-9a-f]{32}$")]
GroupId = LeaseId
ModelId = Annotated[str, Field(pattern=r"^[0-9a-f]{12}$")]
Name = Annotated[str, Field(max_length=32, pattern=NAME_PATTERN)]
Label = Annotated[str, Field(max_length=64, pattern=r"^[A-Za-z0-9][A-Za-z0-9 ()+,._/-]*$")]
Weights = Annotated[str, Field(pattern=WEIGHTS)]
Outcome = Literal["stored", "no_lease", "too_long"]
Precision = Literal["bfloat16", "float16", "float32"]
RunState = Literal["running", "model_done", "finished"]


class Message(BaseModel):
    """Unknown fields are ignored, so that a later release can add some."""

    model_config = ConfigDict(allow_inf_nan=False, hide_input_in_errors=True)


class Problem(Message):
    error: str = Field(description="What is wrong, and the fix.")


class Declaring(Message):
    sampling_keys: list[Annotated[str, Field(max_length=64)]] = Field(
        default=[],
        max_length=64,
        description="The keys of a lease that it applies, beyond temperature, top_p and top_k. "
        "A model that needs another is not offered to it.",
    )
    kv_cache_dtypes: list[Annotated[str, Field(max_length=64)]] = Field(
        default=[], max_length=64, description="Likewise, the quantised caches that it can run."
    )
    reloads: bool = Field(default=False, description="Likewise, it can load a trainer's weights.")


class Joining(Declaring):
    name: Name = Field(description="Shown in the credit table. The first that a key gives is kept.")
    invitation: Annotated[str, Field(max_length=200, pattern=r"^[!-~]*$")] | None = None


class OfferedModel(Message):
    id: ModelId
    name: Annotated[str, Field(pattern=_HUB_ID)]
    revision: Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]
    quantization: Annotated[str, Field(pattern=r"^[a-z0-9_-]{1,32}$")] | None
    kv_cache_dtype: CachePrecision | None = None
    context: int = Field(ge=64, lt=2**31)
    dtype: Precision = Field(description="The least precision that the audits are calibrated for.")
    drift_ceiling: float = Field(
        default=1, ge=1, le=MOST_DRIFT_CEILING, description="For its trial."
    )
    shared: bool = Field(default=False, description="A group may run it, each stage some layers.")
    shared_beats: list[ModelId] = Field(
        default=[], max_length=64, description="As its stage, a machine solves more than on these."
    )


class Offer(Message):
    worker: Annotated[str, Field(max_length=64)]
    models: list[OfferedModel] = Field(max_length=64, description="From weakest to strongest.")
    more_to_come: bool = Field(description="A further model's auditor is still starting.")
    max_body_bytes: Count


class Asking(Declaring):
    model: ModelId
    group: GroupId | None = Field(default=None, description="If it asks as a group's leader.")
    engine: Label
    dtype: Precision
    accelerator: Label
    capacity: int = Field(ge=0, le=MOST_LEASES, description="The most leases that it would hold.")
    steps: int = Field(ge=0, le=10**6, description="The engine's steps since the last request.")
    held: list[LeaseId] = Field(max_length=MOST_LEASES, description="Any others are sent again.")
    written: dict[LeaseId, Count] | None = Field(
        default=None,
        max_length=MOST_LEASES,
        description="The tokens so far of each lease that has begun. Without it, a step counts as "
        "a token of every lease.",
    )
    version: Weights | None = Field(default=None, description="The trainer's weights that it has.")


class LeaseOut(Message):
    id: LeaseId
    input_ids: list[Token] = Field(min_length=1)
    seed: Count
    temperature: float
    top_p: float
    top_k: int | None
    max_tokens: int
    min_p: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    ends_loops: bool = Field(
        default=False, description="It may end where it is stuck in a loop, and need not."
    )
    version: Weights | None = Field(default=None, description="The trainer's weights to use.")


class Account(Message):
    traces: Count
    tokens: Count = Field(description="The credit: tokens in traces that were accepted.")
    progress: float = Field(ge=0, le=1)


class Granted(Message):
    state: RunState
    leases: list[LeaseOut] = Field(max_length=MOST_LEASES)
    wait_seconds: float = Field(ge=0, le=600, description="Until the next heartbeat.")
    account: Account
    reload: Weights | None = Field(default=None, description="To load, before it gets leases.")


class Holding(Message):
    model: ModelId
    first_layer: int = Field(ge=0, lt=10_000)
    last_layer: int = Field(ge=0, lt=10_000)

    @classmethod
    def of(cls, model: str, layers: range) -> Self:
        return cls(model=model, first_layer=layers[0], last_layer=layers[-1])

    @property
    def layers(self) -> range:
        return range(self.first_layer, self.last_layer + 1)


class Volunteering(Declaring):
    models: list[ModelId] = Field(max_length=64, description="Those that it would share.")
    dtype: Precision
    weight_bytes: Count = Field(description="The most that its weights may take.")
    speed: float = Field(ge=1e-6, le=1e9, description="Billions of weights applied in a second.")
    batch_size: int = Field(ge=1, le=MOST_LEASES)
    holds: Holding | None = Field(default=None, description="The layers that it has loaded.")
    cache_tokens: Count | None = Field(default=None, description="What their cache holds.")
    left: GroupId | None = Field(default=None, description="A group that it is no longer in.")


class Seat(Message):
    group: GroupId
    holds: Holding
    stages: int = Field(ge=2, le=MOST_STAGES)
    sequences: int = Field(ge=1, le=MOST_LEASES, description="The most traces under way.")
    dtype: Precision = Field(description="That of the rows in frames.")
    relay_port: int = Field(ge=1, le=65535, description="On the gateway's host.")
    relay_pin: Annotated[str, Field(pattern=r"^sha256-[0-9a-f]{64}$")]
    ticket: Annotated[str, Field(pattern=r"^[0-9a-f]{32}$", description="It opens one link.")]
    cache_tokens: Count | None = Field(
        default=None, description="The least of all stages, once each has loaded its layers."
    )


class Seating(Message):
    state: RunState
    seat: Seat | None
    wait_seconds: float = Field(ge=0, le=600, description="Until the next heartbeat.")
    account: Account


class TraceIn(Message):
    lease: LeaseId
    output_ids: list[Token] = Field(min_length=1)
    proof: Annotated[str, Field(description="In base64."), AfterValidator(_decodable)]


class Submitting(Message):
    traces: list[TraceIn] = Field(min_length=1, max_length=MOST_TRACES)


class Receipt(Message):
    outcomes: list[Outcome] = Field(
        max_length=MOST_TRACES,
        description="For each trace. With no_lease, it is another's, has ended or was filled.",
    )


class Leaving(Message):
    pass


class Fetching(Message):
    """Asks for the next file on the way between two versions of a trainer's weights."""

    have: Weights | None
    want: Weights
    offset: Count


class Fetched(Message):
    version: Weights
    is_snapshot: bool = Field(description="Or else it is the patch that made that version.")
    size: Count
    data: Annotated[str, Field(description="A piece, in base64."), AfterValidator(_decodable)]


Request = Joining | Asking | Volunteering | Submitting | Leaving | Fetching
Answer = Offer | Granted | Seating | Receipt | Account | Fetched


class Refused(Exception):
    """Carries an HTTP status."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(status, reason)
        self.status, self.reason = status, reason
