"""A verdict knows which gold answer and settings made it."""

import json
import random
import sqlite3
from contextlib import closing

import pyarrow.parquet as pq
import pytest

import tracemill
from tests.support.resumed import Resumed, config_of, resume, row_of
from tests.support.runs import stored_rows, write_rows
from tests.support.tool_use import in_tokens
from tests.support.written_parts import contents, release, subset_rows, task_of, trace, write_run
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.engines.chat import Reply
from tracemill.pipeline.grade.grader import Grader
from tracemill.pipeline.store.ledger.tasks import GRADED
from tracemill.pipeline.store.parts.file import amend_parts, rewrite_part

ROWS = [row_of(n) for n in range(4)]


class Killed(BaseException):
    pass


def regrade(run, *words):
    return main(
        ["regrade", str(run), "--workers", "1", "--out", str(run.parent / "changes"), *words]
    )


def require_fresh(folder):
    """Gives the released gold answers."""
    tasks = {row["problem_id"]: row for row in subset_rows(folder, "rl")}
    traces = {row["trace_id"]: row for row in subset_rows(folder, "traces")}
    for row in traces.values():
        fresh = tracemill.verify(tasks[row["problem_id"]], row["response"])
        assert (row["status"], row["score"]) == (fresh.status, fresh.score)
    right = {name for name, row in traces.items() if row["status"] == "correct"}
    assert {(r["trace_id"], r["score"]) for r in subset_rows(folder, "sft")} == {
        (n, 1) for n in right
    }
    for pair in subset_rows(folder, "preference"):
        assert pair["chosen_id"] in right and pair["rejected_id"] not in right
    return {
        name: json.loads(row["verification_info"])["ground_truth"] for name, row in tasks.items()
    }


def test_a_resume_regrades_what_a_corrected_gold_has_made_stale(tmp_path):
    resume(tmp_path, ROWS, samples=8)
    summary = resume(tmp_path, [row_of(0, "2"), *ROWS[1:]], samples=8)
    rows = stored_rows(tmp_path / "run")
    assert {r["response"] for r in rows if r["problem_id"] == "t0" and r["score"]} == {"2"}
    assert summary.correct == sum(row["score"] for row in rows)
    assert (tmp_path / "run/regraded.jsonl").read_text()


def test_a_release_grades_stale_rows_of_merged_runs_and_changes_neither(tmp_path):
    resume(tmp_path, ROWS, samples=6)
    resume(tmp_path, [row_of(0, "2"), *ROWS[1:]], samples=6, seed=1, out=str(tmp_path / "other"))
    before = [contents(tmp_path / name) for name in ("run", "other")]
    require_fresh(release(tmp_path / "out", tmp_path / "run", tmp_path / "other").folder)
    assert [contents(tmp_path / name) for name in ("run", "other")] == before


@pytest.mark.parametrize("how", ["source", "regrade"])
@pytest.mark.parametrize("corrected", ["run", "other"])
def test_a_merged_release_takes_a_correction_from_either_run(tmp_path, corrected, how):
    settings = {
        name: {"seed": seed, "out": str(tmp_path / name), "samples": 6}
        for seed, name in enumerate(["run", "other"])
    }
    for each in settings.values():
        resume(tmp_path, ROWS, **each)
    if how == "source":
        resume(tmp_path, [row_of(0, "2"), *ROWS[1:]], **settings[corrected])
    else:
        fixes = write_rows(tmp_path / "fixes.jsonl", [row_of(0, "2")])
        assert regrade(tmp_path / corrected, "--tasks", str(fixes)) == 0
        (other,) = settings.keys() - {corrected}
        resume(tmp_path, [row_of(0, "3"), *ROWS[1:]], **settings[other])
    (tmp_path / corrected / "ledger.sqlite").unlink()
    resume(tmp_path, [row_of(0, "2"), row_of(4), *ROWS[1:]], **settings[corrected])
    made = release(tmp_path / "out", tmp_path / "run", tmp_path / "other")
    assert require_fresh(made.folder) == {"t0": "2"} | {f"t{n}": "1" for n in range(1, 5)}


