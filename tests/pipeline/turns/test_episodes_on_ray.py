"""Episodes on Ray: actors that die or hang, OpenEnv's own examples, and a model trained for tools.

TRACEMILL_OPENENV names a copy of OpenEnv's repository, and TRACEMILL_OPENENV_PYTHON a Python that
has tracemill with its `openenv` extra.
"""

import json
import math
import os
import re
import socket
import subprocess
import time
from collections import Counter
from contextlib import contextmanager, suppress
from itertools import compress
from urllib.request import urlopen

import pytest
import yaml

from tests.support import driven
from tests.support.endpoint import answer, scripted_endpoint
from tests.support.episodes import call, calls_made, game_config, said, shop_config
from tests.support.manual import write_example
from tests.support.runs import small_config, stored_rows, tracemill, write_rows

pytestmark = pytest.mark.slow


def served(server):
    return [{"name": "m", "endpoint": {"url": server.url}}]


def until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_call_that_kills_or_blocks_its_actor_costs_only_its_own_trace(tmp_path, cluster):
    def script(request):
        asked, *turns = request.body["messages"]
        item = {"0": "deadly", "1": "blocking"}.get(re.search(r"shop (\d)", asked["content"])[1])
        return answer("\\boxed{6}" if turns else call("price", item=item or "tea", count=2))

    with scripted_endpoint(script) as server:
        config = shop_config(tmp_path, tasks=6, models=served(server), tools__seconds=2)
        driven.run(config, None, cluster, status=1)  # over a tenth are errors
    statuses = {row["problem_id"]: row["status"] for row in stored_rows(config.out)}
    assert statuses == {f"t{n}": "error" if n < 2 else "correct" for n in range(6)}


def test_actors_grow_with_their_backlog_and_keep_their_episodes(tmp_path, cluster):
    settings = {"tools__concurrency": 1, "tools__max_workers": 3}
    with scripted_endpoint(lambda _: answer("Add 1")) as server:
        config = game_config(tmp_path, [3], models=served(server), samples=40, **settings)
        game = tmp_path / "game.py"
        noted = 'print(__import__("time").sleep(0.3), __import__("os").getpid(), file'
        game.write_text(game.read_text().replace("print(turn.text, file", noted))
        summary, _ = driven.run(config, None, cluster)
    steps = Counter(calls_made(tmp_path))
    assert (summary["correct"], steps.total(), len(steps) > 1) == (40, 120, True)


@pytest.fixture
def openenv():
    """Returns the Python with the extra, and what serves an example on a port."""
    copy, python = map(os.environ.get, ("TRACEMILL_OPENENV", "TRACEMILL_OPENENV_PYTHON"))
    if not (copy and python):
        pytest.skip("TRACEMILL_OPENENV and TRACEMILL_OPENENV_PYTHON are not set")
    with socket.create_server(("127.0.0.1", 0)) as free:
        url, port = f"http://127.0.0.1:{free.getsockname()[1]}", str(free.getsockname()[1])

    def answers():
        with suppress(OSError), urlopen(f"{url}/health"):
            return True

    @contextmanager
    def serving(example):
        command = [python, "-m", "uvicorn", f"{example}.server.app:app", "--port", port]
        env = os.environ | {"GRADIO_ANALYTICS_ENABLED": "False", "HF_HUB_DISABLE_TELEMETRY": "1"}
        with subprocess.Popen(
            [*command, "--log-level", "error"], cwd=f"{copy}/envs", env=env
        ) as it:
            try:
                until(answers)
                yield
            finally:
                it.kill()

    return python, url, serving


def openenv_config(folder, server, python, url, **settings):
    rows = write_rows(folder / "rows.jsonl", [{"prompt": "Play.", "task_type": "game"}])
    own = {"tasks__source": str(rows), "sampling__max_tokens": 2000, "tools__interpreter": python}
    return small_config(
        folder, models=served(server), verify__environments={"game": url}, **own | settings
    )


def test_episodes_survive_a_kill_of_the_server_and_of_the_coordinator(tmp_path, cluster, openenv):
    """The example has room for one episode. The model walks by what it is told."""
    python, url, serving = openenv

    def walk(request):
        last = request.body["messages"][-1]["content"]
        place = json.loads(last[last.index("{") :])
        move = (
            "DOWN" if place["x"] < 4 and (place["y"] == 4 or request.body["seed"] % 2) else "RIGHT"
        )
        return answer(call("step", action=move), after=0.2)

    def in_mid_episode(after):
        return lambda: any(len(each.body["messages"]) == 7 for each in server.requests[after:])

    with scripted_endpoint(walk) as server:
        config = openenv_config(tmp_path, server, python, url, samples=6, tools__max_turns=12)
        with serving("grid_world_env"):
            run = driven.start(config, None, cluster)
            until(in_mid_episode(0))
        with run, serving("grid_world_env"):
            until(in_mid_episode(len(server.requests)))
            run.kill()
            summary, _ = driven.run(config, None, cluster)
    rows = stored_rows(config.out)
    assert (summary["correct"], summary["generated"], summary["rejected"]) == (6, 6, 0)
    assert sorted(row["sample"] for row in rows) == list(range(6))
    for row in rows:
        moves = [json.loads(each["code"])["action"] for each in row["tool_calls"]]
        told = [json.loads(text) for role, text in said(row) if role == "tool"]
        walked = [(moves[:n].count("DOWN"), moves[:n].count("RIGHT")) for n in range(1, 9)]
        assert [*((each["x"], each["y"]) for each in told), (4, 4)] == walked
    (tool,) = server.requests[0].body["tools"]
    assert "DOWN" in tool["function"]["parameters"]["properties"]["action"]["enum"]


