"""The cluster's live nodes, and how much memory their GPUs have."""

import math
import subprocess
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from tracemill.pipeline.cluster.cards import card_gb
from tracemill.pipeline.workers.specs import Node

MEMORY_LABEL = "tracemill/gpu-gb"
ACCELERATOR_LABEL, ACCELERATOR_RESOURCE = "ray.io/accelerator-type", "accelerator_type:"


class Nodes:
    """Lists the live nodes. Ray does not know a GPU's memory, so each node is asked once."""

    def __init__(self) -> None:
        self._asked: dict[str, Any] = {}
        self._gpu_gb: dict[str, float | None] = {}

    @property
    def asking(self) -> bool:
        return bool(self._asked)

    def live(self, wait: float = 0) -> list[Node]:
        """Returns the nodes that have answered within `wait` seconds, or before."""
        alive = {node["NodeID"]: node for node in _alive()}
        self._asked = {name: call for name, call in self._asked.items() if name in alive}
        for name in alive.keys() - self._gpu_gb.keys() - self._asked.keys():
            stated = _positive(alive[name]["Labels"].get(MEMORY_LABEL))
            if stated or not alive[name]["Resources"].get("GPU"):
                self._gpu_gb[name] = stated
            else:
                self._asked[name] = ray.remote(_least_gpu_gb).options(**on_node(name)).remote()
        answered = set(finished(self._asked.values(), wait))
        for name in [name for name, call in self._asked.items() if call in answered]:
            try:
                measured = ray.get(self._asked.pop(name))
            except RayError:
                measured = None
            self._gpu_gb[name] = measured or card_gb(_accelerator(alive[name]) or "")
        return [self._node(node) for name, node in alive.items() if name in self._gpu_gb]

    def _node(self, node: dict[str, Any]) -> Node:
        resources = node["Resources"]
        return Node(
            id=node["NodeID"],
            cpus=int(resources.get("CPU", 0)),
            gpus=int(resources.get("GPU", 0)),
            accelerator=_accelerator(node),
            gpu_gb=self._gpu_gb[node["NodeID"]],
            memory_bytes=resources.get("memory"),
        )


def finished(calls: Collection[Any], wait: float = 0) -> list[Any]:
    """Returns the Ray calls that have finished, after waiting up to `wait` seconds for all."""
    return ray.wait(list(calls), num_returns=len(calls), timeout=wait)[0] if calls else []


def live_ids() -> set[str]:
    return {node["NodeID"] for node in _alive()}


def head_id() -> str:
    """Returns the node on which the coordinator runs."""
    return ray.get_runtime_context().get_node_id()


def on_node(node: str, or_another: bool = False) -> dict[str, Any]:
    # No CPU is reserved: on a small machine that would leave the verifier waiting for ever.
    return {
        "num_cpus": 0,
        "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=or_another),
    }


def spread_over(
    nodes: Sequence[str] | None, actors: Mapping[Any, int]
) -> tuple[str | None, dict[str, Any]]:
    """Returns the one of `nodes` with the fewest `actors`, and the options for an actor there."""
    if not nodes:
        return None, {"num_cpus": 0, "scheduling_strategy": "SPREAD"}
    node = min(nodes, key=lambda each: actors.get(each, 0))
    # The node may have died just now, and its traces must not be blamed for that.
    return node, on_node(node, or_another=True)


def _alive() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]  # type: ignore[no-untyped-call]


def _accelerator(node: dict[str, Any]) -> str | None:
    declared = (name for name in node["Resources"] if name.startswith(ACCELERATOR_RESOURCE))
    label: str = node["Labels"].get(ACCELERATOR_LABEL) or next(declared, "")
    return label.removeprefix(ACCELERATOR_RESOURCE) or None


def _least_gpu_gb() -> float | None:
    command = ["nvidia-smi", "--query-gpu=memory.total", "--format=csv,noheader,nounits"]
    try:
        lines = subprocess.check_output(command, text=True, timeout=60).split()
        return round(min(map(float, lines)) / 1024, 1)
    except (OSError, subprocess.SubprocessError, ValueError):
        return None


def _positive(text: str | None) -> float | None:
    try:
        number = float(text or "")
    except ValueError:
        return None
    return number if 0 < number < math.inf else None
