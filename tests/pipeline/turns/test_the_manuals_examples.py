"""The tool and the environment of docs/models.md, as they stand there."""

import re

import yaml

from tests.support.episodes import call, results_in, said
from tests.support.manual import write_example
from tests.support.models import SMALL
from tests.support.tool_use import finished
from tracemill.pipeline.config.load import load_config


def config_of(folder, name):
    settings = write_example(folder, name) | {"models": [{"name": SMALL}], "out": f"{folder}/run"}
    (folder / "my.yaml").write_text(yaml.safe_dump(settings))
    assert len((folder / name).read_text().splitlines()) < 25
    return load_config(folder / "my.yaml")


def test_the_tool(tmp_path):
    (tmp_path / "shop.csv").write_text("question,answer\nWhat does jam cost?,23\n")

    def model(prompt):
        told = results_in(prompt)
        return f"\\boxed{{{told[0]}}}" if told else call("price", item="jam")

    (row,) = finished(config_of(tmp_path, "shop.py"), model)
    assert (row["status"], said(row)[1]) == ("correct", ("tool", "23"))


def test_the_environment(tmp_path):
    (tmp_path / "games.csv").write_text("prompt,top\nGuess my number.,30\nGuess my number.,60\n")

    def bisecting(prompt):
        low, high = 1, int(re.search(r"from 1 to (\d+)", prompt)[1])
        for hint in re.findall(r"Higher|Lower", prompt):
            middle = (low + high) // 2
            low, high = (middle + 1, high) if hint == "Higher" else (low, middle - 1)
        return str((low + high) // 2) if "user\nAnswer with only" in prompt else "Is it 3?"

    rows = finished(config_of(tmp_path, "game.py"), bisecting)
    assert [row["status"] for row in rows] == ["correct"] * 2
