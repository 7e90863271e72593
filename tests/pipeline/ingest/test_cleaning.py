from collections import Counter

import pytest

from tests.support.runs import write_rows
from tracemill.pipeline.config.load import load_config
from tracemill.pipeline.ingest.load import clean_tasks, fingerprint
from tracemill.tasks.errors import InputError
from tracemill.verifiers.registry import Verifiers


def sums(name, count):
    return [
        {"id": f"{name}{n}", "question": f"{name}: {n} + 1?", "answer": n + 1, "level": n % 5}
        for n in range(count)
    ]


def config_of(**tasks):
    return load_config({"tasks": tasks}, only_tasks=True)


@pytest.fixture
def clean(tmp_path, monkeypatch):
    """Gives the ids that stay, and what was reported. The files a, b and c are at hand."""
    monkeypatch.chdir(tmp_path)
    for name, count in (("a", 100), ("b", 100), ("c", 5)):
        write_rows(tmp_path / name, sums(name, count))

    def clean(rows=None, **settings):
        if rows:
            settings["source"] = str(write_rows(tmp_path / "rows.jsonl", rows))
        findings = []
        tasks = clean_tasks(config_of(**settings).tasks, Verifiers(), findings.append)
        return [each.task.problem_id for each in tasks], findings

    return clean


def shares(ids):
    return Counter(name[0] for name in ids)


def test_sources_without_weights_come_whole_and_in_order(clean):
    ids, findings = clean(source=["c", {"path": "a", "limit": 2}])
    assert (ids, findings) == (["c0", "c1", "c2", "c3", "c4", "a0", "a1"], [])


def test_every_beginning_of_a_mix_keeps_the_weights(clean, caplog):
    ids, _ = clean(source=[{"path": "a", "weight": 3}, "b"])
    assert all(abs(shares(ids[:n])["a"] - 0.75 * n) <= 1 for n in range(len(ids)))
    assert shares(ids) == {"a": 100, "b": 33}
    assert "a ran out after 100 tasks" in caplog.text


def test_under_a_limit_others_fill_the_share_of_a_source_that_runs_out(clean):
    assert shares(clean(source=[{"path": "c", "weight": 1}, "a"], limit=30)[0]) == {"c": 5, "a": 25}


def test_weights_count_what_is_left_after_cleaning(clean):
    source = [{"path": "a", "weight": 1, "where": {"level": 0}}, "b"]
    assert shares(clean(source=source, limit=20)[0]) == {"a": 10, "b": 10}


def test_a_sample_follows_its_seed_and_not_the_order_of_the_files(clean):
    def sample(source, limit, seed=1):
        return clean(source=source, shuffle=True, seed=seed, limit=limit)[0]

    first = sample(["a", "b"], 40)
    assert 12 < shares(first)["b"] < 28
    assert first == sample(["b", "a"], 60)[:40] != sample(["a", "b"], 40, seed=2)
    reversed_rows = (sums("a", 100) + sums("b", 100))[::-1]
    assert clean(reversed_rows, shuffle=True, seed=1, limit=40)[0] == first


ROWS = [
    {"id": "x", "question": "One?", "answer": 1, "Level": "Level 2", "tags": ["easy", "new"]},
    {"id": "y", "question": "Two?", "answer": 2, "Level": 5, "metadata": '{"year": 2024}'},
    {"id": "z", "question": "Three?", "answer": 3, "Level": None, "source": "AIME"},
]


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ({"level": 5}, "y"),
        ({"level": {"min": 1, "max": 4}}, "x"),
        ({"difficulty": {"min": 3}}, "y"),
        ({"source": ["aime", "amc"]}, "z"),
        ({"source": {"none_of": "aime"}, "answer": {"min": 2}}, "y"),
        ({"tags": "new"}, "x"),
        ({"metadata.year": 2024}, "y"),
        ({"prompt": {"contains": "t"}}, "yz"),
        ({"task_type": "verifiable_math"}, "xyz"),
    ],
)
def test_filters_read_a_rows_columns_and_its_tasks(clean, where, kept):
    ids, findings = clean(ROWS, where=where)
    assert (ids, [each.kind for each in findings]) == (list(kept), ["filtered"] * (3 - len(kept)))


