"""Every way of grading tries a failing verifier three times."""

import json

import pytest

import tracemill
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.grade.grader import Grader
from tracemill.pipeline.workers.protocol import VerifyJob
from tracemill.tasks.layouts.read import task_from_row
from tracemill.verifiers.settings import VerifierSettings

ROW = {"prompt": "Why?", "task_type": "own"}
CHECK = """\
from pathlib import Path
def check(task, answer):
    with (calls := Path(__file__).with_name("calls")).open("a") as file:
        file.write("x")
    if len(calls.read_text()) <= {failures}:
        raise OSError("busy")
    return {result}
"""


def settings_with(folder, failures, task_type="own", result="True"):
    (folder / "check.py").write_text(CHECK.format(failures=failures, result=result))
    return {"custom": {task_type: f"{folder}/check.py:check"}}


def in_a_run(settings, _):
    job = VerifyJob(1, "m", task_from_row(ROW), "So.", "stop", False)
    return Grader(VerifierSettings(**settings), {}).grade([job])[0].verdict.score


def in_verify(settings, _):
    return tracemill.verify(ROW, "So.", settings=settings).score


def in_reward(settings, _):
    return tracemill.reward(["Why?"], ["So."], task_type="own", settings=settings)[0]


def in_the_command(settings, folder):
    (rows := folder / "rows.jsonl").write_text(json.dumps(ROW | {"response": "So."}))
    (config := folder / "config.yaml").write_text(json.dumps({"verify": settings}))
    out = folder / "out.jsonl"
    main(["verify", str(rows), "--config", str(config), "--workers", "1", "--out", str(out)])
    return json.loads(out.read_text())["score"]


@pytest.mark.parametrize("grade", [in_a_run, in_verify, in_reward, in_the_command])
@pytest.mark.parametrize(("failures", "calls", "score"), [(0, 1, 1), (2, 3, 1), (3, 3, None)])
def test_failing_verifier_is_tried_three_times(tmp_path, grade, failures, calls, score):
    assert grade(settings_with(tmp_path, failures), tmp_path) == score
    assert len((tmp_path / "calls").read_text()) == calls


def test_rules_run_once_before_a_second_look(tmp_path):
    wrong = "__import__('tracemill').Verdict(0.0, 'incorrect', 'differs', '1')"
    settings = settings_with(tmp_path, 0, "verifiable_math", wrong) | {"second_look": True}
    scores = tracemill.reward(
        ["Why?"], ["1"], answer="2", settings=settings, judge=lambda _: '{"score": 100}'
    )
    assert (scores, (tmp_path / "calls").read_text()) == ([1], "x")
