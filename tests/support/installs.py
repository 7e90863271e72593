"""Installs tracemill as a user would, from a copy of the checkout."""

import os
import shutil
import subprocess
import sys

from tests.support.runs import ROOT

SOURCES = ["tasks", "verifiers", "pipeline", "configs"]
TORCH = "torch==2.13.0"


def call(*command, env=os.environ, **options):
    # With the checkout on its path, pip would take tracemill as installed already.
    options["env"] = {name: value for name, value in env.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, capture_output=True, text=True, timeout=3000, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def copy_checkout(folder):
    for name in (*SOURCES, "tracemill", "tracemill_env"):
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    return folder


def environment_with(folder, *packages):
    call(sys.executable, "-m", "venv", folder)
    call(folder / "bin/pip", "install", "--no-compile", *packages)
    return folder / "bin"