def test_a_verdict_of_format_1_is_graded_by_rule_and_a_judges_score_is_kept(tmp_path):
    judged = task_of(
        2, task_type="llm_judgeable_groundtruth_similarity", gold_standard_solution="A."
    )
    rows = [
        trace(1, 0, "correct", response="It is 2."),
        trace(1, 1, "incorrect", response="It is 1."),
        trace(1, 2, "correct", response=r"[THINK]\boxed{1}[/THINK]I cannot tell."),
        trace(judged, 0, "correct", score=0.9, verifier_version="judge-1:m", reason="it gave 90"),
    ]
    run = write_run(tmp_path / "run", [row | {"graded_with": None} for row in rows])
    part = next((run / "traces").iterdir())
    pq.write_table(
        pq.read_table(part).drop_columns(["graded_with", "server_finish_reason", "extra_body"]),
        part,
    )
    released = subset_rows(release(tmp_path / "out", run).folder, "traces")
    assert [(row["status"], row["score"]) for row in released] == [
        *(("incorrect", 0), ("correct", 1), ("no_answer", 0), ("correct", 0.9))
    ]


def test_a_judges_score_of_another_reference_is_not_released(tmp_path):
    old = task_of(2, task_type="llm_judgeable_groundtruth_similarity", gold_standard_solution="A.")
    new = task_of(2, task_type=old.task_type, gold_standard_solution="B.")
    row = trace(old, 0, "correct", score=0.9, verifier_version="judge-1:m") | {"task": new}
    (released,) = subset_rows(
        release(tmp_path / "out", write_run(tmp_path / "run", [row])).folder, "traces"
    )
    assert (released["status"], released["score"]) == ("error", None)


def test_a_changed_pass_mark_is_followed_and_a_regrades_own_one_stands(tmp_path):
    rows = [
        {"id": "a", "task_type": "reverse_text", "prompt": "Turn dcba.", "ground_truth": "abcd"}
    ]
    script, run = in_tokens(lambda _: "<answer>abcx</answer>"), tmp_path / "run"

    def statuses(**settings):
        with Resumed(config_of(tmp_path, rows, samples=1, **settings), script=script) as harness:
            harness.finish()
        found = stored_rows(run), subset_rows(release(tmp_path / "out", run).folder, "traces")
        return {row["status"] for (row,) in found}

    assert statuses() == {"incorrect"}
    assert statuses(verify__pass_marks={"reverse_text": 0.5}) == {"correct"}
    assert statuses() == {"incorrect"}
    assert regrade(run, "--set", "verify.pass_marks.reverse_text=0.5") == 0
    assert statuses() == {"correct"}


def test_a_timeout_that_a_higher_limit_settled_is_not_undone(tmp_path):
    program = "```python\nimport time\ntime.sleep(0.8)\nprint(1)\n```"
    script, run = in_tokens(lambda _: program), tmp_path / "run"

    def with_tests(*outputs):
        tests = {"test_cases": [{"input": "", "output": each} for each in outputs]}
        rows = [
            {"id": "a", "task_type": "prime_rl_code", "prompt": "1?", "verification_info": tests}
        ]
        return config_of(tmp_path, rows, samples=1, verify__code__wait_seconds=0.2)

    with Resumed(config := with_tests("1"), script=script) as harness:
        harness.grade = lambda: grade_with(harness, config.verify)
        harness.finish()
    assert stored_rows(run)[0]["status"] == "timeout"
    assert regrade(run, "--only", "status=timeout", "--set", "verify.code.wait_seconds=20") == 0
    assert regrade(run) == 0
    assert subset_rows(release(tmp_path / "out", run).folder, "traces")[0]["status"] == "correct"
    with Resumed(with_tests("2")):
        assert stored_rows(run)[0]["status"] == "incorrect"


