"""Importing: samples, cleaning, repeats and kills, and the other commands on an imported run."""

import json
import os
import random
import shlex
import subprocess
import sys
from collections import Counter

import pyarrow.parquet as pq
import pytest

from tests.support.endpoint import scripted_endpoint
from tests.support.hub import hub
from tests.support.imports import columns, imported, skipped, task, thought
from tests.support.judged import judged_row, judging
from tests.support.runs import ROOT, small_config, stored_rows, tracemill, write_rows
from tracemill import InputError, import_traces, open_run, run
from tracemill.pipeline.cli.main import main

AIME = ROOT.parent / "shared/data/math/traces_aime25.jsonl.gz"


def sampled(tasks=3, answers=(0, 0, 1)):
    """Each task's samples are off by `answers`."""
    return [
        task(n, response=thought(n + off, f"Try {at}."))
        for n in range(tasks)
        for at, off in enumerate(answers)
    ]


def command(*words):
    return main(list(map(str, words)))


def test_rows_of_one_task_are_its_samples_and_copies_are_left_out(tmp_path):
    rows = [task(id=f"row{at}", response=thought(1, text)) for at, text in enumerate("aba")]
    summary = imported(tmp_path, [*rows, task(model="other", response=thought(1, "a"))])
    assert (summary.tasks, summary.added, summary.left_out) == (1, 3, {"duplicate_trace": 1})
    found = columns(tmp_path, "problem_id", "model", "sample")
    assert found == [("row0", "unknown", 0), ("row0", "unknown", 1), ("row0", "other", 0)]


def test_an_answer_that_came_twice_counts_twice_in_a_pass_rate(tmp_path):
    rows = [task(response=text) for text in "1112"]
    assert imported(tmp_path, rows).added == 2
    assert [imported(tmp_path, rows, unfiltered=each).added for each in (1, 1, 0)] == [2, 0, 0]
    assert open_run(tmp_path / "run").task("t1").pass_rate == 0.75
    assert not skipped(tmp_path)


def test_a_short_answer_votes_each_time_and_a_long_copy_once(tmp_path):
    texts = {1: ["1", "1", "1", "2", "So 2."], 2: [thought(2, "Hm. " * 300)] * 2}
    rows = [task(n, answer=None, responses=each) for n, each in texts.items()]
    summary = imported(tmp_path, rows, overrides={"tasks__answers": "vote"})
    assert summary.statuses == {"correct": 3, "incorrect": 2, "unverified": 1}


@pytest.mark.parametrize("kind", ["pipe", "redirected file"])
def test_two_imports_through_one_descriptor_are_two_sources(tmp_path, kind):
    def through_descriptor(rows, **options):
        file = write_rows(tmp_path / "rows", rows)
        reading, writing = os.pipe()
        with open(reading), open(writing, "wb") as pipe, file.open() as redirected:  # noqa: PTH123
            pipe.write(file.read_bytes())
            pipe.close()
            os.dup2(reading if kind == "pipe" else redirected.fileno(), descriptor.fileno())
        return import_traces(f"/dev/fd/{descriptor.fileno()}", out=tmp_path / "run", **options)

    with (tmp_path / "descriptor").open("w") as descriptor:
        through_descriptor([task(1, response="1"), {"id": "bad"}], unfiltered=True)
        for _ in range(2):
            through_descriptor([task(2, response="2")])
    records = json.loads((tmp_path / "run/run.json").read_text())["imports"]
    assert [each["unfiltered"] for each in records] == [True, False]
    assert len(skipped(tmp_path)) == 1


def test_tasks_that_disagree_are_withdrawn_until_one_is_corrected(tmp_path):
    def rows(answer):
        return [task(response="1"), task(id="rival", answer=answer, response="So 1.")]

    assert imported(tmp_path, rows(7)).tasks == 0
    assert imported(tmp_path, [task(2, response="2")], "more.jsonl").tasks == 1
    assert imported(tmp_path, rows(1)).correct == 3


def test_a_reworded_row_is_a_sample_if_it_has_the_tasks_id_and_else_a_near_duplicate(tmp_path):
    asked = "A train covers 150 km in 3 hours. What is its average speed in km per hour?"
    rows = [("a", asked), ("a", f"{asked} Think first."), ("b", f"Solve this. {asked}")]
    summary = imported(tmp_path, [task(50, id=n, question=q, response="50") for n, q in rows])
    assert (summary.tasks, summary.left_out) == (1, {"near_duplicate": 1})
    assert [chat[0]["content"] for chat in columns(tmp_path, "messages")] == [asked, rows[1][1]]


