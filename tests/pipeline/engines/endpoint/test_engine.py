import asyncio
import random
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from email.utils import formatdate

import pytest

from tests.support.endpoint import (
    DONE,
    Response,
    answer,
    chat,
    engine_for,
    error,
    event,
    finish,
    scripted_endpoint,
    unused_port,
)
from tracemill.pipeline.engines.chat import Refusal, Reply
from tracemill.pipeline.engines.endpoint import retries as endpoint_retries
from tracemill.pipeline.engines.endpoint.client import EndpointClient
from tracemill.pipeline.engines.endpoint.faults import Fault, Kind
from tracemill.pipeline.errors import RunFailed

KEY = "sk-test/4f9Qz7Lm2Xw8Rb5Tn1Vc6Hd"
PROBE = endpoint_retries.PROBE[0]["content"]
HANG_UP = Response([], status=None)


@pytest.fixture(autouse=True)
def quick_backoff(monkeypatch):
    monkeypatch.setattr(endpoint_retries, "FIRST_BACKOFF_SECONDS", 0.004)


def run(script, prompts=("a",), **settings):
    with scripted_endpoint(script) as server, engine_for(server.url, **settings) as engine:
        return finish(engine, [chat(prompt) for prompt in prompts]), server


def failure(script, prompts=("a", "b", "c"), **settings):
    with pytest.raises(RunFailed) as caught:
        run(script, prompts, **settings)
    return "".join(traceback.format_exception_only(caught.value))


def refused(results):
    return {name for name, result in results.items() if isinstance(result, Refusal)}


def test_a_request_has_the_sampling_a_32_bit_seed_and_the_key():
    with scripted_endpoint() as server, engine_for(server.url + "/", KEY) as engine:
        reply = finish(engine, [chat("a", seed=2**62 + 2**31 + 5, max_tokens=9)])["a"]
    (request,) = server.requests
    assert reply == Reply("a", "OK", "stop", 7, 3, reply.seconds)
    assert request.path == "/v1/chat/completions"
    assert request.headers["Authorization"] == f"Bearer {KEY}"
    assert request.body == {
        "model": "m",
        "messages": [{"role": "user", "content": "a"}],
        "stream": False,
        "temperature": 0.6,
        "top_p": 0.95,
        "seed": 5,
        "max_tokens": 9,
    }


def test_settings_add_rename_and_leave_out_fields():
    settings = {"stream": True, "max_tokens_field": "max_completion_tokens"}
    settings["extra_body"] = {"seed": None, "min_p": 0.1}
    with scripted_endpoint() as server, engine_for(server.url, **settings) as engine:
        assert finish(engine, [chat("a", top_k=20, max_tokens=9)])["a"].text == "OK"
    (request,) = server.requests
    assert "Authorization" not in request.headers
    assert request.body.keys().isdisjoint({"seed", "max_tokens"})
    wanted = {"top_k": 20, "min_p": 0.1, "max_completion_tokens": 9, "stream": True}
    assert request.body.items() >= (wanted | {"stream_options": {"include_usage": True}}).items()


def test_no_more_requests_are_open_than_the_concurrency():
    results, server = run(lambda each: answer(each.prompt, after=0.1), range(20), concurrency=5)
    assert server.most_open == 5
    assert {name: reply.text for name, reply in results.items()} == {
        str(n): str(n) for n in range(20)
    }


def test_a_step_returns_while_requests_are_open_and_closing_drops_them():
    script = lambda _: Response([b" ", 0.01] * 6000)  # noqa: E731
    with scripted_endpoint(script) as server:
        with engine_for(server.url) as engine:
            assert engine.step() == []
            engine.add([chat("a")])
            while not server.open:
                assert engine.step() == []
        deadline = time.monotonic() + 20
        while server.open:
            assert time.monotonic() < deadline
            time.sleep(0.01)


