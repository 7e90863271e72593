import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracemill
from tracemill.verifiers.reasoning.formats import THINK, Split
from tracemill.verifiers.reasoning.known import HARMONY, KNOWN, stored_form
from tracemill.verifiers.response import Response
from tracemill.verifiers.rewards.completions import opens_reasoning

CASES = [
    json.loads(line) for line in Path(__file__).with_name("cases.jsonl").read_text().splitlines()
]
TASK = {"question": "What is 8 times 9?", "answer": "72"}
OTHERS = [form for form in KNOWN if form != THINK]
each_other = pytest.mark.parametrize("form", OTHERS, ids=lambda form: form.open)
texts = st.lists(st.sampled_from(["a", " ", "\n", "<think>", "</think>", "<", "é"])).map("".join)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["kind"])
def test_verify_and_reward_give_each_case_its_verdict(case):
    row = {name: case[name] for name in ("task_type", "prompt", "verification_info")}
    ending = case.get("finish_reason")
    verdict = tracemill.verify(row, case["response"], finish_reason=ending)
    assert verdict.score == case["correct"], verdict.reason
    columns = {name: [value] for name, value in row.items()}
    for completion in (case["response"], [{"role": "assistant", "content": case["response"]}]):
        assert tracemill.reward(completions=[completion], **columns) == [case["correct"]]


@each_other
@settings(max_examples=25, derandomize=True, deadline=None)
@given(texts, texts, st.booleans(), st.booleans())
def test_stored_text_keeps_both_parts_whatever_tags_they_hold(form, thought, answer, opened, ends):
    split = Split(f"x{thought}", answer if ends else None)
    written = form.render(split).removeprefix(form.open * opened)
    stored = stored_form(written, opened, form)
    assert Response(stored, reasoning_open=opened).after_reasoning() == split.answer
    assert (stored.count("<think>"), stored.count("</think>")) == (not opened, ends)
    if not opened:
        assert stored_form(written) == stored == stored_form(stored)


@each_other
def test_a_prompt_that_opens_the_reasoning_is_noticed(form):
    assert form.opened_by(f"assistant\n{form.open}") and opens_reasoning(f"Go on.\n{form.open}")
    assert not form.opened_by(form.render(Split("", "")))
    written = form.render(Split(r"Is it \boxed{72}?", "I cannot tell.")).removeprefix(form.open)
    for opened in (True, False):
        assert tracemill.verify(TASK, written, reasoning_open=opened).status == "no_answer"


@pytest.mark.parametrize(
    "text",
    [
        r"Magistral writes [THINK] first. \boxed{72}",
        'It is \\boxed{72}.\n```python\nreply.split("[/THINK]")\n```',
        r"It is \boxed{72}, as `<channel|>` has no part in it.",
        r"analysis of the product gives \boxed{72}",
        r"<think>Is it [THINK] or not?</think>[THINK] is a word. \boxed{72}",
        r"<s>63</s> \boxed{72} <s>81</s>",
    ],
)
def test_a_marker_that_is_only_spoken_of_changes_nothing(text):
    assert stored_form(text) == text
    assert tracemill.verify(TASK, text).status == "correct"


@pytest.mark.parametrize(
    "text",
    [
        r"Sure.[THINK]It is \boxed{72}.",
        r"[THINK]a[/THINK]Hm.[THINK]It is \boxed{72}.",
        r"[THINK]a</think>It is \boxed{72}.[/THINK]I cannot tell.",
        r"<thought>It is \boxed{72}.</thought>I cannot tell.",
        r"analysisIt is \boxed{72}.",
        r"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
        r"<|channel|>commentary<|message|>\boxed{72}",
        r"<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
        r"<|channel|>analysis to=python code<|message|>print('\boxed{72}')",
    ],
)
def test_reasoning_is_never_the_answer(text):
    assert tracemill.verify(TASK, text).status == "no_answer"


def test_harmony_may_skip_its_reasoning_or_constrain_its_answer():
    assert HARMONY.stored("<|channel|>final<|message|>72<|return|>") == "72"
    both = "<|channel|>analysis<|message|>a<|end|><|start|>assistant<|channel|>commentary"
    both += "<|message|>b<|end|><|start|>assistant<|channel|>final <|constrain|>json<|message|>{}"
    assert HARMONY.stored(both) == "<think>a\n\nb</think>{}"


def test_a_program_that_prints_a_think_tag_is_graded_as_it_was_written():
    tests = {"test_cases": [{"input": "", "output": "</think>\n"}]}
    task = {"task_type": "prime_rl_code", "prompt": "Print it.", "verification_info": tests}
    response = '[THINK]Easy.[/THINK]```python\nprint("</think>")\n```'
    assert tracemill.verify(task, response).status == "correct"


@pytest.mark.parametrize("ending", ["<|im_end|>\n<|endoftext|>", "</s>", "<|eot_id|> ", "<turn|>"])
def test_stray_end_tokens_are_not_part_of_the_answer(ending):
    assert stored_form(f"<think>a</think>b{ending}") == "<think>a</think>b"


@pytest.mark.parametrize("field", ["thinking", "reasoning_content"])
def test_a_completion_whose_reasoning_was_parsed_out_is_graded_by_its_content(field):
    def reward(content):
        message = {"role": "assistant", field: r"It is \boxed{72}.", "content": content}
        return tracemill.reward(completions=[[message]], **{k: [v] for k, v in TASK.items()})

    assert reward("I cannot tell.") == reward(r"<think>\boxed{72}</think>No.") == [0]
    assert reward(r"No <think> tag is needed for \boxed{72}.") == [1]
