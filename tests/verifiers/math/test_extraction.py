import pytest

GIVES_SEVEN = [
    "7",
    "3 + 4 = 7",
    "Half of 14 is 7.",
    "so he has 3 + 4 = 7 apples.",
    "He has 7 apples.",
    "He has **7** apples left.",
    "She pays $3 + $4 = $7 in all.",
    "She pays $7.",
    "The answer is as follows:\n\n7",
    "To find the answer:\n1. add 5 and 2\n2. So the total is 7.",
    "Answer: 4 + 1 = 5.\nThen 5 + 2 = 7.",
    "Answer: 7\nExplanation: 5 is too few.",
    "- \\boxed{7}",
    "\\boxed{7} days or 1 week",
    "If he buys 3 more, he will have 3 + 4 = 7.",
    "There are 7 apples in 3 baskets.",
    "3 plus 4 is 7.",
    "$$a \\\\ b$$ " + "We add up. " * 1_500 + "It is 7.",
    "The sum of 3 and 4 is 7. I hope this helps!",
    "Thus $x = 7$.",
    "Thus \\(x = \\frac{14}{2} = 7\\) metres.",
    "We get\n\\[\n3 + 4 = 7\n\\]",
    "3 + 4 = <<3+4=7>>7 pens\nA: 7",
    "The answer is 7, because 3 + 4 is less than 8.",
    "The answer is seven.",
    "The answer is: $7$.",
    "**Answer:** 7",
    "**Answer**: **7**",
    "**Final Answer**\n\n7",
    "### Answer\n7",
    "ANSWER: 7",
    "The final answer is 7. I hope it is correct.",
    "The answer is that he has 7 apples.",
    "The answer is 5. Wait, that is wrong. The answer is 7.",
    "<answer>7</answer>",
    "<answer>\n\\boxed{7}\n</answer> Step 9 was hard.",
    "<answer>He has 7 apples.</answer>",
    "#### Step 1\nAdd 3 and 4.\n#### 7",
    "#### 2. Add them\nThe sum is 7.",
    "The answer is 7.<|im_end|>",
    '{"answer": "7"}',
    "\\boxed 7",
    "\\fbox{7}",
    "\\boxed{\\boxed{7}}",
    "\\boxed{\\frac{\\frac{14}{1}}{2}}",
    "\\boxed{7}, which is 2 more than 5.",
    "\\boxed{7} or $\\frac{14}{2}$",
    "\\boxed{7}. I put the answer in \\boxed{} as asked.",
    "\\boxed{7}. The answer is in simplest form.",
    "There are at least \\boxed{7} of them.",
    "First \\boxed{3}, then \\boxed{4}. The final answer is \\boxed{7}.",
    "One side is \\boxed{3}.\n\nTherefore the sum is \\boxed{7}.",
    "\\boxed{5}. Wait, I made a mistake: \\boxed{7}.",
    "\\boxed{5}. Oops, the answer is 7.",
    "<think>5</think>no<think>\\boxed{6}</think>\\boxed{7}",
    "\\boxed{7}\n\nIf the order mattered, the answer would be 14.",
    "\\boxed{7}\n\nIt is a mistake to think the answer is 5.",
    "The answer is \\boxed{7}, not \\boxed{5}.",
    "\\boxed{7} rather than \\boxed{5}",
    "The format is \\boxed{<answer>}, hence \\boxed{7}.",
    "Step 1: \\boxed{2}\nStep 2: \\boxed{7}",
    "We find a = \\boxed{3} and b = \\boxed{4}. So a + b = \\boxed{7}.",
    "The answer is 7.\n\nTo verify the answer: 7 - 2 = 5.",
    "The answer must be positive. So x = 7.",
    "Let x be the number, so x = 7.",
    "After 3 days she has **7** apples.",
    "For **5** boys and the girls, the total is 7.",
    "If each box is 1 kg, then all weigh 7 * 1 = 7 kg.",
    "You save $4 + $3 = $7 for 2 tubs.",
    "So he saves 10 - 3 = $7 a month.",
    "[ANSWER]7[/ANSWER]",
]

