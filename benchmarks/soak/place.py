"""The soak's folder: the tasks and the config that go in, and where everything else is kept."""

import json
import math
import random
import socket
from contextlib import suppress
from importlib.util import find_spec

import pyarrow.parquet as pq
import yaml

from benchmarks.soak import script
from benchmarks.soak.checks import Ending
from benchmarks.soak.edits import TaskEdits
from benchmarks.soak.record import Record
from tests.support.models import LARGE, SMALL
from tracemill.tasks.errors import InputError
from tracemill.verifiers.code.languages import LANGUAGES, find_tool

TRACES_A_SECOND = 5
_MODELS, _SAMPLES = [SMALL, LARGE], 2
_COLUMNS = [
    *("trace_id", "problem_id", "model", "sample", "seed", "response", "finish_reason"),
    *("messages", "worker", "segments", "audit", "audit_reason", "status", "reason", "stages"),
]


def missing_kinds():
    """Those that this machine lacks a tool for."""
    missing = [] if find_spec("reasoning_gym") else ["gym"]
    for name, language in LANGUAGES.items():
        try:
            if language.tool:
                find_tool(language)
        except InputError:
            missing.append(name)
    return missing


def lasting_port():
    """Below those that Linux hands out, so that Ray cannot take it while the run is down."""
    while True:
        port = random.randrange(20_000, 30_000)
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port


class Place:
    def __init__(self, folder):
        self.folder, self.run, self.release = folder, folder / "run", folder / "release"
        self.config, self.notes = folder / "config.yaml", folder / "acknowledged.jsonl"
        self.logs, self.gates, self.scratch = folder / "logs", folder / "gates", folder / "tmp"
        for each in (self.logs, self.gates, self.scratch):
            each.mkdir(parents=True)
        self.notes.touch()

    def write_run(self, seconds, seed, judge_url, port):
        missing = missing_kinds()
        kinds = [kind for kind in script.KINDS if kind not in missing]
        count = max(len(kinds), math.ceil(seconds * TRACES_A_SECOND / len(_MODELS) / _SAMPLES))
        problems = [f"{kinds[n % len(kinds)]}-{n + 1}" for n in range(count)]
        source = self.folder / "tasks.jsonl"
        self.edits = TaskEdits(source, problems, seed, seconds)
        (self.folder / "checks.py").write_text(script.USERS_CODE)
        config = {
            "out": str(self.run),
            "seed": seed,
            "tasks": {"source": str(source)},
            "models": [{"name": name, "workers": {"batch_size": 4}} for name in _MODELS],
            "samples": _SAMPLES,
            "sampling": {"max_tokens": 1024},
            "audit": {"rate": 0.25, "calibration_traces": 8},
            "verify": {
                "workers": 2,
                "max_workers": 2,
                "custom": {script.CUSTOM: "checks.py:check"},
                "environments": {script.PLAYED: "checks.py:Count"},
                "judge": {"model": "judge", "endpoint": {"url": judge_url}},
            },
            "tools": {"custom": {"echo": "checks.py:echo"}},
            "gateway": {"port": port, "entry": "open"},
            "store": {"flush_seconds": 10},
        }
        self.config.write_text(yaml.safe_dump(config))
        return Record(problems, _MODELS, _SAMPLES)

    def read_ending(self, summaries):
        traces, rejected = (
            [
                row
                for part in sorted((self.run / name).iterdir())
                for row in pq.read_table(part, columns=_COLUMNS).to_pylist()
            ]
            for name in ("traces", "rejected")
        )
        problems = pq.read_table(self.run / "tasks.parquet")["problem_id"].to_pylist()
        removals = self.run / "removed.jsonl"
        lines = removals.read_text().splitlines() if removals.exists() else []
        removed = [json.loads(line)["worker"] for line in lines]
        return Ending(problems, traces, rejected, removed, summaries)

    def left_over(self):
        # torch makes the first as it is imported, and Ray's dashboard the second.
        found = [*self.scratch.iterdir(), *self.run.glob(".scratch/*")]
        return [each for each in found if not each.name.startswith(("torchinductor_", "pymp-"))]
