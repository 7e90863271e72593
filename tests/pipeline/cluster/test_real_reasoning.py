"""A real reasoning model, from `ray job submit` to `datasets`. It takes an hour and 16 GB."""

import json
import os
import subprocess
from importlib.util import find_spec

import datasets
import pytest

from tests.support.runs import ROOT, write_rows

TASKS = [
    ("A crate holds 12 pears. How many pears do 7 crates hold?", "84"),
    ("A rope of 45 m is cut into 9 equal pieces. How many metres is one piece?", "5"),
]


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")
@pytest.mark.skipif(not os.environ.get("TRACEMILL_LARGE"), reason="set TRACEMILL_LARGE=1 to run it")
def test_smollm3_reasons_on_vllm_and_its_traces_are_released(tmp_path, cluster):
    rows = [{"question": question, "answer": answer} for question, answer in TASKS]
    config = {
        "out": str(tmp_path / "run"),
        "tasks": {"source": str(write_rows(tmp_path / "tasks.jsonl", rows))},
        "models": [{"name": "HuggingFaceTB/SmolLM3-3B", "engine": "vllm"}],
        "sampling": {"max_tokens": 2048},
        "audit": {"calibration_traces": 4, "calibration_tokens": 32},
        "release": {},
    }
    (tmp_path / "run.yaml").write_text(json.dumps(config))
    command = ["ray", "job", "submit", "--working-dir", ".", "--", "python", "-m", "tracemill"]
    subprocess.run([*command, "run", tmp_path / "run.yaml"], cwd=ROOT, env=cluster, check=True)

    def load(subset):
        folder = str(tmp_path / "run/release")
        return datasets.load_dataset(folder, subset, split="train", cache_dir=tmp_path / "cache")

    assert list(load("traces")["audit"]) == ["passed"] * len(TASKS)
    for row in load("sft"):
        reasoning, _, answer = row["messages"][-1]["content"].partition("</think>")
        assert reasoning.startswith("<think>") and len(reasoning) > 100 and "boxed" in answer