def as_format_1(run):
    for part in (run / "traces").iterdir():
        table = pq.read_table(part)
        pq.write_table(
            table.drop_columns(["graded_with", "server_finish_reason", "extra_body"]), part
        )
    with closing(sqlite3.connect(run / "ledger.sqlite")) as ledger, ledger:
        ledger.execute("DELETE FROM notes WHERE name = ?", (GRADED,))


@pytest.mark.parametrize(("output", "status"), [("1", "correct"), ("2", "timeout")])
def test_a_timeout_settled_in_format_1_stands_while_its_tests_do(tmp_path, output, status):
    script = in_tokens(lambda _: "```python\nimport time\ntime.sleep(0.8)\nprint(1)\n```")
    run = tmp_path / "run"

    def with_test(expected):
        tests = {"test_cases": [{"input": "", "output": expected}]}
        row = {"id": "a", "task_type": "prime_rl_code", "prompt": "1?", "verification_info": tests}
        return config_of(tmp_path, [row], samples=1, verify__code__wait_seconds=0.2)

    with Resumed(
        with_test("1"), script=script
    ) as harness:  # its grader has the usual, higher limit
        assert harness.finish().correct == 1
    as_format_1(run)
    with Resumed(with_test(output)):
        assert stored_rows(run)[0]["status"] == status
    assert regrade(run) == 0
    assert stored_rows(run)[0]["status"] == status


def grade_with(harness, settings):
    grader = Grader(settings, {harness.key: harness.models[0].chat.as_json})
    harness.coordinator.receive_verdicts(grader.grade(harness.coordinator.grading.take(100)))


def test_a_resume_grades_errors_again(tmp_path):
    with Resumed(config_of(tmp_path, ROWS[:1])) as harness:
        grading = harness.coordinator.grading
        harness.join("a", capacity=8)
        harness.work("a"), harness.work("a")
        while jobs := grading.take(8):
            if jobs[0].verdict:
                harness.grade(jobs)
            else:
                grading.lost([job.trace for job in jobs])
        assert harness.finish().statuses == {"error": 2}
    assert "error" not in resume(tmp_path, ROWS[:1]).statuses


@pytest.mark.parametrize("fixed", [False, True])
def test_a_trace_that_kills_its_verifier_ends_no_resume(tmp_path, fixed):
    (tmp_path / "deadly").touch()
    (tmp_path / "check.py").write_text(
        "import os\ndef check(task, answer):\n"
        f"    if os.path.exists('{tmp_path}/deadly'):\n        os._exit(9)\n    return True\n"
    )
    custom = {"own": f"{tmp_path}/check.py:check"}
    config = config_of(tmp_path, [ROWS[0] | {"task_type": "own"}], verify__custom=custom)
    with Resumed(config) as harness:
        grading = harness.coordinator.grading
        harness.join("a")
        harness.work("a"), harness.work("a")
        grader = Grader(config.verify, {harness.key: harness.models[0].chat.as_json})
        while jobs := grading.take(8):
            if jobs[0].verdict:
                harness.coordinator.receive_verdicts(grader.grade(jobs))
            else:
                grading.lost([job.trace for job in jobs])
        assert harness.finish().statuses == {"error": 2}
    if fixed:
        (tmp_path / "deadly").unlink()
    with Resumed(config) as harness:
        assert harness.finish().statuses == {"correct" if fixed else "error": 2}


