"""The quickstart, as users start it."""

import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import datasets
import pytest

from tests.support.endpoint import answer, scripted_endpoint
from tests.support.models import LARGE, SMALL
from tests.support.runs import ROOT, stored_rows, tracemill
from tracemill.pipeline.store.folder import open_folder
from tracemill.tasks.errors import InputError


def submit(cluster, *words):
    ray = Path(sys.executable).with_name("ray")
    command = [ray, "job", "submit", "--working-dir", ".", "--", "python", "-m", "tracemill"]
    return subprocess.run(
        [*command, *words], cwd=ROOT, env=cluster, capture_output=True, text=True, timeout=900
    )


def test_the_quickstart_starts_its_own_ray_and_yields_right_and_wrong_traces(tmp_path):
    words = ["run", "quickstart", "--out", "my run", "--limit", "16"]
    words += ["--set", "sampling.max_tokens=24", "--set", "goal.attempts=2"]
    words += ["--set", "models.0.engine=transformers", "--set", "models.1.engine=transformers"]
    # Where strace is at hand, it shows every address that any process of the run touches.
    log = tmp_path / "network.log"
    watch = ["strace", "-f", "--seccomp-bpf", "-e", "trace=connect,bind", "-o", log]
    if not shutil.which("strace") or subprocess.run([*watch, "true"]).returncode:
        watch = []
    command = [*watch, sys.executable, "-m", "tracemill", *words]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, result.stderr

    rows = stored_rows(tmp_path / "my run")
    assert {"correct", "incorrect"} <= {row["status"] for row in rows}
    assert {row["audit"] for row in rows} == {"passed"}
    lines = result.stdout.strip().splitlines()
    correct = sum(row["status"] == "correct" for row in rows)
    assert lines[0].split() == ["model", "generated", "audited", "rejected", "correct", "tokens/s"]
    assert [line.split()[0] for line in lines[1:4]] == [SMALL, LARGE, "all"]
    assert {row["model"] for row in rows} == {SMALL, LARGE}
    assert list(map(int, lines[3].split()[1:5])) == [len(rows), len(rows), 0, correct]
    assert str(tmp_path / "my run" / "traces") in result.stdout
    assert " traces, " in result.stderr
    if watch:
        calls = [line for line in log.read_text().splitlines() if "AF_INET" in line]
        assert calls
        assert [call for call in calls if '127.0.0.1"' not in call and '"::1"' not in call] == []

    suggested = lines[lines.index("Next, read the traces:") + 1]
    assert "correct" in subprocess.check_output(shlex.split(suggested), cwd=tmp_path, text=True)
    _, _, _, *release = shlex.split(lines[lines.index("Or make a data set:") + 1])
    assert tracemill(*release, cwd=tmp_path).returncode == 0
    again = tracemill(*words, cwd=tmp_path)
    assert again.stdout == result.stdout
    assert "Starting a local Ray" not in again.stderr


@pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")
@pytest.mark.parametrize("again", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_ray_job_submit_runs_vllm_and_a_second_submission_extends_the_run(tmp_path, cluster, again):
    words = ["run", "configs/quickstart.yaml", "--out", str(tmp_path / "run")]
    words += ["--set", "sampling.max_tokens=16", "--set", f"models=[{{name: {SMALL}}}]"]
    words += ["--set", "goal=null", "--set", "samples=2"]
    first = submit(cluster, *words, "--limit", "2")
    assert first.returncode == 0, first.stdout
    before = stored_rows(tmp_path / "run")
    assert [(row["engine"].split()[0], row["audit"]) for row in before] == [("vllm", "passed")] * 4
    if not again:
        return

    second = submit(cluster, *words, "--limit", "3", "--set", "models.0.engine=transformers")
    assert second.returncode == 0, second.stdout
    traces = datasets.load_dataset(
        str(tmp_path / "run" / "traces"), split="train", cache_dir=str(tmp_path / "cache")
    )
    assert traces.to_list()[:4] == before
    assert list(traces["audit"]) == ["passed"] * 6


def test_a_run_folder_in_rays_copy_of_the_working_directory_is_refused(tmp_path):
    out = tmp_path / "runtime_resources/working_dir_files/_ray_pkg_0/runs/mine"
    with pytest.raises(InputError, match="Give --out an absolute path"), open_folder(str(out)):
        pass


@pytest.mark.slow
def test_a_submitted_job_with_a_relative_run_folder_is_refused(cluster):
    result = submit(cluster, "run", "configs/quickstart.yaml", "--out", "runs/mine")
    assert result.returncode != 0
    assert "Give --out an absolute path" in result.stdout


def test_the_python_api_runs_twice_and_leaves_the_environment_as_it_was(tmp_path):
    program = """
import os, sys, ray, tracemill
home = os.environ["HOME"]
model = {"name": "teacher", "endpoint": {"url": sys.argv[1]}}
overrides = {"tasks.limit": 1, "sampling.max_tokens": 4, "models": [model], "goal": None}
for samples in (1, 2):
    summary = tracemill.run("quickstart", out="run", overrides=overrides | {"samples": samples})
assert os.environ["HOME"] == home and not ray.is_initialized()
print(summary.generated, summary.unproven, summary.traces.name)
"""
    with scripted_endpoint(lambda _: answer(r"\boxed{1}")) as server:
        command = [sys.executable, "-c", program, server.url]
        output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=600)
    assert output == "2 2 traces\n"
