"""Starts workers as Ray actors, each on the GPUs that were chosen for it."""

import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    remove_placement_group,
)
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tracemill.pipeline.cluster.nodes import on_node
from tracemill.pipeline.cluster.placement import Placement
from tracemill.pipeline.cluster.weights import Delivery, Outcome
from tracemill.pipeline.cluster.worker_logs import WorkerLog
from tracemill.pipeline.engines.base import Engine
from tracemill.pipeline.models.checkpoint import holds
from tracemill.pipeline.weights.working_copy import Piece
from tracemill.pipeline.workers.protocol import AuditJob, Lease, Reload, Report
from tracemill.pipeline.workers.worker import (
    EngineLoader,
    EngineWorker,
    WorkerSpec,
)
from tracemill.tasks.errors import InputError

HEARTBEAT_SECONDS = 2.0
_READ_SECONDS = 15
# Python's default lets a reporting thread keep the engine's thread waiting for 5 ms.
_SWITCH_SECONDS = 0.00002


class WorkerActor:
    def __init__(self, spec: WorkerSpec, load: EngineLoader) -> None:
        self._checkpoint: SimpleQueue[Outcome] = SimpleQueue()
        if spec.engine.files:
            load = partial(_load_once_delivered, self._checkpoint, load)
        self._drafter: SimpleQueue[Outcome] = SimpleQueue()
        if spec.engine.drafter and spec.engine.drafter.files:
            load = partial(_load_with_drafter_delivered, self._drafter, load)
        self._worker = EngineWorker(spec, load)
        self._log = WorkerLog.here()
        sys.setswitchinterval(_SWITCH_SECONDS)
        self._worker.start()

    def locate(self, checkpoint: Outcome) -> None:
        self._checkpoint.put(checkpoint)

    def locate_drafter(self, checkpoint: Outcome) -> None:
        self._drafter.put(checkpoint)

    def deliver(self, jobs: list[Lease | AuditJob | Reload]) -> None:
        self._worker.deliver(jobs)

    def supply(self, piece: Piece) -> None:
        self._worker.supply(piece)

    def report(self, wait: float) -> Report:
        report = self._worker.report(wait)
        return replace(report, error=self._log.explained(report.error)) if report.error else report

    def log(self) -> WorkerLog:
        return self._log

    def warnings(self) -> list[str]:
        return self._log.warnings()


@dataclass(frozen=True)
class Started:
    placement: Placement
    actor: Any
    reservation: PlacementGroup | None
    deliveries: list[Delivery]
    log_call: Any

    @property
    def log(self) -> WorkerLog | None:
        """None if the actor has not lived to say."""
        with suppress(RayError):
            found: WorkerLog = ray.get(self.log_call, timeout=0)
            return found
        return None

    @property
    def where(self) -> str:
        return str(self.log or f"node {self.placement.nodes[0].id[:8]}")

    def last_words(self) -> str:
        """Returns a clause with the last error in the log of an actor that has died, if any."""
        if log := self.log:
            read = ray.remote(WorkerLog.last_error).options(**on_node(self.placement.nodes[0].id))
            with suppress(RayError):
                if last := ray.get(read.remote(log), timeout=_READ_SECONDS):
                    return f". The log's last error is {last}"
        return ""

    def stop(self) -> None:
        for delivery in self.deliveries:
            delivery.stop()
        ray.kill(self.actor)
        if self.reservation:
            remove_placement_group(self.reservation)


def start_worker(placement: Placement, load: EngineLoader) -> Started:
    nodes, reservation = [node.id for node in placement.nodes], None
    if not placement.gpus:
        options = on_node(nodes[0])
    else:
        # Across nodes vLLM starts an actor for each GPU, and wants a bundle for each.
        spans = len(nodes) > 1
        homes = [node for node in nodes for _ in range(placement.gpus if spans else 1)]
        reservation = placement_group(
            [{"GPU": 1 if spans else placement.gpus} for _ in homes],
            bundle_label_selector=[{"ray.io/node-id": node} for node in homes],
        )
        strategy = PlacementGroupSchedulingStrategy(reservation, 0, spans)
        gpus = 0 if spans else placement.gpus
        options = {"num_cpus": 0, "num_gpus": gpus, "scheduling_strategy": strategy}
        load = partial(_load_on_every_node, nodes, load) if spans else load
    spec = placement.spec
    actor: Any = ray.remote(WorkerActor).options(max_concurrency=2, **options).remote(spec, load)
    checkpoints = (spec.engine, actor.locate), (spec.engine.drafter, actor.locate_drafter)
    deliveries = [
        Delivery(checkpoint.name, checkpoint.files, nodes, locate.remote)
        for checkpoint, locate in checkpoints
        if checkpoint and checkpoint.files
    ]
    return Started(placement, actor, reservation, deliveries, actor.log.remote())


def _load_once_delivered(
    checkpoint: SimpleQueue[Outcome], load: EngineLoader, spec: WorkerSpec
) -> Engine:
    if isinstance(folder := checkpoint.get(), Exception):
        raise folder
    engine = load(replace(spec, engine=replace(spec.engine, name=folder)))
    # A trainer may have saved over it, and the traces would then name the wrong weights.
    if not holds(Path(folder), spec.engine.revision):
        raise InputError(f"{folder} changed while it was loaded. Save new weights in a new folder.")
    return engine


def _load_with_drafter_delivered(
    checkpoint: SimpleQueue[Outcome], load: EngineLoader, spec: WorkerSpec
) -> Engine:
    if isinstance(folder := checkpoint.get(), Exception):
        raise folder
    assert spec.engine.drafter is not None
    drafter = replace(spec.engine.drafter, name=folder)
    return load(replace(spec, engine=replace(spec.engine, drafter=drafter)))


def _load_on_every_node(nodes: list[str], load: EngineLoader, spec: WorkerSpec) -> Engine:
    from tracemill.pipeline.engines.device import weights_folder

    fetch = ray.remote(weights_folder)
    for weights in (spec.engine, spec.engine.drafter):
        if weights and weights.name:
            ray.get([fetch.options(**on_node(node)).remote(weights) for node in nodes])
    return load(spec)


def cause_of(error: Exception) -> str:
    """Describes an actor's death by the last line of Ray's message, which holds the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"its process ended ({lines[-1][:300] if lines else type(error).__name__})"
