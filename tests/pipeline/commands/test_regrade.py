import json
import shutil
import signal
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

import tracemill
from tests.support import runs
from tests.support.endpoint import scripted_endpoint
from tests.support.judged import judged_row, judging
from tests.support.runs import stored_rows, write_rows
from tests.support.written_runs import (
    WrittenHarness,
    assorted,
    boxed,
    math_task,
    write_assorted_run,
    write_run,
    written_config,
)
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.store import folder as folder_module
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.parts import PartTable
from tracemill.verifiers.math.verifier import MathVerifier
from tracemill.verifiers.verdict import Verdict


def script_of(*golds):
    """Every sample answers 42."""
    return [
        (math_task(f"t{n}", f"Task {n}?", str(gold)), boxed(42)) for n, gold in enumerate(golds)
    ]


def write_golds(path, *golds):
    return write_rows(path, [task for task, _ in script_of(*golds)])


@pytest.fixture
def regrade(capsys, monkeypatch):
    """Gives the changes and the counts, or else the message."""
    monkeypatch.setattr(signal, "signal", lambda *_: None)

    def call(*words, code=0):
        capsys.readouterr()
        assert main(["regrade", *map(str, words), "--json"]) == code
        out, err = capsys.readouterr()
        if code:
            return err
        return list(map(json.loads, out.splitlines())), json.loads(err.splitlines()[-1])

    return call


def statuses(run):
    return {row["problem_id"]: row["status"] for row in stored_rows(run)}


def files(run):
    wanted = (path for path in run.rglob("*") if path.suffix in (".parquet", ".jsonl"))
    return {path: path.read_bytes() for path in wanted}


def test_a_corrected_gold_answer_changes_its_verdicts_and_nothing_else(tmp_path):
    run = write_assorted_run(tmp_path)
    before, rejected, was = (
        stored_rows(run),
        stored_rows(run, "rejected"),
        tracemill.open_run(run).status,
    )
    metadata = [pq.read_schema(part).metadata for part in sorted(run.glob("traces/*"))]
    source = tmp_path / "tasks.jsonl"
    source.write_text(source.read_text().replace('"24"', '"42"'))

    result = runs.tracemill("regrade", run, "--workers", 2)
    assert result.returncode == 0, result.stderr
    changes = [json.loads(line) for line in result.stdout.splitlines()]
    facts = [(each["problem_id"], each["old_status"], each["status"]) for each in changes]
    assert facts == [("wrong gold", "incorrect", "correct")] * 4
    assert f"graded: {4 * len(assorted())}, changed: 4, now_correct: 4" in result.stderr

    for old, new in zip(before, stored_rows(run), strict=True):
        differing = {name for name in old if old[name] != new[name]}
        fixed = old["problem_id"] == "wrong gold"
        assert differing == ({"score", "status", "reason", "graded_with"} if fixed else set())
    assert stored_rows(run, "rejected") == rejected
    assert [pq.read_schema(part).metadata for part in sorted(run.glob("traces/*"))] == metadata
    opened = tracemill.open_run(run)
    assert opened.filter(problem_id="wrong gold")[0].gold == ["42"]
    now = opened.status
    assert (now.solved, now.counts.correct) == (was.solved + 1, was.counts.correct + 4)
    assert [each.correct for each in now.models.values()] == [now.counts.correct / 2] * 2
    rates = pq.read_table(run / "pass_rates.parquet").to_pylist()
    assert [each["avg_reward"] for each in rates if each["problem_id"] == "wrong gold"] == [1, 1]


