import pytest

from tracemill.tasks.errors import BadTask
from tracemill.tasks.instructions import user_message
from tracemill.tasks.layouts import task_from_row


@pytest.mark.parametrize(
    ("row", "gold"),
    [
        ({"question": "Q", "answer": "2 + 2 = <<2+2=4>>4\n#### 1,004"}, "1,004"),
        ({"problem": "Q", "answer": "007", "solution": "..."}, "007"),
        ({" Question ": "Q", "ANSWER": 0}, 0),
        ({"question": "Q", "final_answer": ["2"]}, ["2"]),
        ({"prompt": "Q", "ground_truth": "None", "verification_info": None}, "None"),
        ({"prompt": "Q", "verification_info": {"ground_truth": "4"}}, "4"),
        ({"prompt": "Q", "verification_info": '{"ground_truth": "\\\\pi"}'}, "\\pi"),
        ({"prompt": "Q", "verification_info": "{'ground_truth': '\\\\pi'}"}, "\\pi"),
    ],
)
def test_math_layouts_need_no_settings(row, gold):
    task = task_from_row(row)
    assert (task.task_type, task.prompt) == ("verifiable_math", "Q")
    assert task.verification_info == {"ground_truth": gold}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"question": "Q"}, "no answer"),
        ({"question": "Q", "answer": float("nan")}, "no answer"),
        ({"question": " ", "answer": "4"}, "no prompt"),
        ({"question": ["Q"], "answer": "4"}, "prompt is a list"),
        ({"question": "\ud83d", "answer": "4"}, "half of a"),
        ({"prompt": "Q", "verification_info": "[1]"}, "not a mapping"),
        ({"prompt": "Q", "verification_info": "(" * 5000}, "not a mapping"),
        ({"prompt": "Q", "verification_info": {"other": 1}}, "no task type"),
    ],
)
def test_a_bad_row_says_what_is_wrong(row, message):
    with pytest.raises(BadTask, match=message):
        task_from_row(row)


def test_verification_info_is_never_evaluated(tmp_path):
    info = f"{{'ground_truth': open({str(tmp_path / 'made')!r}, 'w')}}"
    with pytest.raises(BadTask):
        task_from_row({"prompt": "Q", "verification_info": info})
    assert not (tmp_path / "made").exists()


def test_the_key_covers_source_id_and_prompt_but_not_the_gold_answer():
    row = {"source": "s", "id": 0, "question": "Q", "answer": "4"}
    key = task_from_row(row).key
    assert task_from_row(row | {"answer": "5"}).key == key == "7df090507f9e0d98793d7fbb"
    for column in ("source", "id", "question"):
        assert task_from_row(row | {column: "other"}).key != key


def test_a_prompt_that_asks_for_a_box_is_not_asked_again():
    plain, asks = (task_from_row({"question": q, "answer": 1}) for q in ("Q", "Use \\boxed{}."))
    assert user_message(plain, {}) == "Q\n\nPut your final answer in \\boxed{}."
    assert user_message(asks, {}) == "Use \\boxed{}."
    assert user_message(plain, {"verifiable_math": ""}) == "Q"


@pytest.mark.parametrize(("given", "read"), [("0.1", 0.1), (" 3", 3), ("Level 3", "Level 3")])
def test_a_difficulty_saved_as_text_is_still_a_number(given, read):
    assert task_from_row({"question": "1?", "answer": 1, "level": given}).difficulty == read
