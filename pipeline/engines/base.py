"""The one small interface that every engine sits behind."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tracemill.pipeline.checkpoints.contents import File
from tracemill.pipeline.config import Sampling
from tracemill.pipeline.proofs.replay import Shortlist
from tracemill.pipeline.proofs.toploc import Peaks


@dataclass(frozen=True)
class EngineSpec:
    """All that a node needs to load a model. `name` is a Hub id or a folder."""

    engine: str
    name: str
    revision: str
    stop_ids: tuple[int, ...]
    context: int
    batch_size: int
    gpus: int = 0
    """On each of its nodes."""
    nodes: int = 1
    stages: int = 1
    shards: int = 1
    """The processes among which each stage's tensors are split."""
    threads: int = 1
    proofs: bool = True
    dtype: str = "auto"
    quantization: str | None = None
    file_bytes: int = 0
    files: tuple[File, ...] = ()
    """Those of a folder, which are sent to a Ray node that lacks them."""
    vllm_args: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Generate:
    """Continue the prompt, drawing tokens with the seeded noise of `sampler.py`."""

    id: str
    input_ids: list[int]
    sampling: Sampling
    seed: int

    @property
    def first_position(self) -> int:
        return len(self.input_ids) - 1

    def prefill(self, name: str, output_ids: list[int]) -> "Prefill":
        """The request that audits an answer to this one."""
        return Prefill(name, self.input_ids, output_ids, self.sampling, self.seed)


@dataclass(frozen=True)
class Prefill:
    """Recompute the hidden states and logits behind `output_ids`, in one pass."""

    id: str
    input_ids: list[int]
    output_ids: list[int]
    sampling: Sampling
    seed: int

    @property
    def first_position(self) -> int:
        return len(self.input_ids) - 1

    @property
    def tokens(self) -> list[int]:
        return self.input_ids + self.output_ids[:-1]


Request = Generate | Prefill


@dataclass(frozen=True)
class Finished:
    """`output_ids` ends with the stop token if one was drawn. `peaks` is None with proofs off."""

    id: str
    output_ids: list[int]
    peaks: Peaks | None
    shortlist: Shortlist | None = None
    """Only a prefill has one."""


class Engine(ABC):
    """Runs requests in one batch, which they join and leave between steps."""

    name: str
    """The library and its version, as stored with each trace."""

    accelerator: str
    dtype: str
    numerics = ""
    """The config's arguments that change its numbers."""

    prefill_chunk = 0
    """The most tokens of a prefill in one step, if a worker's trial is to try a longer one."""

    @abstractmethod
    def add(self, requests: Sequence[Request]) -> None: ...

    @abstractmethod
    def step(self) -> list[Finished]:
        """Advances the batch, and returns the requests that ended."""

    def complete(self, requests: Sequence[Request]) -> list[Finished]:
        """Runs requests on an idle engine, and gives their results in the same order."""
        self.add(requests)
        results: dict[str, Finished] = {}
        while len(results) < len(requests):
            results |= {result.id: result for result in self.step()}
        return [results[request.id] for request in requests]
