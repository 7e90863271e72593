"""A worker, as the coordinator knows it."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from tracemill.pipeline.config.cluster import ClusterSettings
from tracemill.pipeline.trace.worker_names import is_contributor
from tracemill.pipeline.workers.assignment import Assignment
from tracemill.pipeline.workers.protocol import Trial

_HALF_LIFE_SECONDS = 30
_LEAST_SECONDS = 2


@dataclass(eq=False)
class WorkerState:
    """The coordinator's record of one worker. It has a `trial` once ready. `price` is hourly."""

    name: str
    model: str
    capacity: int
    """The most jobs of all kinds that it holds."""
    audits: bool
    gpus: int = 0
    price: float = 0
    trial: Trial | None = None
    leases: dict[str, Assignment] = field(default_factory=dict)
    auditing: list[str] = field(default_factory=list)
    """Like the next three, job ids. Each stage keeps its own jobs."""
    calibrating: set[str] = field(default_factory=set)
    judging: list[str] = field(default_factory=list)
    replaying: set[str] = field(default_factory=set)
    traces: int = 0
    tokens: int = 0
    steps: int = 0
    progressed_at: float = 0
    heard_at: float = 0
    reported_places: int | None = None
    written: dict[str, int] | None = None
    """The tokens so far of each lease that has begun, if it reports them."""
    version: str | None = None
    """The trainer's weights that it last said it holds."""
    reloading: str | None = None
    """Those that it has been told to load."""
    _busy_seconds: float = 0
    _recent_seconds: float = 0
    _recent_steps: float = 0

    @cached_property
    def contributor(self) -> bool:
        return is_contributor(self.name)

    @property
    def held(self) -> int:
        others = len(self.calibrating) + len(self.judging) + len(self.replaying)
        return len(self.leases) + len(self.auditing) + others + bool(self.reloading)

    @property
    def has_room(self) -> bool:
        return self.held < self.capacity

    @property
    def places(self) -> int:
        """The most leases that it should hold now, which follows the tokens in its cache."""
        return min(self.capacity, self.reported_places or self.capacity)

    @property
    def wants_leases(self) -> bool:
        return self.has_room and len(self.leases) < self.places

    @property
    def speed(self) -> float:
        """Tokens a second, while it had leases."""
        return self.tokens / self._busy_seconds if self._busy_seconds else 0

    @property
    def step_seconds(self) -> float | None:
        """How long a trace has lately waited for each step here."""
        known = self._recent_seconds >= _LEAST_SECONDS
        return self._recent_seconds / max(1, self._recent_steps) if known else None

    def start_clock(self, now: float) -> None:
        """Time without work says nothing of a worker."""
        self.progressed_at = self.heard_at = now

    def note_steps(self, steps: int, now: float) -> None:
        if self.leases:
            seconds = now - self.heard_at
            fade = 0.5 ** (seconds / _HALF_LIFE_SECONDS)
            self._busy_seconds += seconds
            self._recent_seconds = self._recent_seconds * fade + seconds
            self._recent_steps = self._recent_steps * fade + steps - self.steps
        if steps != self.steps:
            self.steps, self.progressed_at = steps, now
        self.heard_at = now


class Workers:
    """The run's workers."""

    def __init__(self) -> None:
        self.by_name: dict[str, WorkerState] = {}
        self._by_model: defaultdict[str, dict[str, WorkerState]] = defaultdict(dict)

    def of(self, model: str) -> dict[str, WorkerState]:
        """A live view."""
        return self._by_model[model]

    def add(self, worker: WorkerState) -> None:
        self.by_name[worker.name] = self.of(worker.model)[worker.name] = worker

    def remove(self, name: str) -> WorkerState:
        return self.of(self.by_name.pop(name).model).pop(name)

    def leases(self, model: str) -> int:
        return sum(len(worker.leases) for worker in self.of(model).values())

    def expired(self, cluster: ClusterSettings, now: float) -> dict[str, str]:
        """Returns the owner's workers that are past a deadline, and why."""
        late = {}
        for name, worker in self.by_name.items():
            if worker.contributor:
                continue
            silence = now - worker.progressed_at
            if worker.trial is None and silence > cluster.start_seconds:
                late[name] = f"not ready after {silence:.0f} s (cluster.start_seconds)"
            elif worker.held and silence > cluster.lease_seconds:
                late[name] = f"no step for {silence:.0f} s (cluster.lease_seconds)"
        return late
