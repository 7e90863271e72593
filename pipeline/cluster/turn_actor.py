"""The Ray actor that runs episodes, each call on a thread of its own."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any

from tracemill.pipeline.config.tools import ToolSettings
from tracemill.pipeline.trace.slot import Place
from tracemill.pipeline.turns.jobs import TurnJob, TurnResult
from tracemill.pipeline.turns.runner import EpisodeRunner

_BUSY_SHARE = 0.7
_GATHER_SECONDS = 0.005


@dataclass(frozen=True)
class TurnReport:
    results: list[TurnResult]
    busy: bool
    """Its core or its sandboxes are all in use."""


class TurnActor:
    def __init__(self, settings: ToolSettings, *more: Any) -> None:
        """Takes the arguments of EpisodeRunner."""
        self._runner = EpisodeRunner(settings, *more)
        self._threads = ThreadPoolExecutor(settings.concurrency)
        self._done: SimpleQueue[Future[TurnResult]] = SimpleQueue()
        self._measured = time.monotonic(), time.process_time()
        self._cpu_share = 0.0

    def prepare(self, python: bool) -> str | None:
        return self._runner.prepare(python)

    def deliver(self, jobs: list[TurnJob]) -> None:
        for job in jobs:
            self._threads.submit(self._runner.run, job).add_done_callback(self._done.put)

    def forget(self, places: list[Place]) -> None:
        for place in places:
            self._threads.submit(self._runner.forget, place)

    def report(self, wait: float) -> TurnReport:
        """Also the heartbeat: a call that holds the interpreter's lock stops it."""
        results = []
        with suppress(Empty):
            results.append(self._done.get(timeout=wait).result())
            time.sleep(_GATHER_SECONDS)  # each report costs the coordinator a transaction
            while True:
                results.append(self._done.get_nowait().result())
        return TurnReport(results, self._is_busy())

    def _is_busy(self) -> bool:
        (wall, cpu), now = self._measured, (time.monotonic(), time.process_time())
        if now[0] - wall >= 1:
            self._measured, self._cpu_share = now, (now[1] - cpu) / (now[0] - wall)
        return self._cpu_share > _BUSY_SHARE or bool(self._runner.tools.waiting_programs)
