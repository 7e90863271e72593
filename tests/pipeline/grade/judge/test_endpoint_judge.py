"""A judge at an endpoint is a server: it costs money, goes down, and may be swapped."""

import json
import re

import pytest
import yaml

from tests.support.endpoint import Response, answer, error, scripted_endpoint
from tests.support.endpoint_runs import config_for, run_here
from tests.support.judged import judged_row
from tests.support.runs import stored_rows, write_rows
from tests.support.written_parts import release
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.cluster.placement import require_prices
from tracemill.pipeline.engines.endpoint import retries as endpoint_retries
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.grade.judge.rows import GradedRow, row_judge
from tracemill.pipeline.store.status import read_status
from tracemill.tasks.errors import InputError
from tracemill.verifiers.judge.request import compare

GOOD = json.dumps({"explanation": "So.", "agrees": True, "score": 90})
PROBE = endpoint_retries.PROBE[0]["content"]
ONE_EACH = {"output_price": 1e6 / 16}


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(endpoint_retries, "FIRST_BACKOFF_SECONDS", 0.002)


@pytest.fixture
def configured(tmp_path):
    def make(judge, tasks=30, at=(), model=(), name="wise", **more):
        rows = [judged_row(f"good{n}") | {"prompt": f"Why {n}?"} for n in range(tasks)]
        source = str(write_rows(tmp_path / "judged.jsonl", rows))
        settings = {"model": name, "max_tokens": 16, "endpoint": {"url": judge.url, **dict(at)}}
        more = {"tasks__source": source, "samples": 1, "verify__judge": settings, **more}
        return config_for(tmp_path, make.writer, 1, model, **more)

    with scripted_endpoint(lambda _: answer("Because.", usage=(1, 40))) as make.writer:
        yield make


def good(request):
    return answer(GOOD, usage=(1, 16))


def test_judge_stops_at_the_cap_and_a_resume_judges_what_waited(configured, caplog):
    def script(request):
        return good(request) if request.earlier else answer("", usage=(1, 16))

    with scripted_endpoint(script) as judge:
        require_prices(config := configured(judge, at=ONE_EACH, stop__cost=10), [])
        for _ in range(2):
            summary = run_here(config)
            assert (summary.stopped, summary.cost, len(judge.requests)) == ("stop.cost", 10, 10)
        waiting = read_status(config.out).queues["verdict"]
        assert summary.correct + waiting == summary.filled == 30
        assert f"wait for the judge: {waiting}" in caplog.text
        summary = run_here(configured(judge, at=ONE_EACH, stop__cost=100))
    assert (summary.statuses, summary.cost) == ({"correct": 30}, len(judge.requests))
    assert summary.retried_faults == {"empty reply (judge)": 31}
    assert len(configured.writer.requests) == 30


def test_writer_and_judge_share_one_cap(configured):
    with scripted_endpoint(good) as judge:
        prices = {"output_price": 1e6 / 40}
        summary = run_here(configured(judge, 100, ONE_EACH, prices, stop__cost=20))
    assert 20 <= summary.cost == len(judge.requests) + len(configured.writer.requests) <= 21


@pytest.mark.parametrize(
    "death",
    [error(401), error(500), Response([], None), answer("")],
    ids=[401, 500, "gone", "mute"],
)
@pytest.mark.parametrize("concurrency", [1, 64])
def test_judge_that_dies_ends_the_run_and_leaves_no_error(configured, death, concurrency):
    alive = [6]

    def script(request):
        alive[0] -= 1
        return good(request) if alive[0] >= 0 else death

    with scripted_endpoint(script) as judge:
        settings = {"outage_seconds": 0.1, "retries": 1, "concurrency": concurrency}
        config = configured(judge, 30, settings)
        with pytest.raises(RunFailed, match=r"The judge does not answer.*on a resume: \d+"):
            run_here(config)
        status = read_status(config.out)
        assert (status.state, status.counts.statuses) == ("failed", {"correct": 5})
        alive[0] = 1000
        assert run_here(config).statuses == {"correct": 30}
    assert len(configured.writer.requests) == 30


def test_judge_that_is_down_at_the_start_is_found_before_any_trace(configured):
    with (
        scripted_endpoint(lambda _: error(500)) as judge,
        pytest.raises(RunFailed, match="The judge does not answer"),
    ):
        run_here(configured(judge))
    assert not configured.writer.requests


