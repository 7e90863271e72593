"""Carries jobs between the turn queue and the actors that run episodes."""

import logging
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import ray
from ray.exceptions import RayError

from tracemill.pipeline.cluster.actors import cause_of
from tracemill.pipeline.cluster.nodes import finished, spread_over
from tracemill.pipeline.cluster.pools import (
    SECONDS_TO_GROW,
    SECONDS_TO_SHRINK,
    await_prepared,
    further_actors,
    problem_of,
)
from tracemill.pipeline.cluster.turn_actor import TurnActor, TurnReport
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.trace.slot import Place
from tracemill.pipeline.turns.catalog import Plugins
from tracemill.pipeline.turns.jobs import TurnJob
from tracemill.tasks.paths import user_path
from tracemill.tasks.tools import PYTHON

_log = logging.getLogger(__name__)
_REPORT_SECONDS, _GRACE_SECONDS = 1.0, 30
_SECONDS_TO_REPLACE = 300
_HINT = "Check that every node has tracemill, and tools.interpreter if it is set."


@dataclass(eq=False)
class _Actor:
    handle: Any
    node: str | None
    preparing: Any
    """The call that says whether it can work. None once it has."""
    alone: bool
    """It takes one job at a time, of those that were in an actor when it died."""
    jobs: dict[int, Place] = field(default_factory=dict)
    places: set[Place] = field(default_factory=set)
    """The episodes whose state it holds."""
    heard_at: float = 0
    busy: bool = False
    idle_seconds: int = 0


