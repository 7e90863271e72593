"""Starts workers as Ray actors, each on the node that was chosen for it."""

import sys
import threading
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tracemill.pipeline.engines.base import Engine
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.scheduling.placement import Node, Placement
from tracemill.pipeline.worker import EngineLoader, Worker, WorkerSpec

HEARTBEAT_SECONDS = 2.0
# Python's default lets a reporting thread keep the engine's thread waiting for 5 ms.
_SWITCH_SECONDS = 0.0002


class WorkerActor(Worker):
    def __init__(self, spec: WorkerSpec, load: EngineLoader) -> None:
        super().__init__(spec, load)
        sys.setswitchinterval(_SWITCH_SECONDS)
        threading.Thread(target=self.run, name="engine", daemon=True).start()


def load_configured_engine(spec: WorkerSpec) -> Engine:
    return load_engine(spec.engine)


def start_worker(placement: Placement, load: EngineLoader) -> Any:
    # No CPU is reserved: on a small machine that would leave the verifier waiting for ever.
    options = {
        "num_cpus": 0,
        "num_gpus": placement.spec.engine.gpus,
        "max_concurrency": 2,
        "scheduling_strategy": NodeAffinitySchedulingStrategy(placement.node.id, soft=False),
    }
    return ray.remote(WorkerActor).options(**options).remote(placement.spec, load)


def live_nodes() -> list[Node]:
    return [
        Node(
            id=node["NodeID"],
            cpus=int(node["Resources"].get("CPU", 0)),
            gpus=int(node["Resources"].get("GPU", 0)),
            accelerator=node["Labels"].get("ray.io/accelerator-type"),
        )
        for node in ray.nodes()  # type: ignore[no-untyped-call]
        if node["Alive"]
    ]


def cause_of(error: Exception) -> str:
    """The last line of Ray's message, where it puts the cause."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    return f"its process ended ({lines[-1][:300] if lines else type(error).__name__})"
