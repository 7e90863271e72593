"""Stored tool use: its audit, its release and its page."""

import json

import pytest

import tracemill
from tests.support.harness import Harness
from tests.support.models import SMALL, resolved
from tests.support.runs import stored_rows, write_rows
from tests.support.tool_use import in_tokens, next_turn, objection, products, subset, tool_config
from tests.support.visitors import Pool, Visitor
from tests.support.written_parts import release
from tracemill.pipeline.audit.offline.reruns import reruns_with
from tracemill.verifiers.python_tool import SCHEMA


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Of each task, the first sample is right and the second wrong. The last task has no tool."""
    folder, asked = tmp_path_factory.mktemp("tools"), []
    config = tool_config(folder, samples=2)
    write_rows(folder / "products.jsonl", [*products(2), products(3)[2] | {"tools": None}])

    def write(prompt):
        if "<python>" not in prompt:
            return "It is \\boxed{5045}."
        asked.append(prompt)
        return next_turn(prompt).replace(
            "print(", "print(-" if asked.count(prompt) > 1 else "print("
        )

    with Harness(config, script=in_tokens(write)) as harness:
        harness.finish()
    return folder / "run"


@pytest.fixture
def row(run):
    return next(row for row in stored_rows(run) if row["tool_calls"])


def test_honest_rows_agree_with_themselves(run):
    assert [objection(row) for row in stored_rows(run)] == [None] * 6


def test_a_result_that_was_changed_in_the_text_is_found(row):
    row["messages"][2]["content"] = "9999"
    assert objection(row) == "a tool result does not match its output_ids"


def test_a_result_that_was_changed_in_the_ids_too_is_found_by_running_the_call(row):
    tokenizer, true = resolved().chat.backend, row["messages"][2]["content"]
    at = row["segments"][0]["tokens"]
    digit = row["output_ids"].index(tokenizer.token_to_id(true[0]), at)
    row["output_ids"][digit] = tokenizer.token_to_id("9")
    row["messages"][2]["content"] = "9" + true[1:]
    assert objection(row) == "its tool call 1 gives another result when it is run again"


@pytest.mark.parametrize(
    "change",
    [
        lambda row: row["tool_calls"][0].update(code="print(1)"),
        lambda row: row["tool_calls"][0].update(message=99),
        lambda row: row["tool_calls"][0].update(message=3),
        lambda row: row["messages"][1].update(content="Trust me."),
        lambda row: row["messages"][2].update(role="user"),
        lambda row: row["messages"].insert(2, {"role": "tool", "content": "1"}),
        lambda row: row["segments"][1].update(start=row["segments"][1]["start"] - 1),
        lambda row: row.update(tool_calls=None),
        lambda row: row.update(tools=None),
        lambda row: row.update(segments=None),
        lambda row: row.update(finish_reason="tool_calls"),
    ],
)
def test_any_other_change_to_the_turns_is_found(row, change):
    change(row)
    assert objection(row)


@pytest.mark.parametrize(
    ("code", "stored", "verdict"),
    [
        ("import random; random.random()", "0.5", (None, 1)),
        ("1 / 3", "0.3333333333333334", (None, 0)),
        ("map(str, [])", "<map object at 0x7f00>", (None, 0)),
        ("1 / 0", "ZeroDivisionError: in other words (line 1)", (None, 0)),
        ("1 / 0", "ZeroDivisionError: (line 1)\n42", None),
        (
            "print(6); print(8)",
            "6\n[stopped: the program used more than 10 s of CPU time]",
            (None, 1),
        ),
        ("6 * 8", "42\n[stopped: the program was killed]", None),
        ("6 * 8", "[stopped: the program gave 42]", None),
        ("time = 6 * 8  # not random\ntime", "42", None),
        pytest.param("6 * 8", "Error: (" * 20_000, None, id="long"),
        ("10**20", "100000000000000000001", None),
    ],
)
def test_only_a_difference_that_no_machine_explains_is_forgery(code, stored, verdict):
    messages = [{"role": "assistant", "content": code}, {"role": "tool", "content": stored}]
    calls = [{"message": 0, "name": "python", "code": code}]
    row = {"tools": ["python"], "tool_calls": calls, "messages": messages}
    found = reruns_with(None).check(row, resolved().tool_formats.python)
    assert (found.forged, found.undecided) == verdict if verdict else found.forged


def test_a_release_has_calls_in_the_form_that_trainers_read(run, tmp_path):
    out = release(tmp_path / "out", run, student=SMALL).folder
    first, *_, plain = subset(out, "sft")
    _, call, result, answer = first["messages"]
    function = {"name": "python", "arguments": {"code": "print(3 * 1009)"}}
    assert (call["content"], [each["function"] for each in call["tool_calls"]]) == (
        "Try 1.",
        [function],
    )
    assert (result["role"], result["name"], result["content"]) == ("tool", "python", "3027")
    assert answer == {"role": "assistant", "content": "It is \\boxed{3027}."}
    assert (json.loads(first["tools"]), plain["tools"]) == ([SCHEMA], None)

    pair = subset(out, "preference")[0]
    assert pair["prompt"] + pair["chosen"] == first["messages"]
    assert (len(pair["prompt"]), pair["rejected"][1]["content"]) == (1, "-3027")
    assert "would drop the tool calls" in (out / "README.md").read_text()
    hint = (out / "about/chat_template.jinja").read_text()
    taught = resolved().tokenizer.apply_chat_template(
        first["messages"], [SCHEMA], chat_template=hint, return_dict=False
    )
    (trace,) = (row for row in stored_rows(run) if row["trace_id"] == first["trace_id"])
    assert taught[:-1] == trace["input_ids"] + trace["output_ids"]


def test_a_release_leaves_out_the_turns_of_a_key_that_is_about_to_be_banned(tmp_path):
    with Pool(
        tool_config(tmp_path, gateway={"entry": "open"}), script=in_tokens(next_turn)
    ) as pool:
        visitor = Visitor(pool, "ann")
        (lease,) = visitor.lease(1)
        held = pool.coordinator.workers.by_name[visitor.worker].leases[lease.id]
        pool.answer(visitor.worker, [held.lease])
        pool.finish()
        pool.registry.note_ban(visitor.worker, "cheating elsewhere")
    out = release(tmp_path / "out", tmp_path / "run").folder
    assert [row["problem_id"] for row in subset(out, "sft")] == ["t1"]


def test_a_trace_shows_its_calls_and_results(run, row):
    trace = tracemill.open_run(run).trace(row["trace_id"])
    page = trace._repr_html_()
    assert "Python call" in page
    assert row["messages"][2]["content"] in page.partition(">Result<")[2][:100]
    assert row["messages"][1]["content"] in str(trace)


def test_a_tasks_samples_show_their_calls_and_results(run, row):
    page = tracemill.open_run(run).task(row["problem_id"])._repr_html_()
    assert row["messages"][2]["content"] in page.partition(">Result<")[2][:100]
