"""A patch gives each engine the trainer's weights, bit for bit."""

import json
import subprocess
import sys
from importlib.util import find_spec

import pytest
from safetensors.torch import load_file, save_file

from tests.support.reload_probe import probe, spec_of
from tests.support.runs import ROOT
from tests.support.tiny_models import write_model
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.weights.snapshot import BadWeights, Snapshot

AS_THE_TRAINERS = {"changed": True, "same_weights": True, "same_trace": True, "same_again": True}


def with_tied_head(folder):
    config, weights = folder / "config.json", load_file(folder / "model.safetensors")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"tie_word_embeddings": True}))
    del weights["lm_head.weight"]
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    return folder


@pytest.mark.parametrize(
    ("architecture", "dtype"), [("llama", "float32"), ("qwen3_moe", "bfloat16")]
)
def test_transformers_holds_the_trainers_weights(tmp_path, architecture, dtype):
    assert (
        probe(write_model(tmp_path / "m", architecture), "transformers", dtype) == AS_THE_TRAINERS
    )


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("vllm"), reason="needs vLLM")
@pytest.mark.parametrize("tied", [False, True])
def test_vllm_holds_the_trainers_weights(tmp_path, tied):
    folder = with_tied_head(write_model(tmp_path)) if tied else write_model(tmp_path)
    command = [sys.executable, "-m", "tests.support.reload_probe", folder, "vllm", "float32"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == AS_THE_TRAINERS


def test_weights_of_another_model_are_refused(tmp_path):
    engine = load_engine(spec_of(write_model(tmp_path), "transformers", "float32"))
    own = engine.model.state_dict()
    name = "model.norm.weight"
    for other in ({k: v for k, v in own.items() if k != name}, own | {name: own[name][:5]}):
        with pytest.raises(BadWeights, match=f"another model, since it has no {name}"):
            engine.reload(Snapshot.of(other))
