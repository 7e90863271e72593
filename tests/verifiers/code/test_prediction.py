"""Predictions of a program's output."""

import json

import pytest

import tracemill
from tests.verifiers.code.support import make_task, verifiers
from tracemill.tasks.errors import BadTask
from tracemill.verifiers.response import Response


def status(text: str, **info: object) -> str:
    return verifiers().verify(make_task("code_output_prediction", **info), Response(text)).status


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"output": "a}b"}', "correct"),
        ('```json\n{\n  "why": {"x": 1},\n  "output": "a}b\\n"\n}\n```', "correct"),
        ("{'output': 'a}b'}", "correct"),
        ('{"output": "no"} or rather {"output": "a}b"} for {"input": 1}', "correct"),
        ('{"output": "a}b"} or rather {"output": "no"}', "incorrect"),
        ('{"output": {"output": "a}b"}}', "incorrect"),
        ('{"output": "a}b "}', "incorrect"),
        ('{"output": "A}B"}', "incorrect"),
        ('{"output": null}', "incorrect"),
        ('<think>{"output": "a}b"}</think>Unsure.', "no_answer"),
        ('<think>{"output": "a}b"}', "no_answer"),
        ("a}b", "no_answer"),
        ('{"output": ' * 5000, "no_answer"),
    ],
    ids=lambda value: value[:40],
)
def test_the_last_json_after_the_reasoning_is_the_answer(text, expected):
    assert status(text, ground_truth="a}b") == expected


def test_the_second_release_has_its_own_key():
    assert status('{"code_output": "1\\n2"}', code_output="1\r\n2\n") == "correct"
    assert status('{"output": "1", "code_output": "2"}', code_output="1") == "incorrect"


@pytest.mark.parametrize(
    ("gold", "answer", "right"),
    [("42", 42, True), ([1], "[1]", True), ("", "", True), ("1", True, False), ("007", 7, False)],
)
def test_a_value_and_its_text_are_the_same_answer(gold, answer, right):
    assert (status(json.dumps({"output": answer}), ground_truth=gold) == "correct") == right


@pytest.mark.parametrize(
    ("gold", "answer", "right"),
    [
        ("[(4, 1)]", "[(4,1)]", True),
        ("[(4, 1)]", "[[4, 1]]", False),
        ("[(4, 1)]", [[4, 1]], True),
        ("{1: 'a', 2: 'b'}", '{2: "b", 1: "a"}', True),
        ("'ab'", "'ab'", True),
        ("'ab'", "ab", True),
        ("'ab '", "ab", False),
        ("'1'", 1, False),
        ("[True]", "[1]", False),
        ("None", None, True),
        ("2", "1 + 1", False),
        ("b'a'", "f('a')", False),
    ],
)
def test_python_literals_compare_by_value_and_are_never_run(gold, answer, right):
    text = json.dumps({"output": answer})
    assert (status(text, ground_truth=gold, python_literal=True) == "correct") == right


@pytest.mark.parametrize("info", [{}, {"ground_truth": "f(1)", "python_literal": True}])
def test_a_task_without_a_readable_output_is_refused(info):
    task = make_task("code_output_prediction", **info)
    with pytest.raises(BadTask):
        verifiers().for_family(task.task_type).check(task)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("[ANSWER]\nassert f('a == b') == ('1', 2)\n[/ANSWER]", "correct"),
        ('[ANSWER]assert f(0) == ("1",2)[/ANSWER]', "correct"),
        ("assert f(0) == ('1', 2)\nNo:\nassert f(0) == (1, 2)", "incorrect"),
        ("assert f(0) == \"('1', 2)\"", "incorrect"),
        ("So `assert f(0) == ('1', 2)` holds.", "correct"),
        ("[ANSWER]\n('1', 2)\n[/ANSWER]", "correct"),
        ("[ANSWER]\n```python\nassert f(0) == ('1', 2)\n```\n[/ANSWER]", "correct"),
        ("assert f(0) == ('1', 2)\n[ANSWER](1, 2)[/ANSWER]", "incorrect"),
        ("assert f(0) == f(0)", "no_answer"),
        ("assert f(0) == 0 or ('1', 2)", "no_answer"),
    ],
)
def test_a_literal_may_come_in_the_form_that_cruxeval_asks_for(text, expected):
    assert status(text, ground_truth="('1', 2)", python_literal=True) == expected


@pytest.mark.parametrize(("last", "expected"), [("9", "correct"), ("8", "incorrect")])
def test_a_huge_integer_is_compared_exactly(last, expected):
    assert status(f'{{"output": {"9" * 5000}{last}}}', ground_truth="9" * 5001) == expected


def test_an_answer_too_large_to_show_is_incorrect_not_an_error():
    assert status(f"{{'output': 0x{'f' * 9000}}}", ground_truth="1") == "incorrect"


def test_a_later_prediction_that_cannot_be_read_takes_back_the_earlier_one():
    task = {"task_type": "code_output_prediction", "verification_info": {"ground_truth": "3"}}
    response = '{"output": "3"} No, wait: {"output": 2 + 2}'
    assert tracemill.verify(task, response).status == "no_answer"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"output": "b"} or {"output": "a"}', "incorrect"),
        ('{"output": "b"}\n{"output": "a"}', "incorrect"),
        ('{"output": "a"} Wait, no.', "no_answer"),
        ('I first had {"output": "b"}, but the loop ends early, so {"output": "a"}', "correct"),
    ],
)
def test_a_prediction_that_is_hedged_or_taken_back_does_not_count(text, expected):
    assert status(text, ground_truth="a") == expected


def test_a_prediction_in_reasoning_that_was_cut_off_does_not_count():
    task = make_task("code_output_prediction", ground_truth="a")
    verdict = tracemill.verify(task, 'Say {"output": "a"}, and then', finish_reason="length")
    assert verdict.status == "no_answer"
