"""Small runs, and the rows that they leave."""

import json
import subprocess
import sys
from pathlib import Path

import pyarrow.parquet as pq

from tests.support.models import SMALL
from tracemill.pipeline.config.load import load_config

ROOT = Path(__file__).resolve().parents[2]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_tasks(path, count):
    rows = [{"id": f"t{n}", "question": f"What is {n} / {n}?", "answer": "1"} for n in range(count)]
    return write_rows(path, rows)


def small_config(folder, tasks=4, **overrides):
    """In the keys of `overrides`, two underscores stand for a dot."""
    values = {
        "out": str(folder / "run"),
        "tasks": {"source": str(write_tasks(folder / "tasks.jsonl", tasks))},
        "models": [{"name": SMALL, "engine": "transformers"}],
        "samples": 2,
        "sampling": {"max_tokens": 40},
        "audit": {"calibration_traces": 8},
    }
    return load_config(values, {key.replace("__", "."): value for key, value in overrides.items()})


def stored_rows(run, place="traces"):
    parts = sorted((Path(run) / place).glob("*"))
    return [row for part in parts for row in pq.read_table(part).to_pylist()]


def slots_of(rows):
    return sorted((row["problem_id"], row["sample"]) for row in rows)


def all_slots(tasks, samples=2):
    return sorted((f"t{task}", sample) for task in range(tasks) for sample in range(samples))


def tracemill(*words, **options):
    command = [sys.executable, "-m", "tracemill", *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, **{"timeout": 600} | options)
