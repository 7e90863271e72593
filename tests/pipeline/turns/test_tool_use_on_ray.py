"""Tool use on Ray: with an endpoint, and with a real model through audit, release and training."""

import json
import math
from dataclasses import replace

import pytest

from tests.support.driven import saved
from tests.support.endpoint import answer, scripted_endpoint
from tests.support.harness import SETUP, Harness
from tests.support.models import SMALL, engine_spec, resolved
from tests.support.runs import stored_rows, tracemill, write_rows
from tests.support.students import KEEPS, write_student
from tests.support.thresholds import FP32
from tests.support.tool_use import next_turn, products, tool_config
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.proofs.thresholds import Calibration, PairFit
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.workers.protocol import AuditJob, AuditResult, Report, Submission
from tracemill.verifiers.python_tool import PythonTool

pytestmark = pytest.mark.slow


def succeeds(*words, **options):
    result = tracemill(*words, **options)
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines() if line.startswith("{")]


def test_an_endpoint_gets_the_tool_in_plain_text(tmp_path, cluster):
    def script(request):
        return answer(next_turn("\n".join(m["content"] for m in request.body["messages"]), 2))

    with scripted_endpoint(script) as server:
        config = tool_config(tmp_path, models=[{"name": "m", "endpoint": {"url": server.url}}])
        succeeds("run", saved(config), env=cluster)
    assert {m["role"] for r in server.requests for m in r.body["messages"]} == {"user", "assistant"}
    assert [(r["status"], len(r["tool_calls"])) for r in stored_rows(config.out)] == [
        ("correct", 2)
    ] * 2
    result = tracemill("audit", config.out)
    assert (result.returncode, "no trace has a proof" in result.stderr) == (1, True)
    assert [json.loads(line)["audit"] for line in result.stdout.splitlines()] == ["unproven"] * 2


def shown_how(folder, tasks):
    """SmolLM2 was not trained to call tools, so its tasks come after two examples."""
    history = []
    for a, b in ((12, 34), (7, 215)):
        turns = (
            f"What is {a} * {b}?",
            f"<python>\nprint({a} * {b})\n</python>",
            f"<output>\n{a * b}\n</output>",
            f"It is \\boxed{{{a * b}}}.",
        )
        history += [
            {"role": r, "content": t} for r, t in zip(["user", "assistant"] * 2, turns, strict=True)
        ]
    sampling = {"max_tokens": 96, "temperature": 0.3}
    config = tool_config(folder, sampling=sampling, sampling__max_tokens=96, tools__max_turns=2)
    write_rows(folder / "products.jsonl", [row | {"history": history} for row in products(tasks)])
    return config


def test_a_real_models_tool_use_is_generated_audited_released_and_trained_on(tmp_path, cluster):
    from datasets import load_dataset
    from transformers import AutoTokenizer
    from trl import SFTConfig, SFTTrainer

    config, out = shown_how(tmp_path, 6), tmp_path / "release"
    succeeds("run", saved(config), env=cluster)
    rows = stored_rows(config.out)
    print(*((row["status"], row["messages"][9:]) for row in rows), sep="\n")
    used = [row for row in rows if row["tool_calls"] and row["status"] == "correct"]
    assert used
    assert [row["audit"] for row in rows] == ["passed"] * 6

    texts = [message["content"] for row in rows for message in row["messages"]]
    student = write_student(tmp_path / "pupil", KEEPS, texts)
    succeeds("release", config.out, "--out", out, "--student", student)
    audits = succeeds("audit", out, "--engine", "transformers")
    assert [line["audit"] for line in audits] == ["passed"] * 6

    tokenizer = AutoTokenizer.from_pretrained(student)
    tokenizer.chat_template = (out / "about/chat_template.jinja").read_text()
    sft = load_dataset(str(out), "sft", split="train", cache_dir=tmp_path / "cache")
    quiet = {"report_to": "none", "save_strategy": "no", "use_cpu": True, "bf16": False}
    args = SFTConfig(output_dir=str(tmp_path / "trained"), max_steps=2, **quiet)
    trainer = SFTTrainer(student, args, train_dataset=sft, processing_class=tokenizer)
    taught = "".join(tokenizer.decode(row["input_ids"]) for row in trainer.train_dataset)
    for row in used:
        assert f"{row['tool_calls'][0]['code']}\n</python>" in taught
        assert f"<output>\n{row['messages'][-2]['content']}\n</output>" in taught
    assert math.isfinite(trainer.train().training_loss)


class RealHarness(Harness):
    """The worker `forger` writes on as if each result had been 9999."""

    def __init__(self, config):
        super().__init__(config)
        self.engine = load_engine(engine_spec(SMALL))

    def before_the_coordinator(self):
        fit = PairFit(author=SETUP, auditor=SETUP, traces=1, tokens=1, thresholds=FP32)
        self.records.save(Calibration(model="test", key=self.key, fits=[fit]))

    def answer(self, name, jobs, steps=0):
        report = Report(steps)
        for job in jobs:
            if isinstance(job, AuditJob):
                (again,) = self.engine.complete([job.prefill])
                report.audits.append(AuditResult(job.id, measure(job.prefill, job.proof, again), 1))
                continue
            (done,) = self.engine.complete([self.forged(job) if name == "forger" else job])
            report.submissions.append(
                Submission.of(job.id, done.output_ids, build_proof(done.peaks), 1)
            )
        self.coordinator.receive(name, report)

    def forged(self, lease):
        tokenizer = resolved().chat.backend
        text = tokenizer.decode(lease.input_ids, skip_special_tokens=False)
        text = text.replace("<output>\n3027", "<output>\n9999")
        return replace(lease, input_ids=tokenizer.encode(text, add_special_tokens=False).ids)


def test_a_worker_that_goes_on_from_a_forged_result_is_rejected(tmp_path):
    config = shown_how(tmp_path, 1)
    with RealHarness(config) as harness:
        harness.join("owner")
        harness.join("forger", audits=False)
        for _ in range(2):
            harness.work("forger")
            harness.work("owner")
            harness.grade()
        harness.leave("forger")
        harness.finish()
    (row,), (rejected,) = (stored_rows(config.out, each) for each in ("traces", "rejected"))
    print(rejected["response"], rejected["audit_reason"])
    assert (rejected["audit"], "9999" in rejected["response"]) == ("failed", True)
    assert (row["audit"], row["status"], row["worker"]) == ("passed", "correct", "owner")


def test_an_outsider_finds_a_result_that_the_runs_owner_forged(tmp_path, monkeypatch):
    config = shown_how(tmp_path, 1)
    monkeypatch.setattr(PythonTool, "run", lambda *_: "9999")
    with RealHarness(config) as harness:
        harness.finish()
    assert [row["audit"] for row in stored_rows(config.out)] == ["passed"]
    result = tracemill("audit", config.out, "--engine", "transformers")
    reason = json.loads(result.stdout)["audit_reason"]
    assert (result.returncode, reason) == (
        1,
        "its tool call 1 gives another result when it is run again",
    )