def test_a_row_that_is_filtered_out_need_be_no_task(clean):
    rows = [*ROWS, {"prompt": "Go fast", "task_type": "kernelbench"}]
    assert clean(rows, where={"task_type": {"none_of": "kernelbench"}})[0] == list("xyz")


def test_a_source_has_its_own_columns_and_family(clean, tmp_path):
    (tmp_path / "de.csv").write_text("Nr;Frage\n1;Warum?")
    columns = {"id": "nr", "prompt": "frage"}
    own = {"path": "de.csv", "columns": columns, "task_type": "no_verification"}
    assert clean(source=[own, "c"], limit=2)[0] == ["1", "c0"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"source": {"path": "a", "wieght": 2}}, '"tasks.source.0.wieght". Did you mean "weight"'),
        ({"source": [{"weight": 2}]}, '"tasks.source.0.path" is missing'),
        ({"source": [3]}, "tasks.source.0 should name a file"),
        ({"source": {"path": "a", "weight": 0}}, "weight should be greater than 0"),
        ({"source": "a", "columns": {"promt": "x"}}, 'Did you mean "prompt"'),
        ({"source": "a", "where": {"level": {"mn": 1}}}, 'Did you mean "min"'),
        ({"source": "a", "where": {"level": []}}, "tasks.where.level is empty"),
        ({"source": "a", "where": {"levle": {"none_of": 1}}}, 'Did you mean "level"'),
        ({"source": "a", "where": {"level": 9}}, r"no usable task \(filtered: 100\)"),
        ({"source": "a", "decontaminate": "gone.jsonl"}, "gone.jsonl: no such file"),
    ],
)
def test_bad_settings_are_named(clean, settings, message):
    with pytest.raises(InputError, match=message):
        clean(**settings)


def test_a_removal_names_its_match_in_another_source(clean, tmp_path):
    write_rows(tmp_path / "copy", [{"id": "mine", "question": "C:  3 + 1?", "answer": "4"}])
    for settings, kind in (
        ({"source": ["c", "copy"]}, "duplicate"),
        ({"source": ["copy", "a"], "decontaminate": "c"}, "contaminated"),
    ):
        (found,) = clean(**settings)[1]
        assert (found.place, found.problem_id, found.kind) == ("copy, line 1", "mine", kind)
        assert (found.match, found.match_id) == ("c, line 4", "c3")


def test_a_reference_must_pass_its_own_verifier(clean):
    code = {"tests": {"input": ["2"], "output": ["4"]}}
    rows = [
        {"id": "right", "question": "1?", "answer": 1, "solution": "So \\boxed{1}."},
        {"id": "wrong", "question": "2?", "answer": 2, "solution": "So \\boxed{3}."},
        {
            "id": "vague",
            "question": "3?",
            "answer": 3,
            "solution": "We argue. " * 30 + "So $n = 5$.",
        },
        {"id": "runs", "question": "Double it", "solution": "print(2 * int(input()))"} | code,
        {"id": "fails", "question": "Twice it", "solution": "print(input())"} | code,
        {"id": "none", "question": "4?", "answer": 4},
    ]
    assert clean(rows)[1] == []
    ids, findings = clean(rows, bad_references="remove")
    assert ids == ["right", "vague", "runs", "none"]
    assert [(each.problem_id, each.kind) for each in findings] == [
        ("wrong", "bad_reference"),
        ("vague", "unchecked_reference"),
        ("fails", "bad_reference"),
    ]
    assert len(clean(rows, bad_references="flag")[0]) == len(rows)


def test_a_proof_question_is_flagged_or_removed(clean):
    rows = [*ROWS, {"id": "p", "question": "Prove that 7 is prime.", "answer": "7"}]
    ids, (finding,) = clean(rows)
    assert (ids[-1], finding.kind, finding.kept) == ("p", "proof_question", True)
    rows.append({"question": "Show that 9 is not."})
    with pytest.raises(InputError, match=r"line 5: it asks for a proof.*proof_questions: remove"):
        clean(rows)
    ids, findings = clean(rows, proof_questions="remove")
    assert (ids, [each.kind for each in findings]) == (list("xyz"), ["proof_question"] * 2)