DOES_NOT_GIVE_SEVEN = [
    "",
    "I do not know.",
    "17",
    "7.5",
    "-7",
    "1/7",
    "It is 2^7.",
    "The ratio is 3:7.",
    "The ratio is 3 : 7.",
    "It is 7 times 3.",
    "Maybe x = 7",
    "It is 7 million.",
    "It is 7x.",
    "It is 7π.",
    "It is 7 squared.",
    "It is 7 and a half.",
    "It is negative 7.",
    "It is not 7.",
    "It isn't 7.",
    "It is less than 7.",
    "It is between 5 and 7.",
    "It is 7 or more.",
    "It is 5 or 7.",
    "It is 7 or 5.",
    "It is 5, or it is 7.",
    "It could be 5, 6, 7.",
    "Maybe 5. Maybe 7.",
    "Is it 7?",
    "It is 7. No, that is wrong.",
    "5 6 7",
    "5\n6\n7",
    "He has 5 apples after 7 days.",
    "The answer is 5. I checked it 7 times.",
    "The answer is 5 or 7.",
    "The answer is 7 or 5.",
    "The answer is 7. Or maybe 5.",
    "The answer is 7, but it could be 5.",
    "The answer is not 7.",
    "The answer is 5. The answer is 7.",
    "The answer is 7. Wait, that is wrong.",
    "<answer>5</answer><answer>7</answer>",
    "<answer>5 or 7</answer>",
    "#### 5\n#### 7",
    "Step 7",
    "\\boxed{7} cm or 6 cm",
    "The answer is \\boxed{7}, but it could also be 6.",
    "\\boxed{7}. However, it might be 6.",
    "Either 4, or the answer is \\boxed{7}.",
    "$x = -\\boxed{7}$",
    "Answer: 6 + 1 = 7.\nThen 7 + 1 = 8.",
    "The answer is:\n- 7\n- 3",
    "The answer is 7\n3\n4",
    "It is 7 if n is even.",
    "It is 7 hours 30 minutes.",
    "The chance is 7 in 10.",
    "There are 7 cats and 4 dogs.",
    "(7) Now, to find the minimum of the",
    "\\boxed{5} \\boxed{7}",
    "\\boxed{7} \\boxed{5}",
    "\\boxed{7} or 5",
    "$\\boxed{7}$ (or maybe $5$)",
    "5 or \\boxed{7}",
    "It is not \\boxed{7}.",
    "\\boxed{7} is wrong.",
    "\\boxed{7}. Wait, that is wrong. I cannot solve it.",
    "\\boxed{7}. The answer is 5.",
    "\\boxed{5}. Wait, or maybe \\boxed{7}.",
    "The answer is \\boxed{5}.\n\nSo the answer is \\boxed{7}.",
    "The final answer is \\boxed{5}. Alternatively, the final answer is \\boxed{7}.",
    "If n is odd, \\boxed{5}. If n is even, the answer is \\boxed{7}.",
    "\\boxed{7} \\boxed{}",
    "\\boxed{7",
    "\\boxed{5} " + "\\boxed{7} " * 500,
    "<think>The answer is \\boxed{7}.</think>I cannot say.",
    "The wrong answer is 7.",
    "I don't think the answer is 7.",
    "Suppose the answer is 7. Then we get a contradiction.",
    "Let me check whether the answer is 7.",
    "The answer is anything but 7.",
    "The answer is 7 less than the total.",
    "The answer is the square root of 7.",
    "The answer is divisible by 7.",
    "The answer is 7. 5 is also possible.",
    "The answer is 7. Sorry, I meant 5.",
    "\\boxed{7}. Actually it is 5.",
    "\\boxed{7}\nWait, no. It should be 5.",
    "\\boxed{7}. No, it is not \\boxed{7}.",
    "Maybe \\boxed{5}.\nSo \\boxed{7}.",
    "So $x = \\boxed{5}$. So $x = \\boxed{7}$.",
    "Case 1: so we get \\boxed{5}.\nCase 2: so we get \\boxed{7}.",
    "\\boxed{7} or \\boxed{7.1}",
    "Let x = 7.",
    "Now we divide both sides by 7.",
    "I cannot solve this in 7 steps.",
    "print(7)",
]


@pytest.mark.parametrize("response", GIVES_SEVEN, ids=lambda text: text[:70])
def test_the_final_answer_is_found(grade, response):
    assert grade("7", response).status == "correct"
    assert grade("5", response).status == "incorrect"


@pytest.mark.parametrize("response", DOES_NOT_GIVE_SEVEN, ids=lambda text: text[:70])
def test_a_value_that_is_mentioned_but_not_concluded_is_rejected(grade, response):
    verdict = grade("7", response)
    assert (verdict.score, verdict.status) in ((0, "incorrect"), (0, "no_answer"))


