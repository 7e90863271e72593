"""Carries batches of traces between the grading queue and the verifier actors."""

import logging
import math
from collections.abc import Sequence
from typing import Any

import ray
from ray.exceptions import RayError

from tracemill.pipeline.cluster.actors import cause_of
from tracemill.pipeline.config import VerifySettings
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.grader import Grader
from tracemill.pipeline.intake.models import Model
from tracemill.pipeline.scheduling.grading import GradingQueue
from tracemill.tasks.errors import InputError

_log = logging.getLogger(__name__)
_BATCH = 32
_DEATHS_IN_A_ROW = 20


class GraderPool:
    """Each actor holds one batch at most; the rest of the queue waits in the ledger."""

    def __init__(self, settings: VerifySettings, models: Sequence[Model]) -> None:
        self._settings = settings
        self._tokenizers = ray.put(
            {model.key: model.tokenizer.backend_tokenizer.to_str() for model in models}
        )
        self._idle = [self._start() for _ in range(settings.workers)]
        self._deaths = 0
        self.calls: dict[Any, tuple[Any, list[int]]] = {}

    def prepare(self, needs: Sequence[tuple[str, str | None]], seconds: float) -> None:
        """Refuses the run before generation starts, if a verifier's node lacks something."""
        try:
            problems = ray.get(
                [actor.prepare.remote(needs) for actor in self._idle], timeout=seconds
            )
        except RayError as error:
            raise RunFailed(
                f"A verifier did not start: {cause_of(error)}. Check that every node has tracemill."
            ) from None
        for problem in filter(None, problems):
            raise InputError(problem)

    def dispatch(self, queue: GradingQueue) -> None:
        while self._idle and queue.waiting:
            jobs = queue.take(min(_BATCH, math.ceil(queue.waiting / self._settings.workers)))
            actor = self._idle.pop()
            self.calls[actor.grade.remote(jobs)] = actor, [job.trace for job in jobs]

    def collect(self, call: Any, queue: GradingQueue) -> None:
        actor, traces = self.calls.pop(call)
        try:
            results = ray.get(call)
        except RayError as error:
            ray.kill(actor)
            queue.lost(traces)
            self._deaths += 1
            if self._deaths >= _DEATHS_IN_A_ROW + self._settings.workers:
                raise RunFailed(f"The verifiers keep failing: {cause_of(error)}.") from None
            _log.warning("A verifier is being replaced: %s.", cause_of(error))
            self._idle.append(self._start())
            return
        self._deaths = 0
        self._idle.append(actor)
        queue.submit(results)

    def close(self) -> None:
        for actor in (*self._idle, *(actor for actor, _ in self.calls.values())):
            ray.kill(actor)

    def _start(self) -> Any:
        actor = ray.remote(Grader).options(num_cpus=0, scheduling_strategy="SPREAD")
        return actor.remote(self._settings, self._tokenizers)