@pytest.mark.parametrize("outcome", [Reply("a", "OK", "stop", 1, 1, 0), Fault(Kind.FAILED, "lost")])
def test_closing_ends_a_request_that_swallows_its_cancellation(monkeypatch, outcome):
    asked = []

    async def ask(client, chat, with_budget):
        asked.append(chat.id)
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(60)
        return outcome

    monkeypatch.setattr(EndpointClient, "ask", ask)
    with engine_for(f"http://127.0.0.1:{unused_port()}/v1", concurrency=1) as engine:
        engine.add([chat("a"), chat("b")])
        while not asked:
            engine.step()
    assert asked == ["a"]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_holds_every_request_and_uses_up_no_retry(status, as_date):
    def script(request):
        if (request.prompt, request.earlier) != ("a", 0):
            return answer()
        return error(status, Retry_After=formatdate(time.time() + 2, usegmt=True) if as_date else 1)

    with scripted_endpoint(script) as server, engine_for(server.url, retries=0) as engine:
        engine.add([chat("a")])
        while server.open or not server.requests:
            engine.step()
        for _ in range(4):
            engine.step()
        results = finish(engine, [chat("b")])
    first, *later = server.requests
    assert not refused(results)
    assert "b" in {each.prompt for each in later} <= {"a", "b"}
    assert min(each.at for each in later) - first.at >= 1


def test_throttling_without_a_time_backs_off_ever_longer():
    results, server = run(lambda each: error(429) if each.earlier < 8 else answer(), retries=0)
    assert not refused(results)
    assert server.requests[8].at - server.requests[7].at >= 0.004 * 2**7 / 2


def test_throttling_is_no_outage_while_the_server_works_on_a_long_trace():
    def script(request):
        if request.prompt == "long":
            return answer(after=1)
        return error(429, Retry_After=0.1) if request.earlier < 5 else answer()

    assert not refused(run(script, ["long", "b"], outage_seconds=0.3)[0])


