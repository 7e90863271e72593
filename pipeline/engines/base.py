"""The interface of an inference engine."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from tracemill.pipeline.models.checkpoint import File
from tracemill.pipeline.models.drafter import Drafter
from tracemill.pipeline.proofs.requests import Finished, Request
from tracemill.pipeline.weights.snapshot import Snapshot
from tracemill.tasks.errors import InputError

MOST_HEADROOM = 512
"""The most tokens of cache that are kept free for each running trace, as others are admitted."""


@dataclass(frozen=True)
class EngineSpec:
    """All that a node needs to load a model. `name` is a Hub id or a folder."""

    engine: str
    name: str
    revision: str
    stop_ids: tuple[int, ...]
    context: int
    batch_size: int
    """The most requests at once. vLLM runs as many of them as its cache holds."""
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
    kv_cache_dtype: str | None = None
    file_bytes: int = 0
    files: tuple[File, ...] = ()
    """Those of a folder, which are sent to a Ray node that lacks them."""
    vllm_args: dict[str, Any] = field(default_factory=dict)
    drafter: Drafter | None = None
    unpaged_batch_size: int | None = None
    """Takes the place of `batch_size` in an engine that cannot preempt when memory runs out."""


class Engine(ABC):
    """Runs requests in one batch, which they join and leave between steps."""

    name: str
    """The library and its version, as stored with each trace."""

    accelerator: str
    dtype: str
    numerics = ""
    """The config's arguments that change its numbers."""

    cache_tokens: int | None = None
    """The tokens that its cache holds, if that is fixed."""

    prefill_chunk = 0
    """The most tokens of a prefill in one step, if a worker's trial is to try a longer one."""

    @abstractmethod
    def add(self, requests: Sequence[Request]) -> None: ...

    @abstractmethod
    def step(self) -> list[Finished]:
        """Advances the batch, and returns the requests that ended."""

    def places(self) -> int | None:
        """Returns how many traces it has room for, those under way included. None if unknown."""
        return None

    def written(self) -> dict[str, int] | None:
        """Returns the tokens so far of each request that has begun. None if unknown."""
        return None

    def reload(self, weights: Snapshot) -> None:
        """Replaces the weights in place. The engine must be idle."""
        raise InputError(f"{self.name} cannot load a trainer's weights. Use another engine")

    def complete(self, requests: Sequence[Request]) -> list[Finished]:
        """Runs requests on an idle engine, and gives their results in the same order."""
        self.add(requests)
        results: dict[str, Finished] = {}
        while len(results) < len(requests):
            results |= {result.id: result for result in self.step()}
        return [results[request.id] for request in requests]