def test_a_fixed_verifier_changes_the_verdicts_that_it_got_wrong(tmp_path, regrade, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(MathVerifier, "verify", lambda *_: Verdict(1.0, "correct", "anything goes"))
        run = write_run(tmp_path, script_of(42, 7))
    changes, counts = regrade(run)
    assert [(each["problem_id"], each["old_reason"]) for each in changes] == [
        ("t1", "anything goes")
    ] * 2
    assert (counts["graded"], counts["no_longer_correct"]) == (4, 2)
    assert statuses(run) == {"t0": "correct", "t1": "incorrect"}
    settled = files(run)
    assert regrade(run)[0] == []
    assert files(run) == settled


def test_corrections_from_another_file_outlast_the_next_regrade(tmp_path, regrade):
    run = write_run(tmp_path, script_of(7, 7))
    assert regrade(run, "--tasks", write_golds(tmp_path / "fixes.jsonl", 42))[1]["changed"] == 2
    (tmp_path / "fixes.jsonl").unlink()
    assert regrade(run)[0] == []
    (tmp_path / "tasks.jsonl").unlink()
    assert regrade(run)[0] == []
    assert statuses(run) == {"t0": "correct", "t1": "incorrect"}


def test_a_dry_run_lists_the_changes_and_makes_none(tmp_path, regrade):
    run = write_run(tmp_path, script_of(7, 7))
    before, words = files(run), [run, "--tasks", write_golds(tmp_path / "fixes.jsonl", 42, 42)]
    listed = regrade(*words, "--dry-run")
    assert files(run) == before
    assert regrade(*words) == listed and len(listed[0]) == 4


def test_only_the_chosen_traces_are_graded(tmp_path, regrade):
    run = write_run(tmp_path, script_of(7, 7, 7))
    write_golds(tmp_path / "tasks.jsonl", 42, 42, 42)
    assert regrade(run, "--only", "problem_id=t0", "--only", "problem_id=t2")[1]["graded"] == 4
    assert statuses(run) == {"t0": "correct", "t1": "incorrect", "t2": "correct"}


def test_a_fault_of_ours_costs_no_trace_its_verdict(tmp_path, regrade, monkeypatch):
    run = write_run(tmp_path, script_of(42, 7))
    before = stored_rows(run)
    monkeypatch.setattr(MathVerifier, "verify", lambda *_: 1 / 0)
    assert "keep their verdicts: 4" in regrade(run, code=1)
    assert stored_rows(run) == before


def test_traces_that_were_not_yet_flushed_are_regraded_too(tmp_path, regrade):
    script = script_of(7, 7)
    with WrittenHarness(written_config(tmp_path, script), script) as harness:
        harness.join("only")
        while not harness.coordinator.done:
            harness.work("only")
            harness.grade()
    assert stored_rows(harness.folder.path) == []
    write_golds(tmp_path / "tasks.jsonl", 42, 7)
    assert regrade(harness.folder.path)[1]["changed"] == 2
    run = write_run(tmp_path, script_of(42, 7))
    assert statuses(run) == {"t0": "correct", "t1": "incorrect"}


def test_a_goal_takes_up_a_task_that_is_no_longer_solved(tmp_path, regrade):
    goal = {"samples": None, "goal": {"attempts": 3}}
    run = write_run(tmp_path, script_of(42, 42), **goal)
    write_golds(tmp_path / "tasks.jsonl", 42, 7)
    regrade(run)
    assert tracemill.open_run(run).status.solved == 1
    write_run(tmp_path, script_of(42, 7), **goal)
    assert sorted(row["problem_id"] for row in stored_rows(run)) == ["t0", "t1", "t1", "t1"]


def test_a_listed_change_cannot_act_on_a_terminal(tmp_path, regrade, capsys):
    name = "\x1b[2J\x9b1m"
    run = write_run(tmp_path, [(math_task(name, "What?", "7"), boxed(42))], samples=1)
    write_rows(tmp_path / "tasks.jsonl", [math_task(name, "What?", "42")])
    assert main(["regrade", str(run)]) == 0
    line = capsys.readouterr().out.strip()
    assert line.isprintable() and json.loads(line)["problem_id"] == name


def test_a_new_pass_mark_is_applied(tmp_path, regrade):
    run = write_run(tmp_path, assorted()[3:4])
    (change,), _ = regrade(run, "--set", "verify.pass_marks.verifiable_code=0.5")
    assert (change["old_status"], change["status"], change["score"]) == (
        "incorrect",
        "correct",
        0.5,
    )


def test_the_mirror_gets_the_new_verdicts(tmp_path, regrade):
    run = write_run(tmp_path, script_of(7), store__mirror=str(tmp_path / "mirror"))
    write_golds(tmp_path / "tasks.jsonl", 42)
    regrade(run)
    assert statuses(tmp_path / "mirror") == {"t0": "correct"}


def test_a_judge_is_asked_again_only_about_what_has_changed(tmp_path, regrade):
    rows = [judged_row(word) | {"problem_id": word} for word in ("good", "bad")]
    run = write_run(tmp_path, [(row, ["So."]) for row in rows], samples=1)
    assert set(statuses(run).values()) == {"error"}
    with scripted_endpoint(judging) as server:
        words = [run, "--set", f"verify.judge={{model: wise, endpoint: {{url: '{server.url}'}}}}"]
        assert regrade(*words)[1]["changed"] == 2
        assert regrade(*words)[1]["judged_before"] == 2
        write_rows(tmp_path / "tasks.jsonl", [rows[0], rows[1] | {"gold_standard_solution": "So."}])
        counts = regrade(*words)[1]
    assert (counts["judged_before"], counts["now_correct"]) == (1, 1)


class Crash(BaseException):
    pass


@pytest.mark.parametrize("every", [3, pytest.param(1, marks=pytest.mark.slow)])
def test_a_crash_at_any_step_loses_nothing_and_the_same_command_ends_the_work(
    tmp_path, regrade, monkeypatch, every
):
    run = write_run(tmp_path, script_of(7, 7, 42), store__part_mb=0.003)
    assert len(list(run.glob("traces/*"))) > 1
    ids, pristine = (
        [r["trace_id"] for r in stored_rows(run)],
        shutil.copytree(run, tmp_path / "was"),
    )
    fixed, steps_left = script_of(42, 42, 7), 0

    def mortal(step):
        def call(*arguments):
            nonlocal steps_left
            if (steps_left := steps_left - 1) == 0:
                raise Crash
            return step(*arguments)

        return call

    for owner, name in ((folder_module, "_sync"), (PartTable, "mark"), (Ledger, "regraded")):
        monkeypatch.setattr(owner, name, mortal(getattr(owner, name)))
    for step in range(1, 100, every):
        shutil.rmtree(run)
        shutil.copytree(pristine, run)
        config, steps_left = written_config(tmp_path, fixed), step
        with suppress(Crash):
            regrade(run)
            break
        assert [row["trace_id"] for row in stored_rows(run)] == ids
        with WrittenHarness(config, fixed) as resumed:
            in_ledger = resumed.ledger.counts[resumed.key]["status:correct"]
        assert in_ledger == sum(row["status"] == "correct" for row in stored_rows(run))
        regrade(run)
        assert statuses(run) == {"t0": "correct", "t1": "correct", "t2": "incorrect"}
        history = map(json.loads, (run / "regraded.jsonl").read_text().splitlines())
        assert {each["trace_id"] for each in history} == set(ids)
        assert tracemill.open_run(run).status.counts.correct == 4
    assert 10 < step < 97


def test_a_lost_ledger_is_rebuilt_first(tmp_path, regrade):
    run = write_run(tmp_path, script_of(7))
    (run / "ledger.sqlite").unlink()
    write_golds(tmp_path / "tasks.jsonl", 42)
    assert regrade(run)[1]["now_correct"] == 2


@pytest.mark.parametrize(
    "kept", [("problem_id", "source", "prompt"), ("source", "prompt"), ("prompt",)], ids="+".join
)
def test_a_row_copied_from_a_trace_corrects_its_task(tmp_path, regrade, kept):
    run = write_run(tmp_path, script_of(7, 8))
    trace = next(row for row in stored_rows(run) if row["problem_id"] == "t1")
    fixes = [{name: trace[name] for name in kept} | {"answer": "42"}]
    fixes.append({"prompt": "Task 0?", "source": "another file", "answer": "42"})
    regrade(run, "--tasks", write_rows(tmp_path / "fixes.jsonl", fixes))
    assert statuses(run) == {"t0": "incorrect", "t1": "correct"}
    assert regrade(run)[0] == []


def test_corrections_may_have_the_runs_own_column_names(tmp_path, regrade):
    script = [(task | {"Frage": task["prompt"]}, said) for task, said in script_of(7)]
    run = write_run(tmp_path, script, tasks__columns={"prompt": "Frage"})
    (tmp_path / "fixes.csv").write_text("Frage,answer\nTask 0?,42\n")
    regrade(run, "--tasks", tmp_path / "fixes.csv")
    assert statuses(run) == {"t0": "correct"}


def test_bad_input_is_refused_before_anything_changes(tmp_path, regrade):
    script = script_of(7)
    with WrittenHarness(written_config(tmp_path, script), script) as harness:
        harness.finish()
        run = harness.folder.path
        assert "Stop its run" in regrade(run, code=2)
    before = files(run)
    strangers = write_rows(tmp_path / "other.jsonl", [math_task("x", "Other?", "1")])
    broken = write_rows(tmp_path / "bad.jsonl", [script_of(42)[0][0], {"question": "Unanswered?"}])
    for words, message in [
        ([tmp_path], "is not a run's folder"),
        ([run, "--tasks", strangers], "holds no task of this run"),
        ([run, "--tasks", broken], "line 2"),
        ([run, "--tasks", tmp_path / "none.jsonl"], "no such file"),
        ([run, "--only", "staus=error"], 'Did you mean "status"'),
        ([run, "--only", "error"], "key=value"),
        ([run, "--set", "samples=3"], 'under "verify."'),
        ([run, "--out", run / "tasks.parquet"], "would be lost"),
    ]:
        assert message in regrade(*words, code=2)
    assert files(run) == before
