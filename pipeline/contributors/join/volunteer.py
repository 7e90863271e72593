"""A contributor that cannot hold a model alone: it waits for a group, and serves as its stage."""

import gc
import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, TypeVar, cast

import torch

from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.join.link import Link
from tracemill.pipeline.contributors.join.pick_model import ModelChoice
from tracemill.pipeline.contributors.join.pick_share import measure_speed, stage_spec
from tracemill.pipeline.contributors.join.stage import GroupEngine, GroupStage, LeaderWorker
from tracemill.pipeline.contributors.protocol import RunState, Seat
from tracemill.pipeline.engines.device import compute_dtype
from tracemill.pipeline.engines.load import load_layers
from tracemill.pipeline.engines.ranges.base import LayerRange
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.proofs.frames import VALUE_BYTES, FrameLimits
from tracemill.pipeline.workers.specs import Node
from tracemill.tasks.errors import InputError, first_line

if TYPE_CHECKING:
    from tracemill.pipeline.contributors.join.session import Session

_log = logging.getLogger(__name__)
_T = TypeVar("_T")
_LEAST_PAUSE, _STEP_SECONDS = 0.25, 60


class Volunteer:
    """Its layers stay loaded from one group to the next."""

    def __init__(
        self, session: "Session", choices: Sequence[ModelChoice], node: Node, room: float
    ) -> None:
        self._session, self._node, self._room = session, node, room
        self._choices = {choice.offered.id: choice for choice in choices}
        spec = choices[0].spec.engine
        self._offer = messages.Volunteering(
            models=list(self._choices),
            dtype=cast(messages.Precision, compute_dtype(spec)),
            weight_bytes=int(room),
            speed=measure_speed(spec),
            batch_size=spec.batch_size,
            sampling_keys=session.joining.sampling_keys,
        )
        self._layers: LayerRange | None = None
        self._seating: messages.Seating | None = None

    def work(self, patience: float) -> RunState:
        """Serves in group after group. It says `running` if none forms in `patience` seconds."""
        labels = " or ".join(choice.model.label for choice in self._choices.values())
        _log.info("You are %s. Waiting for others to share %s.", self._session.tally.worker, labels)
        until = time.monotonic() + patience
        while (seating := self._ask()).state == "running":
            if seat := seating.seat:
                if (state := self._take(seat)) != "running":
                    return state
                self._offer.left = seat.group
                until = time.monotonic() + patience
                _log.info("The group has ended. Waiting for the next.")
            elif time.monotonic() > until:
                return "model_done" if self._layers else "running"
            time.sleep(_LEAST_PAUSE if seat else self._pause)
        return seating.state

    def _ask(self) -> messages.Seating:
        """Asks no more once it is sent off, since the gateway may then be gone."""
        if self._seating is None or self._seating.state == "running":
            self._seating = self._session.volunteer(self._offer)
        return self._seating

    @property
    def _pause(self) -> float:
        return max(_LEAST_PAUSE, self._seating.wait_seconds if self._seating else 0)

    def _still_in(self, seat: Seat, link: Link) -> Seat | None:
        """Asks the gateway, and returns the seat as it is now, unless the group has ended."""
        now = None if link.ended.is_set() else self._ask().seat
        return now if now and now.group == seat.group else None

    def _take(self, seat: Seat) -> RunState:
        choice, limits, leads = self._checked(seat)
        if self._layers and self._offer.holds != seat.holds:
            if self._layers.holds_its_process:
                return "model_done"  # the seat is kept while join starts again
            self._layers = self._offer.holds = self._offer.cache_tokens = None
            gc.collect()
            torch.cuda.empty_cache()
        _log.info(
            "You %s a group of %d, with layers %d to %d of %s.",
            *("lead" if leads else "are in", seat.stages),
            *(seat.holds.first_layer, seat.holds.last_layer, choice.model.label),
        )
        with closing(Link(self._session.url, seat, limits, self._session.key, leads)) as link:
            layers = self._layers or self._load(choice, seat, link)
            while (ready := self._still_in(seat, link)) and not ready.cache_tokens:
                link.ended.wait(self._pause)
            if not ready:
                return "running"
            seat = seat.model_copy(update={"cache_tokens": ready.cache_tokens})
            stage = GroupStage(layers, link, seat, choice.model.vocabulary)
            state = self._lead(stage, choice, limits) if leads else self._follow(stage)
        stage.release()
        return state

    def _checked(self, seat: Seat) -> tuple[ModelChoice, FrameLimits, bool]:
        """Returns the seat's model and limits, and whether it leads."""
        choice, layers = self._choices.get(seat.holds.model), seat.holds.layers
        if choice and (sizes := choice.model.layer_sizes) and seat.dtype in VALUE_BYTES:
            needs = sizes.bytes_of(layers) * (2 if self._offer.dtype == "float32" else 1)
            is_range = 0 < len(layers) < sizes.layers and layers.stop <= sizes.layers
            if is_range and needs <= self._room and seat.sequences <= self._offer.batch_size:
                row_bytes = sizes.width * VALUE_BYTES[seat.dtype]
                limits = FrameLimits(seat.stages, seat.sequences, choice.model.context, row_bytes)
                return choice, limits, layers.stop == sizes.layers
        raise RunFailed("The gateway gave this machine layers that it cannot run. Ask its owner.")

    def _load(self, choice: ModelChoice, seat: Seat, link: Link) -> LayerRange:
        spec = stage_spec(choice, seat.holds.layers, self._node)
        loading = _in_background(partial(load_layers, spec, seat.holds.layers))
        while wait([loading], self._pause).not_done:
            self._still_in(seat, link)
        self._layers = layers = loading.result()
        self._offer.holds, self._offer.cache_tokens = seat.holds, layers.cache_tokens
        return layers

    def _follow(self, stage: GroupStage) -> RunState:
        following = _in_background(stage.follow)
        try:
            while wait([following], self._pause).not_done:
                if not self._still_in(stage.seat, stage.link):
                    stage.link.close()
        finally:
            stage.link.close()
            wait([following], _STEP_SECONDS)  # torch aborts a process that ends in a step
        following.result()
        return "running"

    def _lead(self, stage: GroupStage, choice: ModelChoice, limits: FrameLimits) -> RunState:
        engine = replace(choice.spec.engine, batch_size=limits.sequences)
        choice = replace(choice, spec=replace(choice.spec, engine=engine))
        worker = LeaderWorker(choice.spec, lambda _: GroupEngine(stage, engine, limits))
        thread = worker.start()
        try:
            state = self._session.serve(choice, worker, stage.seat.group, stage.link.ended.is_set)
        except KeyboardInterrupt:
            self._session.leave()  # while its leases still stand
            raise
        finally:
            worker.stop()
            stage.link.close()
            thread.join(_STEP_SECONDS)
        if thread.is_alive():
            raise RunFailed("The engine does not end its step.")
        return state


def _in_background(call: Callable[[], _T]) -> "Future[_T]":
    """Runs an engine's call on a thread that does not hold up Ctrl-C, as a pool's would."""
    future: Future[_T] = Future()

    def run() -> None:
        try:
            future.set_result(call())
        except (InputError, RunFailed) as error:
            future.set_exception(error)
        except BaseException as error:  # a library may even call sys.exit
            _log.error("the engine failed", exc_info=error)
            future.set_exception(RunFailed(f"The engine failed: {first_line(error)}."))

    threading.Thread(target=run, name="engine", daemon=True).start()
    return future
