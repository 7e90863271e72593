import shlex
import subprocess
import sys

import pytest

from tracemill.pipeline.cli.main import _COMMANDS, _parser


@pytest.mark.parametrize("name", _COMMANDS)
def test_help_explains_every_argument_and_its_examples_parse(name):
    parser = _parser(name)
    command = parser._subparsers._group_actions[0].choices[name]
    assert all(action.help for action in command._actions)
    lines = command.format_help().splitlines()
    examples = [shlex.split(line)[1:] for line in lines if line.startswith("  tracemill ")]
    assert {parser.parse_args([*words, "--json"]).command for words in examples} == {name}


@pytest.mark.parametrize(
    ("module", "unwanted"),
    [
        ("cli.main", "pydantic numpy"),
        ("cli.status", "numpy pyarrow"),
        ("cli.verify", "ray torch transformers datasets"),
        ("cli.run", "ray torch aiohttp fastapi tracemill.pipeline.release.build"),
        ("cluster.actors", "torch transformers aiohttp pyarrow"),
    ],
)
def test_a_command_starts_without_what_it_may_not_need(module, unwanted):
    code = f"import sys, tracemill.pipeline.{module}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not set(unwanted.split()) & set(loaded)
