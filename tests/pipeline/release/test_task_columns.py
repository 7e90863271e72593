"""A task's other columns, from its row to the filters and a release."""

import base64
import json
import os
import random
import string
import uuid

import pytest

import tracemill
from tests.support.written_runs import boxed, math_task, write_run
from tracemill.pipeline.results.run import open_catalog
from tracemill.pipeline.store.private_columns import private_in, risk_in_name, risk_in_value
from tracemill.pipeline.store.private_text import has_opaque_token
from tracemill.pipeline.viewer.pages import Pages
from tracemill.pipeline.viewer.query import ListPlace, Query
from tracemill.tasks.layouts.read import task_from_row

PRIVATE = {
    "Worked Answer": "private-1",
    "hidden_tests": "private-2",
    "annotator_email": "private-3",
    "contact": "private-4@example.com",
    "note": "use sk-private-5-0123456789abcdef",
    "essay": "private-6 " * 100,
    "tags": ["private-7"],
    "batch": "private-8 9e107d9d372bb6826bd81d3542a419d6",
}
OTHERS = [
    {"Subject": "algebra", "year": 2020, "score": 0.5, "code_no": 7, "client": "acme", **PRIVATE},
    {"Subject": "geometry", "year": 2021, "score": 1, "code_no": "007", "client": "acme"},
    {"year": None, "client": "other", "text": "from the book"},
]
PUBLISHED = ["client", "code_no", "task_score", "subject", "task_text", "year"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    script = [
        (math_task(f"t{n}", f"What is {n} + 1?", str(n + 1), **more), boxed(n + 1, 99))
        for n, more in enumerate(OTHERS)
    ]
    return write_run(
        tmp_path_factory.mktemp("columns"), script, tasks__where={"client": ["acme", "other"]}
    )


@pytest.fixture(scope="module")
def made(run):
    return tracemill.release(tracemill.open_run(run), out=run.with_name("release"))


def rows_of(release, subset):
    import pyarrow.parquet as pq

    return pq.read_table(release.folder / subset).to_pylist()


def everything_in(release):
    rows = [rows_of(release, name) for name, count in release.rows.items() if count]
    files = (f for f in release.folder.rglob("*") if f.is_file() and f.suffix != ".parquet")
    return str(rows) + "".join(file.read_text() for file in files)


@pytest.mark.parametrize("subset", ["traces", "sft", "preference", "rl"])
def test_short_single_values_are_in_every_subset_with_their_types(made, subset):
    rows = {row["problem_id"]: [row[name] for name in PUBLISHED] for row in rows_of(made, subset)}
    assert made.task_columns == PUBLISHED
    assert rows == {
        "t0": ["acme", "7", 0.5, "algebra", None, 2020],
        "t1": ["acme", "007", 1.0, "geometry", None, 2021],
        "t2": ["other", None, None, None, "from the book", None],
    }


@pytest.mark.slow
def test_a_release_loads_and_keeps_our_own_columns(made, tmp_path, monkeypatch):
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path)
    assert list(made.load()["score"]) == [1, 1, 1]
    assert os.fspath(made) == str(made.folder)
    with pytest.raises(tracemill.InputError, match="Load one of traces, sft, preference, rl"):
        made.load("sft_unverified")


def test_long_nested_and_private_columns_stay_in_the_run(run, made):
    assert "private-" not in everything_in(made)
    extra = tracemill.open_run(run).filter(problem_id="t0")[0].task.extra
    assert extra["tags"] == ["private-7"] and extra["essay"] == PRIVATE["essay"]


@pytest.mark.parametrize("kind", ["run", "made"])
def test_traces_are_filtered_and_exported_with_their_tasks_columns(kind, request, tmp_path):
    opened = tracemill.open_run(request.getfixturevalue(kind))

    def ids(**conditions):
        return sorted(set(opened.filter(**conditions).to_arrow(["problem_id"])[0].to_pylist()))

    assert ids(subject="Algebra") == ids(task_score=0.5) == ids(year={"max": 2020}) == ["t0"]
    assert ids(subject=["algebra", "geometry"], year=2021, status="correct") == ["t1"]
    assert ids(subject="music") == ids(subject=[]) == []
    frame = opened.filter(problem_id="t1", status="correct").to_pandas()
    assert frame[["score", "task_score", "code_no"]].values.tolist() == [[1, 1, "007"]]
    assert "essay" not in frame and opened.task("t1").shown[0].task.extra["year"] == 2021
    opened.to_csv(tmp_path / "traces.csv")
    assert "geometry" in (tmp_path / "traces.csv").read_text()
    query = "SELECT count(*) FROM traces JOIN tasks USING (task) WHERE tasks.year = 2020"
    assert opened.sql(query).values.tolist() == [[2]]
    with pytest.raises(tracemill.InputError, match='Did you mean "subject"'):
        opened.filter(subjct="algebra")


