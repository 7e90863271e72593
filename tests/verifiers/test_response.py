import pytest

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


def test_only_a_closing_tag_shows_where_the_reasoning_ends():
    assert Response("a</think>b").has_reasoning
    assert not Response("a, then b").has_reasoning