def test_a_bad_row_is_named_and_nothing_else_is_lost(tmp_path, capsys):
    lines = [json.dumps(row) for row in sampled()]
    lines[1:1] = ['{"question": "cut', json.dumps(task(0, answer=5, response="5")), "[1]"]
    (source := tmp_path / "traces.jsonl").write_text("\n".join(lines))
    assert command("import", source, "--out", tmp_path / "run", "--json") == 0
    out, err = capsys.readouterr()
    assert (json.loads(out)["added"], json.loads(out)["left_out"]) == (9, {"bad_row": 3})
    assert [line["place"] for line in skipped(tmp_path)] == [f"{source}, line {n}" for n in "234"]
    assert f"{source}, line 3: an earlier row has this task with another answer" in err


def test_a_file_that_breaks_off_keeps_the_rows_before(tmp_path):
    whole = json.dumps(sampled(), indent=1)
    (source := tmp_path / "traces.json").write_text(whole[:-20])
    with pytest.raises(InputError, match="not JSON"):
        import_traces(source, out=tmp_path / "run")
    assert len(stored_rows(tmp_path / "run")) == 8
    source.write_text(whole)
    summary = import_traces(source, out=tmp_path / "run")
    assert (summary.already_imported, summary.added) == (8, 1)


def test_a_benchmarks_problem_goes_with_all_its_traces_whenever_it_is_named(tmp_path):
    benchmark = write_rows(tmp_path / "bench.jsonl", [task(1), task(7)])
    imported(tmp_path, sampled())
    summary = imported(tmp_path, sampled(8), overrides={"tasks__decontaminate": str(benchmark)})
    assert (summary.tasks, summary.left_out) == (6, {"contaminated": 6})
    again = imported(tmp_path, [task(7, response="7"), task(8, response="8")], "more.jsonl")
    assert (again.added, len(skipped(tmp_path))) == (1, 7)
    assert command("release", tmp_path / "run", "--out", tmp_path / "data") == 0
    assert {"t1", "t7"}.isdisjoint(row["problem_id"] for row in stored_rows(tmp_path / "data"))


def test_pass_rates_count_only_traces_that_are_declared_unfiltered(tmp_path):
    def rates():
        return pq.read_table(tmp_path / "run/pass_rates.parquet")["avg_reward"].to_pylist()

    assert imported(tmp_path, sampled()).measures == []
    assert rates() == []
    assert open_run(tmp_path / "run").task("t1").pass_rate is None
    assert imported(tmp_path, sampled(), unfiltered=True).added == 0
    summary = imported(tmp_path, [task(1, response=thought(1, "Picked."))], "filtered.jsonl")
    first = {round(m.value, 3) for m in summary.measures if (m.measure, m.k) == ("pass", 1)}
    assert first == {0.667}
    assert rates() == pytest.approx([2 / 3] * 3)


@pytest.mark.parametrize("seed", range(3))
def test_overlapping_imports_in_any_order_hold_each_trace_once(tmp_path, seed):
    draw, seen = random.Random(seed), set()
    rows = [row | {"id": at} for at, row in enumerate(sampled(6, (0, 1, 0, 2)))]
    for _ in range(4):
        some = draw.choices(rows, k=12)
        new = {row["id"] for row in some} - seen
        summary = imported(tmp_path, some, f"{draw.randrange(2)}.jsonl")
        seen |= new
        assert (summary.added, summary.generated) == (len(new), len(seen))
        assert summary.added + summary.already_imported + sum(summary.left_out.values()) == 12
        if draw.random() < 0.5:
            (tmp_path / "run/ledger.sqlite").unlink()
    assert sorted(columns(tmp_path, "response")) == sorted(rows[at]["response"] for at in seen)
    assert summary.tasks == len({rows[at]["question"] for at in seen})
    assert len(set(columns(tmp_path, "trace_id"))) == len(seen)


def test_naming_the_model_later_doubles_nothing(tmp_path):
    imported(tmp_path, sampled())
    assert imported(tmp_path, sampled(), model="r1").added == 0


KILLED = """
import os, sys, pkgutil, tracemill
from tracemill.pipeline.commands import import_traces
import_traces._BATCH_TRACES = 4
owner, name, calls = pkgutil.resolve_name(sys.argv[1]), sys.argv[2], int(sys.argv[3])
real = getattr(owner, name)
def dying(*args, **named):
    global calls
    result = real(*args, **named)
    if not (calls := calls - 1):
        os.kill(os.getpid(), 9)
    return result
setattr(owner, name, dying)
changes = {"store.part_mb": 0.004, "tasks.answers": "vote"}
tracemill.import_traces("traces.jsonl", out="run", overrides=changes)
"""
KILLS = [
    ("store.ledger.tasks:TaskTable", "put", 2),
    ("store.folder:RunFolder", "write_manifest", 1),
    ("store.ledger.ledger:Ledger", "add", 7),
    ("store.ledger.parts:PartTable", "finish", 1),
    ("store.ledger.ledger:Ledger", "regraded", 1),
]


