import pytest

from benchmarks.large_tests import measure


@pytest.mark.slow
def test_tasks_with_megabytes_of_tests_take_under_a_gigabyte(tmp_path):
    figures = measure(tmp_path, 100)
    assert max(mb for each in figures.values() for mb in each.values()) < 1000, figures