def test_a_task_whose_gold_answer_only_stands_for_a_proof_is_removed_by_default(clean):
    rows = [*ROWS, {"id": "p", "question": "7 is prime.", "answer": "Proof"}]
    ids, (finding,) = clean(rows)
    assert (ids, finding.kind, finding.kept) == (list("xyz"), "proof_question", False)
    assert clean(rows, proof_questions="ignore")[0][-1] == "p"


def test_latex_that_json_took_for_an_escape_is_flagged(clean, tmp_path):
    (tmp_path / "typed.jsonl").write_text('{"question": "What is $2 \\times 3$?", "answer": 6}')
    (finding,) = clean(source="typed.jsonl")[1]
    assert (finding.kind, finding.kept) == ("doubtful_value", True)


def test_the_fingerprint_follows_every_setting_and_benchmark(clean, tmp_path):
    def mark(**settings):
        config = config_of(**{"source": "a", "decontaminate": "c"} | settings)
        return fingerprint(config.tasks, config.verify)

    changes = [{"seed": 1}, {"where": {"level": 1}}, {"source": {"path": "a", "limit": 1}}]
    marks = [mark(), *(mark(**change) for change in changes)]
    assert mark() == marks[0]
    write_rows(tmp_path / "c", sums("c", 6))
    assert len({*marks, mark()}) == 5


@pytest.mark.parametrize(
    ("solution", "kinds"),
    [
        (
            "So the answer is $\\min(m, n)$. With $m = 7$, that comes to $5$.",
            ["unchecked_reference"],
        ),
        ("With one prime the least answer would be $128$. Thus the answer is 5.", []),
        ("We add them all up, and so the answer is 6.", ["bad_reference"]),
    ],
)
def test_a_reference_is_bad_only_by_the_answer_that_it_ends_on(clean, solution, kinds):
    rows = [{"question": "Least?", "answer": 5, "solution": solution}]
    assert [each.kind for each in clean(rows, bad_references="flag")[1]] == kinds


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_first_bad_row_brings_those_soon_after_it(clean, shuffle):
    rows = sums("a", 1000)
    for at in range(1, 9):
        rows[at]["answer"] = None
    rows[20]["question"] = rows[999]["question"] = None
    with pytest.raises(InputError, match="line 2: no answer") as refusal:
        clean(rows, shuffle=shuffle, on_bad_row="stop")
    places = [note.split(":")[0].split()[-1] for note in refusal.value.__notes__]
    assert places == ["3", "4", "21"]


def test_a_bad_row_is_refused_although_the_limit_is_reached_after_it(clean):
    with pytest.raises(InputError, match="line 1: no answer"):
        clean([{"question": "Why?"}, *sums("a", 5)], limit=2)


def spoilt(count, bad):
    rows = sums("a", count)
    for at in range(bad):
        rows[at]["answer"] = None
    return rows


@pytest.mark.parametrize("settings", [{}, {"shuffle": True}, {"limit": 3}])
@pytest.mark.parametrize(("count", "bad"), [(200, 1), (1000, 19)])
def test_a_few_bad_rows_of_a_large_source_are_left_out_and_listed(clean, count, bad, settings):
    ids, findings = clean(spoilt(count, bad), **settings)
    assert len(ids) == settings.get("limit", count - bad)
    assert [(each.kind, each.problem_id, each.kept) for each in findings] == [
        ("bad_row", f"a{n}", False) for n in range(bad)
    ]


@pytest.mark.parametrize("settings", [{}, {"shuffle": True}, {"limit": 3}])
@pytest.mark.parametrize(("count", "bad"), [(199, 1), (1000, 20), (1000, 1000)])
def test_many_bad_rows_or_one_in_a_small_source_stop_it(clean, count, bad, settings):
    with pytest.raises(InputError, match=r"line 1: no answer.*--skip-bad-rows"):
        clean(spoilt(count, bad), **settings)


