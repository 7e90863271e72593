"""What the gateway and the relay tell each other."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tracemill.pipeline.proofs.frames import FrameLimits


@dataclass(frozen=True)
class Opening:
    """Tells the relay of a new group. Its keys and tickets are in the order of the stages."""

    group: str
    keys: Sequence[str]
    tickets: Sequence[str]
    limits: FrameLimits
    folder: Path


class Leased(NamedTuple):
    """Tells the relay of a group's new leases, which are the only sequences that it may run."""

    group: str
    leases: Sequence[str]


class Computed(NamedTuple):
    """Tells the gateway that all stages have run a sequence to its end."""

    group: str
    lease: str
    digest: bytes
    """The SHA-256 of its packed tokens."""


class Reached:
    """Tells the gateway that a stage has connected, so the relay's port is open."""


class Ending(NamedTuple):
    group: str
    reason: str
    absent: int | None = None
    """The stage that left or hung."""
    suspects: Sequence[int] = ()
    """The stages that broke the rules, or of which one may have."""


ToRelay = Opening | Leased | Ending
FromRelay = Computed | Reached | Ending
