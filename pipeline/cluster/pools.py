"""What the pools of verifiers and of tools share: how they start, and how fast they grow."""

import logging
import math
from collections.abc import Callable
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError

from tracemill.pipeline.cluster.actors import cause_of
from tracemill.pipeline.errors import RunFailed
from tracemill.tasks.errors import InputError

_log = logging.getLogger(__name__)
SECONDS_TO_GROW, SECONDS_TO_SHRINK = 3, 60
_STARTS = 3


def await_prepared(
    what: str,
    hint: str,
    calls: Callable[[], list[Any]],
    restart: Callable[[], None],
    seconds: float,
) -> None:
    """Waits for a pool's first actors, and restarts them if one dies.

    Each call returns its actor's problem, if any. That raises InputError.
    """
    for starts_left in reversed(range(_STARTS)):
        try:
            problems = ray.get(calls(), timeout=seconds)
            break
        except RayError as error:
            cause = cause_of(error)
            if not (starts_left and isinstance(error, RayActorError)):
                raise RunFailed(f"{what} did not start: {cause}. {hint}") from None
        _log.warning("%s ended as it started; trying again: %s.", what, cause)
        restart()
    if problem := next(filter(None, problems), None):
        raise InputError(problem)


def problem_of(call: Any) -> str | None:
    """Returns why a later actor cannot work, from its finished call of `prepare`."""
    try:
        problem: str | None = ray.get(call)
    except RayError as error:
        return cause_of(error)
    return problem


def further_actors(size: int, most: int | None, cores: int) -> int:
    """A pool grows by half, up to half the cores unless a setting says otherwise."""
    return min((most or cores // 2) - size, math.ceil(size / 2))
