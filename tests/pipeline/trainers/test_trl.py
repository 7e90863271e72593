"""TRL's real trainer on a real run: Ray, a tiny model, audits and a verifier."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import httpx2
import pytest
import torch

import tracemill
from tests.support import runs
from tests.support.cluster import wait_until
from tests.support.endpoint import unused_port
from tests.support.runs import ROOT, stored_rows
from tests.support.trained import TEMPERATURE, config_in, fleet_in, trainer_for, write_policy
from tracemill import InputError
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.versions import VersionStore
from tracemill.pipeline.trainers.protocol import TrainerAddress
from tracemill.pipeline.trainers.tensors import checkpoint_tensors
from tracemill.pipeline.trainers.trl import TaskOrder
from tracemill.pipeline.weights.snapshot import Snapshot

pytestmark = pytest.mark.slow
transformers = pytest.importorskip("transformers")


def version_of(folder):
    model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return Snapshot.of(checkpoint_tensors(model, model.state_dict())).version()


@contextmanager
def viewing(run):
    command = [sys.executable, "-m", "tracemill", "view", run, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip()
        finally:
            server.kill()


class Spy(transformers.TrainerCallback):
    """Notes each step's weights and what its loss and rewards were given. It kills the run once."""

    def __init__(self, trainer, fleet, kill_at=None):
        self.versions, self.batches, self.ratios = {}, {}, []
        self.trainer, self.fleet, self.kill_at = trainer, fleet, kill_at
        trainer.add_callback(self)
        inner = trainer._compute_loss

        def compute_loss(model, inputs):
            loss = inner(model, inputs)
            on_policy = {k: v for k, v in inputs.items() if k != "old_per_token_logps"}
            self.ratios.append(
                (trainer.state.global_step, loss.item(), inner(model, on_policy).item())
            )
            self.batches.setdefault(trainer.state.global_step, []).append(inputs)
            return loss

        trainer._compute_loss = compute_loss

    def on_step_begin(self, args, state, control, model, **_):
        tensors = checkpoint_tensors(model, model.state_dict())
        self.versions[state.global_step] = Snapshot.of(tensors).version()
        if state.global_step == self.kill_at:
            self.fleet._run.process.kill()


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Five steps, with the run killed at the fourth, and then a fork from the second."""
    folder, seen = tmp_path_factory.mktemp("trained"), []
    write_policy(folder)

    def other(prompts, problem_id, trace_id, trainer_state, **_):
        seen.extend(zip(trace_id, problem_id, prompts, strict=True))
        return [0.0] * len(prompts)

    with fleet_in(folder, **{"rollouts.replace_equal": 2}) as fleet:
        with pytest.raises(InputError, match="temperature is 1"):
            trainer_for(fleet, folder, 1, temperature=1.0).train()
        sibling = trainer_for(fleet, folder, 1)
        sibling.model.config.intermediate_size //= 2
        with pytest.raises(InputError, match=r"differs from .* in intermediate_size\. "):
            sibling.train()
        assert not RunFolder(folder / "rollouts").weights.exists()
        trainer = trainer_for(fleet, folder, 5, [other])
        first = Spy(trainer, fleet, kill_at=3)
        trainer.train()
        trainer._compute_loss = type(trainer)._compute_loss.__get__(trainer)
        trainer._load_from_checkpoint(str(folder / "checkpoints" / "checkpoint-2"))
        evaluated = trainer.evaluate(fleet.dataset().select([0, 1]))
        forked = trainer_for(fleet, folder, 4, [other], seed=1, output_dir=str(folder / "fork"))
        second = Spy(forked, fleet)
        forked.train(resume_from_checkpoint=str(folder / "checkpoints" / "checkpoint-2"))
    run = RunFolder(folder / "rollouts")
    rows = {row["trace_id"]: row for row in stored_rows(run.path)}
    return SimpleNamespace(**locals())


def test_the_loss_gets_the_logprobs_of_the_weights_that_wrote_each_rollout(trained):
    model = transformers.AutoModelForCausalLM.from_pretrained(trained.folder / "model")
    store = VersionStore(trained.run)
    for step, written_at in [(0, 0), (1, 0), (2, 1), (4, 3)]:
        model.load_state_dict(store.weights(trained.first.versions[written_at]).tensors())
        for inputs in trained.first.batches[step]:
            prompt, completion = inputs["prompt_ids"], inputs["completion_ids"]
            logits = model(torch.cat([prompt, completion], 1)).logits[:, prompt.shape[1] - 1 : -1]
            wanted = (logits / TEMPERATURE).log_softmax(-1).gather(2, completion[..., None])[..., 0]
            error = (inputs["old_per_token_logps"] - wanted) * inputs["completion_mask"]
            assert error.abs().max() < 1e-3
    lagging = [abs(ours - plain) for step, ours, plain in trained.first.ratios if step == 1]
    assert max(lagging) > 1e-3


def test_an_evaluation_samples_the_checkpoint_that_was_loaded(trained):
    written_by = {trained.rows[name]["model_revision"] for name, *_ in trained.seen[40:48]}
    assert written_by == {trained.first.versions[2]}


@pytest.mark.parametrize("uses_scores", [True, False])
def test_a_missing_score_masks_a_rollout_if_any_reward_uses_it(trained, monkeypatch, uses_scores):
    def own(prompts, **_):
        return [1.0] * len(prompts)

    def wrapped(**columns):
        return trained.fleet.reward(**columns)

    monkeypatch.setattr(trained.forked, "reward_funcs", [wrapped if uses_scores else own, own])
    rows = [{"tracemill_score": score} for score in [None] + [1] * 7]
    rewards = trained.forked._calculate_rewards(rows, [""] * 8, [""] * 8, [[1]] * 8)
    assert rewards.isnan().tolist() == [[uses_scores] * 2] + [[False] * 2] * 7


def test_other_rewards_get_the_rows_that_were_used(trained):
    assert len(trained.seen) == 8 * (5 + 1 + 2)
    for trace_id, problem_id, prompt in trained.seen:
        row = trained.rows[trace_id]
        assert (row["problem_id"], row["messages"][:-1]) == (problem_id, prompt)
        assert row["audit"] == "passed"
    assert 0 <= trained.evaluated["eval_reward"] <= 1


def test_a_rollout_without_a_score_gets_no_reward_at_all(trained):
    trainer = trained.forked
    rows = [{"problem_id": "", "trace_id": "", "tracemill_score": s} for s in [None] + [0, 1] * 3]
    rows.append(rows[-1])
    seen = len(trained.seen)
    rewards = trainer._calculate_rewards(rows, [""] * 8, [""] * 8, [[1]] * 8)
    del trained.seen[seen:]
    assert rewards[0].isnan().all() and rewards[1:3].tolist() == [[0, 0], [1, 0]]


def test_tasks_come_in_trls_own_order_also_after_a_resume():
    from trl.trainer.utils import RepeatSampler

    sampler, keys = RepeatSampler(range(7), 1, batch_size=3, seed=5), list("abcdefg")
    theirs = [keys[row] for _ in range(3) for row in sampler]
    order = TaskOrder(keys, 3, True, 5)
    assert [key for batch in range(6) for key in order.tasks(batch)] == theirs
    assert TaskOrder(keys, 3, True, 5).tasks(5) == theirs[-3:]


def test_a_resume_from_an_older_checkpoint_forks_without_a_second_snapshot(trained):
    first, second = trained.first.versions, trained.second.versions
    assert first[2] == second[2] and first[3] != second[3]
    written = Counter(row["model_revision"] for row in trained.rows.values())
    assert all(written[version] for version in (*list(first.values())[:4], second[2]))
    assert version_of(trained.folder / "fork" / "checkpoint-4") in VersionStore(trained.run)
    assert len(list(trained.run.weights.glob("[0-9a-f]*.snapshot.*"))) == 1


def test_the_run_is_read_audited_and_released_like_any_other(trained):
    run, release = trained.run.path, trained.folder / "release"
    opened = tracemill.open_run(run)
    assert opened.status.state == "finished" and not stored_rows(run, "rejected")
    assert set(opened.measures()["model"]) == {"model"}
    with httpx2.Client(trust_env=False, timeout=100) as http, viewing(run) as address:
        row = list(trained.rows.values())[-1]
        assert http.get(address).status_code == 200
        page = http.get(f"{address.partition('/?')[0]}/traces/{row['trace_id']}")
        assert page.status_code == 200 and row["prompt"] in page.text
    tracemill.release(run, out=release)
    assert "versions from training" in (release / "README.md").read_text()
    assert "tracemill audit . --model RUN_1\n" in (release / "README.md").read_text()
    assert "tracemill run" not in (release / "README.md").read_text()
    assert not list(release.rglob("*.safetensors"))

    refused = runs.tracemill("audit", release)
    assert refused.returncode == 2 and "Give --model that run's folder" in refused.stderr
    for words in ([run], [release, "--model", run]):
        done = runs.tracemill("audit", *words)
        audits = [json.loads(line)["audit"] for line in done.stdout.splitlines()]
        assert done.returncode == 0 and audits == ["passed"] * len(trained.rows), done.stderr


def test_an_audit_fails_a_trace_that_names_another_version(trained, tmp_path):
    import pyarrow as pa
    import pyarrow.parquet as pq

    table = pq.read_table(trained.run.parts(trained.run.traces)[0])[:3]
    last = version_of(trained.folder / "checkpoints" / "checkpoint-5")
    claims = pa.array([table["model_revision"][0].as_py(), last, f"sha256:{64 * '0'}"])
    at = table.column_names.index("model_revision")
    pq.write_table(table.set_column(at, "model_revision", claims), tmp_path / "part.parquet")
    older = shutil.copytree(
        trained.run.path,
        tmp_path / "older",
        ignore=shutil.ignore_patterns("*.patch.*", ".recent-*"),
    )
    models = ["--model", older, "--model", trained.run.path, "--model", older]
    done = runs.tracemill("audit", tmp_path / "part.parquet", *models)
    assert done.returncode == 1 and "for lack of their trained weights: 1." in done.stderr
    found = {line["trace_id"]: line for line in map(json.loads, done.stdout.splitlines())}
    _, other, unknown = (found[name] for name in table["trace_id"].to_pylist())
    assert other["audit"] == "failed" and "mantissa" in other["audit_reason"]
    assert unknown["audit"] == "unproven" and "no run at hand" in unknown["audit_reason"]


def test_a_run_of_the_command_line_stays_up_from_one_trainer_to_the_next(tmp_path):
    write_policy(tmp_path)
    config = config_in(tmp_path) | {"rollouts": {"lag": 2}}
    config["tasks"] = {"source": str(runs.write_tasks(tmp_path / "tasks.jsonl", 6))}
    del config["verify"]
    (tmp_path / "my.yaml").write_text(json.dumps(config))
    folder = RunFolder(tmp_path / "run")
    command = [sys.executable, "-m", "tracemill", "run", tmp_path / "my.yaml", "--out", folder.path]
    with subprocess.Popen(command, cwd=ROOT) as run:
        try:
            wait_until(lambda: run.poll() is not None or TrainerAddress.of(folder))
            for given in (dict(TrainerAddress.of(folder)), {"config": folder.path}):
                with tracemill.rollouts(**given) as fleet:
                    trainer_for(fleet, tmp_path, 3).train()
                assert run.poll() is None
        finally:
            run.terminate()
    assert [row["audit"] for row in stored_rows(folder.path)] == ["passed"] * 2 * 3 * 8


def test_a_killed_trainer_ends_its_run_and_two_processes_resume_both(tmp_path):
    write_policy(tmp_path)
    script, run = ["-m", "tests.support.trained", tmp_path, "4"], RunFolder(tmp_path / "rollouts")
    with subprocess.Popen([sys.executable, *script, "3"], cwd=ROOT) as trainer:
        try:
            wait_until(lambda: trainer.poll() is not None or (tmp_path / "hanging").exists())
        finally:
            trainer.kill()
    wait_until(lambda: not run.in_use())
    assert tracemill.open_run(run.path).status.state == "interrupted"

    (tmp_path / "seen-0").unlink()
    launch = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    subprocess.run(
        [sys.executable, *launch, f"--master-port={unused_port()}", *script],
        cwd=ROOT,
        env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"},
        check=True,
    )
    rows = {row["trace_id"]: row for row in stored_rows(run.path)}
    seen = [name for rank in "01" for name in (tmp_path / f"seen-{rank}").read_text().split()]
    assert len(set(seen)) == len(seen) == 2 * 2 * 8
    resumed_from = version_of(tmp_path / "checkpoints" / "checkpoint-2")
    assert {rows[name]["model_revision"] for name in seen} == {resumed_from}
