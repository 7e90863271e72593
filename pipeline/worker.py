"""The worker: one thread keeps the engine's batch full, while others deliver jobs and report."""

import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue
from typing import TypeVar

from tracemill.pipeline.engines.base import Engine, EngineSpec, Finished, Generate, Request
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.proofs.audit import judge
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.proofs.thresholds import UNCALIBRATED
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.scheduling.protocol import (
    AuditJob,
    AuditResult,
    Job,
    Report,
    Submission,
    Trial,
)
from tracemill.tasks.errors import InputError

_T = TypeVar("_T")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WorkerSpec:
    name: str
    model: str
    engine: EngineSpec
    audits: bool
    trial: Generate

    @property
    def capacity(self) -> int:
        """A few jobs wait beyond the batch, so that it refills without a round trip."""
        return self.engine.batch_size + max(2, self.engine.batch_size // 8)


EngineLoader = Callable[[WorkerSpec], Engine]


@dataclass(frozen=True)
class _Done:
    job: Job
    result: Finished
    seconds: float


class Worker:
    def __init__(self, spec: WorkerSpec, load: EngineLoader) -> None:
        self._spec, self._load = spec, load
        self._inbox: SimpleQueue[Job | None] = SimpleQueue()
        self._outbox: SimpleQueue[_Done | Trial | str] = SimpleQueue()
        self._steps = 0

    def run(self) -> None:
        """The engine's thread. It ends on `stop`, or on an error, which is then reported."""
        try:
            engine = self._load(self._spec)
            self._outbox.put(run_trial(engine, self._spec))
            self._serve(engine)
        except (InputError, RunFailed) as error:
            self._outbox.put(str(error))
        except BaseException as error:  # a library may even call sys.exit
            _log.exception("the engine failed")
            self._outbox.put(" ".join(f"{type(error).__name__}: {error}".split())[:1000])

    def deliver(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._inbox.put(job)

    def stop(self) -> None:
        self._inbox.put(None)

    def report(self, wait: float) -> Report:
        """All that ended since the last report. Proofs are built here, off the engine's thread."""
        events = _drain(self._outbox, wait)
        report = Report(self._steps)
        for event in events:
            if isinstance(event, Trial):
                report = replace(report, trial=event)
            elif isinstance(event, str):
                report = replace(report, error=event)
            elif isinstance(job := event.job, AuditJob):
                measures = measure(job.prefill, job.proof, event.result)
                report.audits.append(AuditResult(job.id, measures, event.seconds))
            else:
                ids, peaks = event.result.output_ids, event.result.peaks
                proof = build_proof(peaks) if peaks else None
                report.submissions.append(Submission(job.id, ids, proof, event.seconds))
        return report

    def _serve(self, engine: Engine) -> None:
        held: dict[str, tuple[Job, float]] = {}
        while True:
            if not held or not self._inbox.empty():
                requests: list[Request] = []
                for job in _drain(self._inbox, None):
                    if job is None:
                        return
                    held[job.id] = job, time.monotonic()
                    requests.append(job.prefill if isinstance(job, AuditJob) else job)
                engine.add(requests)
            for result in engine.step():
                job, since = held.pop(result.id)
                self._outbox.put(_Done(job, result, time.monotonic() - since))
            self._steps += 1


def run_trial(engine: Engine, spec: WorkerSpec) -> Trial:
    """Fails at start-up, with the cause, on an unsupported vLLM or a broken card."""
    (trace,) = engine.complete([spec.trial])
    finding = None
    if trace.peaks is not None:
        prefill = spec.trial.prefill("trial-audit", trace.output_ids)
        measures = measure(prefill, build_proof(trace.peaks), *engine.complete([prefill]))
        finding = judge(measures, UNCALIBRATED, stopped=False)
        if not finding.passed:
            raise RunFailed(
                f"its own trial trace failed the audit: {finding.reason}. Check the card and the "
                "vLLM version with tracemill doctor, or set audit.proofs: false"
            )
    return Trial(engine.name, engine.dtype, engine.accelerator, len(trace.output_ids), finding)


def _drain(queue: "SimpleQueue[_T]", wait: float | None) -> list[_T]:
    """Waits for one item, then takes whatever else is there."""
    items = []
    try:
        items.append(queue.get(timeout=wait))
        while True:
            items.append(queue.get_nowait())
    except Empty:
        return items
