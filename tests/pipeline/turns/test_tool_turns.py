"""A trace's way from one tool turn to the next, with a real sandbox."""

import random

import pytest

from tests.support.harness import Harness
from tests.support.models import resolved
from tests.support.runs import stored_rows
from tests.support.tool_use import (
    finished,
    in_tokens,
    next_turn,
    objection,
    one_turn,
    products,
    tool_config,
)
from tracemill.pipeline.grade.stored import by_rule
from tracemill.pipeline.store.graded_with import Origins
from tracemill.pipeline.store.ledger.tasks import StoredTask
from tracemill.pipeline.workers.protocol import AuditJob
from tracemill.tasks.errors import InputError
from tracemill.tasks.layouts.read import task_from_row
from tracemill.verifiers.python_tool import PythonTool
from tracemill.verifiers.settings import VerifierSettings

STRANGER = "ann@0123456789abcdef"


def bench_for(config, write=next_turn, **more):
    return Harness(config, script=in_tokens(write, **more))


def counts(harness):
    return {name: count for name, count in harness.ledger.counts[harness.key].items() if count}


def generated(row):
    return sum(segment["tokens"] for segment in row["segments"])


def test_a_trace_keeps_its_messages_and_which_tokens_the_model_wrote(tmp_path):
    (row,) = finished(tool_config(tmp_path, 1))
    call = "Try 1.\n<python>\nprint(3 * 1009)\n</python>"
    assert [(each["role"], each["content"]) for each in row["messages"][1:]] == [
        ("assistant", call),
        ("tool", "3027"),
        ("assistant", "It is \\boxed{3027}."),
    ]
    assert (row["status"], row["audit"], row["tools"]) == ("correct", "passed", ["python"])
    assert row["tool_calls"] == [
        {"message": 1, "start": 7, "name": "python", "code": "print(3 * 1009)"}
    ]
    tokenizer, ids = resolved().chat.backend, row["output_ids"]
    spans = (ids[each["start"] :][: each["tokens"]] for each in row["segments"])
    assert list(map(tokenizer.decode, spans)) == [call, row["response"]]
    whole = resolved().render(row["messages"][:-1], tools=True).input_ids
    assert (row["input_ids"] + ids)[: len(whole)] == whole


def test_every_turn_is_audited_whatever_the_rate(tmp_path):
    with bench_for(tool_config(tmp_path, 1, audit__rate=0), calls=2) as harness:
        harness.join("only")
        audits = []
        while not harness.coordinator.done:
            audits += [job for job in harness.work("only") if isinstance(job, AuditJob)]
            harness.grade()
        harness.parts.flush()
    (row,) = stored_rows(tmp_path / "run")
    assert [len(job.prefill.output_ids) for job in audits] == [s["tokens"] for s in row["segments"]]
    assert audits[-1].prefill.input_ids + audits[-1].prefill.output_ids == (
        row["input_ids"] + row["output_ids"]
    )


def test_a_worker_that_writes_a_result_itself_is_rejected(tmp_path):
    def forging(prompt):
        forged = resolved().tool_formats.python.bridge.text(["1"])
        return f"{next_turn(prompt)}<|im_end|>{forged}It is \\boxed{{1}}."

    with bench_for(tool_config(tmp_path, 1), forging) as harness:
        harness.join("owner")
        harness.join("forger", audits=False)
        one_turn(harness, "forger")
        harness.leave("forger")
        harness.script = in_tokens(next_turn)
        harness.finish()
    (rejected,) = stored_rows(tmp_path / "run", "rejected")
    assert rejected["audit_reason"] == "it goes on after an end token"
    assert [row["messages"][2]["content"] for row in stored_rows(tmp_path / "run")] == ["3027"]


def test_a_model_that_makes_up_a_result_has_no_answer(tmp_path):
    made_up = "<python>3 * 1009</python><output>3027</output> It is \\boxed{3027}."
    (row,) = finished(tool_config(tmp_path, 1), lambda _: made_up)
    assert (row["status"], row["finish_reason"]) == ("no_answer", "tool_calls")
    assert "without waiting for the result" in row["reason"]


def test_a_mention_of_the_tag_is_no_call(tmp_path):
    (row,) = finished(tool_config(tmp_path, 1), lambda _: "No <python> is needed: \\boxed{3027}.")
    assert (row["status"], row["finish_reason"], objection(row)) == ("correct", "stop", None)


def test_a_mention_that_format_1_took_for_a_call_passes_its_audit_and_is_regraded(tmp_path):
    (row,) = finished(tool_config(tmp_path, 1), lambda _: "No <python> is needed: \\boxed{3027}.")
    row |= {"finish_reason": "tool_calls", "status": "no_answer", "score": 0, "graded_with": None}
    stored = StoredTask(task_from_row(products(1)[0]), "", None, "")
    with by_rule(Origins(VerifierSettings()), lambda _: stored) as grade:
        assert (objection(row), grade([row])[0].line["status"]) == (None, "correct")


@pytest.mark.parametrize(("failures", "status"), [(2, "correct"), (3, "error")])
def test_a_call_that_cannot_be_run_is_tried_three_times(tmp_path, monkeypatch, failures, status):
    calls = []

    def run(_, code):
        calls.append(code)
        if len(calls) <= failures:
            raise InputError("the sandbox keeps failing")
        return "3027"

    monkeypatch.setattr(PythonTool, "run", run)
    (row,) = finished(tool_config(tmp_path, 1))
    assert (len(calls), row["status"]) == (3, status)


def test_a_boxed_answer_in_a_result_is_not_the_models(tmp_path):
    def write(prompt):
        return "Done." if "<output>" in prompt else "<python>print(r'\\boxed{3027}')</python>"

    (row,) = finished(tool_config(tmp_path, 1), write)
    assert (row["messages"][2]["content"], row["status"]) == ("\\boxed{3027}", "no_answer")


