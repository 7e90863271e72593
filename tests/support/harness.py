"""A real coordinator, ledger and grader, driven by hand with no Ray and a clock that is set."""

from collections import defaultdict
from contextlib import ExitStack
from functools import cache, cached_property

from tests.support.doubles import (
    DIGITS,
    certain_shortlist,
    drifted,
    scripted_output,
    scripted_peaks,
)
from tests.support.thresholds import BF16
from tracemill.pipeline.commands.session import RunSession
from tracemill.pipeline.coordinator.status import status_of
from tracemill.pipeline.grade.grader import Grader
from tracemill.pipeline.ingest.add_to_run import add_to_run
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.proofs.requests import Finished
from tracemill.pipeline.proofs.thresholds import Calibration, PairFit, Setup
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.store.audit_records import AuditRecords
from tracemill.pipeline.store.folder import open_folder
from tracemill.pipeline.store.ledger.database import open_ledger
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.open import reconcile
from tracemill.pipeline.store.parts.continuation import reopen_cut_off
from tracemill.pipeline.store.summary import summarise
from tracemill.pipeline.turns.catalog import Plugins
from tracemill.pipeline.turns.retry import reopen_failed_episodes
from tracemill.pipeline.turns.runner import EpisodeRunner
from tracemill.pipeline.workers.protocol import AuditJob, AuditResult, Report, Submission, Trial
from tracemill.pipeline.workers.state import WorkerState
from tracemill.tasks.errors import InputError
from tracemill.verifiers.settings import VerifierSettings


@cache
def _grader(keys, chat, form, custom):
    tokenizers, formats = dict.fromkeys(keys, chat.as_json), dict.fromkeys(keys, form)
    return Grader(VerifierSettings(custom=dict(custom)), tokenizers, None, formats)


def runner_for(config, coordinator):
    """What an actor of the turns stage runs."""
    models, tasks = coordinator.models, coordinator.ledger.tasks
    runner = EpisodeRunner(
        config.tools,
        config.verify.code,
        Plugins.of(config, dict(tasks.needs())),
        {key: each.chat.as_json for key, each in models.items() if not each.settings.endpoint},
        {key: each.tool_formats for key, each in models.items()},
        {key: each.reasoning for key, each in models.items()},
    )
    if problem := runner.prepare(python=False):
        raise InputError(problem)
    return runner


def answer_turns(coordinator, runner):
    for place in coordinator.turns.abandoned(coordinator.work.leasing()):
        runner.forget(place)
    with coordinator.ledger.transaction():
        jobs = [*coordinator.turns.take(100), *filter(None, [coordinator.turns.take_suspect()])]
    coordinator.receive_turns(list(map(runner.run, jobs)))


SETUP = Setup(engine="scripted", dtype="float32", accelerator="CPU")


class Harness(ExitStack):
    """`weights` and `drifts` say, by worker, what its engine computes.

    With `solves`, a function of the worker and the task, answers are right or wrong as it says.
    With `script`, a function of the lease, they are the token ids that it gives.
    """

    def __init__(self, config, calibrated=True, digits=None, solves=None, script=None):
        super().__init__()
        self.solves, self.script = solves, script
        self.config, self.now, self.names, self.digits = config, 0.0, [], digits
        self.weights, self.drifts = defaultdict(int), defaultdict(float)
        with ExitStack() as stack:
            self.folder = stack.enter_context(open_folder(config.out))
            self.ledger = Ledger(stack.enter_context(open_ledger(self.folder)))
            with self.ledger.transaction():
                # The same traces are drawn for an audit each time.
                self.ledger.notes.set("audit secret", bytes(32).hex())
            reconcile(self.folder, self.ledger)
            self.models = add_to_run(config, self.folder, self.ledger)
            self.key, self.records = self.models[0].key, AuditRecords(self.folder)
            if calibrated:
                fit = PairFit(author=SETUP, auditor=SETUP, traces=1, tokens=1, thresholds=BF16)
                for model in self.models:
                    self.records.save(Calibration(model="test", key=model.key, fits=[fit]))
            session = RunSession(config, self.folder, self.ledger, self.models)
            self.parts, self.registry = session.parts, session.registry
            self.before_the_coordinator()
            reopen_failed_episodes(config, self.folder, self.ledger)
            reopen_cut_off(self.ledger, self.models)
            self.coordinator = session.coordinator(clock=lambda: self.now, wall_clock=lambda: 1e9)
            self.push(stack.pop_all())

    def before_the_coordinator(self):
        pass

    def join(
        self, name, capacity=4, audits=True, cheats=False, drift=0, dtype="float32", model=0, **more
    ):
        self.coordinator.join(WorkerState(name, self.models[model].key, capacity, audits, **more))
        self.coordinator.receive(name, Report(trial=Trial("scripted", dtype, "CPU", 3, None)))
        self.names.append(name)
        self.weights[name], self.drifts[name] = int(cheats), drift

    def leave(self, name, crash=None):
        self.coordinator.leave(name, crash)
        self.names.remove(name)

    def task_of(self, name, job):
        return self.coordinator.workers.by_name[name].leases[job.id].stored.task

    def answer(self, name, jobs, steps=0):
        report = Report(steps)
        for job in jobs:
            if isinstance(job, AuditJob):
                ids = job.prefill.output_ids
                peaks = scripted_peaks(job.prefill.input_ids, ids, self.weights[name])
                again = Finished(job.id, ids, peaks, certain_shortlist(ids))
                report.audits.append(AuditResult(job.id, measure(job.prefill, job.proof, again), 1))
            else:
                ids = self.script(job) if self.script else scripted_output(job, self.digits)
                if self.solves:
                    ids = [DIGITS[1 if self.solves(name, self.task_of(name, job)) else 2], ids[-1]]
                peaks = scripted_peaks(job.input_ids, ids, self.weights[name])
                proof = build_proof(drifted(peaks, self.drifts[name]))
                proof = proof if self.config.audit.proofs else None
                report.submissions.append(Submission.of(job.id, ids, proof, 0.1))
        self.coordinator.receive(name, report)

    def work(self, name):
        jobs = self.coordinator.jobs_for(name)
        self.answer(name, jobs)
        return jobs

    @cached_property
    def runner(self):
        return runner_for(self.config, self.coordinator)

    def grade(self, jobs=None):
        if jobs is None and self.coordinator.turns:
            answer_turns(self.coordinator, self.runner)
        jobs = self.coordinator.grading.take(100) if jobs is None else jobs
        grader = _grader(
            tuple(self.coordinator.models),
            self.models[0].chat,
            self.models[0].reasoning,
            tuple(self.config.verify.custom.items()),
        )
        self.coordinator.receive_verdicts(grader.grade(jobs))

    def finish(self):
        if not self.names:
            self.join("only")
        for _ in range(1000):
            if self.coordinator.done:
                self.parts.flush()
                return summarise(self.folder, status_of(self.coordinator, "finished"))
            for name in self.names:
                self.work(name)
            self.grade()
            self.coordinator.tick()
            self.parts.flush_if_due(self.now)
        raise AssertionError("the run does not end")
