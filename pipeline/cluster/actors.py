"""Starts workers as Ray actors, each on the GPUs that were chosen for it."""

import sys
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.util.placement_group import (
    PlacementGroup,
    placement_group,
    remove_placement_group,
)
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from tracemill.pipeline.cluster.nodes import on_node
from tracemill.pipeline.engines.base import Engine
from tracemill.pipeline.scheduling.placement import Placement
from tracemill.pipeline.scheduling.protocol import Job, Report
from tracemill.pipeline.worker import (
    EndpointSpec,
    EndpointWorker,
    EngineLoader,
    EngineWorker,
    Worker,
    WorkerSpec,
)

HEARTBEAT_SECONDS = 2.0
# Python's default lets a reporting thread keep the engine's thread waiting for 5 ms.
_SWITCH_SECONDS = 0.0002


class WorkerActor:
    def __init__(self, spec: WorkerSpec | EndpointSpec, load: EngineLoader) -> None:
        self._worker: Worker[Any]
        if isinstance(spec, EndpointSpec):
            self._worker = EndpointWorker(spec)
        else:
            self._worker = EngineWorker(spec, load)
            sys.setswitchinterval(_SWITCH_SECONDS)
        threading.Thread(target=self._worker.run, name="engine", daemon=True).start()

    def deliver(self, jobs: list[Job]) -> None:
        self._worker.deliver(jobs)

    def report(self, wait: float) -> Report:
        return self._worker.report(wait)


@dataclass(frozen=True)
class Started:
    placement: Placement
    actor: Any
    reservation: PlacementGroup | None

    def stop(self) -> None:
        ray.kill(self.actor)
        if self.reservation:
            remove_placement_group(self.reservation)


def start_worker(placement: Placement, load: EngineLoader) -> Started:
    nodes, reservation = [node.id for node in placement.nodes], None
    if not placement.gpus:
        options = on_node(nodes[0] if nodes else ray.get_runtime_context().get_node_id())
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
    actor = ray.remote(WorkerActor).options(max_concurrency=2, **options)
    return Started(placement, actor.remote(placement.spec, load), reservation)


def _load_on_every_node(nodes: list[str], load: EngineLoader, spec: WorkerSpec) -> Engine:
    from tracemill.pipeline.engines.machine import weights_folder

    fetch = ray.remote(weights_folder)
    ray.get([fetch.options(**on_node(node)).remote(spec.engine) for node in nodes])
    return load(spec)


def cause_of(error: Exception) -> str:
    """The last line of Ray's message, where it puts the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"its process ended ({lines[-1][:300] if lines else type(error).__name__})"