@pytest.mark.parametrize(
    ("gold", "response"),
    [
        ("2, 3", "So x = 2 or x = 3."),
        ("2, 3", "The roots are 2 and 3."),
        ("2, 3", "(a) Thus \\boxed{2}.\n\n(b) Thus \\boxed{3}."),
        ("2, 3", "\\boxed{2} and \\boxed{3}. In short, \\boxed{2} and \\boxed{3}."),
        ("2, 3", "The answer is:\n- 2\n- 3"),
        ("2, 2", "(a) \\boxed{2} (b) \\boxed{2}"),
        ("(2, 3)", "\\boxed{x=2} and \\boxed{y=3}"),
        ("(2, 3)", "The point is (2, 3)."),
        ("1250", "It costs $1,250.00 in total."),
        ("\\frac{\\sqrt2}{2}", "So the sine is sqrt(2)/2."),
        ("x^2+1", "So the result is x**2 + 1."),
        ("2x+y=5", "The line is 2x + y = 5."),
        ("(3,\\infty)", "So we need $x > 3$."),
        ("C", "The correct option is (C)."),
        ("C", "So it is C."),
        ("C", "The answer is C. It is the only even one."),
        ("C", "Answer: **C) 12**"),
        ("C", "We get \\boxed{12}, so the answer is (C)."),
        ("12", "We get \\boxed{12}, so the answer is (C)."),
        ("C", "So option C is correct."),
        ("C", "I choose C."),
        ("x=1, y=2", "$y=\\boxed{2}$, $x=\\boxed{1}$"),
        ("1, 2", "(a) The answer is \\boxed{1}.\n(b) This is actually \\boxed{2}."),
        ("1/3", "\\boxed{\\frac13} or about \\boxed{0.33}"),
        ("2\\sqrt2", "The answer is $2\\sqrt{2}$ (approximately 2.83)."),
        ("yes", "So yes, it is possible."),
        ("yes", "Yes, 7 is prime."),
        ("\\text{even}", "So the function is even."),
        ("\\text{Evelyn}", "The answer is Evelyn."),
        ("4:30 p.m.", "They arrive at 4:30 p.m."),
    ],
)
def test_answers_of_other_kinds_are_found(grade, gold, response):
    assert grade(gold, response).status == "correct"


@pytest.mark.parametrize(
    ("gold", "response"),
    [
        ("2, 3", "\\boxed{2}, \\boxed{3} and \\boxed{4}"),
        ("2, 3", "\\boxed{2}. That was wrong: \\boxed{3}."),
        ("(2, 3)", "\\boxed{2} or \\boxed{3}"),
        ("C", "\\boxed{12} or \\boxed{C}"),
        ("C", "The answer is B or C."),
        ("C", "The answer is C or D."),
        ("C", "Option A is correct.\nOption C is correct."),
        ("C", "I would not choose C."),
        ("(2, 1)", "$y=\\boxed{2}$, $x=\\boxed{1}$"),
        ("1/3", "\\boxed{\\frac13} or \\boxed{0.3}"),
        ("true", "It is unclear whether the statement is true."),
        ("A", "The answer is a prime."),
        ("5 \\text{ cm}", "It is 5 km long."),
        ("yes", "Yes. Wait, no."),
        ("\\text{even}", "The function is not even."),
        ("\\text{even}", "It is odd or it is even."),
    ],
)
def test_hedged_or_altered_answers_of_other_kinds_are_rejected(grade, gold, response):
    assert grade(gold, response).score == 0


def test_numbers_that_the_prompt_gave_are_not_the_result(grade):
    prompt, response = "How many apples has he after 7 days?", "He has 5 apples after 7 days."
    assert grade("5", response, prompt).status == "correct"
    assert grade("7", response, prompt).status == "incorrect"


@pytest.mark.parametrize(
    ("response", "ending"),
    [
        ("<think>So \\boxed{7}.", {}),
        ("So \\boxed{7}.", {"reasoning_open": True}),
        ("So \\boxed{7}. Let me check", {"finish_reason": "length"}),
        ("</think>The answer is 7", {"finish_reason": "length"}),
        ("</think>First, 3 + 4 = 7. Then", {"finish_reason": "length"}),
    ],
)
def test_a_trace_cut_off_before_its_answer_has_none(grade, response, ending):
    assert grade("7", response, **ending).status == "no_answer"


def test_a_trace_cut_off_after_its_answer_keeps_it(grade):
    verdict = grade("7", "</think>\\boxed{7}. To see why", finish_reason="length")
    assert verdict.status == "correct"


def test_the_reason_names_the_answer_and_the_gold_answer(grade):
    verdict = grade("\\frac{1}{2}", "\\boxed{0.6}")
    assert verdict.extracted == "0.6"
    assert verdict.reason == '"0.6" differs from the gold answer "\\frac{1}{2}"'
