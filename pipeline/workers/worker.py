"""The worker: one thread keeps the engine's batch full, while others deliver jobs and report."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from queue import Empty, SimpleQueue
from typing import Generic, Protocol, TypeVar

from tracemill.pipeline.config.endpoint import EndpointSettings
from tracemill.pipeline.engines.base import Engine, EngineSpec
from tracemill.pipeline.engines.chat import Chat, Deferral, Ended, Overhead, Refusal, Reply
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.models.model import ENDPOINT
from tracemill.pipeline.proofs.blame import ReplayJob
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.proofs.requests import Finished, Generate
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.weights.working_copy import Fetch, Piece, WorkingCopy, most_bytes
from tracemill.pipeline.workers.protocol import (
    AuditJob,
    AuditResult,
    Lease,
    Reload,
    ReplayResult,
    Report,
    Submission,
    Trial,
)
from tracemill.pipeline.workers.reloader import Reloader
from tracemill.pipeline.workers.replays import run_replay
from tracemill.pipeline.workers.trial import run_trial
from tracemill.tasks.errors import InputError
from tracemill.verifiers.reasoning.formats import ReasoningFormat

_T = TypeVar("_T")
_Job = TypeVar("_Job")
_log = logging.getLogger(__name__)
CHAT_TRIAL = Trial(ENDPOINT, "", ENDPOINT, 0, None)


def capacity_for(batch_size: int) -> int:
    """Returns the batch size plus a few spare jobs, which refill it without a round trip."""
    return batch_size + max(2, batch_size // 8)


@dataclass(frozen=True)
class WorkerSpec:
    name: str
    model: str
    engine: EngineSpec
    audits: bool
    trial: Generate
    drift_ceiling: float = 1

    @property
    def capacity(self) -> int:
        return capacity_for(self.engine.batch_size)


@dataclass(frozen=True)
class EndpointSpec:
    name: str
    model: str
    served_as: str
    settings: EndpointSettings
    key: str | None = field(repr=False)
    reasoning: ReasoningFormat | None = None
    audits: bool = False

    @property
    def capacity(self) -> int:
        """Two rounds of requests, since a fast server answers one between two reports."""
        return 2 * self.settings.concurrency


EngineLoader = Callable[[WorkerSpec], Engine]


def load_configured_engine(spec: WorkerSpec) -> Engine:
    return load_engine(spec.engine)


@dataclass(frozen=True)
class _Done:
    job: Lease | AuditJob
    result: Finished
    seconds: float


class _MorePlaces:
    """Ends the wait for a report, so that the places are soon filled."""


class _Reloaded:
    """Answers a Reload."""


_Notice = _MorePlaces | _Reloaded | Fetch | Trial
_Event = _Done | _Notice | Ended | Overhead | ReplayResult | BaseException


class _Stopped(Exception):
    pass


class Worker(ABC, Generic[_Job]):
    """Runs an engine on a thread, between a queue of jobs and a queue of events."""

    def __init__(self) -> None:
        self._inbox: SimpleQueue[_Job | None] = SimpleQueue()
        self._outbox: SimpleQueue[_Event] = SimpleQueue()
        self._steps = 0
        self._places: int | None = None
        self._written: dict[str, int] | None = None
        self._stopping = False

    def start(self) -> threading.Thread:
        thread = threading.Thread(target=self.run, name="engine", daemon=True)
        thread.start()
        return thread

    def run(self) -> None:
        """Runs the engine until it is stopped or fails. An error is the last event."""
        try:
            self._work()
        except _Stopped:
            return
        except BaseException as error:  # a library may even call sys.exit
            self._outbox.put(error)

    def stop(self) -> None:
        """Stops the engine after its current step."""
        self._stopping = True
        self._inbox.put(None)

    def deliver(self, jobs: Sequence[_Job]) -> None:
        for job in jobs:
            self._inbox.put(job)

    def events(self, wait: float | None) -> list[_Event]:
        """Returns what has happened since the last call, after waiting for the first event."""
        return _drain(self._outbox, wait)

    def report(self, wait: float) -> Report:
        """Turns the events into a Report. Proofs are built here, off the engine's thread."""
        events = self.events(wait)
        written = self._written
        events += self.events(0)  # a lease that has just left `written` ends in this report
        report = Report(self._steps, places=self._places, written=written)
        for event in events:
            if isinstance(event, _MorePlaces):
                continue
            if isinstance(event, Trial):
                report = replace(report, trial=event)
            elif isinstance(event, _Reloaded):
                report = replace(report, reloaded=True)
            elif isinstance(event, Fetch):
                report = replace(report, fetch=event)
            elif isinstance(event, InputError | RunFailed):
                report = replace(report, error=str(event), final=True)
            elif isinstance(event, BaseException):
                _log.error("the engine failed", exc_info=event)
                # Ray wraps the error of another node in a traceback that would hide it.
                error = getattr(event, "cause", None) or event
                cause = " ".join(f"{type(error).__name__}: {error}".split())[:1000]
                report = replace(report, error=cause)
            elif isinstance(event, Reply):
                report.replies.append(event)
            elif isinstance(event, Refusal):
                report.refusals.append(event)
            elif isinstance(event, Deferral):
                report.deferred.append(event.id)
            elif isinstance(event, Overhead):
                report.overhead.append(event)
            elif isinstance(event, ReplayResult):
                report.replays.append(event)
            elif isinstance(job := event.job, AuditJob):
                measures = measure(job.prefill, job.proof, event.result)
                report.audits.append(AuditResult(job.id, measures, event.seconds))
            else:
                ids, peaks = event.result.output_ids, event.result.peaks
                proof = build_proof(peaks) if peaks else None
                report.submissions.append(Submission.of(job.id, ids, proof, event.seconds))
        return report

    def _new_jobs(self, idle: bool) -> list[_Job]:
        jobs = _drain(self._inbox, None) if idle or not self._inbox.empty() else []
        if self._stopping:
            raise _Stopped
        return [job for job in jobs if job is not None]

    @abstractmethod
    def _work(self) -> None: ...


