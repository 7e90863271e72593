from pathlib import Path

import pytest


def pairs(relation):
    kind = ""
    for line in Path(__file__).with_name("pairs.txt").read_text(encoding="utf-8").splitlines():
        if f"  {relation}  " in line and not line.startswith("#"):
            yield pytest.param(*line.split(f"  {relation}  "), id=f"{kind} {line}")
        elif line.startswith("[") and "  " not in line:
            kind = line


@pytest.mark.parametrize(("gold", "answer"), list(pairs("==")))
def test_another_spelling_of_the_gold_answer_is_accepted(accepts, gold, answer):
    assert accepts(gold, answer)


@pytest.mark.parametrize(("gold", "answer"), list(pairs("!=")))
def test_a_different_answer_is_rejected(accepts, gold, answer):
    assert not accepts(gold, answer)


@pytest.mark.parametrize("digits", [50, 5_000, 100_000])
def test_integers_of_any_size_are_compared_to_the_last_digit(accepts, digits):
    gold = "7" * digits
    assert accepts(gold, gold)
    assert not accepts(gold, gold[:-1] + "8")


def test_a_long_integer_equals_the_power_that_it_spells(accepts):
    assert accepts("10^{5000}", "1" + "0" * 5_000)
    assert accepts(10**5_000, "10^{5000}")


@pytest.mark.parametrize(
    "prompt",
    [
        "How many?\n(A) 10\n(B) 11\n(C) 12\n(D) 13",
        "How many?\nA. 10\nB. 11\nC. 12\nD. 13\nThink first.",
        r"How many? $\textbf{(A)}\ 10 \qquad \textbf{(B)}\ 11 \qquad \textbf{(C)}\ 12"
        r" \qquad \textbf{(D)}\ 13$",
    ],
)
def test_a_letter_and_its_option_in_the_prompt_stand_for_each_other(accepts, prompt):
    assert accepts("C", "12", prompt)
    assert accepts("13", "D", prompt)
    assert accepts("C", "(C) 12", prompt)
    assert not accepts("C", "13", prompt)
    assert not accepts("12", "D", prompt)
    assert not accepts("C", "(C) 13", prompt)
    assert not accepts("12", "(D) 12", prompt)


def test_an_equation_gives_the_value_of_what_the_prompt_asks_for(accepts):
    assert accepts("5", "m+n=5", "Find $m + n$.")
    assert not accepts("5", "m+n=5", "Find $m - n$.")


@pytest.mark.parametrize(
    ("prompt", "gold", "echo", "answer"),
    [
        ("What is 7 + 5?", "12", "7+5", "12.0"),
        ("What is 18/2?", "9", r"\frac{18}{2}", "3^2"),
        ("Factor $x^2-2x-3$.", "(x+1)(x-3)", "x^2-2x-3", "(x-3)(x+1)"),
        ("Solve $|x|<2$.", "(-2, 2)", "|x|<2", "-2<x<2"),
        (r"Simplify $\sqrt{50}$.", r"5\sqrt2", r"\sqrt{50}", r"5 \sqrt{2}"),
    ],
)
def test_the_formula_of_the_question_is_not_its_answer(accepts, prompt, gold, echo, answer):
    assert not accepts(gold, echo, prompt)
    assert accepts(gold, answer, prompt)


def test_a_scale_word_is_the_unit_when_the_prompt_counts_in_it(accepts):
    assert accepts("7", r"7 \text{ dozen}", "How many dozens does she eat?")
    assert not accepts("84", r"7 \text{ dozen}", "How many dozens does she eat?")
    assert accepts("84", r"7 \text{ dozen}", "How many eggs does she eat?")


def test_a_base_may_be_added_when_the_prompt_names_one(accepts):
    assert accepts("52", "52_8", "Write 42 in base 8.")


def test_a_small_percentage_is_the_bare_number_when_the_prompt_asks_for_percent(accepts):
    assert accepts("0.35", r"0.35\%", "What percent is lost?")


@pytest.mark.parametrize(
    "prompt", ["List the roots in increasing order.", "Find the least and the most, in that order."]
)
def test_a_list_is_ordered_when_the_prompt_asks_for_an_order(accepts, prompt):
    assert accepts("1, 3", "1.0, 3", prompt)
    assert not accepts("1, 3", "3, 1", prompt)
    assert accepts("1, 3", "3, 1", "List the roots in any order.")
