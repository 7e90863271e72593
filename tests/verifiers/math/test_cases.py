import json
from pathlib import Path

import pytest

from benchmarks import math_sets

CASES = Path(__file__).with_name("cases.jsonl").read_text(encoding="utf-8").splitlines()
DATA = Path(__file__).parents[4] / "shared" / "data" / "math"

needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the measuring data is absent")


@pytest.mark.parametrize("case", [json.loads(line) for line in CASES], ids=lambda c: c["kind"])
def test_each_case_gets_its_stated_verdict(grade, case):
    assert grade(case["gold"], case["response"]).score == case["correct"]


@needs_data
def test_a_reference_solution_matches_its_own_gold_answer_and_no_other(grade):
    rows = math_sets.references(DATA)
    assert len(rows) == 2 * (1_319 + 500)
    assert [r for r in rows if grade(r.gold, r.response, r.prompt).score != r.correct] == []