class TurnPool:
    def __init__(
        self,
        config: Config,
        models: Sequence[Model],
        task_types: Collection[str],
        tool_sets: Iterable[Collection[str]],
        nodes: Sequence[str] | None = None,
    ) -> None:
        """Takes the task types and the tools of the run's tasks. Raises InputError."""
        self._nodes = nodes
        self.calls: dict[Any, _Actor] = {}
        self._settings = config.tools
        self._python = any(PYTHON in tools for tools in tool_sets)
        tokenizers = ray.put({m.key: m.chat.as_json for m in models if not m.settings.endpoint})
        self._arguments = (
            *(config.tools, config.verify.code, Plugins.of(config, task_types), tokenizers),
            {model.key: model.tool_formats for model in models},
            {model.key: model.reasoning for model in models},
        )
        self._actors: list[_Actor] = []
        self._suspect: TurnJob | None = None
        self._behind = 0
        self._refused_since: float | None = None
        self._start()

    def prepare(self, seconds: float) -> None:
        """Refuses the run before generation starts, if a tool or an environment does not load."""
        actors = self._actors

        def restart() -> None:
            self._stop(actors[0])
            self._start()

        await_prepared("An actor for tools", _HINT, lambda: [actors[0].preparing], restart, seconds)
        self._admit(actors[0])

    def dispatch(self, coordinator: Coordinator) -> None:
        assert coordinator.turns is not None
        ready = [actor for actor in self._actors if not (actor.preparing or actor.alone)]
        room = sum(max(0, self._settings.concurrency - len(actor.jobs)) for actor in ready)
        with coordinator.ledger.transaction():
            jobs = coordinator.turns.take(room)
            self._suspect = self._suspect or coordinator.turns.take_suspect()
        batches = defaultdict[_Actor, list[TurnJob]](list)
        for job in jobs:
            actor = self._home(job.place) or min(ready, key=_load)
            actor.jobs[job.id] = job.place
            batches[actor].append(job)
        if self._suspect and (alone := self._free_for_a_suspect()):
            alone.jobs[self._suspect.id] = self._suspect.place
            batches[alone], self._suspect = [self._suspect], None
        for actor, batch in batches.items():
            actor.handle.deliver.remote(batch)

    def collect(self, call: Any, coordinator: Coordinator) -> None:
        actor = self.calls.pop(call)
        try:
            report: TurnReport = ray.get(call)
        except RayError as error:
            self._replace(actor, coordinator, cause_of(error))
            return
        actor.busy, results = report.busy, []
        for result in report.results:
            place = actor.jobs.pop(result.job)
            self._move(place, actor if result.live else None)
            if result.live and actor.alone:
                self._forget([place])
                result = replace(result, live=False)
            results.append(result)
        self._listen(actor)
        coordinator.receive_turns(results)

    def adjust(self, coordinator: Coordinator, nodes: Sequence[str] | None, cores: int) -> None:
        """Replaces, adds and stops actors. Call it once a second. Raises RunFailed."""
        assert coordinator.turns is not None
        self._nodes = nodes
        coordinator.turns.require_environments()
        self._forget(coordinator.turns.abandoned(coordinator.work.leasing()))
        self._admit_started()
        overdue = time.monotonic() - self._settings.seconds - _GRACE_SECONDS
        answered = finished(self.calls)
        for call, actor in list(self.calls.items()):
            if actor.heard_at < overdue and call not in answered:
                self._replace(actor, coordinator, "a call blocked its process (tools.seconds)")
        for actor in self._actors:
            actor.idle_seconds = 0 if actor.jobs or actor.places else actor.idle_seconds + 1
        self._resize(coordinator.turns.waiting, cores)

    def close(self) -> None:
        for actor in list(self._actors):
            self._stop(actor)

    def _resize(self, waiting: int, cores: int) -> None:
        usual = [actor for actor in self._actors if not actor.alone]
        is_behind = waiting or all(actor.busy and len(actor.jobs) > 1 for actor in usual)
        is_starting = any(actor.preparing for actor in usual)
        self._behind = self._behind + 1 if is_behind and not is_starting else 0
        if not usual:
            self._start()
        elif self._behind >= SECONDS_TO_GROW and self._refused_since is None:
            for _ in range(further_actors(len(usual), self._settings.max_workers, cores)):
                self._start()
        for actor in [each for each in self._actors if not (each.preparing or each.jobs)]:
            is_spare = actor.idle_seconds >= SECONDS_TO_SHRINK and (actor.alone or len(usual) > 1)
            holds_a_node = self._nodes and actor.node not in self._nodes and not actor.places
            if is_spare or holds_a_node:
                self._stop(actor)
                return

    def _free_for_a_suspect(self) -> _Actor | None:
        alone = next((each for each in self._actors if each.alone), None) or self._start(alone=True)
        return None if alone.preparing or alone.jobs else alone

    def _admit_started(self) -> None:
        starting = {actor.preparing: actor for actor in self._actors if actor.preparing}
        for call in finished(starting):
            if not (problem := problem_of(call)):
                self._admit(starting[call])
                continue
            self._stop(starting[call])
            if self._refused_since is None:
                self._refused_since = time.monotonic()
                _log.warning("An actor for tools could not start: %s", problem)
            elif time.monotonic() - self._refused_since > _SECONDS_TO_REPLACE:
                raise RunFailed(f"No actor for tools starts: {problem.rstrip('.')}.")

    def _admit(self, actor: _Actor) -> None:
        actor.preparing = self._refused_since = None
        self._listen(actor)

    def _listen(self, actor: _Actor) -> None:
        actor.heard_at = time.monotonic()
        self.calls[actor.handle.report.remote(_REPORT_SECONDS)] = actor

    def _replace(self, actor: _Actor, coordinator: Coordinator, cause: str) -> None:
        _log.warning("An actor for tools is being replaced: %s.", cause)
        places = list(actor.places)
        self._stop(actor)
        coordinator.lose_turns(list(actor.jobs), places)

    def _home(self, place: Place) -> _Actor | None:
        return next((actor for actor in self._actors if place in actor.places), None)

    def _move(self, place: Place, home: _Actor | None) -> None:
        if old := self._home(place):
            old.places.discard(place)
            if home and old is not home:
                old.handle.forget.remote([place])
        if home:
            home.places.add(place)

    def _forget(self, places: Sequence[Place]) -> None:
        for place in places:
            if home := self._home(place):
                home.handle.forget.remote([place])
                self._move(place, None)

    def _start(self, alone: bool = False) -> _Actor:
        node, options = spread_over(self._nodes, Counter(actor.node for actor in self._actors))
        if python := self._settings.interpreter:
            options["runtime_env"] = {"py_executable": str(user_path(python).absolute())}
        remote = ray.remote(TurnActor).options(max_concurrency=2, **options)
        handle: Any = remote.remote(*self._arguments)
        self._actors.append(
            actor := _Actor(handle, node, handle.prepare.remote(self._python), alone)
        )
        return actor

    def _stop(self, actor: _Actor) -> None:
        ray.kill(actor.handle)
        self._actors.remove(actor)
        self.calls = {call: each for call, each in self.calls.items() if each is not actor}


def _load(actor: _Actor) -> tuple[bool, int]:
    return actor.busy, len(actor.jobs) + len(actor.places)
