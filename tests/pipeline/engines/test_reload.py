"""A patch gives each engine the trainer's weights, bit for bit."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tests.support.reload_probe import probe, spec_of
from tests.support.runs import ROOT
from tests.support.tiny_models import write_model
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.weights.snapshot import BadWeights, Snapshot

AS_THE_TRAINERS = {"changed": True, "same_weights": True, "same_trace": True, "same_again": True}


@pytest.mark.parametrize(
    ("architecture", "dtype"), [("llama", "float32"), ("qwen3_moe", "bfloat16")]
)
def test_transformers_holds_the_trainers_weights(tmp_path, architecture, dtype):
    assert (
        probe(write_model(tmp_path / "m", architecture), "transformers", dtype) == AS_THE_TRAINERS
    )


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")
def test_vllm_holds_the_trainers_weights(tmp_path):
    command = [sys.executable, "-m", "tests.support.reload_probe", write_model(tmp_path / "m")]
    done = subprocess.run([*command, "vllm", "float32"], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == AS_THE_TRAINERS


def test_weights_of_another_model_are_refused(tmp_path):
    engine = load_engine(spec_of(write_model(tmp_path), "transformers", "float32"))
    own = engine.model.state_dict()
    name = "model.norm.weight"
    for other in ({k: v for k, v in own.items() if k != name}, own | {name: own[name][:5]}):
        with pytest.raises(BadWeights, match=f"another model, since it has no {name}"):
            engine.reload(Snapshot.of(other))
