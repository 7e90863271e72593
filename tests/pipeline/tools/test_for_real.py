"""Tool use on Ray: with an endpoint, and with a real model through audit, release and training."""

import json
import math
from dataclasses import replace

import pytest

from tests.support.bench import Bench
from tests.support.driven import saved
from tests.support.endpoint import answer, scripted_endpoint
from tests.support.models import SMALL, engine_spec, resolved
from tests.support.runs import stored_rows, tracemill, write_rows
from tests.support.students import KEEPS, write_student
from tests.support.tool_use import next_turn, products, tool_config
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.scheduling.protocol import Report, Submission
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
    assert [line["audit"] for line in succeeds("audit", config.out)] == ["unproven"] * 2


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


@pytest.mark.parametrize("forger", ["worker", "owner"])
def test_a_real_trace_with_a_forged_result_fails_its_audit(tmp_path, monkeypatch, forger):
    """The worker writes on as if the result were another. The owner's is so in the row too."""
    config, engine = shown_how(tmp_path, 3), load_engine(engine_spec(SMALL))
    tokenizer = resolved().chat.backend
    if forger == "owner":
        monkeypatch.setattr(PythonTool, "run", lambda *_: "9999")

    def as_seen(lease):
        text = tokenizer.decode(lease.input_ids, skip_special_tokens=False)
        for task in products(3) if forger == "worker" else ():
            text = text.replace(f"<output>\n{task['answer']}", "<output>\n9999")
        return replace(lease, input_ids=tokenizer.encode(text, add_special_tokens=False).ids)

    # The run audits nothing itself, so that `tracemill audit` has it all to find.
    monkeypatch.setattr("tracemill.pipeline.scheduling.audits.Audits.admit", _waved_through)
    with Bench(config, calibrated=False) as bench:
        bench.join("a", audits=True)
        while leases := bench.coordinator._leases[bench.key].grant(*_crew(bench), math.inf):
            done = engine.complete(list(map(as_seen, leases)))
            sent = [Submission(t.id, t.output_ids, build_proof(t.peaks), 1) for t in done]
            bench.coordinator.receive("a", Report(submissions=sent))
            bench.grade()
        bench.parts.flush()
    result = tracemill("audit", config.out, "--engine", "transformers")
    lines = {line["trace_id"]: line for line in map(json.loads, result.stdout.splitlines())}
    forged = [lines[row["trace_id"]] for row in stored_rows(config.out) if row["tool_calls"]]
    print(*forged, sep="\n")
    assert (result.returncode, {line["audit"] for line in forged}) == (1, {"failed"})
    cause = "when it is run again" if forger == "owner" else "mantissa error"
    assert all(cause in line["audit_reason"] for line in forged)


def _waved_through(audits, trace, *_):
    audits._pass_on(trace, audit="vouched")


def _crew(bench):
    member = bench.coordinator.roster.by_name["a"]
    return member, [member]
