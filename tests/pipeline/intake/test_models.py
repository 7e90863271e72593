import copy
import json
import os
import subprocess
import sys

import pytest

from tests.support.bench import Bench
from tests.support.models import SMALL, resolved
from tests.support.runs import small_config, stored_rows
from tracemill.pipeline.config import ModelSettings
from tracemill.pipeline.intake.models import model_label, resolve_model
from tracemill.pipeline.scheduling.protocol import Report, Submission
from tracemill.tasks.errors import InputError

THINKING = (
    "{% for m in messages %}{{ m.content }}{% endfor %}<think>\n"
    "{% if enable_thinking is false %}</think>{% endif %}"
)


@pytest.fixture
def checkpoint(tmp_path):
    folder, tokenizer = tmp_path / "private" / "thinker", copy.deepcopy(resolved().tokenizer)
    tokenizer.add_special_tokens({"additional_special_tokens": ["<think>", "</think>"]})
    tokenizer.chat_template = THINKING
    tokenizer.save_pretrained(folder)
    (folder / "config.json").write_text(json.dumps({"model_type": "llama", "eos_token_id": 2}))
    (folder / "generation_config.json").write_text(json.dumps({"eos_token_id": [2, 7]}))
    (folder / "model.safetensors").write_bytes(b"weights")
    return folder


def resolve(tmp_path, **settings):
    config = small_config(tmp_path, models=[settings])
    return resolve_model(config, config.models[0])


def test_think_text_is_kept_and_unclosed_reasoning_has_no_answer(tmp_path, checkpoint):
    config = small_config(tmp_path, 1, models__0__name=str(checkpoint), audit__proofs=False)
    texts = ["Is it \\boxed{2}? No.</think>\\boxed{1}", "So \\boxed{1}"]
    with Bench(config) as bench:
        bench.join("a")
        for lease, text in zip(bench.coordinator.jobs_for("a"), texts, strict=True):
            ids = [*bench.models[0].tokenizer.encode(text), 7]
            bench.coordinator.receive("a", Report(submissions=[Submission(lease.id, ids, None, 1)]))
        bench.finish()
    rows = stored_rows(config.out)
    assert [(row["response"], row["status"], row["reasoning_open"]) for row in rows] == [
        (texts[0], "correct", True),
        (texts[1], "no_answer", True),
    ]
    assert rows[0]["model"] == "thinker"
    assert "private" not in repr(rows)


def test_template_arguments_reach_the_template_and_the_models_key(tmp_path, checkpoint):
    plain = resolve(tmp_path, name=str(checkpoint), template_args={"enable_thinking": False})
    assert not plain.prompt("Hello").reasoning_open
    assert plain.key != resolve(tmp_path, name=str(checkpoint)).key


def test_changed_weights_in_a_folder_contradict_the_run(tmp_path, checkpoint):
    config = small_config(tmp_path, models__0__name=str(checkpoint))
    with Bench(config) as bench:
        bench.finish()
    (checkpoint / "model.safetensors").write_bytes(b"trained")
    with pytest.raises(InputError, match='revision of thinker is "sha256:'):
        Bench(config)


@pytest.mark.parametrize(
    ("removed", "message"),
    [
        ("chat_template.jinja", "no chat template"),
        ("model.safetensors", "no .safetensors weights"),
        ("config.json", "no config.json"),
    ],
)
def test_an_unusable_folder_is_refused_with_its_cause(tmp_path, checkpoint, removed, message):
    (checkpoint / removed).unlink()
    with pytest.raises(InputError, match=message):
        resolve(tmp_path, name=str(checkpoint))


def test_a_model_that_cannot_be_fetched_is_named(tmp_path):
    with pytest.raises(InputError, match=r'"nobody/nothing" at revision "main" could not be'):
        resolve(tmp_path, name="nobody/nothing")


def test_prompts_are_those_of_transformers_and_need_no_torch(tmp_path):
    program = f"""
import json, sys
from tracemill.pipeline.config_file import load_config
from tracemill.pipeline.config import ModelSettings
from tracemill.pipeline.intake.models import model_label, resolve_model
config = load_config({{"tasks": {{"source": "-"}}, "models": [{{"name": "{SMALL}"}}]}})
prompt = resolve_model(config, config.models[0]).prompt("Is 2² < 5?")
print(json.dumps([prompt.input_ids, "torch" in sys.modules]))
"""
    message = [{"role": "user", "content": "Is 2² < 5?"}]
    expected = resolved().tokenizer.apply_chat_template(message, add_generation_prompt=True)
    for _ in ("cold", "cached"):
        environment = os.environ | {"HF_ASSETS_CACHE": str(tmp_path)}
        output = subprocess.check_output([sys.executable, "-c", program], env=environment)
        assert json.loads(output) == [expected["input_ids"], False]


@pytest.mark.parametrize(
    ("name", "label"),
    [
        *((path, "m") for path in ("/x/m", "./x/m/", "../x/m", "~/x/m", "C:\\x\\m")),
        *((name, name) for name in ("owner/m", "m:7b")),
    ],
)
def test_the_path_of_an_endpoints_model_is_not_published(name, label):
    assert model_label(ModelSettings(name=name, endpoint={"url": "http://127.0.0.1:1/v1"})) == label
