"""A worker, as the coordinator knows it."""

from dataclasses import dataclass, field

from tracemill.pipeline.scheduling.assignment import Assignment
from tracemill.pipeline.scheduling.audit_queue import Unaudited
from tracemill.pipeline.scheduling.protocol import Trial


@dataclass
class Member:
    """It has a `trial` once it is ready."""

    name: str
    model: str
    capacity: int
    audits: bool
    progressed_at: float
    trial: Trial | None = None
    steps: int = 0
    leases: dict[str, Assignment] = field(default_factory=dict)
    auditing: dict[str, Unaudited] = field(default_factory=dict)
    calibrating: set[str] = field(default_factory=set)

    @property
    def held(self) -> int:
        return len(self.leases) + len(self.auditing) + len(self.calibrating)

    @property
    def has_room(self) -> bool:
        return self.held < self.capacity
