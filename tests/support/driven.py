"""Runs `tests.support.driver` in a process of its own."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.runs import ROOT


def saved(config):
    path = Path(config.out).with_name("config.yaml")
    path.write_text(yaml.safe_dump(config.model_dump(mode="json")))
    return path


def start(config, loader, cluster):
    given = Path(config.out).with_name("loader.pickle")
    given.write_bytes(pickle.dumps(loader))
    command = [sys.executable, "-m", "tests.support.driver", given, "run", saved(config), "--json"]
    return subprocess.Popen(
        command, cwd=ROOT, env=cluster, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


def run(config, loader, cluster, status=0):
    with start(config, loader, cluster) as process:
        try:
            output, messages = process.communicate(timeout=600)
        finally:
            process.kill()
    assert process.returncode == status, messages
    assert "Traceback" not in messages
    return (json.loads(output.splitlines()[-1]) if status == 0 else None), messages
