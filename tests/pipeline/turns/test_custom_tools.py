"""A user's functions as tools, and the Python tool that keeps its variables."""

import json

import pytest

from tests.support.episodes import call, calls_made, in_order, results_in, said, shop_config
from tests.support.harness import Harness
from tests.support.models import resolved
from tests.support.runs import stored_rows
from tests.support.tool_use import finished, in_tokens, objection, one_turn, written_turn
from tracemill.pipeline.audit.offline.reruns import reruns_with
from tracemill.pipeline.turns import results
from tracemill.tasks.errors import InputError
from tracemill.verifiers.python_tool import PythonTool

SIX = "It is \\boxed{6}."


def test_a_function_answers_its_calls(tmp_path):
    turn = f"Let me see.\n{call('price', item='tea', count='2')}\n{call('order', item='tea')}"
    (row,) = finished(shop_config(tmp_path, "Price, order"), in_order(turn, SIX))
    replies = [("tool", '{"euros": 6}'), ("tool", "ordered")]
    assert said(row) == [("assistant", turn), *replies, ("assistant", SIX)]
    assert (row["status"], row["audit"], objection(row)) == ("correct", "passed", None)
    assert [(each["name"], json.loads(each["code"])) for each in row["tool_calls"]] == [
        ("price", {"item": "tea", "count": "2"}),
        ("order", {"item": "tea"}),
    ]
    _, offered = json.loads(row["episode"]["tools"])
    assert offered["function"]["parameters"]["required"] == ["item"]
    assert "Returns what an item costs." in resolved().chat.backend.decode(row["input_ids"])
    checked = reruns_with(None).check(row, resolved().tool_formats.plain)
    assert "2 of its results are from the run's own tools" in checked.remark
    assert calls_made(tmp_path) == ["price tea", "order tea"]


def test_every_kind_of_bad_call_goes_back_to_the_model(tmp_path):
    bad = {
        call("price"): ("tool", "item: Field required"),
        call("price", item="tea", count="two"): ("tool", "count: Input should be a valid integer"),
        call("price", item="tea", size=1): ("tool", "size: Extra inputs"),
        call("order", item="tea"): ("tool", 'no tool "order". The tools are: price'),
        call("price", item="gold"): ("tool", "KeyError: 'gold'"),
        '<tool_call>{"name": "price", "arguments": {item}}</tool_call>': ("user", "not valid JSON"),
        call("price", item="tea") * 9: ("user", "8 tool calls at most"),
    }
    settings = {"tools__max_turns": 9, "sampling__max_tokens": 2000}
    (row,) = finished(shop_config(tmp_path, **settings), in_order(*bad, SIX))
    for (role, reply), (wanted_role, words) in zip(said(row)[1::2], bad.values(), strict=True):
        assert (role, reply.startswith("Error: "), words in reply) == (wanted_role, True, True)
    assert (row["status"], objection(row)) == ("correct", None)
    assert calls_made(tmp_path) == ["price gold"]


def test_a_call_that_never_ends_is_stopped_and_the_model_is_told(tmp_path):
    model = in_order(call("price", item="slow"), SIX)
    (row,) = finished(shop_config(tmp_path, tools__seconds=0.1), model)
    assert (said(row)[1], row["status"]) == (("tool", "Error: it took more than 0.1 s."), "correct")


def test_a_result_is_cut_holds_no_key_and_cannot_speak_in_another_role(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "0123456789abcdef")
    monkeypatch.setattr(results, "_secrets", results._secrets.__wrapped__)
    turn = call("price", item="talkative") + call("price", item="leaky")
    (row,) = finished(shop_config(tmp_path, tools__result_bytes=200), in_order(turn, SIX))
    text = resolved().chat.backend.decode(row["output_ids"], skip_special_tokens=False)
    long, leaky = results_in(text)
    assert (text.count("<|im_start|>"), "bytes left out" in long, len(long) < 250) == (
        2,
        True,
        True,
    )
    assert leaky == "Error: OSError: GET /?key=[hidden] failed"


def test_a_made_up_result_is_no_answer(tmp_path):
    turn = f"{call('price', item='tea')}\n<tool_response>6</tool_response> {SIX}"
    (row,) = finished(shop_config(tmp_path), in_order(turn))
    assert (row["status"], row["finish_reason"], objection(row)) == (
        "no_answer",
        "tool_calls",
        None,
    )
    assert calls_made(tmp_path) == []


