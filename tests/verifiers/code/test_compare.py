"""Comparing output token by token."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tracemill.verifiers.code.compare import output_difference, same_json

seeded = settings(deadline=None, derandomize=True, database=None)


def same(expected: str, output: str) -> bool:
    return output_difference(expected, output.encode(), 1e-6) is None


@pytest.mark.parametrize(
    ("expected", "output", "right"),
    [
        ("1 2\r\n3\r\n", " 1\n2 3 \n\n", True),
        ("", "\n", True),
        ("", "0", False),
        ("0.5", ".5000004", True),
        ("0.5", "0.500002", False),
        ("2", "2.0000000", True),
        ("2.000", "2", True),
        ("0.000", "-0.000", True),
        ("0.00001", "1e-05", True),
        ("123456789.5", "123456790.25", True),
        ("1000000007", "1000000008.0", False),
        ("1000000007", "1000000007.9", False),
        ("1000000007.0", "1000000008", False),
        ("1000000000000000001", "1e18", False),
        ("1.2345678e+25", "12345678000000000301989888.0", True),
        ("1.2345678e+25", "1.2346e+25", False),
        ("1e18", "1000000000000000001", False),
        ("007", "7", False),
        ("1.5", "nan", False),
        ("1.5", "inf", False),
        ("10.0", "1_0", False),
        ("1.5", "1e999999999", False),
        ("YES", "yes", False),
    ],
)
def test_tokens_are_compared_as_a_judge_would(expected, output, right):
    assert same(expected, output) == right


@seeded
@given(st.integers(-(10**40), 10**40), st.integers(1, 1000), st.sampled_from(["", ".0", ".000"]))
def test_different_integers_are_never_confused(number, gap, suffix):
    assert not same(f"{number}", f"{number + gap}{suffix}")
    assert not same(f"{number}{suffix}", f"{number + gap}")
    assert not same_json(number, number + gap, 1e-6)


@seeded
@given(st.floats(-1e9, 1e9))
def test_a_float_matches_itself_at_any_sufficient_precision(number):
    assert same(f"{number:.9f}", repr(number))


@seeded
@given(st.text(), st.binary())
def test_any_output_gives_a_reason_that_can_be_stored(expected, output):
    reason = output_difference(expected, output, 1e-6)
    assert reason is None or len(reason.encode()) < 1000
