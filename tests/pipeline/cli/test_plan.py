import json

import pytest

from tests.support.plans import SMALL_FLEET
from tests.support.runs import tracemill
from tracemill.pipeline.cli.main import main

SMALL = [word for key, value in SMALL_FLEET.items() for word in ("--set", f"{key}={value}")]


@pytest.fixture(autouse=True)
def signals_stay_as_they_are(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)


def test_the_json_is_labelled_as_simulated_and_holds_its_assumptions():
    result = tracemill("plan", "synthetic-2", *SMALL, "--limit", 500, "--json")
    plan = json.loads(result.stdout)
    assert (result.returncode, plan["simulated"], plan["tasks"]) == (0, True, 500)
    assert plan["gain"] > plan["routing_gain"] > 0
    assert all(0 < plan[name] <= 1 for name in ("utilisation", "coverage", "share_of_best"))
    assert plan["assumptions"]["fleet"][3]["gpus"] == 8


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("seed=3", "times round-robin with 8 samples each"),
        ("stop.correct=50", "ended by stop.correct"),
        ("samples=2", "2 samples from each model and 1 correct"),
        ("cluster.prices={H200: 3}", "cluster.prices lacks A100, GeForce-RTX-3090, H100"),
        ("plan.fleet.3.workers=0", "Of the best"),
    ],
)
def test_the_report_says_what_it_assumed(capsys, change, expected):
    assert main(["plan", "synthetic-2", *SMALL, "--limit", "200", "--set", change]) == 0
    report = capsys.readouterr().out
    assert report.startswith("Simulated")
    assert expected in report


def test_a_config_without_a_plan_is_given_an_example_that_works(capsys):
    assert main(["plan", "quickstart"]) == 2
    example = capsys.readouterr().err.partition("such as: plan: ")[2].strip()
    assert main(["plan", "quickstart", "--set", f"plan={example}", "--limit", "50"]) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (["plan.fleet.0.model=Qwen/Qwen3-4b"], 'Did you mean "Qwen/Qwen3-4B"?'),
        (["plan.kinds.0.share=0.9"], "add up to 1.5"),
        (["plan.kinds.0.name=hard"], 'two kinds named "hard"'),
        (["plan.kinds.1.solves=[0.5]"], "plan.kinds.1.solves has 1 rates"),
        (["plan.kinds.1.solves=[0, 1, 2]"], "plan.kinds.1.solves.2"),
        (["sampling.max_tokens=8000"], "plan.kinds.2.tokens is 14,000"),
        (["plan.tasks=null"], "Set plan.tasks"),
        (["plan.tasks=999999999999"], "Pass --limit 10000000"),
        (["plan.fleet.0.workers=999999999"], "Divide the workers"),
        (["plan.fleet.0.workers=0", "samples=1"], "no workers for Qwen/Qwen3-4B"),
        ([f"plan.fleet.{n}.workers=0" for n in range(4)], "no workers"),
        (["stop.cost=5", "cluster.prices={H200: 3}"], "Set cluster.prices.A100"),
    ],
)
def test_a_bad_plan_is_refused_with_its_cure(capsys, changes, message):
    assert main(["plan", "synthetic-2", *(w for each in changes for w in ("--set", each))]) == 2
    assert message in capsys.readouterr().err
