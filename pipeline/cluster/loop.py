"""The event loop that joins the coordinator to its actors."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import closing

import ray

from tracemill.pipeline.cluster.actors import live_nodes, load_configured_engine
from tracemill.pipeline.cluster.graders import GraderPool
from tracemill.pipeline.cluster.workers import WorkerPool
from tracemill.pipeline.config import Config
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.scheduling.coordinator import Coordinator
from tracemill.pipeline.scheduling.placement import place
from tracemill.pipeline.worker import EngineLoader

_log = logging.getLogger(__name__)
_TICK_SECONDS = 0.25


def drive(
    config: Config,
    coordinator: Coordinator,
    needs: Sequence[tuple[str, str | None]],
    on_tick: Callable[[], None],
    load: EngineLoader | None = None,
) -> None:
    """Returns when every slot is filled or set aside, and every trace has its verdict."""
    models = list(coordinator.models.values())
    busy = [model for model in models if coordinator.has_work(model.key)]
    placements = place(busy, live_nodes(), config.audit.proofs)
    with (
        closing(GraderPool(config.verify, models)) as graders,
        closing(WorkerPool(coordinator, load or load_configured_engine)) as workers,
    ):
        graders.prepare(needs, config.cluster.start_seconds)
        if placements:
            _log.info("Workers: %d. Each loads its model and runs a trial.", len(placements))
        workers.start(placements)
        ticked = 0.0
        while not coordinator.done:
            workers.dispatch()
            graders.dispatch(coordinator.grading)
            for call in _returned([*workers.calls, *graders.calls]):
                if call in workers.calls:
                    workers.collect(call)
                else:
                    graders.collect(call, coordinator.grading)
            if time.monotonic() - ticked >= _TICK_SECONDS:
                workers.replace_expired()
                on_tick()
                ticked = time.monotonic()
    for model in models:
        if coordinator.has_work(model.key):
            causes = coordinator.removals.get(model.key), workers.errors.get(model.key)
            cause = coordinator.distrust(model.key) or " ".join(filter(None, causes))
            raise RunFailed(f"No worker is left to finish {model.label}. {cause}")


def _returned(calls: list["ray.ObjectRef[object]"]) -> list["ray.ObjectRef[object]"]:
    ray.wait(calls, timeout=_TICK_SECONDS)
    return ray.wait(calls, num_returns=len(calls), timeout=0)[0] if calls else []
