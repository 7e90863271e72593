"""Dialects, learnt from the chat templates that TRL ships."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.families import renderer, trl_template
from tests.support.models import resolved
from tracemill.pipeline.models.preludes import IN_PLAIN_TEXT
from tracemill.pipeline.models.tool_calls import BadCall, result_of, running
from tracemill.pipeline.models.tool_format import (
    SYNTAX,
    bridge_ids,
    in_plain_text,
    probe_native_format,
    probe_plain_format,
)
from tracemill.verifiers.python_tool import SCHEMA
from tracemill.verifiers.response import Response

STOPS = ["<|im_end|>", "<|eot_id|>", "<|observation|>", "<｜end▁of▁sentence｜>", "</s>"]
ASKED = {"role": "user", "content": "What is 6 * 7?"}


QWEN_CALL = (
    '<tool_call>\n{"name": "python", "arguments": {"code": "x = 6\\nprint(x * 7)"}}\n</tool_call>'
)
TURNS = {
    "qwen2_5": f"Let me see.\n{QWEN_CALL}",
    "qwen3": f"<think>\nMaybe <tool_call> helps.\n</think>\n\n{QWEN_CALL}",
    "qwen3_thinking_2507": f"Hm.\n</think>\n\n{QWEN_CALL.replace(': ', ':')}",
    "qwen3_coder": "<tool_call>\n<function=python>\n<parameter=code>\nx = 6\nprint(x * 7)\n"
    "</parameter>\n</function>\n</tool_call>",
    "glm4moe": "<think>Hm.</think>\n<tool_call>python\n<arg_key>code</arg_key>\n"
    "<arg_value>x = 6\nprint(x * 7)</arg_value>\n</tool_call>",
    "llama3_1": '{"name": "python", "parameters": {"code": "x = 6\\nprint(x * 7)"}}',
    "mistral_medium_3_5": '[TOOL_CALLS]python[ARGS]{"code": "x = 6\\nprint(x * 7)"}',
}


@pytest.mark.parametrize("name", TURNS)
def test_a_call_is_read_and_answered_as_the_template_would_write_it(name):
    render, turn = renderer(trl_template(name)), TURNS[name]
    tool_format = probe_native_format(render, STOPS)
    (call,) = tool_format.syntax.calls(Response(turn))
    assert call.code == "x = 6\nprint(x * 7)"
    assert turn[call.start :].startswith(tool_format.syntax.mark)
    whole = render([ASKED, running("", [call.code], 0), result_of('"42"', 0)], {"tools": [SCHEMA]})
    assert any(whole.endswith(stop + tool_format.bridge.text(['"42"'])) for stop in STOPS)
    assert tool_format.bridge.opens_reasoning == (name == "qwen3_thinking_2507")


@pytest.mark.parametrize("name", ["smollm2", "deepseek_r1_distill", "mistral_v3", "lfm2_2_5"])
def test_a_template_whose_calls_cannot_be_read_back_gets_plain_text(name):
    render = renderer(trl_template(name))
    assert probe_native_format(render, STOPS) is None
    results = [{"role": "tool", "content": text} for text in ("42", "43")]
    sent = in_plain_text([ASKED, {"role": "assistant", "content": "Wait."}, *results])
    assert render(sent, {}).endswith(probe_plain_format(render, STOPS).bridge.text(["42", "43"]))


def test_the_prelude_writes_a_trainers_messages_as_the_model_saw_them():
    turn = "Two ways.\n<python>\n6 * 7\n</python>\n<python>\n7 * 6\n</python>"
    results = [{"role": "tool", "content": "42"}] * 2
    seen = in_plain_text([ASKED, {"role": "assistant", "content": turn}, *results])
    released = [
        ASKED,
        running("Two ways.", ["6 * 7", "7 * 6"], 0),
        *map(result_of, ["42"] * 2, (0, 1)),
    ]
    own, cured = (renderer(before + trl_template("smollm2")) for before in ("", IN_PLAIN_TEXT))
    assert cured(released, {"tools": [SCHEMA]}) == own(seen, {})
    assert cured([ASKED], {}) == own([ASKED], {})
    learnt, plain = probe_native_format(cured, STOPS), probe_plain_format(own, STOPS)
    assert (learnt.syntax, learnt.bridge) == (plain.syntax, plain.bridge)


@pytest.mark.parametrize(
    "turn",
    [
        Response("It is 42."),
        Response("<think>Try <python>1</python>.</think> It is 42."),
        Response("Try <python>1</python>", reasoning_open=True),
        Response("<python>\nprint(", "length"),
        Response("I do not need <python> for this. It is 42."),
        Response("<python> is not needed: 42."),
        Response("I could put it between <python> and </python>, but it is 42."),
        Response("No need for `<python>` tags, or for <python>. It is 42."),
        Response("It is 42, with no <python>"),
        *(Response(f"No {each}: 42.") for each in ("**<python>** tool", "<python> (too easy)")),
        *(Response(each) for each in ("不需要<python>工具。", "Neither <python> nor </python>")),
    ],
)
def test_reasoning_mentions_and_unfinished_text_call_nothing(turn):
    assert SYNTAX.calls(turn) == []


@pytest.mark.parametrize(
    "said", ["I will use <python> now.\n", "Between <python> and </python>, then: ", "Run "]
)
def test_a_call_may_follow_a_mention(said):
    (call,) = SYNTAX.calls(Response(f"{said}<python>\n6 * 7\n</python>"))
    assert (call.start, call.code) == (len(said), "6 * 7")


@pytest.mark.parametrize(
    "text",
    [
        "<python>1</python>\n<output>42</output> It is 42.",
        "<python>1</python> and <python>2</python>",
        "<python>1",
        "Let me see: <python>\nx = 1",
        "<python> x = 1",
        "Maybe 42. Let me check with <python>\nprint(6 * 7)",
        "<python> import math",
        "<python> tokens = 42\nprint(tokens)</python> It is 42.",
        "<python>1</python>" * 9,
    ],
)
def test_a_turn_that_does_more_than_call_is_refused(text):
    with pytest.raises(BadCall):
        SYNTAX.calls(Response(text))


@pytest.mark.parametrize(
    "call",
    [
        '{"name": "shell", "arguments": {"code": "ls"}}',
        '{"name": "python", "arguments": {"code": "\\q"}}',
    ],
)
def test_another_tool_or_broken_json_is_refused(call):
    syntax = probe_native_format(renderer(trl_template("qwen3")), STOPS).syntax
    with pytest.raises(BadCall):
        syntax.calls(Response(f"<tool_call>{call}</tool_call>"))


PIECES = ["<|im_end|>", "<|im_start|>", "<", "|", "</output>", "</think>", "<repo_name>", "é", "\n"]


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=8).map("".join))
def test_no_output_can_end_its_result_or_speak_in_another_role(output):
    model = resolved()
    tokenizer, tool_format = model.chat.backend, model.tool_formats.python
    special = set(tokenizer.get_added_tokens_decoder())
    marks = [
        [
            token
            for token in bridge_ids([tool_format.as_text(text)], tool_format.bridge, tokenizer)
            if token in special
        ]
        for text in (output, "42")
    ]
    assert marks[0] == marks[1]
    assert "</output>" not in tool_format.as_text(output)
    assert tool_format.as_text(output).replace(" ", "") == output