@pytest.mark.parametrize(
    ("response", "words"),
    [
        (error(401, "bad key"), "(HTTP 401: bad key). No key was sent. Export it, and name"),
        (error(403), "endpoint.key_env"),
        (error(404, "no model m"), "no model m). Check the model's name"),
        (error(402), "Add credit"),
        (error(429, "Pay up", "insufficient_quota"), "Pay up). Add credit"),
        (error(429, Retry_After=86400), "takes no request for 86,400 s"),
        (error(503, "busy", Retry_After=0.05), "busy). Run again later"),
        (error(429, "slow down"), "slow down). Run again later"),
        (error(400, "unknown field seed"), "rejects every request (HTTP 400: unknown field seed)"),
        (error(500, "CUDA error"), "fails every request (HTTP 500: CUDA error)"),
        (error(504), "endpoint.stream: true"),
        (HANG_UP, "a failed connection"),
        (answer(""), "fails every request (an empty reply)"),
        (answer("par", "server_error"), 'fails every request (the finish reason "server_error")'),
        (Response([b"SSH-2.0\r\n\r\n"], None), "fails every request"),
        (Response([b"<html>Sign in</html>"]), "no whole chat completion: <html>Sign in"),
        (Response([b"not gzip"], headers={"Content-Encoding": "gzip"}), "fails every request"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_of_every_request_ends_the_run_with_its_cause_and_cure(response, words):
    assert words in failure(lambda _: response, outage_seconds=0.3)


@pytest.mark.parametrize(
    ("models", "path", "words"),
    [
        (["M2", "other"], "/v1", 'It has no model "m". Did you mean "M2"?'),
        (["Qwen/Qwen3-4B"], "/v1", "Choose from: Qwen/Qwen3-4B."),
        (["m"], "", "set endpoint.url to {url}."),
        (["m"], "/v1", "Check the model's name, and endpoint.url"),
    ],
)
def test_a_404_is_explained_by_the_servers_list_of_models(models, path, words):
    with scripted_endpoint(lambda _: error(404)) as server:
        server.models = models
        url = server.url.removesuffix("/v1") + path
        with engine_for(url) as engine, pytest.raises(RunFailed) as caught:
            finish(engine, [chat("a"), chat("b")])
    assert words.format(url=server.url) in str(caught.value)


def test_a_wrong_address_ends_the_run_without_waiting_out_an_outage():
    url = f"http://127.0.0.1:{unused_port()}/v1"
    with engine_for(url) as engine, pytest.raises(RunFailed, match=r"Check endpoint\.url"):
        finish(engine, [chat("a")])


def test_https_to_a_plain_server_says_so():
    with (
        scripted_endpoint() as server,
        engine_for(server.url.replace("http", "https"), timeout_seconds=1) as engine,
        pytest.raises(RunFailed, match=r"SSL_CERT_FILE|no text for"),
    ):
        finish(engine, [chat("a")])


def test_traces_that_are_under_way_are_returned_before_the_run_fails():
    def script(request):
        return answer(after=0.4) if request.prompt == "slow" else error(402)

    results = {}
    with (
        scripted_endpoint(script) as server,
        engine_for(server.url, concurrency=2) as engine,
        pytest.raises(RunFailed),
    ):
        finish(engine, [chat("slow"), chat("b"), chat("never sent")], results)
    assert list(results) == ["slow"]
    assert len(server.requests) == 2


@pytest.mark.parametrize("others", [[], ["b", "c"]], ids=["alone", "among others"])
@pytest.mark.parametrize(
    ("response", "words"),
    [
        (error(400, "maximum context length is 8"), "HTTP 400: maximum context length is 8"),
        (error(403, "flagged by moderation"), "flagged by moderation"),
        (error(413, "too big"), "too big"),
        (error(429, "Request too large for m"), "Request too large"),
        (error(500, "NaN\x1b[2J \ud83d"), "NaN\\x1b[2J \ufffd"),
        (answer("par", "content_filter"), "content_filter"),
        (answer(""), "an empty reply"),
        (answer("par", "server_error"), 'the finish reason "server_error"'),
        (Response([event(content="par"), DONE]), "without a finish reason"),
        (error(503, "no replica", Retry_After=0.01), "HTTP 503: no replica"),
        (error(503, "not today", Retry_After=86400), "HTTP 503: not today"),
        (error(429, "not this one", Retry_After=0.01), "HTTP 429: not this one"),
        (Response([event(content="par")], broken=True), "a failed connection"),
        (Response([b'{"choices": "' + b"x" * 2**24]), "an answer of over"),
        (HANG_UP, "a failed connection"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_of_one_prompt_is_a_refusal_in_the_servers_words(response, words, others):
    results, _ = run(lambda each: response if each.prompt == "a" else answer(), ["a", *others])
    assert refused(results) == {"a"}
    assert words in results["a"].reason


def test_a_budget_past_the_context_becomes_what_is_left_of_it():
    def script(request):
        too_long = error(400, "This model's maximum context length is 8192 tokens.")
        return too_long if "max_tokens" in request.body else answer("on and on", "length")

    assert run(script)[0]["a"].finish_reason == "length"


@pytest.mark.parametrize("fault", [error(504), answer(""), error(503, Retry_After=0.01)])
def test_a_server_that_answers_only_the_probe_does_not_get_every_task_set_aside(fault):
    words = failure(lambda each: answer() if each.prompt == PROBE else fault, range(40))
    assert "fails every task" in words


def test_a_prompt_that_is_told_to_wait_again_holds_up_no_other():
    def script(request):
        if request.prompt != "a":
            return answer()
        return error(503, Retry_After=100 if request.earlier else 0.01)

    with scripted_endpoint(script) as server, engine_for(server.url, concurrency=2) as engine:
        engine.add([chat("a")])
        while not any(each.prompt == PROBE for each in server.requests):
            assert not engine.step()
        results = finish(engine, [chat(prompt) for prompt in range(15)])  # gives up after 60 s
    assert len(results) == 15
    assert not refused(results)


def test_a_prompt_that_is_always_told_to_wait_is_the_only_one_refused():
    def script(request):
        return error(503, Retry_After=0.3) if request.prompt == "a" else answer(after=0.02)

    results, _ = run(script, ["a", *range(15)], concurrency=2)
    assert refused(results) == {"a"}


@pytest.mark.parametrize("status", [429, 503])
def test_a_rate_limit_sets_no_prompt_aside_however_often_one_is_unlucky(status):
    free_at = [0]

    def script(request):
        if request.at < free_at[0]:
            return error(status, Retry_After=0.03)
        free_at[0] = request.at + 0.03
        return answer()

    results, server = run(script, range(30), retries=0)
    assert max(each.earlier for each in server.requests if each.prompt != PROBE) > 10
    assert not refused(results)


def test_a_server_whose_replies_are_mostly_empty_is_not_taken_to_be_down():
    results, _ = run(lambda each: answer("OK" * (each.earlier == 6)), range(8))
    assert {reply.text for reply in results.values()} == {"OK"}


@pytest.mark.parametrize("concurrency", [1, 8])
@pytest.mark.parametrize("probes_until_it_is_back", [1, 4])
def test_a_spell_of_empty_replies_costs_no_task(concurrency, probes_until_it_is_back):
    probes = []

    def script(request):
        probes.extend([request] * (request.prompt == PROBE))
        return answer("OK" * (request.prompt == "a" or len(probes) > probes_until_it_is_back))

    with (
        scripted_endpoint(script) as server,
        engine_for(server.url, retries=1, concurrency=concurrency) as engine,
    ):
        finish(engine, [chat("a")])
        assert not refused(finish(engine, [chat(prompt) for prompt in range(8)]))


def test_a_model_that_says_nothing_to_the_probe_is_up_while_it_answers_tasks():
    def script(request):
        return answer("OK" * (request.prompt not in ("a", PROBE)))

    results = {}
    with scripted_endpoint(script) as server, engine_for(server.url, retries=0) as engine:
        finish(engine, [chat("first")])
        engine.add([chat("a")])
        for prompt in range(1000):
            engine.add([chat(prompt)])
            if "a" in (results := results | {each.id: each for each in engine.step()}):
                break
    assert refused(results) == {"a"}


def test_a_seed_that_gives_empty_replies_is_no_outage():
    results, _ = run(lambda each: answer("OK" * (each.body["seed"] != chat("a").seed)))
    assert refused(results) == {"a"}


@pytest.mark.parametrize(
    ("fault", "billed", "cause"),
    [
        (answer("", usage=(10, 100)), (10, 100), "empty reply"),
        (Response([event(content="x" * 40)], broken=True), (1, 10), "failed connection"),
        (error(429), (0, 0), "HTTP 429"),
        (Response([60]), (1 + 7, 50 + 3), "time-out"),  # its whole budget, and a probe
    ],
)
def test_a_retried_fault_is_noted_with_what_it_cost(fault, billed, cause):
    def script(request):
        return fault if (request.prompt, request.earlier) == ("a", 0) else answer()

    noted = []
    with (
        scripted_endpoint(script) as server,
        engine_for(server.url, note=noted.append, timeout_seconds=0.7) as engine,
    ):
        assert finish(engine, [chat("a", max_tokens=50)])["a"].text == "OK"
    assert (sum(n.prompt_tokens for n in noted), sum(n.tokens for n in noted)) == billed
    assert [each.retried for each in noted if each.retried] == [cause]


def test_many_bad_prompts_among_good_ones_do_not_end_the_run():
    def script(request):
        return error(500) if request.prompt.endswith("1") else answer()

    results, _ = run(script, [f"{n}-{n % 2}" for n in range(40)], retries=2)
    assert refused(results) == {f"{n}-1" for n in range(1, 40, 2)}


def test_a_server_that_restarts_costs_no_task():
    with engine_for(f"http://127.0.0.1:{(port := unused_port())}/v1", retries=1) as engine:
        with scripted_endpoint(port=port):
            results = finish(engine, [chat("before")])
        engine.add([chat("during")])
        assert [result for _ in range(8) for result in engine.step()] == []
        with scripted_endpoint(port=port):
            finish(engine, [chat("after")], results)
            while len(results) < 3:
                results |= {result.id: result for result in engine.step()}
    assert not refused(results)


def test_a_server_that_stays_down_ends_the_run_after_the_outage():
    def script(request):
        return answer() if request.prompt == "a" else error(502)

    started = time.monotonic()
    assert "fails every request" in failure(script, concurrency=1, outage_seconds=0.5)
    assert time.monotonic() - started > 0.5


def test_a_prompt_that_keeps_killing_the_server_ends_the_run():
    def script(request):
        return answer() if request.prompt == PROBE and request.earlier % 2 else HANG_UP

    assert "keeps going down" in failure(script, ["a"])


def test_a_stream_may_outlast_the_timeout_while_text_keeps_coming():
    pieces = [piece for _ in range(15) for piece in (0.1, event(content="x"))]
    results, server = run(lambda _: Response([*pieces, event("stop"), DONE]), timeout_seconds=1)
    assert (results["a"].text, len(server.requests)) == ("x" * 15, 1)


@pytest.mark.parametrize(
    "pieces",
    [[60], [event(content="x"), 60], [b": busy\n\n", event(content=""), 0.05] * 999],
    ids=["nothing", "stalled", "keep-alive"],
)
def test_a_request_without_new_text_times_out_and_is_sent_again(pieces):
    def script(request):
        return Response(pieces) if (request.prompt, request.earlier) == ("a", 0) else answer()

    assert run(script, timeout_seconds=0.7)[0]["a"].text == "OK"


def test_a_server_that_hangs_ends_the_run():
    words = failure(lambda _: Response([60], None), timeout_seconds=0.1)
    assert "no text for 0.1 s" in words


def test_a_stream_that_breaks_after_its_finish_reason_is_kept():
    results, server = run(lambda _: Response([event("stop", content="x"), 0.2], broken=True))
    assert (results["a"].text, len(server.requests)) == ("x", 1)


@pytest.mark.parametrize("seed", range(3))
def test_every_chat_gets_its_own_answer_once_from_a_flaky_server(seed):
    rng = random.Random(seed)
    faults = [error(500), error(429), error(503), HANG_UP, Response([event(content="cut")])]

    def script(request):
        whole = Response([event(content=request.prompt), event("stop"), DONE])
        return rng.choice([*faults, whole] if request.earlier < 4 else [whole])

    results, server = run(script, range(40), concurrency=8)
    assert all(reply.text == name for name, reply in results.items())
    assert server.most_open <= 8


@pytest.mark.parametrize(
    "response",
    [
        error(401, f"Incorrect key {KEY}"),
        error(401, "x" * 375 + KEY),
        error(500, f"{KEY[:20]}***"),
        Response([KEY.replace("/", "\\/").encode()]),
        Response([f"Bearer {KEY}\r\n\r\n".encode()], None),
        Response([], 307, {"Location": f"/{KEY}"}),
    ],
)
def test_a_key_that_the_server_echoes_is_in_no_error_or_log(response, caplog):
    caplog.set_level("DEBUG")
    shown = failure(lambda _: response, key=KEY) + caplog.text
    assert "[key]" in shown
    assert not any(KEY[start : start + 8] in shown for start in range(len(KEY) - 7))


def test_a_key_that_the_server_echoes_is_in_no_trace_or_refusal():
    def script(request):
        return error(400, KEY) if request.prompt == "a" else answer(f"It is {KEY}.")

    results, _ = run(script, ["a", "b"], key=KEY)
    assert results["a"].reason == "the endpoint gave HTTP 400: [key]"
    assert results["b"].text == "It is [key]."


def test_a_placeholder_key_leaves_traces_alone():
    assert run(lambda _: answer("The set is EMPTY"), key="EMPTY")[0]["a"].text == "The set is EMPTY"


def test_a_redirect_is_not_followed():
    with scripted_endpoint() as elsewhere:
        words = failure(lambda _: Response([], 307, {"Location": elsewhere.url}), key=KEY)
    assert f"a redirect to {elsewhere.url}" in words
    assert elsewhere.requests == []


def test_a_proxy_is_used_for_all_but_this_machine(monkeypatch):
    with scripted_endpoint() as proxy, scripted_endpoint() as local:
        monkeypatch.setenv("http_proxy", proxy.url.removesuffix("/v1"))
        monkeypatch.setenv("no_proxy", "other.invalid")
        for url in ("http://model.invalid/v1", local.url):
            with engine_for(url) as engine:
                finish(engine, [chat("a")])
    assert [each.path for each in proxy.requests] == ["http://model.invalid/v1/chat/completions"]
    assert len(local.requests) == 1


def test_the_engine_imports_nothing_heavy():
    code = "import sys, tracemill.pipeline.engines.endpoint.engine; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"torch", "transformers", "ray"}.isdisjoint(modules)
