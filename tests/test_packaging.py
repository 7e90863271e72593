"""tracemill as it is installed elsewhere. The slow tests fetch dependencies through pip."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.support.cluster import ray_cluster
from tests.support.installs import SOURCES, TORCH, call, copy_checkout, environment_with
from tests.support.runs import ROOT, stored_rows


@pytest.fixture
def checkout(tmp_path):
    return copy_checkout(tmp_path / "checkout")


def build_command(checkout):
    return sys.executable, "-m", "build", "--wheel", "--no-isolation", checkout


def build_wheel(checkout):
    call(*build_command(checkout))
    return next((checkout / "dist").glob("*.whl"))


def test_the_wheel_holds_every_source_file_and_nothing_outside_tracemill(checkout):
    wanted = {
        f"tracemill/{path.relative_to(checkout)}"
        for name in SOURCES
        for path in (checkout / name).rglob("*")
        if path.is_file()
    }
    names = set(zipfile.ZipFile(build_wheel(checkout)).namelist())
    assert wanted | {"tracemill/py.typed", "tracemill_env/taskset.py"} <= names
    assert all(name.startswith("tracemill") for name in names)


def test_a_clone_without_symlinks_does_not_build(checkout):
    (checkout / "tracemill/tasks").unlink()
    (checkout / "tracemill/tasks").write_text("../tasks")
    result = subprocess.run(build_command(checkout), capture_output=True, text=True)
    assert result.returncode != 0
    assert "core.symlinks=true" in result.stdout + result.stderr


@pytest.mark.slow
@pytest.mark.parametrize("way", ["wheel", "git"])
def test_an_install_runs_the_quickstart_outside_the_checkout(checkout, tmp_path, way):
    package = build_wheel(checkout) if way == "wheel" else f"git+file://{ROOT}"
    programs = environment_with(tmp_path / "venv", TORCH, package)
    shutil.rmtree(checkout)
    command = [programs / "tracemill", "run", "quickstart", "--out", "run", "--json"]
    summary = json.loads(call(*command, cwd=tmp_path))
    assert 0 < summary["correct"] < summary["audited"] == len(stored_rows(tmp_path / "run"))
    assert "error" not in summary["statuses"]


@pytest.mark.slow
def test_the_runtime_env_installs_tracemill_on_a_node_without_it(checkout, tmp_path):
    programs = environment_with(tmp_path / "venv", TORCH, "ray[default]")
    with ray_cluster(programs / "python", PYTHONPATH="") as reach:
        command = [programs / "ray", "job", "submit", "--runtime-env"]
        command += ["configs/ray/runtime-env.yaml", "--", "python", "-m", "tracemill", "run"]
        command += ["configs/quickstart.yaml", "--out", tmp_path / "run"]
        call(*command, cwd=checkout, env=os.environ | reach)
    rows = stored_rows(tmp_path / "run")
    assert {row["audit"] for row in rows} == {"passed"}
    assert {"correct", "incorrect"} <= {row["status"] for row in rows}
