import re

from tests.support.runs import ROOT

POSSESSIVE_GROUP = re.compile(r"(?<!\\)\)(?:[*+?]|\{[0-9,]+\})\+")


def test_no_pattern_repeats_a_group_possessively():
    """Python before 3.11.5, which Debian 12 has, matches those wrongly. Write (?>(?:…)*)."""
    files = [
        path for name in ("tasks", "verifiers", "pipeline") for path in (ROOT / name).rglob("*.py")
    ]
    assert files
    assert [path.name for path in files if POSSESSIVE_GROUP.search(path.read_text())] == []
