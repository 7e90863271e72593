"""What a stage tells the coordinator, which alone decides where a trace goes next.

Each `trace` is the entry as it was before the outcome.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.trace import TraceEntry
from tracemill.verifiers.verdict import Verdict

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class Accepted(NamedTuple):
    """It passed its audit, or needs none."""

    trace: TraceEntry
    logprobs: "NDArray[np.floating] | None" = None
    """Of a rollout's tokens, as its auditor computed them."""


class Rejected(NamedTuple):
    """It failed its audit or was revoked. `author` is the worker to blame."""

    trace: TraceEntry
    author: str
    reason: str


class NextTurn(NamedTuple):
    """Its episode has started or its turn was answered, and its slot is open for the next."""

    slot: Slot


class Ended(NamedTuple):
    """It is its episode's last turn. Without a verdict, a verifier gives one."""

    trace: TraceEntry
    verdict: Verdict | None = None
    columns: Mapping[str, Any] = {}


class Restarted(NamedTuple):
    """Its episode could not go on as it had begun, and was revoked through no worker's fault."""

    trace: TraceEntry


class SetAside(NamedTuple):
    """Its episode could not be started."""

    slot: Slot
    reason: str


class Graded(NamedTuple):
    trace: TraceEntry
    status: str


class WorkerRemoved(NamedTuple):
    """Its audits showed a cheat or a broken card. `revoked` counts the traces that it lost."""

    worker: str
    model: str
    reason: str
    revoked: int


class StageCharged(NamedTuple):
    """A replay has shown that this contributor's layers did not give what it signed."""

    contributor: str
    reason: str


class Undecided(NamedTuple):
    """A group's audits have shown a fault, and the evidence points at none of its stages."""

    group: str
    reason: str
    strikes: bool
    """False if the evidence fell short through no fault of the stages."""


class GroupPassed(NamedTuple):
    """A trace of this group has passed its audit."""

    group: str


Outcome = (
    Accepted
    | Rejected
    | NextTurn
    | Ended
    | Restarted
    | SetAside
    | Graded
    | WorkerRemoved
    | StageCharged
    | Undecided
    | GroupPassed
)
