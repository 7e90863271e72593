"""Checks against the measuring data, which lies beside the repository where it is present."""

import json
from pathlib import Path

import pytest

from benchmarks import math_sets

SHARED = Path(__file__).parents[4] / "shared"
CASES = SHARED / "cases" / "math.jsonl"
DATA = SHARED / "data" / "math"

pytestmark = pytest.mark.skipif(
    not (CASES.is_file() and DATA.is_dir()), reason="the measuring data is absent"
)


def test_each_case_gets_its_stated_verdict(grade):
    cases = [json.loads(line) for line in CASES.read_text(encoding="utf-8").splitlines()]
    verdicts = [
        grade(case["verification_info"]["ground_truth"], case["response"], case["prompt"])
        for case in cases
    ]
    assert cases
    assert [
        c["kind"] for c, v in zip(cases, verdicts, strict=True) if v.score != c["correct"]
    ] == []


def test_a_reference_solution_matches_its_own_gold_answer_and_no_other(grade):
    rows = math_sets.references(DATA)
    assert len(rows) == 2 * (1_319 + 500)
    assert [r for r in rows if grade(r.gold, r.response, r.prompt).score != r.correct] == []
