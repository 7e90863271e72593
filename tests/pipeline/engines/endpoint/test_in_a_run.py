"""What a run stores, counts and pays when its endpoint misbehaves."""

import json
import random

import pyarrow.parquet as pq
import pytest
import yaml

import tracemill
from tests.support.endpoint import DONE, Response, answer, error, event, scripted_endpoint
from tests.support.endpoint_runs import config_for, run_here
from tests.support.resumed import Resumed
from tests.support.runs import all_slots, slots_of, stored_rows, write_rows
from tests.support.written_parts import release
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.config.endpoint import HIDDEN, public_body
from tracemill.pipeline.engines.endpoint import retries as endpoint_retries
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.progress import describe
from tracemill.pipeline.run import require_sound
from tracemill.pipeline.store.status import read_status
from tracemill.tasks.errors import InputError

RIGHT = r"\boxed{1}"
PROBE = endpoint_retries.PROBE[0]["content"]
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(endpoint_retries, "FIRST_BACKOFF_SECONDS", 0.002)


def right(request):
    return answer(RIGHT)


def test_a_model_that_is_always_right_scores_so_behind_a_faulty_server(tmp_path, capsys):
    faults = [answer(""), answer("It is", "server_error"), Response([event(content="It"), DONE])]
    replies = [*faults, answer(RIGHT, "end_turn")]
    with scripted_endpoint(lambda request: replies[request.earlier]) as server:
        config = config_for(tmp_path, server, 8, samples=1)
        summary = run_here(config)
    rows = stored_rows(config.out)
    assert slots_of(rows) == all_slots(8, 1)
    assert {(r["score"], r["finish_reason"], r["server_finish_reason"]) for r in rows} == {
        (1, "stop", "end_turn")
    }
    causes = {"empty reply": 8, "bad finish reason": 8, "no finish reason": 8}
    assert summary.retried_faults == summary.models["r1"].retried_faults == causes
    assert run_here(config).retried_faults == causes
    assert "24 faults retried" in describe(read_status(config.out))
    assert main(["status", config.out]) == 0
    assert "24 (8 empty reply, " in capsys.readouterr().out


def test_a_larger_budget_draws_cut_off_traces_again_and_leaves_the_pass_rate_unbiased(tmp_path):
    coin = random.Random(0)

    def script(request):
        return right(request) if coin.random() < 0.5 else answer("And so", "length")

    rates, correct = [], []
    with scripted_endpoint(script) as server:
        for budget in (100, 101):
            config = config_for(tmp_path, server, 60, samples=1, sampling__max_tokens=budget)
            correct.append(run_here(config).correct)
            rates.append(release(tmp_path / "out", config.out).report.models[0].pass_rate)
    assert correct[1] > correct[0] + 5
    assert rates == [correct[0] / 60] * 2


def test_a_trace_that_ends_with_max_tokens_is_cut_off(tmp_path):
    with scripted_endpoint(lambda _: answer(RIGHT, "max_tokens")) as server:
        run_here(config := config_for(tmp_path, server, 1, samples=1))
    (row,) = stored_rows(config.out)
    assert (row["finish_reason"], row["server_finish_reason"]) == ("length", "max_tokens")
    assert row["status"] == "no_answer"


@pytest.mark.parametrize("priced", [False, True])
@pytest.mark.parametrize("fault", [answer(""), error(503, Retry_After=0.01)], ids=["empty", "503"])
def test_a_prompt_that_always_fails_is_set_aside_and_the_run_finishes(tmp_path, fault, priced):
    def script(request):
        return fault if request.prompt.startswith("What is 3 ") else answer(RIGHT)

    with scripted_endpoint(script) as server:
        config = config_for(tmp_path, server, 4, {"output_price": int(priced)})
        summary = run_here(config)
    assert (summary.set_aside, summary.statuses) == (2, {"correct": 6})
    assert sum(each.prompt.startswith("What is 3 ") for each in server.requests) <= 2 * 7


