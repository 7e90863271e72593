import pytest

from tracemill.tasks.errors import BadTask
from tracemill.tasks.task import Task


def task(**info):
    return Task("t", "verifiable_math", "", info)


@pytest.mark.parametrize("gold", [None, "", "  ", [], ["1", ""], float("nan"), "NaN"])
def test_a_missing_gold_answer_is_reported_with_the_cure(verifier, gold):
    with pytest.raises(BadTask, match=r'no gold answer\. Fill "answer"'):
        verifier.check(task(ground_truth=gold))


def test_a_task_without_the_key_is_reported(verifier):
    with pytest.raises(BadTask, match="no gold answer"):
        verifier.check(task(answer="1"))


@pytest.mark.parametrize(
    "gold",
    [
        r"\frac{1}{",
        r"\frac{1}",
        r"\frac{}{2}",
        r"\sqrt",
        "1}",
        "3 +",
        "x =",
        "(1, 2",
        "???",
        "$$",
        r"\boxed{}",
        "1/0",
        "{" * 500 + "1" + "}" * 500,
        "This proof goes along for rather many words. " * 10,
        {"value": 1},
        ["1", r"\frac{"],
        [["1"]],
    ],
    ids=lambda gold: str(gold)[:20],
)
def test_an_unreadable_gold_answer_is_reported_with_the_cure(verifier, gold):
    with pytest.raises(BadTask, match="Write it as a number"):
        verifier.check(task(ground_truth=gold))


@pytest.mark.parametrize(
    ("gold", "answer"),
    [
        (0, "0"),
        (42.0, "42"),
        (0.1 + 0.2, "0.3"),
        (1e-7, "10^{-7}"),
        (1 / 3, r"\frac13"),
        (True, "yes"),
        (r"\(\frac12\)", "0.5"),
        (r"\[ \frac12 \]", "0.5"),
        (r"$$\frac12$$.", "0.5"),
        (r"\boxed{\frac12}", "0.5"),
        (r"So the answer is $\boxed{\frac12}$.", "0.5"),
        ("\frac12", "0.5"),
        ("$15,000", "15000"),
        ("$8$,$400$", "400, 8"),
        (["x", 2], "2"),
        ('["x", "2"]', "2"),
        ("['x', '2']", "2"),
    ],
)
def test_a_gold_answer_may_come_in_any_stored_form(accepts, gold, answer):
    assert accepts(gold, answer)
    assert not accepts(gold, "99")