@pytest.mark.parametrize(
    ("example", "turns", "results", "status"),
    [
        (
            "echo_env",
            [call("echo_message", message="Hello"), call("echo_message"), "Bye."],
            ["Hello", "Error: "],
            "no_answer",
        ),
        (
            "connect4_env",
            [call("step", column="left"), call("step", column=9)],
            ["Error: bad arguments"],
            "incorrect",
        ),
    ],
)
def test_other_examples_play(tmp_path, cluster, openenv, example, turns, results, status):
    python, url, serving = openenv

    def script(request):
        return answer(turns[len(request.body["messages"]) // 2])

    with scripted_endpoint(script) as server, serving(example):
        driven.run(
            config := openenv_config(tmp_path, server, python, url, samples=1), None, cluster
        )
    (row,) = stored_rows(config.out)
    told = [text for role, text in said(row) if role == "tool"]
    assert [text[: len(start)] for text, start in zip(told, results, strict=True)] == results
    assert (row["status"], row["score"]) == (status, 0)


@pytest.mark.skipif(not os.environ.get("TRACEMILL_LARGE"), reason="TRACEMILL_LARGE is not set")
def test_a_model_trained_for_tools_calls_a_users_function_and_is_trained_on_it(tmp_path, cluster):
    import torch
    from datasets import load_dataset
    from transformers import AutoModelForCausalLM, AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    name, run, out = "HuggingFaceTB/SmolLM3-3B", tmp_path / "run", tmp_path / "release"
    (tmp_path / "shop.csv").write_text("question,answer\nWhat is the price of jam?,23\n")
    model = {"name": name, "engine": "transformers", "template_args": {"enable_thinking": False}}
    settings = write_example(tmp_path, "shop.py") | {
        "models": [model],
        "sampling": {"max_tokens": 128, "temperature": 0.3},
        "audit": {"calibration_traces": 4, "calibration_tokens": 8},
    }
    (tmp_path / "my.yaml").write_text(yaml.safe_dump(settings))
    for command in (
        ("run", tmp_path / "my.yaml", "--out", run),
        ("release", run, "--out", out, "--student", name),
        ("audit", out, "--engine", "transformers"),
    ):
        result = tracemill(*command, env=cluster, timeout=3000)
        assert result.returncode == 0, result.stderr
    (row,) = stored_rows(run)
    print(said(row), row["audit_reason"], result.stdout)
    assert (row["episode"]["native"], row["status"], row["audit"]) == (True, "correct", "passed")
    assert (row["tool_calls"][0]["code"], said(row)[1]) == ('{"item": "jam"}', ("tool", "23"))
    assert json.loads(result.stdout)["audit"] == "passed"

    tokenizer = AutoTokenizer.from_pretrained(name)
    tokenizer.chat_template = (out / "about/chat_template.jinja").read_text()
    student = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    student.requires_grad_(False)  # the gradients and optimiser of all layers would not fit
    before = student.model.layers[-1].requires_grad_(True).mlp.down_proj.weight.clone()
    sft = load_dataset(str(out), "sft", split="train", cache_dir=tmp_path / "cache")
    quiet = {"report_to": "none", "save_strategy": "no", "use_cpu": True, "bf16": False}
    step = {"max_steps": 1, "learning_rate": 1e-3, "gradient_checkpointing": False}
    args = SFTConfig(str(tmp_path / "trained"), assistant_only_loss=True, **quiet | step)
    trainer = SFTTrainer(student, args, train_dataset=sft, processing_class=tokenizer)
    (batch,) = trainer.get_train_dataloader()
    labels = batch["labels"][0].tolist()
    learnt = tokenizer.decode(list(compress(labels, (each != -100 for each in labels))))
    print(learnt)
    assert call("price", item="jam") in learnt
    assert learnt.rstrip().endswith(f"{row['response']}<|im_end|>") and "user" not in learnt
    assert math.isfinite(trainer.train().training_loss)
    assert not student.model.layers[-1].mlp.down_proj.weight.equal(before)
