"""Continuous batching and sampling, for engines that bring only a model's forward pass."""

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import torch

from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.proofs.loops import is_stuck
from tracemill.pipeline.proofs.penalties import next_token
from tracemill.pipeline.proofs.recorder import Recorder
from tracemill.pipeline.proofs.requests import Finished, Generate, Prefill, Request, Span
from tracemill.pipeline.proofs.shortlist import Shortlister


@dataclass
class _Sequence:
    request: Request
    tokens: list[int]
    scheduled: int = 0

    @property
    def most_tokens(self) -> int:
        return len(self.request.input_ids) + self.request.sampling.max_tokens


class Batcher:
    """Picks each step's spans, and draws tokens from their rows. Steps may overlap, in order.

    Nothing is preempted. With `cache_tokens`, a request begins only if its whole budget fits.
    """

    def __init__(
        self,
        spec: EngineSpec,
        head: Callable[[torch.Tensor], torch.Tensor],
        cache_tokens: float = math.inf,
    ) -> None:
        self.spec = spec
        self.recorder = Recorder(spec.batch_size)
        self._head = head
        self._free_tokens = cache_tokens
        self._shortlister = Shortlister(head)
        self._waiting: deque[_Sequence] = deque()
        self._running: dict[str, _Sequence] = {}

    def add(self, requests: Sequence[Request]) -> None:
        for request in requests:
            is_audit = isinstance(request, Prefill)
            if isinstance(request, Prefill):
                self._waiting.appendleft(_Sequence(request, request.tokens))
                self._shortlister.watch(request.id, request)
            else:
                self._waiting.append(_Sequence(request, list(request.input_ids)))
            if self.spec.proofs:
                self.recorder.watch(request.id, request.first_position, is_audit)

    def written(self) -> dict[str, int]:
        return {
            name: len(each.tokens) - len(each.request.input_ids)
            for name, each in self._running.items()
        }

    def places(self) -> int:
        """Returns the batch size, or the requests under way if the cache is full."""
        is_full = self._waiting and self._waiting[0].most_tokens > self._free_tokens
        return len(self._running) if is_full else self.spec.batch_size

    def schedule(self, prefill_tokens: int, share: float = 1) -> list[Span]:
        """Returns the next spans of at most this share of the running requests."""
        while self._waiting and len(self._running) < self.places():
            sequence = self._waiting.popleft()
            self._running[sequence.request.id] = sequence
            self._free_tokens -= sequence.most_tokens
        spans: list[Span] = []
        for name, sequence in self._running.items():
            length = len(sequence.tokens) - sequence.scheduled
            if length > 1:
                length = min(length, prefill_tokens)
                prefill_tokens -= length
            if length:
                spans.append(Span(name, sequence.scheduled, length))
                sequence.scheduled += length
            if len(spans) >= share * len(self._running):
                break
        return spans

    def tokens(self, spans: Sequence[Span]) -> list[int]:
        return [
            token
            for span in spans
            for token in self._running[span.sequence].tokens[span.start : span.end]
        ]

    @torch.inference_mode()
    def complete(self, spans: Sequence[Span], hidden: torch.Tensor) -> list[Finished]:
        """Takes the LM-head inputs of a step's spans, and returns the requests that end."""
        names, starts, lengths = zip(*spans, strict=True)
        for observer in (self.recorder, self._shortlister):
            observer.record(hidden, names, starts, lengths)
        finished, drawing = [], {}
        for span, rows in zip(spans, accumulate(lengths), strict=True):
            sequence = self._running[span.sequence]
            if span.end < len(sequence.tokens):
                continue
            if isinstance(request := sequence.request, Generate):
                drawing[rows - 1] = sequence, request
            else:
                finished.append(self._finish(request, request.output_ids))
        logits = self._head(hidden[list(drawing)]).float().cpu()
        for (sequence, request), scores in zip(drawing.values(), logits, strict=True):
            written = sequence.tokens[len(request.input_ids) :]
            written.append(token := next_token(scores, request, written))
            sequence.tokens.append(token)
            is_whole = token in self.spec.stop_ids or len(written) >= request.sampling.max_tokens
            if is_whole or (request.ends_loops and is_stuck(written)):
                finished.append(self._finish(request, written))
        return finished

    def _finish(self, request: Request, output_ids: list[int]) -> Finished:
        self._free_tokens += self._running.pop(request.id).most_tokens
        peaks = self.recorder.finish(request.id, len(output_ids)) if self.spec.proofs else None
        return Finished(request.id, output_ids, peaks, self._shortlister.finish(request.id))
