"""What an engine is asked to generate or to recompute, and what it returns."""

from dataclasses import dataclass
from typing import NamedTuple

from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.proofs.replay import Shortlist
from tracemill.pipeline.proofs.toploc import Peaks


@dataclass(frozen=True)
class Generate:
    """Continue the prompt, drawing tokens with the seeded noise of `sampler.py`."""

    id: str
    input_ids: list[int]
    sampling: Sampling
    seed: int
    ends_loops: bool = False
    """End it as soon as it is stuck, by the rule of `loops.py`."""
    version: str | None = None
    """The weights that it needs, if a trainer changes them."""

    @property
    def first_position(self) -> int:
        return len(self.input_ids) - 1

    def prefill(self, name: str, output_ids: list[int]) -> "Prefill":
        """Builds the request that audits an answer to this one."""
        return Prefill(name, self.input_ids, output_ids, self.sampling, self.seed, self.version)


@dataclass(frozen=True)
class Prefill:
    """Recompute the hidden states and logits behind `output_ids`, in one pass."""

    id: str
    input_ids: list[int]
    output_ids: list[int]
    sampling: Sampling
    seed: int
    version: str | None = None

    @property
    def first_position(self) -> int:
        return len(self.input_ids) - 1

    @property
    def tokens(self) -> list[int]:
        return self.input_ids + self.output_ids[:-1]


Request = Generate | Prefill


class Span(NamedTuple):
    """The positions of one request that a step computes."""

    sequence: str
    start: int
    length: int

    @property
    def end(self) -> int:
        return self.start + self.length


@dataclass(frozen=True)
class Finished:
    """A request's result. `output_ids` includes any stop token. Without proofs, `peaks` is None."""

    id: str
    output_ids: list[int]
    peaks: Peaks | None
    shortlist: Shortlist | None = None
    """Only a prefill has one."""
