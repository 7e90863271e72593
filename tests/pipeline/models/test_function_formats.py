"""Calls of any function, in the forms of the chat templates that TRL ships."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.families import renderer, trl_template
from tracemill.pipeline.models.function_calls import JSON_CALLS, UnreadableCall, written_calls
from tracemill.pipeline.models.function_format import offer_functions, probe_function_formats
from tracemill.pipeline.models.preludes import IN_PLAIN_TEXT
from tracemill.pipeline.models.tool_calls import BadCall, calling, result_of
from tracemill.verifiers.reasoning.formats import THINK
from tracemill.verifiers.response import Response

STOPS = ["<|im_end|>", "<|eot_id|>", "<|observation|>", "<|user|>", "</s>"]
ASKED = {"role": "user", "content": "What do they cost?"}
KINDS = {"item": {"type": "string"}, "count": {"type": "integer"}}
PRICE = {"name": "price", "description": "Its price.", "parameters": {"properties": KINDS}}
SCHEMAS = [{"type": "function", "function": PRICE}]
ARGUMENTS = {"item": "7", "count": 2}
AS_JSON = json.dumps(ARGUMENTS)
TURNS = {
    "qwen2_5": f'Hm.\n<tool_call>\n{{"arguments": {AS_JSON}, "name": "price"}}\n</tool_call>',
    "qwen3": f'<think>Hm.</think><tool_call>{{"name":"price","arguments":{AS_JSON}}}</tool_call>',
    "smollm3": f'<tool_call>\n{{"name": "price", "arguments": {AS_JSON}}}\n</tool_call>',
    "qwen3_coder": "<tool_call>\n<function=price>\n<parameter=item>\n7\n</parameter>\n"
    "<parameter=count>\n2\n</parameter>\n</function>\n</tool_call>",
    "glm4moe": "<tool_call>price\n<arg_key>item</arg_key>\n<arg_value>7</arg_value>\n"
    "<arg_key>count</arg_key>\n<arg_value>2</arg_value>\n</tool_call>",
    "llama3_1": f'{{"name": "price", "parameters": {AS_JSON}}}',
    "mistral_medium_3_5": f"[TOOL_CALLS]price[ARGS]{AS_JSON}",
}


def read(syntax, text):
    return [(each.name, json.loads(each.code)) for each in syntax.calls(Response(text), SCHEMAS)]


@pytest.mark.parametrize("name", TURNS)
def test_a_call_is_read_and_answered_as_the_template_would_write_it(name):
    render = renderer(trl_template(name))
    _, native = probe_function_formats(render, STOPS, THINK)
    assert read(native.syntax, TURNS[name]) == [("price", ARGUMENTS)]
    turns = [ASKED, calling("", [("price", ARGUMENTS)], 0), result_of('"6"', 0, "price")]
    whole = render(turns, {"tools": SCHEMAS})
    assert any(whole.endswith(stop + native.bridge.text(['"6"'])) for stop in STOPS)
    assert read(native.syntax, 'The answer is {"name": "Tea"}, with no <tool_call> needed.') == []


def test_a_template_without_tools_gets_plain_text_that_its_prelude_writes_too():
    own, cured = (renderer(before + trl_template("smollm2")) for before in ("", IN_PLAIN_TEXT))
    plain, native = probe_function_formats(own, STOPS, THINK)
    turn = {"role": "assistant", "content": written_calls([("price", AS_JSON)] * 2)}
    episode = {"first_message": 1, "native": False, "tools": json.dumps(SCHEMAS)}
    results = [result_of("6", at, "price") for at in (0, 1)]
    seen = own(offer_functions([ASKED, turn, *results], episode)[0], {})
    assert (native, seen.endswith(plain.bridge.text(["6", "6"]))) == (None, True)
    released = [ASKED, calling("", [("price", ARGUMENTS)] * 2, 0), *results]
    assert cured(released, {"tools": SCHEMAS}) == seen


@pytest.mark.parametrize(
    "body",
    [
        '{"name": "price", "arguments": {"count": NaN}}',
        '{"name": "price", "arguments": {"count": 1e999}}',
        '{"name": "price", "arguments": [1]}',
        '{"arguments": {}}',
        pytest.param('{"name": "price", "arguments": {"a": ' + "[" * 100_000, id="deep"),
        "price(count=2)",
    ],
)
def test_a_call_that_cannot_be_read_may_be_written_again(body):
    with pytest.raises(UnreadableCall):
        read(JSON_CALLS, f"<tool_call>\n{body}\n</tool_call>")


MARKUP = ["</tool_call>", "<tool_call>", "</think>", "<think>", '"', "\\", "\n", "é", "}", " "]
TEXTS = st.lists(st.sampled_from(MARKUP), max_size=5).map("".join)
VALUES = st.recursive(TEXTS | st.integers() | st.none(), lambda each: st.lists(each, max_size=2))


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.lists(st.dictionaries(TEXTS, VALUES, max_size=2), min_size=1, max_size=3))
def test_any_arguments_come_back_as_they_were_written(made):
    text = written_calls(("price", json.dumps(each)) for each in made)
    assert read(JSON_CALLS, f"<think>Hm.</think>{text}") == [("price", each) for each in made]
    with pytest.raises(BadCall):
        read(JSON_CALLS, f"{text} It costs 6.")
