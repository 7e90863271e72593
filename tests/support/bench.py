"""A real coordinator, ledger and grader, driven by hand with no Ray and a clock that is set."""

from contextlib import ExitStack
from functools import cache

from tests.support.doubles import scripted_output, scripted_peaks
from tracemill.pipeline.grader import Grader
from tracemill.pipeline.intake.enrol import enrol
from tracemill.pipeline.proofs.audit import judge_proof
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.scheduling.coordinator import Coordinator
from tracemill.pipeline.scheduling.protocol import AuditJob, AuditResult, Report, Submission, Trial
from tracemill.pipeline.store.database import open_database
from tracemill.pipeline.store.folder import open_folder
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.parts import PartWriter, reconcile
from tracemill.pipeline.summary import summarise
from tracemill.verifiers.settings import VerifierSettings


@cache
def _grader(key, tokenizer):
    return Grader(VerifierSettings(), {key: tokenizer.backend_tokenizer.to_str()})


class Bench(ExitStack):
    def __init__(self, config):
        super().__init__()
        self.config, self.now, self.cheats, self.names = config, 0.0, set(), []
        with ExitStack() as stack:
            self.folder = stack.enter_context(open_folder(config.out))
            self.ledger = Ledger(stack.enter_context(open_database(self.folder.ledger)))
            reconcile(self.folder, self.ledger)
            self.models = enrol(config, self.folder, self.ledger)
            self.push(stack.pop_all())
        self.key = self.models[0].key
        self.parts = PartWriter(self.folder, self.ledger, config.store, {})
        self.coordinator = Coordinator(
            config, self.models, self.ledger, lambda: self.now, lambda: 1e9
        )

    def join(self, name, capacity=4, audits=True, cheats=False):
        self.coordinator.join(name, self.key, capacity, audits)
        self.coordinator.receive(name, Report(trial=Trial("scripted", "none", 3, None)))
        self.names.append(name)
        if cheats:
            self.cheats.add(name)

    def answer(self, name, jobs):
        report = Report()
        for job in jobs:
            if isinstance(job, AuditJob):
                peaks = scripted_peaks(job.prefill.input_ids, job.prefill.output_ids)
                finding = judge_proof(job.proof, peaks, job.thresholds)
                report.audits.append(AuditResult(job.id, finding, 0.1))
            else:
                ids = scripted_output(job)
                proof = build_proof(scripted_peaks(job.input_ids, ids, int(name in self.cheats)))
                proof = proof if self.config.audit.proofs else None
                report.submissions.append(Submission(job.id, ids, proof, 0.1))
        self.coordinator.receive(name, report)

    def work(self, name):
        jobs = self.coordinator.jobs_for(name)
        self.answer(name, jobs)
        return jobs

    def grade(self, jobs=None):
        jobs = self.coordinator.grading.take(100) if jobs is None else jobs
        self.coordinator.grading.submit(_grader(self.key, self.models[0].tokenizer).grade(jobs))

    def finish(self):
        if not self.names:
            self.join("only")
        for _ in range(1000):
            if self.coordinator.done:
                self.parts.flush()
                return summarise(self.folder, self.ledger, self.models)
            for name in self.names:
                self.work(name)
            self.grade()
            self.parts.flush_if_due(self.now)
        raise AssertionError("the run does not end")
