"""A slot holds one accepted trace: a task, a model and a sample number."""

from dataclasses import dataclass

from tracemill.tasks.task import digest

Place = tuple[str, str, int]
"""A slot without its attempt."""


@dataclass(frozen=True)
class Slot:
    """`attempt` counts the traces that were rejected from it."""

    task: str
    model: str
    sample: int
    attempt: int = 0

    @property
    def trace_id(self) -> str:
        return f"{self.task}-{self.model}-{self.sample}-{self.attempt}"

    @property
    def place(self) -> Place:
        return self.task, self.model, self.sample

    @property
    def trace_id_range(self) -> tuple[str, str]:
        """The bounds between which the ids of all its attempts sort."""
        start = self.trace_id.rpartition("-")[0]
        return f"{start}-", f"{start}."

    @classmethod
    def of_trace(cls, trace_id: str) -> "Slot":
        task, model, sample, attempt = trace_id.split("-")
        return cls(task, model, int(sample), int(attempt))

    def seed(self, run_seed: int) -> int:
        """Retries reuse the seed, so a worker cannot resample by dropping a lease."""
        return int(digest(run_seed, *self.place), 16) >> 1  # it must fit an int64
