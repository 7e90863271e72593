import copy
import json
import os
import shutil
import subprocess
import sys

import pytest

from tests.support.harness import Harness
from tests.support.models import SMALL, resolved
from tests.support.runs import small_config, stored_rows
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.commands.calibrate import calibrate
from tracemill.pipeline.config.models import ModelSettings
from tracemill.pipeline.contributors.gateway.service import offerable
from tracemill.pipeline.models.model import model_label
from tracemill.pipeline.models.resolve import resolve_model
from tracemill.pipeline.workers.protocol import Report, Submission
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
    with Harness(config) as harness:
        harness.join("a")
        for lease, text in zip(harness.coordinator.jobs_for("a"), texts, strict=True):
            ids = [*harness.models[0].tokenizer.encode(text), 7]
            harness.coordinator.receive(
                "a", Report(submissions=[Submission.of(lease.id, ids, None, 1)])
            )
        harness.finish()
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
    with Harness(config) as harness:
        harness.finish()
    (checkpoint / "model.safetensors").write_bytes(b"trained")
    for resume in (Harness, calibrate):
        with pytest.raises(InputError, match=r"thinker has changed: .* not sha256:.* --out"):
            resume(config)
    (checkpoint / "model.safetensors").write_bytes(b"weights")
    (checkpoint / "optimizer.pt").write_bytes(b"state")
    moved = checkpoint.rename(tmp_path / "thinker")
    with pytest.raises(InputError, match="thinker does not exist"):
        Harness(config)
    with Harness(small_config(tmp_path, models__0__name=str(moved))) as resumed:
        assert resumed.key == harness.key and not resumed.coordinator.work.unfinished(harness.key)


def test_a_hash_as_the_revision_pins_a_folder(tmp_path, checkpoint):
    revision = resolve(tmp_path, name=str(checkpoint)).revision
    assert resolve(tmp_path, name=str(checkpoint), revision=revision).revision == revision
    with pytest.raises(InputError, match="has changed"):
        resolve(tmp_path, name=str(checkpoint), revision="sha256:" + "0" * 64)
    with pytest.raises(InputError, match="runs/thinker does not exist"):
        resolve(tmp_path, name="runs/thinker", revision=revision)


def test_a_trainers_folder_points_to_the_checkpoint_in_it(tmp_path, checkpoint, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"no config\.json.* such as private/thinker"):
        resolve(tmp_path, name="private")


def test_contributors_are_offered_no_folder(tmp_path, checkpoint):
    config, local = small_config(tmp_path, gateway={}), resolve(tmp_path, name=str(checkpoint))
    assert offerable(config, [local, resolved()]) == [resolved()]
    with pytest.raises(InputError, match="contributors cannot run an endpoint or a local folder"):
        offerable(config, [local])


def test_an_audit_says_which_folder_it_needs(tmp_path, checkpoint, capsys):
    config = small_config(tmp_path, models__0__name=str(checkpoint))
    with Harness(config) as harness:
        harness.finish()
    (checkpoint / "model.safetensors").write_bytes(b"trained")
    moved = checkpoint.rename(tmp_path / "other")
    alone = shutil.copy(next(harness.folder.traces.iterdir()), tmp_path)
    for words, message in [
        ([config.out], f"is not in {checkpoint}. Give --model"),
        ([alone], "thinker is not a Hub model. Give --model"),
        ([alone, "--model", str(moved)], "holds other weights than thinker had"),
    ]:
        assert main(["audit", *words]) == 2
        said = capsys.readouterr().err
        assert message in said and harness.models[0].revision in said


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
from tracemill.pipeline.config.load import load_config
from tracemill.pipeline.config.run import ModelSettings
from tracemill.pipeline.models.model import model_label
from tracemill.pipeline.models.resolve import resolve_model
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