def test_a_verifier_that_prints_leaves_stdout_to_the_command(tmp_path, capsys):
    check = tmp_path / "check.py"
    check.write_text("def check(task, answer):\n    print('noise')\n    return True\n")
    row = trace(task_of(1, task_type="own"), 0, "incorrect")
    run = write_run(tmp_path / "run", [row], verify={"custom": {"own": f"{check}:check"}})
    part = next((run / "traces").iterdir())
    pq.write_table(pq.read_table(part).drop_columns(["graded_with"]), part)
    assert main(["release", str(run), "--out", str(tmp_path / "out"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["subsets"]["traces"]["rows"] == 1


def test_a_resume_has_the_judge_see_what_only_it_can_grade(tmp_path):
    def judged(reference, score):
        row = {"id": "a", "task_type": "llm_judgeable_groundtruth_similarity", "prompt": "Why?"}
        judge = {"model": "m", "endpoint": {"url": "http://127.0.0.1:1/v1"}}
        rows = [row | {"gold_standard_solution": reference}]
        config = config_of(tmp_path, rows, samples=1, verify__judge=judge, goal={"attempts": 1})
        with Resumed(config) as harness:
            harness.join("a")
            harness.work("a"), harness.work("a")
            grade_with(harness, config.verify)
            queue, asked = harness.coordinator.judging.queue, 0
            while chat := queue.take():
                with harness.ledger.transaction():
                    queue.on_reply(Reply(chat.id, json.dumps({"score": score}), "stop", 1, 1, 0))
                asked += 1
            harness.coordinator.receive_verdicts()
            summary = harness.finish()
            amend_parts(harness.folder, harness.ledger)
        return asked, stored_rows(config.out)[0]["score"], summary.solved

    assert judged("So.", 90) == (1, 0.9, 1)
    assert judged("So.", 20) == (0, 0.9, 1)
    assert judged("Not so.", 20) == (1, 0.2, 0)
    assert judged("Not so.", 90) == (0, 0.2, 0)
    as_format_1(tmp_path / "run")
    assert judged("Just so.", 90) == (1, 0.9, 1)


@pytest.mark.parametrize("seed", range(6))
def test_after_any_edits_regrades_kills_and_resumes_a_release_is_fresh(tmp_path, seed, monkeypatch):
    rng, run = random.Random(seed), tmp_path / "run"
    source, given, samples = dict.fromkeys(range(6), "1"), {}, 2

    def sometimes_killed(*args):
        moment = rng.choice(["before", "after", None, None])
        if moment != "before":
            rewrite_part(*args)
        if moment:
            raise Killed

    def go_on(steps):
        rows = [row_of(n, gold) for n, gold in source.items()]
        with Resumed(config_of(tmp_path, rows, samples=samples, store__part_mb=0.01)) as harness:
            harness.join("a")
            for _ in range(steps):
                harness.work("a")
                harness.grade()
                if rng.random() < 0.5:
                    harness.parts.flush()

    go_on(20)
    listed = set(source)
    monkeypatch.setattr("tracemill.pipeline.commands.regrade.rewrite_part", sometimes_killed)
    for _ in range(10):
        action, number = (
            rng.choice(["edit", "delete", "regrade", "correct", "resume"]),
            rng.randrange(1, 6),
        )
        try:
            if action == "edit":
                source[number] = rng.choice("12")
            elif action == "delete":
                source.pop(number, None)
            elif action == "resume":
                listed, samples = set(source), samples + rng.randrange(2)
                go_on(rng.randrange(6))
            else:
                write_rows(tmp_path / "edited.jsonl", [row_of(*each) for each in source.items()])
                fixes = write_rows(
                    tmp_path / "fixes.jsonl", [row_of(number, rng.choice(["21", "22"]))]
                )
                given |= (
                    {number: json.loads(fixes.read_text())["answer"]} if action == "correct" else {}
                )
                assert regrade(run, *["--tasks", str(fixes)] * (action == "correct")) == 0
        except Killed:
            pass
        golds = require_fresh(release(tmp_path / "out", run).folder)
        assert golds.keys() == {f"t{n}" for n in listed}
        assert all(golds[f"t{n}"] == given[n] for n in listed & given.keys())
        if action == "resume":
            assert all(golds[f"t{n}"] == source[n] for n in listed - given.keys())