def test_a_kill_at_any_step_loses_nothing_and_doubles_nothing(tmp_path):
    rows = [row | {"answer": None} for row in sampled(8)]
    write_rows(tmp_path / "traces.jsonl", rows)
    for owner, name, calls in KILLS:
        words = [sys.executable, "-c", KILLED, f"tracemill.pipeline.{owner}", name, str(calls)]
        assert subprocess.run(words, cwd=tmp_path, check=False).returncode == -9
    assert open_run(tmp_path / "run").status.state == "interrupted"
    summary = imported(tmp_path, rows, overrides={"tasks__answers": "vote"})
    assert summary.statuses == {"correct": 16, "incorrect": 8}
    assert sorted(columns(tmp_path, "response")) == sorted(row["response"] for row in rows)


def test_rows_without_answers_are_voted_on_and_more_samples_reopen_the_vote(tmp_path):
    def rows(*answers):
        return [{"question": "Half of 1?", "response": thought(each)} for each in answers]

    changes = {"tasks__answers": "vote"}
    assert imported(tmp_path, rows("0.5", "1/2", "3"), overrides=changes).correct == 2
    summary = imported(tmp_path, rows("4"), "more.jsonl", overrides=changes)
    assert summary.statuses == {"unverified": 4}
    assert command("regrade", tmp_path / "run") == 0
    assert set(columns(tmp_path, "status")) == {"unverified"}


def test_sft_rows_are_kept_unchecked_or_joined_to_their_tasks(tmp_path):
    messages = [{"role": "user", "content": "What is 1 + 0?"}]
    messages += [{"role": "assistant", "content": thought(1)}]
    row = {"problem_id": "t1", "task_type": "verifiable_math", "score": 1, "messages": messages}
    source, out = write_rows(tmp_path / "sft.jsonl", [row]), tmp_path / "run"
    assert command("import", source, "--out", out) == 2
    assert command("import", source, "--out", out, "--answers", "none") == 0
    assert command("release", out, "--out", tmp_path / "data") == 0
    assert [r["messages"] for r in stored_rows(tmp_path / "data", "sft_unverified")] == [messages]
    tasks = write_rows(tmp_path / "tasks.jsonl", [task(1)])
    assert import_traces(source, out=out, tasks=tasks).statuses == {"correct": 1}


@pytest.mark.parametrize("way", ["import", "regrade"])
def test_an_answer_that_is_corrected_in_its_file_changes_the_verdicts(tmp_path, way):
    imported(tmp_path, sampled(1))
    source = write_rows(tmp_path / "traces.jsonl", [row | {"answer": 1} for row in sampled(1)])
    words = [source, "--out"] if way == "import" else []
    assert command(way, *words, tmp_path / "run") == 0
    assert columns(tmp_path, "status") == ["incorrect", "incorrect", "correct"]
    status = open_run(tmp_path / "run").status
    assert (status.counts.correct, status.solved, status.imported) == (1, 1, True)


def test_a_correction_by_regrade_outlasts_another_import(tmp_path):
    imported(tmp_path, sampled(1))
    fixes = write_rows(tmp_path / "fixes.jsonl", [task(0, answer=1)])
    assert command("regrade", tmp_path / "run", "--tasks", fixes) == 0
    summary = imported(tmp_path, sampled(1, (0, 0, 1, 1)))
    assert (summary.added, summary.statuses) == (1, {"correct": 2, "incorrect": 2})


def test_a_judge_grades_what_needs_one_even_at_a_later_import(tmp_path):
    rows = [judged_row(word) | {"id": word, "response": word} for word in ("good", "bad")]
    assert imported(tmp_path, rows[:1]).correct == 0
    assert columns(tmp_path, "score") == [None]
    with scripted_endpoint(judging) as server:
        judge = {"verify.judge": {"model": "j", "endpoint": {"url": server.url}}}
        assert imported(tmp_path, rows, overrides=judge).statuses == {"correct": 1, "incorrect": 1}
        asked = len(server.requests)
        assert imported(tmp_path, rows).correct == 1
        assert len(server.requests) == asked


def test_programs_are_run_by_a_pool_of_verifiers(tmp_path):
    row = json.loads((ROOT / "tasks/starter/code.jsonl").read_text().splitlines()[0])
    programs = [f"```python\ndef add(a, b):\n    return a {sign} b\n```" for sign in "+-"]
    imported(tmp_path, [row | {"responses": programs}], overrides={"verify__workers": 2})
    assert columns(tmp_path, "status") == ["correct", "incorrect"]


