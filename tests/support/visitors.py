"""Scripted contributors at a real service, with or without the gateway's process between them."""

import base64
import threading
import time
from contextlib import closing

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.background import in_background
from tests.support.doubles import drifted, scripted_output, scripted_peaks
from tests.support.endpoint import unused_port
from tests.support.harness import Harness
from tests.support.runs import small_config
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.gateway.process import Gateway, listening
from tracemill.pipeline.contributors.gateway.service import GatewayService
from tracemill.pipeline.contributors.signing import public_key
from tracemill.pipeline.proofs.requests import Generate
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.store.parts.file import amend_parts
from tracemill.pipeline.workers.protocol import AuditJob


def pool_config(folder, tasks=10, gateway=(), **more):
    settings = {"entry": "open", "port": unused_port(), **dict(gateway)}
    return small_config(folder, tasks, gateway=settings, **more)


class Pool(Harness):
    """The owner's one worker has room for audits only, until `finish`."""

    def __init__(self, config, **options):
        super().__init__(config, **options)
        self.join("owner", capacity=64)
        self.service = GatewayService(config, self.coordinator, lambda: self.now)

    def audit(self):
        coordinator, owner = self.coordinator, self.coordinator.workers.by_name["owner"]
        while jobs := coordinator.audits[self.key].jobs_for(owner, coordinator._job_ids):
            assert all(isinstance(job, AuditJob) for job in jobs)
            self.answer("owner", jobs)
        while coordinator.grading.waiting or (coordinator.turns and coordinator.turns.waiting):
            self.grade()
        self.service.tick()

    def finish(self):
        summary = super().finish()
        while self.service.has_last_audits():
            summary = super().finish()
        amend_parts(self.folder, self.ledger)
        return summary


def written(lease, weights=0, drift=0, digits=None):
    request = Generate(lease.id, lease.input_ids, Sampling(max_tokens=lease.max_tokens), lease.seed)
    ids = scripted_output(request, digits)
    proof = build_proof(drifted(scripted_peaks(lease.input_ids, ids, weights), drift))
    return messages.TraceIn(lease=lease.id, output_ids=ids, proof=base64.b64encode(proof).decode())


def asking(model, capacity=4, held=(), **changes):
    setup = {"engine": "scripted", "dtype": "float32", "accelerator": "CPU", "steps": 0} | changes
    return messages.Asking(model=model, capacity=capacity, held=list(held), **setup)


class Visitor:
    def __init__(self, pool, name, address="127.0.0.1", invitation=None):
        self.pool, self.address = pool, address
        self.key = public_key(Ed25519PrivateKey.generate())
        self.worker = self.send(messages.Joining(name=name, invitation=invitation)).worker

    def send(self, request):
        return self.pool.service.answer(self.key, self.address, request)

    def lease(self, capacity=4, **more):
        return self.send(asking(self.pool.key, capacity, **more)).leases

    def submit(self, leases, **how):
        traces = [written(lease, digits=self.pool.digits, **how) for lease in leases]
        return self.send(messages.Submitting(traces=traces)).outcomes if traces else []

    def work(self, traces, **how):
        """One at a time, each followed by any audit that is due."""
        for _ in range(traces):
            assert self.submit(self.lease(1), **how) == ["stored"]
            self.pool.audit()


def served(config, **options):
    """Gives a pool whose gateway listens, and that audits by itself. It ends at `pool.done`."""

    def serve(ready, stop):
        with (
            Pool(config, **options) as pool,
            listening(config.gateway) as listener,
            closing(Gateway(pool.service, listener)) as gateway,
        ):
            pool.done = threading.Event()
            ready(pool)
            while not stop.is_set():
                gateway.serve()
                pool.audit()
                if pool.coordinator.done and not pool.done.is_set():
                    pool.finish()
                    pool.service.close()
                    pool.done.set()
                time.sleep(0.005)
            pool.registry.save()
            pool.parts.flush()

    return in_background(serve)


def url_of(config):
    return f"{config.gateway.scheme}://127.0.0.1:{config.gateway.port}"
