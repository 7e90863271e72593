"""Measures one model's honest drift on the run's own workers.

One worker of each setup, an auditing one if possible, writes traces on the run's prompts: one
alone, three together, and the rest as a batch. Each setup that audits then measures each sample.
These traces are not stored. Audits wait meanwhile, and the other workers go on generating.
"""

import itertools
import logging
import math
from collections import deque
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from tracemill.pipeline.audit.cusum import BF16_NOISE
from tracemill.pipeline.config.models import MOST_DRIFT_CEILING
from tracemill.pipeline.config.run import AuditSettings
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.proofs.check import judge
from tracemill.pipeline.proofs.measure import NO_DRAWS, Measures
from tracemill.pipeline.proofs.thresholds import (
    Calibration,
    Pair,
    PairFit,
    Setup,
    Thresholds,
    ceiling_needed,
    ceilings,
    fit,
)
from tracemill.pipeline.store.audit_records import AuditRecords, known_fits
from tracemill.pipeline.store.ledger.tasks import TaskTable
from tracemill.pipeline.workers.protocol import AuditJob, Job, Lease, Report, Submission
from tracemill.pipeline.workers.state import WorkerState
from tracemill.tasks.task import digest

_log = logging.getLogger(__name__)
_ON_CPU, _ON_GPU = (24, 128), (64, 1024)
# Kernels, and so their rounding, change with the batch. The last wave has all other traces.
_FIRST_WAVES = (1, 3)
# What honest bf16 adds, for a run whose auditors are all fp32.
_BF16_MANTISSA = 1.5

_Trace = tuple[Lease, Submission]


@dataclass
class _Sample:
    author: str
    trusted: bool
    size: int
    waves: deque[deque[Lease]]
    out: dict[str, Lease] = field(default_factory=dict)
    traces: list[_Trace] = field(default_factory=list)


@dataclass
class _Measurement:
    unsent: deque[_Trace] | None = None
    out: dict[str, _Trace] = field(default_factory=dict)
    measures: list[Measures] = field(default_factory=list)