def test_questions_that_the_judge_always_fails_cannot_end_every_resume(configured):
    with scripted_endpoint(lambda each: answer("OK" * (each.prompt == PROBE))) as judge:
        config = configured(judge, 20, {"retries": 0})
        with pytest.raises(RunFailed, match="fails every task"):
            run_here(config)
        assert run_here(config).statuses == {"error": 20}


def graded(count):
    return [GradedRow({}, None, compare(f"Why {n}?", "So.", "So.", "", 0.8)) for n in range(count)]


def test_rows_outside_a_run_have_a_cost(configured):
    def script(request):
        return good(request) if request.earlier else answer("", usage=(1, 16))

    with scripted_endpoint(script) as server:
        with row_judge(configured(server, at=ONE_EACH)) as judge:
            assert {row.line["status"] for row in judge(graded(3))} == {"correct"}
        assert (judge.cost, judge.retried_faults) == (6, {"empty reply": 3})


def test_rows_outside_a_run_are_errors_if_the_judge_is_down_and_it_says_so(configured):
    with scripted_endpoint() as gone:
        config = configured(gone)
    with row_judge(config) as judge:
        (row,) = judge(graded(1))
    assert (row.line["status"], gone.url in row.line["reason"]) == ("error", True)


def test_judge_cannot_change_once_it_has_given_a_score(configured, tmp_path):
    with scripted_endpoint(good) as judge, scripted_endpoint(good) as moved:
        run_here(configured(judge, 1, name="/srv/models/wise"))
        changes = {
            "model": {"name": "other"},
            "temperature": {"verify__judge__temperature": 1},
            "endpoint.extra_body": {"at": {"extra_body": {"reasoning_effort": "low"}}},
        }
        for key, change in changes.items():
            with pytest.raises(InputError, match=rf"verify\.judge\.{re.escape(key)} is .*regrade"):
                run_here(configured(judge, 2, **change))
        assert run_here(configured(moved, 2, verify__judge__max_tokens=99)).correct == 2
    card = (release(tmp_path / "out", tmp_path / "run").folder / "README.md").read_text()
    assert "2 by <code>wise</code>" in card and "/srv" not in card


def test_the_card_shows_the_writers_extra_body(configured, tmp_path):
    with scripted_endpoint(good) as judge:
        run_here(configured(judge, 1, model={"extra_body": {"reasoning_effort": "low"}}))
    card = (release(tmp_path / "out", tmp_path / "run").folder / "README.md").read_text()
    assert re.search(r"extra.?_body .*reasoning.?_effort.*low", card)


def test_a_regrade_asks_again_at_another_temperature_and_reports_the_cost(configured, capsys):
    with scripted_endpoint(good) as judge:
        run_here(config := configured(judge, 3, ONE_EACH))
        words = ["regrade", config.out, "--workers", "1", "--json"]
        for more, cost in [([], None), (["--set", "verify.judge.temperature=1"], 3), ([], None)]:
            capsys.readouterr()
            assert main([*words, *more]) == 0
            assert json.loads(capsys.readouterr().err.splitlines()[-1]).get("judge_cost") == cost
        assert run_here(configured(judge, 4, ONE_EACH, verify__judge__temperature=1)).correct == 4


def test_only_a_regrade_puts_another_judge_in_place(configured, tmp_path):
    with scripted_endpoint(good) as judge:
        run_here(configured(judge, 1))
        other = configured(judge, 2, name="other")
        stored = yaml.safe_load((path := tmp_path / "run" / "config.yaml").read_text())
        stored["verify"]["judge"]["model"] = "other"
        path.write_text(yaml.safe_dump(stored))
        with pytest.raises(InputError, match='is "other" but was "wise"'):
            run_here(other)
        change = "--set", "verify.judge.model=other"
        assert main(["regrade", other.out, "--workers", "1", *change]) == 0
        run_here(other)
    assert {row["verifier_version"] for row in stored_rows(other.out)} == {"judge-2:other"}


def test_judge_that_has_given_no_score_may_change(configured):
    with scripted_endpoint(lambda _: answer("Hard to say.")) as mute:
        assert run_here(configured(mute, 1)).statuses == {"error": 1}
    with scripted_endpoint(good) as judge:
        assert run_here(configured(judge, 2, name="other")).statuses == {"correct": 2}
    assert {row["status"] for row in stored_rows(configured(judge).out)} == {"correct"}
