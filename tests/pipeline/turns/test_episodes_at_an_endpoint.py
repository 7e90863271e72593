"""Custom tools and environments with a model on a server."""

import json

import pytest

from tests.support.endpoint import answer, scripted_endpoint
from tests.support.endpoint_runs import run_here
from tests.support.episodes import call, game_config, said, shop_config
from tests.support.runs import stored_rows
from tracemill.pipeline.audit.offline.turns import Conversation, in_conversation
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.engines.chat import Chat
from tracemill.pipeline.engines.endpoint.answer import Answer
from tracemill.pipeline.models.function_format import ToolFormats

SIX = "It is \\boxed{6}."


def at_endpoint(make_config, folder, script, *more, **settings):
    with scripted_endpoint(script) as server:
        models = [{"name": "m", "endpoint": {"url": server.url}}]
        run_here(config := make_config(folder, *more, models=models, **settings))
    (row,) = stored_rows(config.out)
    stored = Conversation.model_validate(row)
    assert in_conversation(stored, ToolFormats().of(row["episode"]), opened=False) is None
    return row, [request.body for request in server.requests]


def native(name, **arguments):
    return {"id": "x", "function": {"name": name, "arguments": json.dumps(arguments)}}


@pytest.mark.parametrize(
    ("name", "arguments", "result", "settings"),
    [
        ("price", {"item": "tea", "count": 2}, '{"euros": 6}', {}),
        ("python", {"code": "2 * 3"}, "6", {"tools__format": "native"}),
    ],
)
def test_tools_go_in_the_native_field(tmp_path, name, arguments, result, settings):
    def script(request):
        if len(request.body["messages"]) > 1:
            return answer(SIX)
        return answer(None, finish_reason="tool_calls", tool_calls=[native(name, **arguments)])

    row, (first, second) = at_endpoint(shop_config, tmp_path, script, name, **settings)
    assert [each["function"]["name"] for each in first["tools"]] == [name]
    assert "tool" not in first["messages"][0]["content"]
    _, calling, told = second["messages"]
    (made,) = calling["tool_calls"]
    assert (calling["content"], made["function"]) == ("", native(name, **arguments)["function"])
    assert told == {"role": "tool", "tool_call_id": made["id"], "content": result}
    assert (row["status"], said(row)[0]) == ("correct", ("assistant", call(name, **arguments)))


def test_a_server_without_tools_gets_them_in_plain_text(tmp_path):
    def script(request):
        return answer(SIX if len(request.body["messages"]) > 1 else call("price", item="jam"))

    row, (first, second) = at_endpoint(shop_config, tmp_path, script, tools__format="plain")
    assert ("tools" in first, "Returns what an item" in first["messages"][0]["content"]) == (0, 1)
    assert second["messages"][0] == first["messages"][0]
    assert second["messages"][2]["content"] == '<tool_response>\n{"euros": 5}\n</tool_response>'
    assert row["status"] == "correct"


def test_an_environment_answers_as_the_user(tmp_path):
    row, sent = at_endpoint(game_config, tmp_path, lambda _: answer("Add 1"))
    assert (sent[-1]["messages"], "tools" in sent[-1]) == (row["messages"][:-1], False)
    assert (row["status"], len(sent)) == ("correct", 3)


def piece(arguments, name=None, **more):
    return {"function": {"name": name, "arguments": arguments}, **more}


@pytest.mark.parametrize(
    "pieces",
    [
        [piece("", "a", index=0), piece("", "b", index=1), piece('{"n": 1}', index=0)],
        [piece('{"n"', "a", index=0, id="1"), piece(": 1}", "a", index=0), piece("", "b", index=1)],
        [piece('{"n": 1}', "a", index=0, id="1"), piece("{}", "b", index=0, id="2")],
        [piece({"n": 1}, "a"), piece(None, "b")],
    ],
)
def test_calls_are_put_together_however_a_stream_splits_them(pieces):
    reading = Answer(Chat("c", [], Sampling(), 0, tools=[{}]))
    events = [{"delta": {"tool_calls": [each]}} for each in pieces]
    for choice in (*events, {"delta": {}, "finish_reason": "tool_calls"}):
        reading.feed(f"data: {json.dumps({'choices': [choice]})}\n\n".encode())
    assert reading.reply(1, False).text == f"{call('a', n=1)}\n{call('b')}"