def test_a_resume_is_not_ended_by_the_prompts_that_were_set_aside_before(tmp_path):
    def script(request):
        return answer(RIGHT * (request.prompt == PROBE or int(request.prompt.split()[2]) % 2))

    with scripted_endpoint(script) as server:
        config = config_for(tmp_path, server, 40, {"retries": 0, "concurrency": 4}, samples=1)
        assert [run_here(config).set_aside for _ in range(2)] == [20, 20]


@pytest.mark.parametrize(
    ("prices", "usage"), [({"output_price": 2500}, (1, 40)), ({"input_price": 5000}, (20, 1))]
)
@pytest.mark.parametrize(
    "script",
    [
        lambda request, usage: answer("", usage=usage),
        lambda request, usage: answer(RIGHT * (request.earlier > 3), usage=usage),
        lambda request, usage: answer("No", "content_filter", usage),
        lambda request, usage: answer(usage=usage) if request.prompt == PROBE else error(400),
    ],
    ids=["empty", "mostly empty", "filtered", "probes"],
)
def test_all_that_is_billed_counts_and_the_cap_is_passed_by_little(tmp_path, script, prices, usage):
    """Each reply costs 0.1."""
    replies = []

    def counting(request):
        replies.append(script(request, usage))
        return replies[-1]

    with scripted_endpoint(counting) as server:
        config = config_for(tmp_path, server, 400, prices, samples=1, stop__cost=1.05)
        summary = run_here(config)
    bought = sum(each.status == 200 for each in replies)
    assert (summary.stopped, summary.cost) == ("stop.cost", pytest.approx(0.1 * bought))
    assert 11 <= bought <= 12


def test_the_probe_that_finds_the_opening_is_paid_for(tmp_path):
    with scripted_endpoint(lambda _: answer("maybe", "length", (0, 40))) as server:
        summary = run_here(config_for(tmp_path, server, 1, {"output_price": 1e6}, samples=1))
    assert server.requests[-1].prompt == PROBE
    assert summary.cost == 2 * 40


def test_rows_parts_and_the_recipe_record_what_was_sent(tmp_path, capsys):
    def script(request):
        if request.prompt.startswith("What is 1 ") and "max_tokens" in request.body:
            return error(400, "This model's maximum context length is 32 tokens")
        return answer(RIGHT)

    sent = THINKING | {"temperature": None, "presence_penalty": 1.5, "repetition_penalty": 3}
    private = {"user": "ada", "route": {"to": "http://10.1.2.3/v1"}}
    with scripted_endpoint(script) as server:
        run_here(config := config_for(tmp_path, server, 2, {"extra_body": sent | private}))
    assert server.requests[0].body.items() >= private.items()
    wanted = {"temperature": None, "top_p": 0.95, "presence_penalty": 1.5, "repetition_penalty": 3}
    public = sent | {"user": HIDDEN, "route": {"to": HIDDEN}}
    release = tmp_path / "release"
    assert main(["release", config.out, "--out", str(release)]) == 0
    for folder in (tmp_path / "run", release):
        traces = list(tracemill.open_run(folder))
        assert all(each["sampling"].items() >= wanted.items() for each in traces)
        budgets = {each["problem_id"]: each["sampling"]["max_tokens"] for each in traces}
        assert budgets == {"t0": 40, "t1": None}
        assert "None" not in traces[0]._repr_html_()
        part = next((folder / "traces").glob("*.parquet"))
        facts = json.loads(pq.read_metadata(part).metadata[b"tracemill"])["models"]["r1"]
        assert (facts["extra_body"], facts["sampling"].items() >= wanted.items()) == (public, True)
        main(["audit", str(folder), "--json", "--out", str(out := tmp_path / "audits.jsonl")])
        assert [json.loads(line)["audit"] for line in out.open()] == ["unproven"] * 4
    recipe = yaml.safe_load((release / "about" / "run-1.yaml").read_text())
    assert recipe["models"][0]["endpoint"]["extra_body"] == public
    assert not any(b"10.1.2.3" in f.read_bytes() for f in release.rglob("*") if f.is_file())