class Calibrator:
    """Fits thresholds for each pair of setups. With `afresh`, it ignores existing fits."""

    def __init__(
        self,
        model: Model,
        settings: AuditSettings,
        records: AuditRecords,
        tasks: TaskTable,
        job_ids: Iterator[str],
        afresh: bool,
    ) -> None:
        self._model, self._settings = model, settings
        self._records, self._tasks = records, tasks
        self._job_ids = job_ids
        self._measured = False
        if afresh:
            stored, known = Calibration(model=model.label, key=model.key), []
        else:
            stored, known = records.calibration(model), known_fits(model)
        self._ceiling = ceiling = model.settings.drift_ceiling
        # What was fitted under a lower ceiling may have been cut off by it.
        stored = stored.with_fits(each for each in stored.fits if each.ceiling >= ceiling)
        self._known = {each.pair: each for each in known if each.ceiling >= ceiling}
        self._past_ceiling: str | None = None
        self._samples: dict[Setup, _Sample] = {}
        self._studies: dict[Pair, _Measurement] = {}
        self._settled = {each.pair for each in stored.fits}
        self.calibration, self.thresholds = stored, stored.thresholds()

    @property
    def failure(self) -> str | None:
        """Why no trace of the model could pass an audit, once that is known."""
        return None if self.active or self.calibration.fits else self._past_ceiling

    @property
    def active(self) -> bool:
        """Whether it is still measuring. Audits wait until then for their thresholds."""
        return bool(self._studies)

    def has_measured(self, workers: Collection[WorkerState]) -> bool:
        """Whether calibration has once finished with all workers ready, an auditor among them."""
        ready = all(each.trial for each in workers) and any(each.audits for each in workers)
        self._measured |= ready and not self.active
        return self._measured

    def occupies(self, worker: WorkerState) -> bool:
        """Whether the worker is writing a sample. It gets no leases, which change its batch."""
        return any(each.author == worker.name and each.waves for each in self._samples.values())

    def review(self, active: Sequence[WorkerState]) -> None:
        """Updates the pairs to measure, after a worker has become ready or left."""
        # Where there is a choice, a trusted worker writes the sample.
        ordered = sorted(active, key=lambda worker: worker.audits)
        authors = {worker.trial.setup: worker for worker in ordered if worker.trial}
        auditors = [setup for setup, worker in authors.items() if worker.audits]
        # A finished sample outlives its author, whose other traces still need their thresholds.
        setups = dict.fromkeys([*authors, *self._samples])
        pairs = [pair for pair in itertools.product(setups, auditors) if pair not in self._settled]
        for pair in pairs:
            if pair in self._known:
                self._add(self._known[pair])
        self._studies = {
            p: self._studies.get(p, _Measurement()) for p in pairs if p not in self._settled
        }
        for setup, _ in self._studies:
            if setup not in self._samples:
                _log.info("Calibrating %s for %s.", self._model.label, setup)
                self._samples[setup] = self._new_sample(setup, authors[setup])
        self._advance()

    def release(self, worker: WorkerState) -> None:
        self._samples = {
            setup: sample
            for setup, sample in self._samples.items()
            if sample.author != worker.name or not sample.waves
        }
        for study in self._studies.values():
            if study.unsent is not None:
                study.unsent += [study.out.pop(job) for job in worker.calibrating & set(study.out)]
        worker.calibrating.clear()

    def jobs_for(self, worker: WorkerState, version: str | None = None) -> list[Job]:
        """`version` is a trainer's newest weights, with which samples are then written."""
        assert worker.trial is not None
        jobs: list[Job] = []
        for sample in self._samples.values():
            while sample.author == worker.name and sample.waves and sample.waves[0]:
                if not worker.has_room:
                    break
                lease = replace(sample.waves[0].popleft(), version=version)
                sample.out[lease.id] = lease
                worker.calibrating.add(lease.id)
                jobs.append(lease)
        for (_, auditor), study in self._studies.items():
            while study.unsent and worker.has_room and worker.audits:
                if worker.trial.setup != auditor:
                    break
                name, (lease, trace) = next(self._job_ids), study.unsent.popleft()
                study.out[name] = lease, trace
                worker.calibrating.add(name)
                jobs.append(AuditJob(lease.prefill(name, trace.ids.tolist()), trace.proof or b""))
        return jobs

    def receive(self, worker: WorkerState, report: Report) -> None:
        if not worker.calibrating:
            return
        for submission in report.submissions:
            for sample in self._samples.values():
                if submission.lease in worker.calibrating & sample.out.keys():
                    lease = sample.out.pop(submission.lease)
                    if not submission.defect(lease, self._model, proofs=True):
                        sample.traces.append((lease, submission))
            worker.calibrating.discard(submission.lease)
        for result in report.audits:
            for study in self._studies.values():
                if result.job in worker.calibrating & study.out.keys():
                    del study.out[result.job]
                    if isinstance(result.measures, Measures):
                        study.measures.append(result.measures)
            worker.calibrating.discard(result.job)
        self._advance()

    def _new_sample(self, setup: Setup, author: WorkerState) -> _Sample:
        traces, tokens = _ON_CPU if setup.accelerator == "CPU" else _ON_GPU
        traces = self._settings.calibration_traces or traces
        tokens = self._settings.calibration_tokens or tokens
        prompts = map(self._model.prompt, self._tasks.spread(traces))
        fitting = [(p, s) for p in prompts if (s := self._model.sampling_after(p, tokens))]
        leases = (
            Lease(
                next(self._job_ids),
                prompt.input_ids,
                sampling,
                int(digest(setup.dtype, n), 16) >> 1,
            )
            for n, (prompt, sampling) in zip(range(traces), itertools.cycle(fitting))
        )
        waves = [deque(itertools.islice(leases, size)) for size in (*_FIRST_WAVES, None)]
        return _Sample(author.name, author.audits, traces, deque(filter(None, waves)))

    def _advance(self) -> None:
        for sample in self._samples.values():
            if sample.waves and not (sample.waves[0] or sample.out):
                sample.waves.popleft()
        # Trusted samples conclude first, since the others are held against them.
        for pair in sorted(self._studies, key=lambda pair: not self._samples[pair[0]].trusted):
            study, sample = self._studies[pair], self._samples[pair[0]]
            if study.unsent is None and not sample.waves:
                study.unsent = deque(sample.traces)
            waits = not sample.trusted and any(self._samples[a].trusted for a, _ in self._studies)
            if study.unsent is not None and not (study.unsent or study.out or waits):
                del self._studies[pair]
                self._conclude(pair, study.measures, sample)

    def _conclude(self, pair: Pair, measured: list[Measures], sample: _Sample) -> None:
        # A broken card must not be taken for the norm.
        limits = ceilings(self._ceiling)
        honest = [each for each in measured if judge(each, limits, stopped=False).passed]
        (author, auditor), count = pair, len(honest)
        subject = f"{self._model.label} for {author}, audited by {auditor}"
        if sample.trusted and 2 * len(measured) > sample.size:
            needed = ceiling_needed(measured)
            if needed > self._ceiling or 2 * count <= sample.size:
                self._settled.add(pair)
                self._past_ceiling = f"Cannot calibrate {subject}: {self._advice(sample, needed)}"
                _log.warning("%s", self._past_ceiling)
                return
        thresholds = fit(honest, self._ceiling) if 2 * count > sample.size else None
        if thresholds is None or (not sample.trusted and self._stands_out(thresholds, honest)):
            self._settled.add(pair)
            _log.warning("Cannot calibrate %s: %s drifts too much.", subject, sample.author)
            return
        tokens = sum(len(each.gaps) for each in honest)
        self._add(
            PairFit(
                author=author,
                auditor=auditor,
                traces=count,
                tokens=tokens,
                thresholds=thresholds,
                ceiling=self._ceiling,
            )
        )
        _log.info("Calibrated %s.", subject)

    def _stands_out(self, fitted: Thresholds, measured: list[Measures]) -> bool:
        """Whether a setup drifts far more than the rest, by its proofs or by its tokens."""
        least_noise, _ = sum((each.draws.whole for each in measured), NO_DRAWS).bounds()
        drifts = fitted.mantissa_mean > 2 * max(_BF16_MANTISSA, self.thresholds.mantissa_mean)
        return drifts or least_noise > 2 * max(BF16_NOISE, self.thresholds.most_noise)

    def _advice(self, sample: _Sample, needed: float) -> str:
        found = f"your own auditor {sample.author} drifts past the ceilings on honest drift"
        if max(needed, self._ceiling) >= MOST_DRIFT_CEILING:
            return (
                f"{found}, as far as another model would. Check the card with tracemill doctor, "
                "use a higher precision, or start a run with audit.proofs: false."
            )
        wanted = min(MOST_DRIFT_CEILING, math.ceil(2.5 * max(needed, self._ceiling)) / 2)
        return (
            f"{found}, as a deep FP8 mixture of experts may. If the card is sound, set the model's "
            f"drift_ceiling: {wanted:g} and run again. Its audits then catch only larger cheats."
        )

    def _add(self, pair_fit: PairFit) -> None:
        self._settled.add(pair_fit.pair)
        self.calibration = self.calibration.with_fits([*self.calibration.fits, pair_fit])
        self.thresholds = self.calibration.thresholds()
        self._records.save(self.calibration)