def test_a_tasks_page_shows_its_columns_and_links_to_the_tasks_like_it(run):
    pages, key = Pages(open_catalog(run)), tracemill.open_run(run).task("t0").key
    page = pages.task(key, Query({}), None, None)
    assert '<a href="/traces?extra.score=0.5">0.5</a>' in page and "private-6" in page
    listed = b"".join(pages.listing(Query({"extra.score": "0.5"}), ListPlace())).decode()
    assert "2 traces of 1 task" in listed and "Any score" in listed


def test_a_release_lists_what_it_publishes_and_leaves_out(run, tmp_path, capsys):
    made = tracemill.release(run, out=tmp_path, withhold=["Client", "score"], also_publish="tags")
    said = capsys.readouterr().err
    assert "published: code_no, subject, tags, task_text, year." in said
    assert "essay (a value has over 400 characters)" in said
    assert json.loads(rows_of(made, "rl")[0]["tags"]) == ["private-7"]
    assert "acme" not in everything_in(made)


def test_a_filter_leaves_tasks_out_of_every_subset_and_counts_them(run, tmp_path):
    where = {"client": "acme", "year": {"min": 2021}, "task_type": "verifiable_math"}
    made = tracemill.release([run], out=tmp_path, where=where, overrides={"withhold": "all"})
    assert made.rows == {"traces": 2, "sft": 1, "preference": 1, "rl": 1}
    published = everything_in(made)
    assert not made.task_columns and "acme" not in published and "What is 0" not in published
    subsets = json.loads((tmp_path / "release.json").read_text())["subsets"]
    assert subsets["traces"]["left_out"] == {"its task does not meet where": 4}
    assert subsets["rl"]["left_out"] == {"does not meet where": 2}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"withhold": "clent"}, 'Did you mean "client"'),
        ({"where": {"subjct": "algebra"}}, 'Did you mean "subject"'),
        ({"where": {"subject": "music"}}, "No task with a trace meets release.where"),
        ({"helt_out": 0.1}, 'Did you mean "held_out"'),
    ],
)
def test_a_misspelt_column_is_refused(run, tmp_path, settings, message):
    with pytest.raises(tracemill.InputError, match=message):
        tracemill.release(run, out=tmp_path / "out", **settings)


def test_a_built_release_cannot_be_pushed_with_columns_withheld(made):
    with pytest.raises(tracemill.InputError, match="can only be pushed as it is"):
        tracemill.release(made, push="me/set", withhold="client")


@pytest.mark.parametrize(
    ("row", "extra"),
    [
        ({"Answer": "B", "A": "x", "B": "y", "label": "B", "Topic": "t"}, {"topic": "t"}),
        ({"answer": 3, "a": 1, "b": 2, "Unnamed: 0": 5, "empty": " "}, {"a": 1, "b": 2}),
        ({"answer": 3, "level": 2, "solution": "s", "r1_solution": "x" * 10**5}, {"level": 2}),
        ({"task_type": "mine", "my_solution": "x" * 10**5}, {"my_solution": "x" * 10**5}),
        ({"answer": 3, "size": float("inf"), "odd": "\ud800"}, {"size": "inf", "odd": "?"}),
    ],
    ids=range(5),
)
def test_a_task_keeps_the_columns_that_it_is_not_made_of(row, extra):
    task = task_from_row({"question": "What is 1 + 2?", **row})
    assert task.extra == task_from_row(task.as_row()).extra == extra


def test_ordinary_columns_are_not_taken_for_private_ones():
    names = "subject persona answer_type contest test_year keywords tokens author topic_id zip url"
    assert not any(map(risk_in_name, [*names.split(), "resolution", "answers_format"]))
    assert all(map(risk_in_name, ["expectedoutput", "test2", "gold_value", "openai_api_key"]))
    values = ["2020-01-31", "f(x) @ 2", "A skilled baker", "https://example.com/a?b=1", "+12", 1.5]
    assert not any(map(risk_in_value, values))


def test_names_without_gaps_are_told_apart():
    private = """accessToken authToken refreshTokens sshKey licenseKey sessionId phoneNumber
        clientIp ipAddress homeAddress mobileNo userSSN creditCard correctOption isCorrect goldLabel
        trueLabel unitTests testCases targetValue referenceOutput finalResult rightChoice"""
    assert [name for name in private.lower().split() if not risk_in_name(name)] == []
    ordinary = """level year num_tokens numTokens uuid phoneme monkey relationship tooltip latest
        contestId testYear authority automobile correction cotangent tokenizer description"""
    assert list(filter(risk_in_name, ordinary.lower().split())) == []


