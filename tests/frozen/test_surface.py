"""What programs may rely on. A line may be added to `surface.txt`, and none ever removed."""

import re
from pathlib import Path

import pytest

from tests.frozen.surface import surface
from tests.support.runs import ROOT

PROMISED = set(Path(__file__).with_name("surface.txt").read_text().splitlines())


@pytest.fixture(scope="module")
def offered():
    return set(surface())


def test_nothing_that_was_promised_is_gone_or_changed(offered):
    assert sorted(PROMISED - offered) == []


def test_nothing_is_public_by_accident(offered):
    """Make a new name private, or promise it: python -m tests.frozen.surface prints the lines."""
    assert sorted(offered - PROMISED) == []


def test_the_manual_lists_every_public_name_and_command():
    page = (ROOT / "docs/api.md").read_text()
    names = (
        re.fullmatch(r"python (?:tracemill\.verl|\w+)\.(\w+)|command (\w+) .*", e) for e in PROMISED
    )
    wanted = {found[1] or found[2] for found in names if found}
    assert sorted(wanted - set(re.findall(r"\w+", page))) == []
