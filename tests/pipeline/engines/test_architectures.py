"""Tiny random models of today's architectures on real vLLM, each in a process of its own."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.families import ON_VLLM
from tests.support.runs import ROOT
from tests.support.tiny_models import write_model

pytestmark = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")

# It has both a multimodal wrapper and a sliding window.
IN_CI = {"gemma4"}
ONLY_ON_VLLM = {"gpt_oss", "qwen3_5"}
CASES = [
    pytest.param(*case, marks=() if case[0] in IN_CI else pytest.mark.slow)
    for case in (*ON_VLLM.values(), ("gemma3", "float32"))
]


@pytest.mark.parametrize(("architecture", "dtype"), CASES)
def test_it_passes_its_trial_and_an_audit(architecture, dtype, tmp_path):
    folder = write_model(tmp_path / "model", architecture)
    vision = [ROOT / "tests/support/vision", Path(sys.prefix, "vision")]
    probe = subprocess.run(
        [sys.executable, "-m", "tests.support.architecture_probe", folder, dtype],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, vision))},
        cwd=ROOT,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert probe.returncode == 0, probe.stderr[-4000:]
    found = json.loads(probe.stdout.splitlines()[-1])
    assert found["vllm"]["passed"] and not found["another seed"]["passed"]
    assert dtype != "float32" or found["vllm"]["trace_mantissa"] < 0.5
    if architecture in ONLY_ON_VLLM:
        assert "Set engine: vllm" in found["transformers"]
    else:
        assert found["transformers"]["passed"] and found["transformers"]["trace_mantissa"] < 0.5
