"""The work of one stage of a group. The last one leads: it picks each step and draws the tokens."""

import math
import statistics
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

import torch

from tracemill.pipeline.contributors.join.link import GroupEnded, Link
from tracemill.pipeline.contributors.protocol import Seat
from tracemill.pipeline.engines.base import Engine, EngineSpec
from tracemill.pipeline.engines.batching import Batcher
from tracemill.pipeline.engines.device import accelerator_name, compute_dtype
from tracemill.pipeline.engines.ranges.base import LayerRange
from tracemill.pipeline.engines.ranges.rows import pack_hidden, unpack_hidden, unpack_tokens
from tracemill.pipeline.proofs.frames import PREFILL_ROWS, Frame, FrameKind, FrameLimits
from tracemill.pipeline.proofs.requests import Finished, Request, Span
from tracemill.pipeline.trace.packed_ids import pack
from tracemill.pipeline.workers.protocol import Trial
from tracemill.pipeline.workers.worker import EngineWorker

_TIMED_STEPS = 32


class GroupStage:
    """Runs its layers on the frames of one group, and believes none of them."""

    def __init__(self, layers: LayerRange, link: Link, seat: Seat, vocabulary: int) -> None:
        self.layers, self.link, self.seat = layers, link, seat
        self._vocabulary = vocabulary
        self._positions: dict[str, int] = {}

    def follow(self) -> None:
        """Answers each frame with the next, until the group ends."""
        with suppress(GroupEnded):
            while True:
                signed = self.link.receive()
                hidden = self.compute(signed.frame)
                rows = b"" if hidden is None else pack_hidden(hidden, self.seat.dtype)
                answer = replace(signed.frame, answers=signed.digest, rows=rows)
                self.link.send(replace(answer, kind=FrameKind.HIDDEN))

    def compute(self, frame: Frame) -> torch.Tensor | None:
        """Returns the layers' output, if the frame has rows. May raise GroupEnded."""
        self._forget(frame.ended)
        if not frame.spans:
            return None
        for span in frame.spans:
            if span.start != self._positions.get(span.sequence, 0):
                self.complain()
            self._positions[span.sequence] = span.end
        cached, sequences = sum(self._positions.values()), len(self._positions)
        if cached > self.layers.cache_tokens or sequences > self.seat.sequences:
            self.complain()
        hidden = self.layers.forward(frame.spans, self._inputs(frame))
        # An overflow could spread to other sequences, so this stage never signs one.
        if not hidden.isfinite().all():
            self.complain()
        return hidden

    def complain(self) -> NoReturn:
        self.link.close(complains=True)
        raise GroupEnded

    def release(self) -> None:
        """Frees the cache for the next group."""
        self._forget(list(self._positions))

    def _inputs(self, frame: Frame) -> torch.Tensor:
        is_first = self.seat.holds.first_layer == 0
        if frame.kind is not (FrameKind.TOKENS if is_first else FrameKind.HIDDEN):
            self.complain()
        if is_first:
            inputs = unpack_tokens(frame.rows)
            usable = (inputs >= 0) & (inputs < self._vocabulary)
        else:
            inputs = unpack_hidden(frame.rows, frame.row_count, self.seat.dtype)
            usable = inputs.isfinite()
        if not usable.all():
            self.complain()
        return inputs

    def _forget(self, sequences: Sequence[str]) -> None:
        self.layers.forget(sequences)
        for name in sequences:
            self._positions.pop(name, None)


class GroupEngine(Engine):
    """A whole group as its leader's engine. Several steps are in flight, each of a few traces."""

    def __init__(self, stage: GroupStage, spec: EngineSpec, limits: FrameLimits) -> None:
        self.name = stage.layers.name
        self.accelerator, self.dtype = accelerator_name(spec), compute_dtype(spec)
        self._stage, self._limits = stage, limits
        self._batcher = Batcher(spec, stage.layers.logits, stage.seat.cache_tokens or math.inf)
        self._in_flight: deque[Frame] = deque()
        self._ended: list[str] = []
        self._finished: dict[str, Finished] = {}
        """Each waits until its end has gone round, since the gateway takes no trace before."""
        self._steps = 0
        self._link_seconds: float | None = None
        self._step_seconds: deque[float] = deque(maxlen=_TIMED_STEPS)

    def add(self, requests: Sequence[Request]) -> None:
        self._batcher.add(requests)

    def places(self) -> int:
        return self._batcher.places()

    def written(self) -> dict[str, int]:
        finished = {name: len(each.output_ids) for name, each in self._finished.items()}
        return self._batcher.written() | finished

    def step(self) -> list[Finished]:
        if self._link_seconds is None:
            # The first empty step may also wait for a stage that has not heard that all are ready.
            self._link_seconds = min(self._time_links(), self._time_links())
        self._fill()
        frame, began = self._receive(), time.monotonic()
        if (hidden := self._stage.compute(frame)) is not None:
            finished = {each.id: each for each in self._batcher.complete(frame.spans, hidden)}
            self._finished |= finished
            self._ended += finished
            if frame.row_count == len(frame.spans):  # a prompt's step is not the usual one
                self._step_seconds.append(time.monotonic() - began)
        self._fill()
        if self._ended and not self._in_flight:
            self._send([])
        return [self._finished.pop(name) for name in frame.ended]

    def _fill(self) -> None:
        """Sends enough steps to keep all stages and links busy. More would only be smaller."""
        usual = statistics.median(self._step_seconds or [math.inf])
        on_links = int((self._link_seconds or 0) / max(1e-6, usual))
        wanted = min(self._limits.in_flight, self._limits.stages + on_links)
        while len(self._in_flight) < wanted:
            if not (spans := self._batcher.schedule(PREFILL_ROWS, share=1 / wanted)):
                break
            self._send(spans)

    def _time_links(self) -> float:
        began = time.monotonic()
        self._send([])
        self._receive()
        return time.monotonic() - began

    def _send(self, spans: Sequence[Span]) -> None:
        rows, ended = pack(self._batcher.tokens(spans)), tuple(self._ended)
        step = Frame(FrameKind.TOKENS, self._stage.seat.group, self._steps)
        step = replace(step, spans=tuple(spans), ended=ended, rows=rows)
        self._stage.link.send(step)
        self._in_flight.append(step)
        self._ended.clear()
        self._steps += 1

    def _receive(self) -> Frame:
        frame, step = self._stage.link.receive().frame, self._in_flight.popleft()
        if (frame.spans, frame.ended) != (step.spans, step.ended):
            self._stage.complain()
        return frame


class LeaderWorker(EngineWorker):
    """Ends with its group. It has no trial, whose failure could be pinned on no stage."""

    def _trial(self, engine: Engine) -> Trial:
        return Trial(engine.name, engine.dtype, engine.accelerator, 0, None)

    def _work(self) -> None:
        with suppress(GroupEnded):
            super()._work()
