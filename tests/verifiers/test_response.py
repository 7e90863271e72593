import json

import pytest

import tracemill
from tests.support.runs import write_rows
from tracemill.pipeline.cli.main import main
from tracemill.verifiers.response import Response


@pytest.mark.parametrize(
    ("response", "answer"),
    [
        (Response("plain"), "plain"),
        (Response("<think>a</think>b"), "b"),
        (Response("a</think>b", reasoning_open=True), "b"),
        (Response("a</think>b"), "b"),
        (Response("<think>a</think>b<think>c</think>d"), "d"),
        (Response("<think>a</think>"), ""),
    ],
)
def test_the_answer_is_what_follows_the_last_reasoning(response, answer):
    assert response.after_reasoning() == answer


@pytest.mark.parametrize(
    "response",
    [Response("<think>a"), Response("a", reasoning_open=True), Response("a</think>b<think>c")],
)
def test_reasoning_that_never_ends_leaves_no_answer(response):
    assert response.after_reasoning() is None


def test_only_a_length_limit_cuts_a_response_off():
    assert [Response("a", why).cut_off for why in ("length", "stop", None)] == [True, False, False]


TASK, BOXED = {"question": "How many?", "answer": "42"}, "So far it is \\boxed{42}"


@pytest.mark.parametrize(
    ("finish_reason", "status", "score"),
    [
        *((why, "correct", 1) for why in (None, "", "stop", "end_turn", "EOS")),
        *((why, "no_answer", 0) for why in ("length", "max_tokens", "MAX_TOKENS", "model_length")),
        *((why, "no_answer", 0) for why in ("tool_calls", "tool_use")),
        *((why, "error", None) for why in ("server_error", "abort", "content_filter")),
    ],
)
def test_each_servers_word_for_an_ending_is_graded_alike(finish_reason, status, score):
    verdict = tracemill.verify(TASK, BOXED, finish_reason=finish_reason)
    assert (verdict.status, verdict.score) == (status, score)


def test_a_reward_and_the_command_heed_the_servers_word_too(tmp_path):
    endings = ["stop", "max_tokens", "server_error"]
    columns = {name: [value] * 3 for name, value in TASK.items()}
    assert tracemill.reward(completions=[BOXED] * 3, finish_reason=endings, **columns) == [
        1,
        0,
        None,
    ]
    rows = [TASK | {"response": BOXED, "finish_reason": why} for why in endings]
    source, out = write_rows(tmp_path / "rows.jsonl", rows), tmp_path / "out.jsonl"
    assert main(["verify", str(source), "--workers", "1", "--out", str(out)]) == 0
    assert [json.loads(line)["score"] for line in out.read_text().splitlines()] == [1, 0, None]


def test_only_a_closing_tag_shows_where_the_reasoning_ends():
    assert Response("a</think>b").has_reasoning
    assert not Response("a, then b").has_reasoning