def test_a_tool_turn_without_a_budget_goes_on(tmp_path):
    def script(request):
        if "max_tokens" in request.body:
            return error(400, "This model's maximum context length is 32 tokens")
        return answer(RIGHT if len(request.body["messages"]) > 2 else "<python>print(1)</python>")

    row = {"question": "One?", "answer": "1", "tools": ["python"]}
    source = str(write_rows(tmp_path / "tools.jsonl", [row]))
    with scripted_endpoint(script) as server:
        run_here(config := config_for(tmp_path, server, tasks__source=source, samples=1))
    (row,) = stored_rows(config.out)
    assert (row["status"], len(row["tool_calls"])) == ("correct", 1)


@pytest.mark.parametrize(
    "value",
    [
        *("https://proxy/v1", "ada@example.org", "10.0.0.7", "gpu-3:8000", "llm.corp", "[::1]"),
        *("/home/ada/lora", "~/lora", r"C:\lora", "see /srv/a/b", "4f9Qz7Lm2Xw8Rb5Tn1Vc6Hd"),
    ],
)
def test_an_address_or_an_id_in_extra_body_is_not_published(value):
    assert public_body({"a": [{"b": value}], value: 1}) == {"a": [{"b": HIDDEN}], HIDDEN: 1}


def test_what_shapes_a_trace_is_published():
    body = THINKING | {"reasoning_effort": "high", "stop": ["</answer>", "/think"], "seed": None}
    body |= {"provider": {"order": ["deepinfra/fp8"]}, "logit_bias": {"50256": -100}}
    assert public_body(body) == body


@pytest.mark.parametrize("stored_by_the_first_release", [False, True])
def test_extra_body_cannot_change_on_a_resume(tmp_path, stored_by_the_first_release):
    with scripted_endpoint(right) as server:
        run_here(config_for(tmp_path, server, 1, {"extra_body": THINKING}))
        if stored_by_the_first_release:
            manifest = json.loads((path := tmp_path / "run" / "run.json").read_text())
            del manifest["pinned"]["endpoint.extra_body of r1"]
            path.write_text(json.dumps(manifest))
        for other in ({}, {"chat_template_kwargs": {"enable_thinking": False}}):
            with pytest.raises(InputError, match=r"endpoint\.extra_body of r1 is .* but was"):
                run_here(config_for(tmp_path, server, 2, {"extra_body": other}))
        same = {"extra_body": THINKING, "concurrency": 1}
        assert run_here(config_for(tmp_path, server, 2, same)).filled == 4
    assert [json.loads(r["extra_body"]) for r in stored_rows(tmp_path / "run")] == [THINKING] * 4


def test_extra_body_may_fix_a_model_that_has_written_nothing(tmp_path):
    def with_second(body):
        config = config_for(tmp_path, server, 1)
        second = config.models[0].model_copy(update={"name": "o3"})
        second = second.model_copy(
            update={"endpoint": second.endpoint.model_copy(update={"extra_body": body})}
        )
        return config.model_copy(update={"models": [second, *config.models]})

    def script(request):
        refuses = request.body["model"] == "o3" and "top_p" in request.body
        return error(400, "no top_p") if refuses else answer(RIGHT)

    with scripted_endpoint(script) as server:
        run_here(config_for(tmp_path, server, 1))
        with pytest.raises(RunFailed, match="extra_body"):
            run_here(with_second({}))
        assert run_here(with_second({"top_p": None})).filled == 4


def test_slots_that_were_set_aside_count_until_a_resume_has_filled_them(tmp_path):
    def script(request):
        return answer(RIGHT * (request.prompt.split()[2] in ("0", "the")), usage=(1, 1))

    with scripted_endpoint(script) as server:
        settings = {"tasks": 4, "endpoint": {"retries": 0}, "samples": 1}
        assert run_here(config_for(tmp_path, server, **settings)).set_aside == 3
        # The cap is reached, so this resume tries nothing.
        config = config_for(tmp_path, server, **settings, stop={"tokens": 1})
        with Resumed(config, calibrated=False) as harness:
            summary = harness.finish()
            with pytest.raises(RunFailed, match="3 were set aside"):
                require_sound(summary, harness.folder, harness.ledger)
    card = release(tmp_path / "out", config.out).report.card
    assert "Slots set aside after faults: 3." in card