def test_the_card_tells_where_traces_came_from_and_its_command_makes_them_again(
    tmp_path, monkeypatch
):
    long = task(9, response=thought(9, " ".join(map(str, range(2000)))))
    imported(tmp_path, [*sampled(), long, {}], model="r1", unfiltered=True)
    data = tmp_path / "data"
    assert command("release", tmp_path / "run", "--out", data, "--set", "sft.min_tokens=999") == 0
    card, report = (data / "README.md").read_text(), json.loads((data / "release.json").read_text())
    assert "made elsewhere and imported with" in card
    assert "| <code>traces.jsonl</code> | yes: declared unfiltered | 1 bad row |" in card
    assert "Tokens, estimated" in card
    assert "temperature" not in card + (data / "about/run-1.yaml").read_text()
    assert not any(bytes(tmp_path) in path.read_bytes() for path in data.rglob("*.*"))
    assert [row["problem_id"] for row in stored_rows(data, "sft")] == ["t9"]
    assert report["subsets"]["sft"]["max_length"] > len(long["response"]) / 2

    monkeypatch.chdir(data)
    (tmp_path / "traces.jsonl").rename("traces.jsonl")
    [line] = [line for line in card.splitlines() if line.startswith("tracemill import")]
    assert main(shlex.split(line)[1:]) == 0
    again = [(row["trace_id"], row["planned"]) for row in stored_rows(data / "run-1")]
    assert again == columns(tmp_path, "trace_id", "planned")


def test_status_audit_and_pages_show_the_traces_as_imported(tmp_path, capsys):
    imported(tmp_path, sampled())
    assert command("status", tmp_path / "run") == 0
    assert "about 117 tokens in imported traces" in capsys.readouterr().out
    assert command("audit", tmp_path / "run") == 1  # nothing could be audited
    lines = map(json.loads, capsys.readouterr().out.splitlines())
    assert Counter(line["audit"] for line in lines) == {"unproven": 9}
    opened = open_run(tmp_path / "run")
    assert "≈117" in opened._repr_html_()
    assert "≈13 tokens" in opened.task("t1")._repr_html_()


def test_imported_and_generated_runs_stay_apart(tmp_path):
    imported(tmp_path, sampled())
    config = (tmp_path / "run/config.yaml").read_text()
    for source in (tmp_path / "run/config.yaml", small_config(tmp_path).model_dump()):
        with pytest.raises(InputError, match="use tracemill import with the same --out"):
            run(source)
    assert (tmp_path / "run/config.yaml").read_text() == config
    (tmp_path / "run/run.json").write_text('{"format": 1, "models": {"m": {}}}')
    with pytest.raises(InputError, match="generates its own traces"):
        imported(tmp_path, sampled())


def test_a_setting_of_generation_is_refused(tmp_path):
    with pytest.raises(InputError, match="an import generates nothing"):
        imported(tmp_path, sampled(), overrides={"sampling__temperature": 1})
    assert not (tmp_path / "run").exists()


def test_a_hub_set_is_streamed(tmp_path):
    files = {"train.jsonl": write_rows(tmp_path / "rows", sampled()).read_bytes()}
    with hub("maker/traces", files) as endpoint:
        reach = {"HF_ENDPOINT": endpoint, "HF_HUB_OFFLINE": "0", "HF_HOME": str(tmp_path)}
        words = ["import", "maker/traces", "--limit", 4, "--out", tmp_path / "run"]
        result = tracemill(*words, env=os.environ | reach)
    assert result.returncode == 0, result.stderr
    assert columns(tmp_path, "source") == ["maker/traces"] * 4
    assert "imported from maker/traces" in columns(tmp_path, "audit_reason")[0]


def test_the_readmes_import_loads_neither_ray_nor_a_tokenizer(tmp_path):
    [line] = [x for x in (ROOT / "README.md").read_text().splitlines() if "tracemill import" in x]
    words = [*shlex.split(line, comments=True)[1:], "--out", str(tmp_path / "run")]
    code = f"import sys, tracemill.pipeline.cli.main as m; m.main({words}); print(*sys.modules)"
    out = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "Verdicts: 7 correct, 2 incorrect, 1 no_answer" in out
    assert not {"ray", "torch", "transformers", "datasets"} & set(out.split())


@pytest.mark.skipif(not AIME.exists(), reason="the real traces are not here")
def test_real_traces_are_imported_as_they_are(tmp_path):
    summary = import_traces(AIME, out=tmp_path / "run")
    assert (summary.added, summary.tasks, len(summary.models)) == (180, 30, 6)
    rows = stored_rows(tmp_path / "run")
    assert all(row["response"].startswith("<think>") for row in rows)
    unclosed = [row for row in rows if "</think>" not in row["response"]]
    assert [row["status"] for row in unclosed] == ["no_answer"] * 26
