"""Records what a run has used in its ledger: money, time and each model's speed."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import asdict

from tracemill.pipeline.engines.chat import Overhead, Reply
from tracemill.pipeline.generate.budget import Budget
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.notes import count_retried
from tracemill.pipeline.workers.state import WorkerState

_SAVE_SECONDS = 5


class UsageRecorder:
    def __init__(self, budget: Budget, ledger: Ledger, clock: Callable[[], float]) -> None:
        self._budget = budget
        self._ledger = ledger
        self._clock = clock
        self._timed_until: dict[str, float] = {}
        self._saved_at = -math.inf

    def charge(self, who: str, bills: Sequence[Reply | Overhead]) -> None:
        """Records an endpoint's bills, in the caller's transaction."""
        if bills and self._budget.charge(who, bills):
            self._ledger.notes.set("usage", asdict(self._budget.usage))
        causes = [each.retried for each in bills if isinstance(each, Overhead) and each.retried]
        count_retried(self._ledger.notes, who, causes)

    def tick(self, now: float, workers: Collection[WorkerState]) -> None:
        """Charges for the workers' time, and saves the usage every few seconds."""
        self._budget.tick(now, sum(w.gpus for w in workers), sum(w.price for w in workers))
        if now - self._saved_at >= _SAVE_SECONDS:
            self._saved_at = now
            self.save()

    def save(self) -> None:
        with self._ledger.transaction():
            self._ledger.notes.set("usage", asdict(self._budget.usage))

    def start_timing(self, model: str) -> None:
        """A model's speed is measured from its first lease."""
        self._timed_until.setdefault(model, self._clock())

    def note_speed(self, model: str, tokens: int) -> None:
        if tokens:
            now = self._clock()
            self._ledger.counter.add_speed(model, tokens, now - self._timed_until[model])
            self._timed_until[model] = now
