"""A group's name as a worker, which lists its stages: `ada@KEY:0-14+bo@KEY:15-29`.

Whoever has the name therefore knows whom to credit, and whose ban revokes the trace.
"""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

_MEMBER = re.compile(r"([^+]+@[0-9a-f]{16}):([0-9]{1,4})-([0-9]{1,4})")
_GROUP = re.compile(rf"(?:{_MEMBER.pattern}\+)+{_MEMBER.pattern}")


class Member(NamedTuple):
    """One stage of a group."""

    contributor: str
    layers: range

    @property
    def span(self) -> str:
        return f"{self.layers[0]}-{self.layers[-1]}"


def group_name(members: Iterable[Member]) -> str:
    return "+".join(f"{member.contributor}:{member.span}" for member in members)


@lru_cache(maxsize=4096)
def members_of(worker: str) -> tuple[Member, ...]:
    """Returns a group's stages, of which the last leads. Any other worker has none."""
    found = _MEMBER.findall(worker) if _GROUP.fullmatch(worker) else []
    members = tuple(Member(name, range(int(first), int(last) + 1)) for name, first, last in found)
    return members if all(member.layers for member in members) else ()


def parties_to(worker: str) -> list[str]:
    """Returns a group's contributors, or else the worker itself."""
    return [member.contributor for member in members_of(worker)] or [worker]


def readable_name(worker: str) -> str:
    """Shortens a group's name to its contributors' own, without keys and layers."""
    names = [member.contributor.rpartition("@")[0] for member in members_of(worker)]
    return f"group of {', '.join(names[:-1])} and {names[-1]}" if names else worker


def stages_column(worker: str) -> list[dict[str, Any]] | None:
    return [
        {"contributor": name, "first_layer": layers[0], "last_layer": layers[-1]}
        for name, layers in members_of(worker)
    ] or None


def shared_by_layers(tokens: Mapping[str, int]) -> Counter[str]:
    """Shares out each group's tokens among its contributors, in whole numbers that add up."""
    shares = Counter[str]()
    for worker, count in tokens.items():
        if not (members := members_of(worker)):
            shares[worker] += count
            continue
        layers, counted = sum(len(member.layers) for member in members), 0
        for name, own in members:
            shares[name] += count * (counted + len(own)) // layers - count * counted // layers
            counted += len(own)
    return shares
