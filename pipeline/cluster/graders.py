"""Carries batches of traces between the grading queue and the verifier actors."""

import logging
import math
from collections import Counter
from collections.abc import Sequence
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
from tracemill.pipeline.config.grading import VerifySettings
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.grade.grader import Grader
from tracemill.pipeline.grade.queue import GradingQueue
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.workers.protocol import VerifyResult
from tracemill.verifiers.families.custom import plugins_for

_log = logging.getLogger(__name__)
_BATCH, _QUICK_BATCH, _QUICK_SECONDS = 32, 256, 0.002
_DEATHS_IN_A_ROW, _REFUSALS = 20, 8
_HINT = "Check that every node has tracemill."


class GraderPool:
    """The verifier actors. Each holds at most one batch; the rest waits in the ledger."""

    def __init__(
        self,
        settings: VerifySettings,
        models: Sequence[Model],
        nodes: Sequence[str] | None = None,
    ) -> None:
        self._nodes = nodes
        self._node_of: dict[Any, str] = {}
        self._settings, self._plugins = settings, plugins_for(settings)
        own = (model for model in models if not model.settings.endpoint)
        self._formats = {model.key: model.reasoning for model in models}
        self._tokenizers = ray.put({m.key: m.chat.as_json for m in own})
        self._idle = [self._start() for _ in range(settings.workers)]
        self._needs: Sequence[tuple[str, str | None]] = ()
        self._batch = _BATCH
        self._starting: dict[Any, Any] = {}
        self._deaths = self._refused = self._behind = self._spare = 0
        self.calls: dict[Any, tuple[Any, list[int]]] = {}

    @property
    def size(self) -> int:
        return len(self._idle) + len(self.calls)

    def adjust(self, waiting: int, cores: int) -> None:
        """Adds actors while traces wait, and stops spare ones. Call it once a second."""
        self._admit_started()
        self._behind = self._behind + 1 if waiting > self.size and not self._starting else 0
        self._spare = self._spare + 1 if not waiting and len(self._idle) > self.size / 2 else 0
        if self._behind >= SECONDS_TO_GROW and self._refused < _REFUSALS:
            for _ in range(further_actors(self.size, self._settings.max_workers, cores)):
                actor = self._start()
                self._starting[actor.prepare.remote(self._needs)] = actor
        elif self._spare >= SECONDS_TO_SHRINK and self.size > self._settings.workers:
            ray.kill(self._idle.pop(0))

    def move_to(self, nodes: Sequence[str] | None) -> None:
        """Keeps the actors on these nodes, so that they hold no other up. None means any.

        One that has to move goes to the first, where `prepare` has tried the verifiers.
        """
        self._nodes = nodes
        own = {*self._idle, *self._starting.values(), *(each for each, _ in self.calls.values())}
        self._node_of = {actor: node for actor, node in self._node_of.items() if actor in own}
        for place, actor in enumerate(self._idle):
            if nodes and self._node_of.get(actor) not in nodes:
                ray.kill(actor)
                self._idle[place] = self._start(nodes[0])

    def _admit_started(self) -> None:
        for call in finished(self._starting):
            actor = self._starting.pop(call)
            if problem := problem_of(call):
                ray.kill(actor)
                self._refused += 1
                _log.warning("A further verifier could not start: %s", problem)
            else:
                self._idle.append(actor)
                _log.info("Verifiers: %d, since traces were waiting.", self.size)

    def prepare(self, needs: Sequence[tuple[str, str | None]], seconds: float) -> None:
        """Refuses the run before generation starts, if a verifier's node lacks something."""
        self._needs = needs

        def calls() -> list[Any]:
            return [actor.prepare.remote(needs) for actor in self._idle]

        await_prepared("A verifier", _HINT, calls, self._restart, seconds)

    def _restart(self) -> None:
        for actor in self._idle:
            ray.kill(actor)
        self._idle = [self._start() for _ in self._idle]

    def dispatch(self, queue: GradingQueue) -> None:
        while self._idle and queue.waiting:
            jobs = queue.take(min(self._batch, math.ceil(queue.waiting / self.size)))
            actor = self._idle.pop()
            self.calls[actor.grade.remote(jobs)] = actor, [job.trace for job in jobs]

    def collect(self, call: Any, queue: GradingQueue) -> list[VerifyResult]:
        """Returns a call's results. If its actor has died, its traces are queued again."""
        actor, traces = self.calls.pop(call)
        try:
            results: list[VerifyResult] = ray.get(call)
        except RayError as error:
            ray.kill(actor)
            queue.lost(traces)
            self._deaths += 1
            if self._deaths >= _DEATHS_IN_A_ROW + self.size:
                raise RunFailed(f"The verifiers keep failing: {cause_of(error)}.") from None
            _log.warning("A verifier is being replaced: %s.", cause_of(error))
            self._idle.append(self._start())
            return []
        self._deaths = 0
        self._idle.append(actor)
        # Where a verdict takes less time than a call through Ray, calls are made larger.
        quick = sum(each.seconds for each in results) < _QUICK_SECONDS * len(results)
        self._batch = _QUICK_BATCH if quick else _BATCH
        return results

    def close(self) -> None:
        busy = (actor for actor, _ in self.calls.values())
        for actor in (*self._idle, *busy, *self._starting.values()):
            ray.kill(actor)

    def _start(self, node: str | None = None) -> Any:
        node, where = spread_over([node] if node else self._nodes, Counter(self._node_of.values()))
        remote = ray.remote(Grader).options(**where)
        actor = remote.remote(self._settings, self._tokenizers, self._plugins, self._formats)
        if node:
            self._node_of[actor] = node
        return actor
