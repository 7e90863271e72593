"""Runs the coordinator or a contributor, and notes each trace once it has been acknowledged.

Usage: python -m benchmarks.soak.witness NOTES driver|contributor LOADER.pickle ARGUMENTS...

A trace is noted by its mark, since a lost one would be generated again under the same trace_id.
"""

import json
import pickle
import runpy
import sys
from pathlib import Path

from benchmarks.soak.engine import mark_of


def _note(notes, **facts):
    with notes.open("a") as file:
        file.write(json.dumps(facts) + "\n")


def _watch_coordinator(notes):
    from tracemill.pipeline.coordinator.coordinator import Coordinator

    receive = Coordinator.receive

    def receive_and_note(self, name, report):
        worker = self.workers.by_name[name]
        sent = [(worker.leases.get(each.lease), each.ids.tolist()) for each in report.submissions]
        # Of a slot that two workers hold, only one copy is kept.
        sure = [(held, ids, not (held.twin or held.beaten)) for held, ids in sent if held]
        receive(self, name, report)
        for held, ids, kept in sure:
            slot = {"model": held.model.label, "slot": f"{held.slot.task}-{held.slot.sample}"}
            _note(notes, by="the coordinator", mark=mark_of(ids), kept=kept, **slot)

    Coordinator.receive = receive_and_note


def _watch_contributor(notes):
    from tracemill.pipeline.contributors.join.client import GatewayClient

    post = GatewayClient.post

    def post_and_note(self, route, message, answer):
        answered = post(self, route, message, answer)
        if route == "traces":
            for trace, outcome in zip(message.traces, answered.outcomes, strict=True):
                kept = outcome == "stored"
                _note(notes, by="the gateway", mark=mark_of(trace.output_ids), kept=kept)
        return answered

    GatewayClient.post = post_and_note


if __name__ == "__main__":
    notes, role = Path(sys.argv.pop(1)), sys.argv.pop(1)
    if "--memory-gb" in sys.argv:
        from benchmarks.soak.stages import stand_in

        stand_in(pickle.loads(Path(sys.argv[1]).read_bytes()))
    {"driver": _watch_coordinator, "contributor": _watch_contributor}[role](notes)
    runpy.run_module(f"tests.support.{role}", run_name="__main__")