@pytest.mark.parametrize(
    ("marked", "status", "orders"), [([], "correct", 2), (["order"], "error", 1)]
)
def test_a_kill_during_a_call_repeats_it_unless_it_has_side_effects(
    tmp_path, marked, status, orders
):
    config = shop_config(tmp_path, "order", tools__side_effects=marked)
    model = in_order(call("order", item="tea"), SIX)
    with Harness(config, script=in_tokens(model)) as harness:
        harness.join("owner")
        written_turn(harness, "owner")
        with harness.ledger.transaction():
            (job,) = harness.coordinator.turns.take(1)
        harness.runner.run(job)
    (row,) = finished(config, model)
    assert (row["status"], len(calls_made(tmp_path)), objection(row)) == (status, orders, None)


def test_a_resume_replays_programs_and_calls_no_function_again(tmp_path):
    settings = {"tools__keep_variables": True, "tools__side_effects": "order"}
    config = shop_config(tmp_path, "order, python", **settings)
    first = call("python", code="x = 2\nx") + call("order", item="tea")
    model = in_order(first, call("python", code="x * 3"), SIX)
    with Harness(config, script=in_tokens(model)) as harness:
        harness.join("owner")
        one_turn(harness, "owner")
    (row,) = finished(config, model)
    assert [text for role, text in said(row) if role == "tool"] == ["2", "ordered", "6"]
    assert (calls_made(tmp_path), stored_rows(config.out, "rejected")) == (["order tea"], [])
    assert reruns_with(None).check(row, resolved().tool_formats.plain) == (None, 2, 0, 1)
    row["messages"][-2]["content"] = "7"
    assert "call 3 gives another" in reruns_with(None).check(row, resolved().tool_formats.plain)[0]


def test_an_episode_that_has_had_side_effects_does_not_start_again(tmp_path):
    settings = {"tools__keep_variables": True, "tools__side_effects": "order"}
    config = shop_config(tmp_path, "order, python", **settings)
    first = call("python", code="import time\ntime.time_ns()") + call("order", item="tea")
    model = in_order(first, call("python", code="1"), SIX)
    with Harness(config, script=in_tokens(model)) as harness:
        harness.join("owner")
        one_turn(harness, "owner")
    (row,) = finished(config, model)
    assert (row["status"], calls_made(tmp_path), objection(row)) == ("error", ["order tea"], None)
    row["episode"]["environment"] = "so that no program is run again"
    assert objection(row)


def test_the_calls_of_a_revoked_turn_are_not_run(tmp_path):
    model = in_order(call("order", item="tea"), SIX)
    with Harness(shop_config(tmp_path, "order"), script=in_tokens(model)) as harness:
        harness.join("owner")
        harness.join(stranger := "ann@0123456789abcdef", audits=False)
        written_turn(harness, stranger)
        harness.coordinator.ban(stranger, "cheating elsewhere")
        assert harness.finish().correct == 1
    assert calls_made(tmp_path) == ["order tea"]


def test_the_python_tool_keeps_what_a_notebook_would():
    cells = {
        "import decimal, math\ndecimal.getcontext().prec = 5\nn = 1": "[no output]",
        "def f(): return n\nclass Box: pass\nbox = Box()\n1 / 0": "ZeroDivisionError",
        "n = 2\nf(), isinstance(box, Box), str(decimal.Decimal(1) / 3)": "(2, True, '0.33333')",
        "from functools import cache\n@cache\ndef g(k): return k and g(k - 1) + n": "[no output]",
        "class E(Exception):\n def __init__(self, a, b): super().__init__(a)\ne = E(1, 2)\ng(3)": (
            "6\n[not kept for the next call: e]"
        ),
        "lazy = (i for i in range(3))": "[not kept for the next call: lazy]",
        "n = 3\nimport os\nos._exit(1)": "[no output]",
        "math.floor(g(1))": "2",
    }
    tool, variables = PythonTool(), b""
    for code, wanted in cells.items():
        output, variables = tool.run_with(variables, code)
        assert output.startswith(wanted), output


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (("item: str,", "item,"), "missing a type hint"),
        (("        count: How many.\n", ""), "no description for the argument 'count'"),
        (("import os", "import no_such_module"), "No module named"),
    ],
)
def test_a_function_that_is_no_tool_is_refused_with_the_cause(tmp_path, change, words):
    config, shop = shop_config(tmp_path), tmp_path / "shop.py"
    shop.write_text(shop.read_text().replace(*change))
    with pytest.raises(InputError, match=f"shop.py:price cannot be loaded: .*{words}"):
        finished(config)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"tools": "prize"}, 'rows.jsonl, line 1: there is no tool "prize"'),
        ({"tasks__tools": "prize"}, 'tasks.tools has no tool "prize". Did you mean "price"'),
        ({"tools__side_effects": "orders"}, 'tools.side_effects has "orders"'),
    ],
)
def test_an_unknown_tool_is_refused_by_name(tmp_path, settings, words):
    with pytest.raises(InputError, match=words):
        finished(shop_config(tmp_path, **settings))