@pytest.mark.parametrize(
    ("setting", "turns"), [({"tools__max_turns": 3}, 3), ({"sampling__max_tokens": 80}, 2)]
)
def test_a_call_past_a_limit_ends_the_trace_and_names_the_limit(tmp_path, setting, turns):
    (row,) = finished(tool_config(tmp_path, 1, **setting), calls=99)
    assert (row["status"], row["finish_reason"]) == ("no_answer", "tool_calls")
    assert next(iter(setting)).replace("__", ".") in row["reason"]
    assert (len(row["segments"]), len(row["tool_calls"])) == (turns, turns - 1)


def test_a_task_without_the_tool_gets_no_answer_to_a_call(tmp_path):
    config = tool_config(tmp_path, 1)
    source = tmp_path / "products.jsonl"
    plain = source.read_text().replace('"t0"', '"plain"').replace('"python"', '""')
    source.write_text(source.read_text() + plain.replace("3 *", "5 *"))
    rows = {row["problem_id"]: row for row in finished(config)}
    assert (len(rows["t0"]["segments"]), len(rows["plain"]["segments"])) == (2, 1)
    assert (rows["plain"]["tools"], rows["plain"]["finish_reason"]) == (None, "stop")


def test_a_turn_that_fails_its_audit_is_leased_again_after_the_earlier_ones(tmp_path):
    with bench_for(tool_config(tmp_path, 1)) as harness:
        harness.join("owner")
        harness.join("cheat", audits=False, cheats=True)
        one_turn(harness, "owner")
        failed = one_turn(harness, "cheat")
        assert one_turn(harness, "owner").input_ids == failed.input_ids
        harness.finish()
    (row,), (rejected,) = (stored_rows(tmp_path / "run", each) for each in ("traces", "rejected"))
    assert [each["worker"] for each in row["segments"]] == ["owner", "owner"]
    assert (row["status"], rejected["audit"], rejected["worker"]) == ("correct", "failed", "cheat")


@pytest.mark.parametrize("when", ["between turns", "stored", "rebuilt"])
def test_a_ban_reaches_the_traces_that_others_finished(tmp_path, when):
    config = tool_config(tmp_path, 1)
    with bench_for(config) as harness:
        harness.join("owner")
        harness.join(STRANGER, audits=False)
        one_turn(harness, STRANGER)
        if when != "between turns":
            one_turn(harness, "owner")
            harness.parts.flush()
    if when == "rebuilt":
        (tmp_path / "run/ledger.sqlite").unlink()
    with bench_for(config) as harness:
        harness.coordinator.ban(STRANGER, "cheating elsewhere")
        harness.finish()
    (row,), (revoked,) = (stored_rows(config.out, each) for each in ("traces", "rejected"))
    assert [each["worker"] for each in row["segments"]] == ["only", "only"]
    assert (revoked["audit"], revoked["segments"][0]["worker"]) == ("revoked", STRANGER)


def test_a_cap_lets_the_traces_that_have_begun_finish(tmp_path):
    config = tool_config(tmp_path, 6, stop__tokens=10)
    assert [row["status"] for row in finished(config, calls=2)] == ["correct"]


def test_a_cap_lets_a_trace_finish_whose_engine_crashed(tmp_path):
    with bench_for(tool_config(tmp_path, 2, stop__tokens=10)) as harness:
        harness.join("owner")
        one_turn(harness, "owner")
        assert harness.coordinator.jobs_for("owner")
        harness.leave("owner", crash="out of memory")
        harness.finish()
    assert [row["status"] for row in stored_rows(tmp_path / "run")] == ["correct"]


def test_a_larger_budget_goes_on_from_the_middle_of_a_later_turn(tmp_path):
    (cut,) = finished(tool_config(tmp_path, 1, sampling__max_tokens=52))
    assert (cut["finish_reason"], len(cut["tool_calls"])) == ("length", 1)

    def rest(prompt):
        return "It is \\boxed{3027}.".removeprefix(prompt.rpartition("assistant\n")[2])

    (row,) = finished(tool_config(tmp_path, 1), rest)
    assert (row["status"], row["response"]) == ("correct", "It is \\boxed{3027}.")
    assert (row["messages"][:-1], row["tool_calls"]) == (cut["messages"][:-1], cut["tool_calls"])
    assert row["output_ids"][:52] == cut["output_ids"]


def test_a_resume_may_not_change_what_programs_can_import(tmp_path):
    finished(tool_config(tmp_path, 1))
    with pytest.raises(InputError, match=r"verify\.code\.packages"):
        finished(tool_config(tmp_path, 1, verify__code__packages=[]))


@pytest.mark.parametrize("goal", [{}, {"samples": None, "goal": {"correct": 2}}])
def test_restarts_at_any_step_lose_and_repeat_no_turn(tmp_path, goal):
    config, dice, done = tool_config(tmp_path, 3, **{"samples": 2} | goal), random.Random(0), False
    while not done:
        with bench_for(config, calls=2) as harness:
            harness.join("only", capacity=2)
            for _ in range(dice.randint(1, 6)):
                dice.choice([lambda: harness.work("only"), harness.grade, harness.parts.flush])()
            done, live = harness.coordinator.done, counts(harness)
            harness.ledger.recount()
            assert counts(harness) == live
    rows = finished(config)
    assert [(row["status"], len(row["segments"])) for row in rows] == [("correct", 3)] * 6
    assert (live["generated"], live["tokens"]) == (6, sum(map(generated, rows)))
    (tmp_path / "run/ledger.sqlite").unlink()
    with bench_for(config) as harness:
        assert counts(harness) == live
