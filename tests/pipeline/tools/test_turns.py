"""A trace's way from one tool turn to the next, with a real sandbox."""

import random

import pytest

from tests.support.bench import Bench
from tests.support.models import resolved
from tests.support.runs import stored_rows
from tests.support.tool_use import in_tokens, next_turn, tool_config
from tracemill.pipeline.scheduling.protocol import AuditJob
from tracemill.tasks.errors import InputError

STRANGER = "ann@0123456789abcdef"


def bench_for(config, write=next_turn, **more):
    return Bench(config, script=in_tokens(write, **more))


def finished(config, write=next_turn, **more):
    with bench_for(config, write, **more) as bench:
        bench.finish()
    return stored_rows(config.out)


def one_turn(bench, author, auditor="owner"):
    """Gives its lease."""
    (lease,) = bench.work(author)
    coordinator = bench.coordinator
    member = coordinator.roster.by_name[auditor]
    while jobs := coordinator.audits[bench.key].jobs_for(member, coordinator._job_ids):
        bench.answer(auditor, jobs)
    bench.grade()
    return lease


def counts(bench):
    return {name: count for name, count in bench.ledger.counts[bench.key].items() if count}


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
    with bench_for(tool_config(tmp_path, 1, audit__rate=0), calls=2) as bench:
        bench.join("only")
        audits = []
        while not bench.coordinator.done:
            audits += [job for job in bench.work("only") if isinstance(job, AuditJob)]
            bench.grade()
        bench.parts.flush()
    (row,) = stored_rows(tmp_path / "run")
    assert [len(job.prefill.output_ids) for job in audits] == [s["tokens"] for s in row["segments"]]
    assert audits[-1].prefill.input_ids + audits[-1].prefill.output_ids == (
        row["input_ids"] + row["output_ids"]
    )


def test_a_worker_that_writes_a_result_itself_is_rejected(tmp_path):
    def forging(prompt):
        forged = resolved().dialect.bridge.text(["1"])
        return f"{next_turn(prompt)}<|im_end|>{forged}It is \\boxed{{1}}."

    with bench_for(tool_config(tmp_path, 1), forging) as bench:
        bench.join("owner")
        bench.join("forger", audits=False)
        one_turn(bench, "forger")
        bench.leave("forger")
        bench.script = in_tokens(next_turn)
        bench.finish()
    (rejected,) = stored_rows(tmp_path / "run", "rejected")
    assert rejected["audit_reason"] == "it goes on after an end token"
    assert [row["messages"][2]["content"] for row in stored_rows(tmp_path / "run")] == ["3027"]


def test_a_model_that_makes_up_a_result_has_no_answer(tmp_path):
    made_up = "<python>3 * 1009</python><output>3027</output> It is \\boxed{3027}."
    (row,) = finished(tool_config(tmp_path, 1), lambda _: made_up)
    assert (row["status"], row["finish_reason"]) == ("no_answer", "tool_calls")
    assert "without waiting for the result" in row["reason"]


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
    with bench_for(tool_config(tmp_path, 1)) as bench:
        bench.join("owner")
        bench.join("cheat", audits=False, cheats=True)
        one_turn(bench, "owner")
        failed = one_turn(bench, "cheat")
        assert one_turn(bench, "owner").input_ids == failed.input_ids
        bench.finish()
    (row,), (rejected,) = (stored_rows(tmp_path / "run", each) for each in ("traces", "rejected"))
    assert [each["worker"] for each in row["segments"]] == ["owner", "owner"]
    assert (row["status"], rejected["audit"], rejected["worker"]) == ("correct", "failed", "cheat")


@pytest.mark.parametrize("when", ["between turns", "stored", "rebuilt"])
def test_a_ban_reaches_the_traces_that_others_finished(tmp_path, when):
    config = tool_config(tmp_path, 1)
    with bench_for(config) as bench:
        bench.join("owner")
        bench.join(STRANGER, audits=False)
        one_turn(bench, STRANGER)
        if when != "between turns":
            one_turn(bench, "owner")
            bench.parts.flush()
    if when == "rebuilt":
        (tmp_path / "run/ledger.sqlite").unlink()
    with bench_for(config) as bench:
        bench.coordinator.ban(STRANGER, "cheating elsewhere")
        bench.finish()
    (row,), (revoked,) = (stored_rows(config.out, each) for each in ("traces", "rejected"))
    assert [each["worker"] for each in row["segments"]] == ["only", "only"]
    assert (revoked["audit"], revoked["segments"][0]["worker"]) == ("revoked", STRANGER)


def test_a_cap_lets_the_traces_that_have_begun_finish(tmp_path):
    config = tool_config(tmp_path, 6, stop__tokens=10)
    assert [row["status"] for row in finished(config, calls=2)] == ["correct"]


def test_a_cap_lets_a_trace_finish_whose_engine_crashed(tmp_path):
    with bench_for(tool_config(tmp_path, 2, stop__tokens=10)) as bench:
        bench.join("owner")
        one_turn(bench, "owner")
        assert bench.coordinator.jobs_for("owner")
        bench.leave("owner", crash="out of memory")
        bench.finish()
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
        with bench_for(config, calls=2) as bench:
            bench.join("only", capacity=2)
            for _ in range(dice.randint(1, 6)):
                dice.choice([lambda: bench.work("only"), bench.grade, bench.parts.flush])()
            done, live = bench.coordinator.done, counts(bench)
            bench.ledger.recount()
            assert counts(bench) == live
    rows = finished(config)
    assert [(row["status"], len(row["segments"])) for row in rows] == [("correct", 3)] * 6
    assert (live["generated"], live["tokens"]) == (6, sum(map(generated, rows)))
    (tmp_path / "run/ledger.sqlite").unlink()
    with bench_for(config) as bench:
        assert counts(bench) == live
