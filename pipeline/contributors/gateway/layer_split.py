"""Splits a model's layers among the contributors of a group, by their memory and speed."""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from tracemill.pipeline.models.layer_sizes import LayerSizes


class Machine(NamedTuple):
    room: float
    """For weights, in the bytes of `LayerSizes`."""
    speed: float
    holds: range | None = None
    """The layers that it has loaded already."""


def split_layers(machines: Sequence[Machine], sizes: LayerSizes) -> list[range] | None:
    """Returns each machine's layers. None unless there are several, and they can hold them."""
    if len(machines) < 2:
        return None
    return _as_loaded(machines, sizes) or _by_speed(machines, sizes)


def _fits(machine: Machine, layers: range, sizes: LayerSizes) -> bool:
    is_whole = bool(layers) and sizes.dense_layers < layers.stop <= sizes.layers
    return is_whole and sizes.bytes_of(layers) <= machine.room


def _as_loaded(machines: Sequence[Machine], sizes: LayerSizes) -> list[range] | None:
    """Keeps what is loaded if the others can fill the gaps, since a download may take an hour."""
    held = sorted((each.holds for each in machines if each.holds), key=lambda layers: layers.start)
    edges = [0, *(edge for layers in held for edge in (layers.start, layers.stop)), sizes.layers]
    gaps = [range(a, b) for a, b in zip(edges[::2], edges[1::2], strict=True) if a < b]
    if edges != sorted(edges) or len(held) + len(gaps) != len(machines):
        return None
    gaps.sort(key=sizes.bytes_of)
    newcomers = (place for place, each in enumerate(machines) if not each.holds)
    filled = dict(zip(sorted(newcomers, key=lambda at: machines[at].room), gaps, strict=True))
    split = [each.holds or filled[place] for place, each in enumerate(machines)]
    return split if all(_fits(*pair, sizes) for pair in zip(machines, split, strict=True)) else None


def _by_speed(machines: Sequence[Machine], sizes: LayerSizes) -> list[range] | None:
    """Gives each layer to the machine that would then be done soonest, if that has room."""
    # The two largest take the ends, which also hold the embedding and the head.
    leader, first, *middle = sorted(range(len(machines)), key=lambda at: -machines[at].room)
    order = [first, *middle, leader]
    most = {
        at: (machines[at].room - sizes.embedding_bytes * (at not in middle)) // sizes.layer_bytes
        for at in order
    }
    counts = dict.fromkeys(order, 1) | {first: 1 + sizes.dense_layers}
    spare = sizes.layers - sum(counts.values())
    if spare < 0 or sum(most.values()) < sizes.layers or any(counts[n] > most[n] for n in order):
        return None
    head = {leader: sizes.embedding_bytes / sizes.layer_bytes}
    for _ in range(spare):
        with_room = (at for at in order if counts[at] < most[at])
        times = {at: (counts[at] + 1 + head.get(at, 0)) / machines[at].speed for at in with_room}
        counts[min(times, key=times.__getitem__)] += 1
    edges = pairwise(accumulate((counts[at] for at in order), initial=0))
    split = {at: range(*edge) for at, edge in zip(order, edges, strict=True)}
    return [split[at] for at in range(len(machines))]
