import json
import os
import subprocess
import sys
import urllib.request
from contextlib import suppress

import pytest

from tests.support.cluster import wait_until
from tests.support.driven import saved
from tests.support.endpoint import answer, error, scripted_endpoint, unused_port
from tests.support.endpoint_runs import config_for
from tests.support.runs import all_slots, slots_of, stored_rows, tracemill

KEY = "sk-a-key-that-must-not-be-stored"


def test_an_endpoints_answers_are_graded_priced_and_labelled_unproven(tmp_path, cluster):
    def script(request):
        if request.prompt.startswith("What is 9 "):
            return error(400, "This model's maximum context length is 8 tokens")
        if request.prompt.startswith("What is 2 ") and not request.earlier:
            return error(429, Retry_After="1")
        return answer(r"\boxed{1}", usage=(10, 100), reasoning_content=r"Is it \boxed{2}?")

    with scripted_endpoint(script) as server:
        settings = {"key_env": "R1_KEY", "input_price": 1e4, "output_price": 1e3}
        config = config_for(tmp_path, server, 10, settings)
        result = tracemill("run", saved(config), "--json", env=cluster | {"R1_KEY": KEY})
    assert result.returncode == 0, result.stderr
    assert {request.headers["Authorization"] for request in server.requests} == {f"Bearer {KEY}"}
    rows, run = stored_rows(config.out), tmp_path / "run"
    assert slots_of(rows) == all_slots(9)
    assert {(r["response"], r["status"], r["audit"], r["proof"]) for r in rows} == {
        (r"<think>Is it \boxed{2}?</think>\boxed{1}", "correct", "unproven", None)
    }
    paid = sum(not each.prompt.startswith("What is 9 ") for each in server.requests) - 1
    summary = json.loads(result.stdout)
    assert paid > 18, "a probe is paid for too"
    assert summary["cost"] == pytest.approx(0.2 * paid)
    assert summary["retried_faults"] == {"HTTP 429": 1}
    assert "maximum context length" in (run / "set_aside.jsonl").read_text()
    assert not any(KEY.encode() in path.read_bytes() for path in run.rglob("*") if path.is_file())

    status = json.loads(tracemill("status", run, "--json").stdout)
    assert (status["state"], status["solved"], status["counts"]["set_aside"]) == ("finished", 9, 2)


def test_a_refused_key_ends_the_run_with_the_servers_words(tmp_path, cluster):
    with scripted_endpoint(lambda request: error(401, "Incorrect API key")) as server:
        result = tracemill("run", saved(config_for(tmp_path, server, 2)), env=cluster)
    assert result.returncode == 1
    assert "Incorrect API key" in result.stderr.splitlines()[-1]
    assert "Incorrect API key" in tracemill("status", tmp_path / "run").stdout


def test_prometheus_can_scrape_a_live_run(tmp_path):
    port = unused_port()

    def script(request):
        return answer("1", after=600 * request.prompt.startswith("What is 0"))

    def sample(name):
        with suppress(OSError):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            direct.addheaders = [("Authorization", f"Bearer {KEY}")]
            lines = direct.open(f"http://127.0.0.1:{port}/metrics", timeout=9).read().decode()
            found = (line for line in lines.splitlines() if line.startswith(f"ray_{name}{{"))
            return next((float(line.split()[-1]) for line in found if 'run="run"' in line), None)

    with scripted_endpoint(script) as server:
        config = config_for(tmp_path, server, 4, cluster__metrics_port=port)
        command = [sys.executable, "-m", "tracemill", "run", saved(config)]
        often = os.environ | {"RAY_metrics_report_interval_ms": "500", "RAY_AUTH_TOKEN": KEY}
        with subprocess.Popen(command, env=often, stderr=subprocess.PIPE) as process:
            try:
                wait_until(lambda: process.poll() is not None or sample("tracemill_solved") == 3)
                assert (sample("tracemill_tasks"), sample("tracemill_progress")) == (4, 0.75)
            finally:
                process.terminate()
    assert "interrupted" in tracemill("status", config.out).stdout
