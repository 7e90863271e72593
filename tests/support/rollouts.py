"""Small weights, and a run of rollouts whose scripted workers depend on the version they hold."""

import time
import zlib
from dataclasses import replace

import torch

from tests.support.background import in_background
from tests.support.doubles import certain_shortlist, drifted, scripted_output, scripted_peaks
from tests.support.harness import Harness
from tests.support.runs import small_config
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.proofs.requests import Finished
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.trainers.protocol import GroupOrder, Wanted
from tracemill.pipeline.trainers.server import serving_trainer
from tracemill.pipeline.trainers.service import TrainerService
from tracemill.pipeline.weights.patch import Patch
from tracemill.pipeline.weights.snapshot import Snapshot
from tracemill.pipeline.workers.protocol import AuditJob, AuditResult, Reload, Report, Submission


def tensors_at(*steps):
    """The weights after these steps, each of which is a seed and changes one in a hundred."""
    draw = torch.Generator().manual_seed(0)
    tensors = {"b": torch.randn(64, 100, generator=draw), "a": torch.randn(7, generator=draw)}
    for step in steps:
        draw.manual_seed(step)
        tensors["b"] += 0.1 * (torch.rand(64, 100, generator=draw) < 0.01)
    return tensors


def version_at(*steps):
    return Snapshot.of(tensors_at(*steps)).version()


def patch_at(*steps):
    old, new = Snapshot.of(tensors_at(*steps[:-1])), Snapshot.of(tensors_at(*steps))
    return Patch.between(old, new, old.version(), new.version())


def publish(store, *steps):
    if steps:
        store.add_patch(patch_at(*steps))
    else:
        store.add_snapshot(version_at(), map(bytes, Snapshot.of(tensors_at()).chunks()))
    return version_at(*steps)


def rollout_config(folder, tasks=6, **overrides):
    return small_config(folder, tasks, **{"samples": None, "rollouts": {}} | overrides)


def scripted_weights(version, cheats=False):
    return zlib.crc32(version.encode()) + cheats


class RolloutRun(Harness):
    """Its `want` and `take` stand for a trainer, which has published its first weights."""

    def __init__(self, config, **options):
        super().__init__(config, **options)
        self.trainer = TrainerService(config, self.coordinator)
        self.keys = [row.task for row in self.trainer.details().tasks]
        self.loaded, self.name, self.batch, self.orders = {}, "first", 0, {}
        self.version = publish(self.coordinator.versions)

    def step(self, *steps):
        self.version = publish(self.coordinator.versions, *steps)
        self.batch = len(steps)

    def want(self, name, *tasks, size=4):
        keys = [self.keys[task] for task in tasks]
        self.orders[name] = GroupOrder(id=name, version=self.version, size=size, tasks=keys)
        self.take()

    def take(self, *names, **more):
        groups = list(self.orders.values())
        place = {"trainer": self.name, "batch": self.batch, "version": self.version}
        self.trainer.want(wanted := Wanted(**place, groups=groups, take=list(names), **more))
        self.last = self.trainer.answer(wanted)
        return self.last.groups

    def answer(self, name, jobs, steps=0):
        report = Report(steps, reloaded=any(isinstance(job, Reload) for job in jobs))
        for job in jobs:
            self.loaded[name] = job.version
            weights = scripted_weights(job.version, self.weights[name])
            if isinstance(job, AuditJob):
                ids = job.prefill.output_ids
                peaks = scripted_peaks(job.prefill.input_ids, ids, weights)
                shortlist = certain_shortlist(ids)
                shortlist.total[:] = 1.01
                measures = measure(job.prefill, job.proof, Finished(job.id, ids, peaks, shortlist))
                report.audits.append(AuditResult(job.id, measures, 1))
            elif not isinstance(job, Reload):
                ids = self.script(job) if self.script else scripted_output(job)
                peaks = scripted_peaks(job.input_ids, ids, weights)
                proof = build_proof(drifted(peaks, self.drifts[name]))
                report.submissions.append(Submission.of(job.id, ids, proof, 0.1))
        self.coordinator.receive(name, replace(report, version=self.loaded.get(name)))

    def finished(self, *names):
        """Takes these groups, after any of their rollouts have been written again."""
        self.settle()
        self.take(*names)
        self.settle()
        return self.take(*names)

    def settle(self):
        """Works until nothing is left that the workers can do."""
        while [job for name in self.names for job in self.work(name)] or (
            self.coordinator.grading.waiting
        ):
            self.grade()


def served_rollouts(config):
    """Gives a run with one worker, whose trainer's server listens."""

    def serve(ready, stop):
        with RolloutRun(config) as run, serving_trainer(run.trainer, run.folder) as server:
            run.join("owner", capacity=16)
            ready(run)
            while not stop.is_set():
                server.serve()
                run.settle()
                time.sleep(0.002)

    return in_background(serve)