def test_a_large_source_does_not_excuse_a_small_one(clean, tmp_path):
    write_rows(tmp_path / "large", sums("b", 1000))
    write_rows(tmp_path / "mine", spoilt(5, 1))
    with pytest.raises(InputError, match="mine, line 1"):
        clean(source=["large", "mine"])


def test_a_few_rows_that_contradict_each_other_are_both_left_out(clean):
    rows = sums("a", 300)
    for settings in ({}, {"shuffle": True}, {"limit": 1000}, {"on_bad_row": "skip"}):
        ids, findings = clean([*rows, rows[7] | {"answer": 0}], **settings)
        assert (len(ids), "a7" in ids) == (299, False)
        assert sorted((each.kind, each.problem_id, each.kept) for each in findings) == [
            ("bad_row", "a7", False),
            ("conflicting_answer", "a7", False),
        ]
    assert clean([rows[0] | {"answer": 0}, *rows], limit=3)[0] == ["a1", "a2", "a3"]
    with pytest.raises(InputError, match="another answer"):
        clean([*rows[:9], rows[7] | {"answer": 0}])


@pytest.mark.parametrize("settings", [{}, {"shuffle": True}, {"limit": 1000}, {"limit": 400}])
@pytest.mark.parametrize("weight", [None, 3])
def test_a_contradicted_row_is_left_out_of_any_mix(clean, tmp_path, settings, weight):
    rows = sums("d", 300)
    program = {"id": "code", "prompt": "Write f.", "test_list": ["assert f() == 1"]}
    write_rows(tmp_path / "d", [*rows[:9], program, rows[7] | {"answer": 0}, *rows[9:]])
    ids, _ = clean(source=[{"path": "d", "weight": weight}, "a", "b"], **settings)
    assert {"d6", "code", "d8"} <= set(ids)
    assert "d7" not in ids
    assert settings.get("limit") != 400 or len(ids) == 400


@pytest.mark.parametrize(
    "settings", [{}, {"shuffle": True}, {"limit": 1000}, {"remove_duplicates": "none"}]
)
@pytest.mark.parametrize("apart", [False, True], ids=["one source", "two sources"])
def test_rows_that_ask_the_same_and_disagree_all_go_whatever_their_ids(
    clean, tmp_path, settings, apart
):
    rows = sums("d", 3)
    rivals = [rows[1] | {"id": "wrong", "answer": 7}, rows[1] | {"id": "again"}]
    write_rows(tmp_path / "d", rows if apart else rows + rivals)
    write_rows(tmp_path / "e", rivals)
    ids, findings = clean(source=["d", "e"] if apart else "d", **settings)
    assert sorted(ids) == ["d0", "d2"]
    assert sorted((each.problem_id, each.kept) for each in findings) == [
        (name, False) for name in ("again", "d1", "wrong")
    ]


@pytest.mark.parametrize(
    ("one", "other", "stay"),
    [
        ({"choices": ["x", "y"], "answer": "A"}, {"choices": ["x", "y"], "answer": "B"}, 0),
        ({"choices": ["x", "y"], "answer": "A"}, {"choices": ["y", "x"], "answer": "B"}, 2),
        ({"answer": {"a": 1}}, {"answer": {"a": 2}}, 0),
        ({"answer": "1/2"}, {"answer": "0.5"}, 1),
        ({"answer": ["2", "3"]}, {"answer": "2"}, 2),
        ({"test_list": ["assert f(1) == 1"]}, {"test_list": ["assert f(2) == 2"]}, 2),
    ],
)
def test_only_answers_that_exclude_each_other_are_a_conflict(clean, one, other, stay):
    rows = [{"id": n, "prompt": "Which?", **each} for n, each in enumerate((one, other))]
    assert len(clean([*rows, *sums("a", 1)])[0]) == 1 + stay


def test_rows_that_a_layout_leaves_out_never_stop_a_source(clean):
    rows = [*ROWS, {"question": "Area?", "answer": 4, "image": "a.png"}]
    rows.append({"question": "Why?", "answer": "notfound"})
    ids, findings = clean(rows, on_bad_row="stop")
    assert ids == list("xyz")
    assert [each.kind for each in findings] == ["needs_picture", "no_gold_answer"]
