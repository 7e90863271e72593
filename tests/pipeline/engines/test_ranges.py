import json
import subprocess
import sys
from importlib.util import find_spec

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.support.models import engine_spec, resolved
from tests.support.range_probe import THIRDS, run_steps, spec_of, token_steps
from tests.support.runs import ROOT
from tests.support.tiny_models import write_model
from tracemill.pipeline.engines.load import load_engine, load_layers
from tracemill.pipeline.models.layer_sizes import DIVISIBLE, layer_sizes
from tracemill.tasks.errors import InputError

CASES = [
    pytest.param(name, marks=() if name == "qwen3_moe" else pytest.mark.slow)
    for name in sorted(DIVISIBLE)
]


@pytest.mark.parametrize("architecture", CASES)
def test_ranges_in_a_row_give_the_whole_model_bit_for_bit(architecture, tmp_path):
    spec = spec_of(write_model(tmp_path, architecture, layers=4, shard="300KB"))
    whole, rows, weights = load_engine(spec), token_steps(), 0
    wanted = run_steps(whole._packed, rows)
    for layers in THIRDS:
        rows = run_steps(held := load_layers(spec, layers), rows)
        weights += held.model.num_parameters()
    assert torch.equal(torch.cat(rows), torch.cat(wanted))
    assert torch.equal(held.logits(rows[0]), whole.model.lm_head(wanted[0].clone()))
    assert weights == whole.model.num_parameters()


@pytest.mark.parametrize("layers", [range(5, 6), range(29, 30)])
def test_the_sizes_are_those_of_a_real_model_with_a_tied_head(layers):
    held = load_layers(engine_spec(), layers).model.num_parameters()
    assert resolved().layer_sizes.bytes_of(layers) == pytest.approx(2 * held, rel=0.001)


def test_a_range_never_runs_on_weights_that_were_made_up(tmp_path):
    file = write_model(tmp_path) / "model.safetensors"
    save_file({k: v for k, v in load_file(file).items() if "1.mlp.up" not in k}, file)
    load_layers(spec_of(tmp_path), range(1))
    with pytest.raises(InputError, match=r"lack model.layers.1.mlp.up_proj"):
        load_layers(spec_of(tmp_path), range(1, 2))


@pytest.mark.parametrize(
    ("changes", "divisible"),
    [
        ({"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}, True),
        ({"quantization_config": {"quant_method": "fp8"}}, False),
        ({"model_type": "granite"}, False),
        ({"text_config": {}}, False),
    ],
)
def test_only_a_known_model_in_16_bits_or_block_wise_fp8_is_divided(changes, divisible):
    config = {"model_type": "llama", "num_hidden_layers": 4, "hidden_size": 8} | changes
    sizes = layer_sizes(config, 10**6)
    assert sizes.is_fp8 if divisible else sizes is None


@pytest.mark.slow
@pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")
@pytest.mark.parametrize(
    ("runner", "architectures"),
    # vLLM's latent attention does not run this small on a CPU.
    [("old", sorted(DIVISIBLE - {"deepseek_v3"})), ("V2", ["llama"])],
)
def test_vllm_gives_the_rows_that_transformers_does(runner, architectures, tmp_path):
    folders = [write_model(tmp_path / a, a, layers=4, shard="300KB") for a in architectures]
    command = [sys.executable, "-m", "tests.support.range_probe", runner, *folders]
    probe = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    assert probe.returncode == 0, probe.stderr[-4000:]
    errors = dict(zip(architectures, json.loads(probe.stdout.splitlines()[-1]), strict=True))
    assert all(max(each) < 1e-3 for each in errors.values()), errors
