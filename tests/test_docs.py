import re
import shlex
from itertools import pairwise

import pytest

from tests.support.runs import ROOT
from tracemill.pipeline.cli.main import _parser
from tracemill.pipeline.config_file import load_config, parse_assignments

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHIPPED = {path.stem for path in ROOT.glob("configs/*.yaml")}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.M | re.S)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


@each_page
def test_links_lead_somewhere(page):
    text = re.sub(r"`[^`]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_commands_have_only_real_flags_and_settings(page):
    script = "".join(blocks(page, "sh")).replace("\\\n", " ")
    lines = re.findall(r"(?:^|-m |=\S+ )tracemill ([a-z].*)", script, re.M)
    for line in lines + re.findall(r"`tracemill ([a-z][^`]*)`", prose(page)):
        name, *_ = words = shlex.split(line, comments=True)
        command = _parser(name)._subparsers._group_actions[0].choices[name]
        flags = re.findall(r"(?<![\w-])--[a-z-]+", " ".join(words).partition(" | ")[0])
        assert set(flags) <= command._option_string_actions.keys()
        if name in ("run", "plan") and SHIPPED & set(words[1:2]):
            changes = [value for flag, value in pairwise(words) if flag == "--set"]
            load_config(words[1], parse_assignments(changes))
