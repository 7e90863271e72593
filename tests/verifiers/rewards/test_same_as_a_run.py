"""Every way of grading gives the score that a run's own grader gives."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tracemill
from tests.support.models import resolved
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.config.tools import ToolSettings
from tracemill.pipeline.grade.grader import Grader
from tracemill.pipeline.models.function_format import ToolFormats
from tracemill.pipeline.models.tool_calls import Allowance
from tracemill.pipeline.turns.catalog import Plugins
from tracemill.pipeline.turns.jobs import TurnJob, WrittenTurn
from tracemill.pipeline.turns.runner import EpisodeRunner
from tracemill.pipeline.workers.protocol import VerifyJob
from tracemill.tasks.layouts.read import task_from_row
from tracemill.verifiers.rewards import grader
from tracemill.verifiers.settings import CodeSettings, VerifierSettings
from tracemill.verl import compute_score

RIGHT = "\\boxed{42}"
CALL = f'<python>print("{RIGHT}")</python>'
RUN = Grader(VerifierSettings(), {})
TURNS = EpisodeRunner(ToolSettings(), CodeSettings(), Plugins({}, {}), {}, {"m": ToolFormats()}, {})
# Each with its score for a task that has the tool, and for one that has none.
CASES = [
    (CALL, 0, 0),
    (f"<think>Run it.</think>\n{CALL}\n", 0, 0),
    (CALL.removesuffix("</python>"), 0, 0),
    (f"{RIGHT}\n<python>1</python>", 0, 0),
    (f"<python>6 * 7</python>\n<output>\n{RIGHT}\n</output>", 0, 0),
    (f"<python>6 * 7</python>\n<output>{RIGHT}", 0, 0),
    (f"<python>6 * 7</python><output>{RIGHT}</output> Done.", 0, 0),
    (f"{CALL} Done.", 0, 0),
    (f"<python>6 * 7</python><output>42</output> So {RIGHT}", 0, 1),
    (f"<tool_call>{{}}</tool_call><tool_response>42</tool_response> So {RIGHT}", 0, 1),
    (f"<output>{RIGHT}</output>", 0, 1),
    (f"It printed <output>42</output>, so {RIGHT}", 1, 1),
    (f"<think>{CALL}</think>{RIGHT}", 1, 1),
    (f"```html\n<output></output>\n```\n{RIGHT}", 1, 1),
    (f"The <tool_response> tag is not needed: {RIGHT}", 1, 1),
    (f"It needs no `<python>`: {RIGHT}", 1, 1),
    (f"It needs no <python> at all: {RIGHT}", 1, 1),
    (f'[TOOL_CALLS]python[ARGS]{{"code": "{RIGHT}"}}', 0, 0),
    (f"<|tool_call>call:python{{code:{RIGHT}}}", 0, 0),
    (f'<function name="python">{RIGHT}</function>', 0, 0),
    (f"<function_calls>python(code='{RIGHT}')</function_calls>", 0, 0),
    (f'{{"name": "python", "parameters": {{"code": "{RIGHT}"}}}}', 0, 1),
]


def row_of(tools):
    return {"prompt": "6 * 7?", "answer": "42", "tools": tools}


def in_a_run(tools, text):
    """As its last turn, which is where a trainer's completion ends."""
    task, verdict = task_from_row(row_of(tools)), None
    if tools:
        turn = WrittenTurn(text, "stop", False, Allowance(0, 0), None, [])
        verdict = TURNS.run(TurnJob(1, ("t", "m", 0), task, "", 0, turn)).progress.verdict
    return RUN.grade([VerifyJob(1, "m", task, text, "stop", False, verdict)])[0].verdict.score


def elsewhere(tools, text):
    row, message = row_of(tools), [{"role": "assistant", "content": text}]
    columns = {name: [value] * 2 for name, value in row.items()}
    return {
        *tracemill.reward(completions=[text, message], **columns),
        compute_score("x", text, "42", {"tools": tools, "num_turns": 2})["score"],
        tracemill.verify(row, text).score,
    }


@pytest.mark.parametrize(("text", "with_tool", "without"), CASES)
def test_a_call_or_a_made_up_result_is_no_answer(text, with_tool, without):
    for tools, score in (("python", with_tool), (None, without)):
        assert (in_a_run(tools, text), elsewhere(tools, text)) == (score, {score})


TAGS = [f"<{end}{name}>" for name in ("python", "output", "tool_response") for end in ("", "/")]
PIECES = st.sampled_from([*TAGS, RIGHT, "\\boxed{5}", "<tool_call>", "</think>", "```", " so "])


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.sampled_from(["python", None]), st.lists(PIECES, max_size=7).map("".join))
def test_any_mix_of_marks_scores_as_in_a_run(tools, text):
    assert elsewhere(tools, text) == {in_a_run(tools, text)}


def test_the_verify_command_agrees(tmp_path, capsys):
    rows = [row_of("python") | {"response": text} for text, _, _ in CASES]
    (path := tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, rows)))
    assert main(["verify", str(path), "--workers", "1"]) == 0
    scores = [json.loads(line)["score"] for line in capsys.readouterr().out.splitlines()]
    assert scores == [score for _, score, _ in CASES]


def test_a_call_counts_although_decoding_drops_its_special_token():
    from transformers import PreTrainedTokenizerFast

    backend = resolved().chat.backend
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=type(backend).from_str(backend.to_str()))
    tokenizer.add_tokens(["[TOOL_CALLS]"], special_tokens=True)
    limits = {"chat_template_kwargs": {}, "eos_token_ids": [2], "max_completion_length": 99}
    trainer = type("Trainer", (SimpleNamespace,), {"log": lambda *_: None})
    log = trainer(processing_class=tokenizer, **limits).log
    ids = [tokenizer.encode(text) for text in (f"[TOOL_CALLS]{RIGHT}", RIGHT)]
    assert tracemill.reward(["?"] * 2, [RIGHT] * 2, ids, answer="42", log_metric=log) == [0, 1]


def test_a_users_own_family_may_ask_for_a_call(tmp_path):
    (tmp_path / "own.py").write_text("def calls(task, answer):\n    return '<python>' in answer")
    own = {"custom": {"calls": f"{tmp_path}/own.py:calls"}}
    assert tracemill.reward([CALL], task_type="calls", settings=own) == [1]


@pytest.mark.parametrize(
    ("ending", "score"),
    [("end_turn", 1), ("MAX_TOKENS", 0), ("tool_use", 0), ("server_error", None), ("abort", None)],
)
def test_a_servers_finish_reason_means_what_it_does_in_a_run(ending, score):
    assert tracemill.verify(row_of(None), RIGHT, finish_reason=ending).score == score
    assert tracemill.reward([RIGHT], answer="42", finish_reason=ending) == [score]


@pytest.mark.parametrize(
    "grade",
    [
        lambda **given: tracemill.verify(row_of(None), RIGHT, **given),
        lambda **given: tracemill.reward([RIGHT], answer="42", **given),
        lambda **given: compute_score("x", RIGHT, "42", ungraded=0, **given),
        lambda settings: grader.RewardGrader(settings, None),  # as tracemill_env checks its config
    ],
)
def test_a_second_look_without_a_judge_is_refused(grade):
    with pytest.raises(tracemill.InputError, match="second_look needs a judge"):
        grade(settings={"second_look": True})


def test_the_verify_command_refuses_it_too(capsys):
    assert main(["verify", "rows.jsonl", "--set", "verify.second_look=true"]) == 2
    assert "second_look needs a judge" in capsys.readouterr().err