def test_paths_addresses_and_tokens_are_told_from_ordinary_values():
    private = [
        *("/scratch/jo/a.json", "read from /mnt/nfs/x", "/root/.cache", "path=/lustre/p1/x", "~/a"),
        *("file:///srv/a", r"\\files01\team\a.csv", r"D:\sets\a.csv", "c:/sets/a", "s3://ours/a"),
        *("node7:/export/a", "192.0.2.17", "from 198.51.100.4:8000.", "2001:db8::8a2e:370:7334"),
        *("q7Zp2LmX9vKd4RtB8nWc3YhF", "k3j9x0q2m8z7w1v5b6n4c8d2", "Zm9v-Q2x8_kL0pW7eRt5YuI3oPa1Sd"),
    ]
    assert [value for value in private if not risk_in_value(value)] == []
    ordinary = [
        *("3/4", "1 /2/3", "km/h/s", "and/or", "test/algebra/1.json", "openai/gsm8k", "12/31/2020"),
        *(
            r"\frac{1}{2}",
            r"f:\mathbb{R}\to\mathbb{R}",
            r"A:\alpha\beta",
            r"a \\xy\in S",
            "1.2.3.4",
        ),
        *("https://example.com/wiki/Sum", "12:30:45", "a[::2]", "std::map", "1.000.000.000"),
        *("3f2b8c1e-9a4d-4e7b-8c21-5d6f7a8b9c0d", "row_9e107d9d372bb6826bd81d3542a419d6"),
        *(
            "Qwen/Qwen3-235B-A22B-Instruct-2507",
            "IntermediateAlgebraLevel5",
            "C1CCCCC1NC2CCCC2OC3CC3",
        ),
        "test/intermediate_algebra/1994.json",
    ]
    assert list(filter(risk_in_value, ordinary)) == []


@pytest.mark.parametrize(
    "written",
    [
        bytes.hex,
        lambda key: key.hex().upper()[:16] + "A",
        lambda key: f"run_{key.hex()}.json",
        lambda key: key.hex(":"),
        lambda key: str(uuid.UUID(bytes=key[:16])),
        lambda key: base64.b64encode(key).decode(),
        lambda key: base64.b32encode(key).decode(),
    ],
    ids=range(7),
)
def test_a_random_key_is_withheld_however_it_is_written(written):
    draw = random.Random(0)
    keys = [written(draw.randbytes(32)) for _ in range(300)]
    assert [key for key in keys if not private_in("note", {"of": [key]})] == []


def test_a_short_password_is_withheld_by_its_column_its_label_or_its_form():
    assert all(map(risk_in_name, ["pw", "db_pw", "pin", "pin_code", "login", "pass", "dbpass"]))
    assert not any(map(risk_in_name, ["pass_rate", "pass@1", "compass", "spin", "mapping"]))
    labelled = ["password: hunter2", "user=jo;PWD=swordfish", '{"passwd": "a"}', "DB_PASSWORD=x"]
    labelled += ["the password is swordfish", "mysql --password opensesame"]
    formed = ["Tr0ub4dor&3", "P@ssw0rd", "Summer2024!", "hunter2!", "xK9mPq2L", "Ca$hflow99"]
    assert [value for value in labelled + formed if not private_in("note", value)] == []
    ordinary = ["Password strength", "AIME2024", "Level5Algebra", "$2abcd+1$", "$abcd12$", "gsm8k"]
    ordinary += ["HumanEval12", "2*width*3", "Putnam1998B", "3f2b8c1e", "Llama3Instruct", "pass@16"]
    assert [value for value in ordinary if private_in("note", value)] == []


def test_a_column_of_generated_passwords_is_withheld():
    draw = random.Random(0)
    for length in (8, 10, 12, 15):
        letters = string.ascii_letters + string.digits
        made = ["".join(draw.choices(letters, k=length)) for _ in range(200)]
        assert sum(map(has_opaque_token, made)) > 120  # one is enough to withhold the column


def test_words_and_numbers_are_not_opaque():
    ordinary = """IntermediateAlgebraLevel5 Qwen/Qwen3-235B-A22B-Instruct-2507 2020-01-31T12:30:45
        electroencephalography counting_and_probability 31415926535897932384 ACGTTGCAACGTGGTCAATG
        Wahrscheinlichkeitsrechnung"""
    assert list(filter(has_opaque_token, ordinary.split())) == []
