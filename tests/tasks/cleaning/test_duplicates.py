import random
from contextlib import closing
from functools import partial

import pytest

from tracemill.pipeline.ingest.same_answer import same_answer
from tracemill.tasks.cleaning.duplicates import Duplicates
from tracemill.tasks.cleaning.spool import Spool
from tracemill.tasks.errors import BadTask
from tracemill.tasks.layouts.read import task_from_row
from tracemill.verifiers.registry import Verifiers

STORY = (
    "Mara bakes 12 trays of rolls each morning and sells three of them to the school at the end "
    "of her road. She then has $x+2$ rolls for the market. How many rolls can she still sell?"
)
TEMPLATE = " ".join(f"rule{chr(97 + n // 26)}{chr(97 + n % 26)}" for n in range(200))
BY_VERIFIER = partial(same_answer, Verifiers())


def findings(rows, remove="near", same=BY_VERIFIER):
    with closing(Duplicates(remove, 0.7, same)) as seen:
        return [seen.check(task_from_row(row), f"line {n}") for n, row in enumerate(rows, 1)]


def second(prompt, answer="9", first=STORY, remove="near", first_answer="9"):
    rows = [{"id": 1, "question": first, "answer": first_answer}]
    finding = findings([*rows, {"id": 2, "question": prompt, "answer": answer}], remove)[1]
    return finding and finding.kind


@pytest.mark.parametrize(
    ("prompt", "kind"),
    [
        (STORY, "duplicate"),
        (STORY.upper().replace(" ", " \n"), "duplicate"),
        (STORY.replace("$x+2$", "\\( x + 2 \\)").replace("?", ""), "near_duplicate"),
        (f"Here is one more problem. {STORY} Think first.", "near_duplicate"),
        (STORY.replace("Mara", "Ines").replace("market", "fair"), "near_duplicate"),
        (STORY.replace("12", "13"), None),
        (STORY.replace("12", "1.2"), None),
        (STORY.replace("three", "four"), None),
        (STORY.replace("x+2", "x-2"), None),
        (STORY.replace("can she", "can she not"), None),
    ],
)
def test_copies_go_and_problems_with_other_numbers_stay(prompt, kind):
    assert second(prompt) == kind


def test_a_long_lead_in_does_not_hide_a_short_problem():
    lead_in = "Please solve the following problem, and explain it well."
    assert second(f"{lead_in} What is 4 + 5?", first="What is 4+5?") == "near_duplicate"
    assert second(f"{lead_in} What is 4 + 5 + x - x?", first="What is 4+5?") is None


def test_an_answer_is_the_same_however_it_is_typed():
    assert second(STORY, 9) == "duplicate"
    assert second(STORY, "$\\dfrac{1}{2}$", first_answer="\\frac{1}{2}") == "duplicate"


def test_another_answer_is_never_a_duplicate():
    assert second(STORY.replace("Mara", "Ines"), "8") is None
    assert second(STORY, "8") is None
    with pytest.raises(BadTask, match=r"another answer \(line 1\)"):
        findings([{"question": STORY, "answer": answer} for answer in (1, 2)])


@pytest.mark.parametrize(
    ("one", "other", "answer"),
    [
        ("Is a whale a mammal?", "Is a bat a mammal?", "yes"),
        ("Which city lies on the Seine?", "Name the capital of modern France.", "Paris"),
    ],
)
def test_a_shared_template_does_not_make_questions_alike(one, other, answer):
    assert second(f"{TEMPLATE} {other}", answer, f"{TEMPLATE} {one}", first_answer=answer) is None


def test_the_setting_says_how_alike_is_too_alike():
    assert second(f"Solve: {STORY}", remove="exact") is None
    assert second(STORY, remove="exact") == "duplicate"
    assert second(STORY, remove="none") is None
    assert findings([{"question": STORY, "answer": 9}] * 2, "none")[1].kind == "duplicate"


def test_planted_copies_are_found_among_tasks_that_share_their_answer():
    rng = random.Random(0)
    words = TEMPLATE.split()
    prompts = [" ".join(rng.choices(words, k=30)) for _ in range(500)]
    copies = [f"Now answer: {prompt}" for prompt in prompts]
    found = findings({"question": prompt, "answer": 7} for prompt in prompts + copies)
    assert found[:500] == [None] * 500
    assert [each.match for each in found[500:]] == [f"line {n}" for n in range(1, 501)]


def test_a_spool_gives_back_what_has_gone_to_disk():
    with closing(Spool()) as spool:
        places = {spool.add(str(n) * 1000): str(n) * 1000 for n in range(1500)}
        assert all(spool.get(at) == value for at, value in places.items())


@pytest.mark.parametrize(("one", "other"), [("x²", "x³"), ("x₁", "x₂"), ("½", "¼"), ("2³", "23")])
def test_small_digits_tell_tasks_apart(one, other):
    assert second(STORY.replace("x+2", other), first=STORY.replace("x+2", one)) is None


@pytest.mark.parametrize(
    ("one", "other"), [("025", "25"), ("0.5", "\\frac{1}{2}"), ("1,000", "1000"), ("x+1", "1+x")]
)
def test_the_verifier_says_whether_two_copies_have_one_answer(one, other):
    assert second(STORY, other, first_answer=one) == "duplicate"
    assert second(STORY, other, remove="none", first_answer=one) is None
    found = findings({"question": STORY, "answer": answer} for answer in (other, one, other, one))
    assert [each and each.match for each in found] == [None, "line 1", "line 1", "line 1"]


def test_padding_does_not_hide_a_near_duplicate():
    assert second(f"Solve: {STORY}", "025", first_answer="25") == "near_duplicate"
    assert second(f"Solve: {STORY}", "1.05", first_answer="1.5") is None


def test_a_copy_is_compared_with_each_earlier_answer():
    answers = enumerate(["7", "25", "025", "7.0"])
    found = findings({"id": n, "question": STORY, "answer": answer} for n, answer in answers)
    assert [(each.kind, each.match) for each in found[2:]] == [
        ("duplicate", "line 2"),
        ("duplicate", "line 1"),
    ]


def test_a_task_that_accepts_more_answers_is_no_duplicate():
    golds = [{"ground_truth": gold} for gold in ("2", ["2", "3"])]
    rows = [{"id": n, "prompt": STORY, "verification_info": gold} for n, gold in enumerate(golds)]
    assert findings(rows)[1].kind == "conflicting_answer"


def test_the_verifier_is_asked_only_about_matching_prompts_and_a_few_times_each():
    asked = []
    rows = [{"id": n, "question": f"Double {n}.", "answer": 2 * n} for n in range(100)]
    findings(rows + rows, same=lambda *pair: asked.append(pair))
    assert not asked
    findings([row | {"question": STORY} for row in rows], same=lambda *pair: asked.append(pair))
    assert 100 < len(asked) < 1000


@pytest.mark.parametrize(
    ("other", "kind"), [("fill( A--B );", "near_duplicate"), ("dot(A--B);", None)]
)
def test_tasks_that_differ_in_their_diagram_are_no_duplicates(other, kind):
    assert second(f"{STORY} [asy]{other}[/asy]", first=f"{STORY} [asy]fill(A--B);[/asy]") == kind
