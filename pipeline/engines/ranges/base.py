"""The interface of a range of layers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

import torch

from tracemill.pipeline.proofs.requests import Span


class LayerRange(ABC):
    """Some consecutive layers. The first range also embeds, and the last has the norm and head."""

    name: str
    """The library and its version."""

    cache_tokens: int
    """The tokens that its cache is sure to hold."""

    holds_its_process = False
    """Whether it takes a new process to load another range after this one."""

    @abstractmethod
    def forward(self, spans: Sequence[Span], inputs: torch.Tensor) -> torch.Tensor:
        """Returns a row for each position of the spans, which go on where each sequence was.

        The first range takes token ids, and the others the residual stream. The last one returns
        LM-head inputs, and the others the residual stream.
        """

    @abstractmethod
    def forget(self, sequences: Iterable[str]) -> None:
        """Frees the cache of sequences that have ended."""

    @abstractmethod
    def logits(self, rows: torch.Tensor) -> torch.Tensor:
        """Applies the head, which only the last range has."""
