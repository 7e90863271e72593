from collections import Counter
from dataclasses import replace

import pytest

from tests.support.models import resolved
from tracemill.pipeline.config import ModelSettings
from tracemill.pipeline.config_file import load_config
from tracemill.pipeline.scheduling.placement import Node, place
from tracemill.tasks.errors import InputError

H100, RTX = Node("h", 64, 8, "H100"), Node("r", 8, 3, "GeForce-RTX-3090")


def placed(nodes, *settings):
    models = [
        replace(resolved(), settings=each, label=each.name.split("-")[-1]) for each in settings
    ]
    return Counter(
        (each.spec.name.split("#")[0], each.node.id, each.spec.engine.gpus)
        for each in place(models, nodes, proofs=True)
    )


def model(name, **workers):
    return ModelSettings(name=name, workers=workers)


def test_by_default_each_gpu_or_cpu_node_gets_a_worker():
    head = Node("head", 0)
    assert placed([head, H100, RTX], model("a")) == {("a", "h", 1): 8, ("a", "r", 1): 3}
    assert placed([head, Node("x", 2), Node("y", 2)], model("a")) == {
        ("a", "x", 0): 1,
        ("a", "y", 0): 1,
    }


def test_small_workers_leave_room_for_large_ones():
    assert placed([H100, RTX], model("big", gpus=8), model("small")) == {
        ("big", "h", 8): 1,
        ("small", "r", 1): 3,
    }


@pytest.mark.parametrize(
    ("recipe", "nodes", "expected"),
    [
        ("h100-and-3090", [H100, RTX], {("70B", "h", 4): 2, ("7B", "r", 1): 3}),
        ("qwen3", [H100, RTX], {("32B", "h", 2): 2, ("4B", "h", 1): 4, ("4B", "r", 1): 3}),
        (
            "deepseek-r1",
            [H100, RTX, Node("big", 64, 8, "H200")],
            {("R1", "big", 8): 1, ("70B", "h", 4): 2, ("7B", "r", 1): 3},
        ),
    ],
)
def test_recipes_fill_the_fleets_they_describe(recipe, nodes, expected):
    assert placed(nodes, *load_config(recipe).models) == expected


def test_a_model_that_fits_nowhere_is_an_error_that_lists_the_nodes():
    with pytest.raises(InputError, match=r"R1 needs a node with 8 free H200.*1 with 8 H100"):
        placed([H100, RTX], *load_config("deepseek-r1").models)