class ChatEngine(Protocol):
    def add(self, chats: Sequence[Chat]) -> None: ...

    def step(self) -> Sequence[Ended]: ...

    def close(self) -> None: ...


class ChatWorker(Worker[Chat]):
    """Serves chats from an endpoint or a judge. Its Trial only says that the engine is open."""

    def __init__(self, open_engine: Callable[[], ChatEngine]) -> None:
        super().__init__()
        self._open_engine = open_engine

    def _work(self) -> None:
        held = 0
        with closing(self._open_engine()) as engine:
            self._outbox.put(CHAT_TRIAL)
            while True:
                engine.add(chats := self._new_jobs(idle=not held))
                ended = engine.step()
                held += len(chats) - len(ended)
                for each in ended:
                    self._outbox.put(each)
                self._steps += 1


class EndpointWorker(ChatWorker):
    def __init__(self, spec: EndpointSpec) -> None:
        super().__init__(lambda: self._connect(spec))

    def _connect(self, spec: EndpointSpec) -> ChatEngine:
        from tracemill.pipeline.engines.endpoint.engine import EndpointEngine

        note = self._outbox.put
        return EndpointEngine(spec.settings, spec.served_as, spec.key, spec.reasoning, note)


class EngineWorker(Worker[Lease | AuditJob | Reload]):
    def __init__(self, spec: WorkerSpec, load: EngineLoader) -> None:
        super().__init__()
        self._spec, self._load = spec, load
        self._pieces: SimpleQueue[Piece | None] = SimpleQueue()
        copy = WorkingCopy(self._fetch, most_bytes(spec.engine.file_bytes))
        self._reloader = Reloader(copy, lambda: self._outbox.put(_Reloaded()))

    def supply(self, piece: Piece) -> None:
        """Answers the `fetch` of a report."""
        self._pieces.put(piece)

    def stop(self) -> None:
        super().stop()
        self._pieces.put(None)

    def report(self, wait: float) -> Report:
        return replace(super().report(wait), version=self._reloader.version)

    def _fetch(self, fetch: Fetch) -> Piece:
        self._outbox.put(fetch)
        if (piece := self._pieces.get()) is None:
            raise _Stopped
        self._steps += 1  # so that a long transfer is not taken for a hang
        return piece

    def deliver(self, jobs: Sequence[Lease | AuditJob | ReplayJob | Reload]) -> None:
        for job in jobs:
            if isinstance(job, ReplayJob):
                threading.Thread(target=self._replay, args=(job,), daemon=True).start()
            else:
                self._inbox.put(job)

    def _replay(self, job: ReplayJob) -> None:
        def beat() -> None:
            self._steps += 1

        self._outbox.put(run_replay(self._spec.engine, job, beat))

    def _trial(self, engine: Engine) -> Trial:
        spec = self._spec
        return run_trial(engine, spec.trial, spec.engine.context, spec.drift_ceiling)

    def _work(self) -> None:
        engine = self._load(self._spec)
        trial = self._trial(engine)
        self._note_places(engine)
        self._written = engine.written()
        self._outbox.put(trial)
        held: dict[str, tuple[Lease | AuditJob, float]] = {}
        while True:
            new = self._new_jobs(idle=not (held or self._reloader.waiting))
            if jobs := self._reloader.startable(engine, new, idle=not held):
                held |= {job.id: (job, time.monotonic()) for job in jobs}
                engine.add([job.prefill if isinstance(job, AuditJob) else job for job in jobs])
            if not held:
                continue
            results = engine.step()
            if self._note_places(engine) and not results:
                self._outbox.put(_MorePlaces())
            for result in results:
                job, since = held.pop(result.id)
                self._outbox.put(_Done(job, result, time.monotonic() - since))
            self._written = engine.written()
            self._steps += 1

    def _note_places(self, engine: Engine) -> bool:
        """Asks the engine how many traces it has room for. Returns whether that has grown."""
        if (places := engine.places()) is None:
            return False
        before, self._places = self._places or 0, capacity_for(places)
        return self._places > before


def _drain(queue: "SimpleQueue[_T]", wait: float | None) -> list[_T]:
    """Waits for one item, and returns it with all others in the queue."""
    items = []
    try:
        items.append(queue.get(timeout=wait))
        while True:
            items.append(queue.get_nowait())
    except Empty:
        return items
