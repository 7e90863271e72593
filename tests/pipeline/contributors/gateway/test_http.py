import itertools
import json
import socket
import threading
import time
from contextlib import closing

import httpx2
import pytest
import schemathesis
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import HealthCheck, given, settings

from tests.support.runs import write_rows
from tests.support.visitors import asking, pool_config, served, url_of, written
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.gateway.process import listening
from tracemill.pipeline.contributors.join.client import GatewayClient
from tracemill.pipeline.contributors.signing import EPOCH_HEADER, sign
from tracemill.tasks.errors import InputError

GOLD, TEST = "918273645", "assert secret_test() == 5647382910"
ROUTES = ["join", "leases", "groups", "traces", "leave", "weights"]


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gateway")
    code = {
        "task_type": "code_asserts",
        "verification_info": {"tests": [TEST], "entry_points": ["secret_test"]},
    }
    rows = [
        {"id": n, "prompt": f"Question {n}?"} | (code if n % 2 else {"answer": GOLD})
        for n in range(200)
    ]
    source = str(write_rows(folder / "secret.jsonl", rows))
    limits = {"requests_per_second": 40, "keys_per_hour": 1000}
    with served(pool_config(folder, gateway=limits, tasks__source=source)) as pool:
        pool.url = url_of(pool.config)
        yield pool


class Caller:
    def __init__(self, pool, join=True):
        self.key, self.nonces = Ed25519PrivateKey.generate(), itertools.count(1)
        self.http = httpx2.Client(base_url=pool.url, trust_env=False, timeout=120)
        self.epoch = self.http.post("/v1/join").headers[EPOCH_HEADER]
        if join:
            assert self.post("join", b'{"name": "ada"}').status_code == 200

    def headers(self, route, body):
        signed = sign(self.key, self.epoch, f"/v1/{route}", next(self.nonces), body)
        return signed | {"content-type": "application/json"}

    def post(self, route, body):
        return self.http.post(f"/v1/{route}", content=body, headers=self.headers(route, body))


def status_without_a_body(pool, route, headers):
    """The body is announced, and never sent."""
    with socket.create_connection(("127.0.0.1", pool.config.gateway.port), timeout=100) as line:
        lines = [f"POST /v1/{route} HTTP/1.1", "host: x", *map(": ".join, headers.items())]
        line.sendall("\r\n".join([*lines, "", ""]).encode())
        return int(line.recv(4096).split()[1])


@pytest.mark.parametrize("route", ROUTES)
def test_an_unsigned_request_gets_401_before_its_body_is_read(pool, route):
    assert status_without_a_body(pool, route, {"content-length": "100"}) == 401


def test_a_signature_holds_for_one_key_route_body_epoch_and_time(pool):
    ada, body = Caller(pool), b"{}"
    headers = ada.headers("leave", body)
    statuses = [ada.http.post("/v1/leave", content=body, headers=headers) for _ in range(2)]
    assert [each.status_code for each in statuses] == [200, 401]
    other = Caller(pool).headers("leave", body)["authorization"]
    mine = ada.headers("leave", body)["authorization"]
    for wrong in (
        ada.headers("traces", body),
        ada.headers("leave", b"{ }"),
        sign(ada.key, "an earlier epoch", "/v1/leave", 10**9, body),
        {"authorization": other.partition(".")[0] + "." + mine.partition(".")[2]},
        {"authorization": "Tracemill ..."},
    ):
        assert ada.http.post("/v1/leave", content=body, headers=wrong).status_code == 401
    assert Caller(pool, join=False).post("leave", body).status_code == 428


def test_a_large_body_is_refused_from_its_length_or_as_it_comes(pool):
    ada = Caller(pool)
    announced = ada.headers("traces", b"") | {"content-length": str(10**10)}
    assert status_without_a_body(pool, "traces", announced) == 413
    chunked = ada.http.post("/v1/join", content=[b" " * 3000] * 2, headers=ada.headers("join", b""))
    assert (chunked.status_code, "over 4,096 bytes" in chunked.text) == (413, True)


@pytest.mark.parametrize(
    "body",
    [b"", b"\xff", b"[" * 4000, b'{"name": NaN}', b'{"name": "\\ud800"}', b'{"name": "=1+1"}'],
    ids=range(6),
)
def test_a_malformed_body_gets_a_reason(pool, body):
    answer = Caller(pool).post("join", body)
    assert answer.status_code in (400, 422) and answer.json()["error"]


def test_a_flood_is_refused_and_others_are_served_meanwhile(pool):
    eve, statuses, stop = Caller(pool), [], threading.Event()

    def flood():
        while not stop.is_set():
            statuses.append(eve.post("leave", b"{}").status_code)

    threads = [threading.Thread(target=flood) for _ in range(8)]
    ada = Caller(pool)
    for thread in threads:
        thread.start()
    try:
        deadline = time.monotonic() + 100
        while statuses.count(429) < 50 and time.monotonic() < deadline:
            time.sleep(0.05)
        asked = asking(pool.key, 0).model_dump_json().encode()
        assert [ada.post("leases", asked).status_code for _ in range(10)] == [200] * 10
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert statuses.count(429) >= 50


def test_no_answer_holds_a_gold_answer_or_a_test(pool):
    with closing(GatewayClient(pool.url, Ed25519PrivateKey.generate())) as client:
        seen = [client.post("join", messages.Joining(name="ada"), messages.Offer)]
        seen.append(granted := client.post("leases", asking(pool.key), messages.Granted))
        traces = messages.Submitting(traces=[written(granted.leases[0])])
        seen.append(client.post("traces", traces, messages.Receipt))
        seen.append(client.post("leave", messages.Leaving(), messages.Account))
    prompts = [pool.models[0].chat.backend.decode(each.input_ids) for each in granted.leases]
    assert len(prompts) == 4 and all("Question" in each for each in prompts)
    text = " ".join([*prompts, *(each.model_dump_json() for each in seen)])
    assert not any(
        secret in text for secret in (GOLD, "5647382910", "correct", str(pool.config.out))
    )


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
@pytest.mark.parametrize("route", ROUTES)
def test_requests_generated_from_the_description_get_only_described_answers(pool, route, mode):
    ada = Caller(pool)
    description = ada.http.get("/openapi.json").json()
    assert sorted(description["paths"]) == sorted(f"/v1/{each}" for each in ROUTES)
    del description["security"]
    operation = schemathesis.openapi.from_dict(description)[f"/v1/{route}"]["POST"]
    described, seen = description["paths"][f"/v1/{route}"]["post"]["responses"], set()

    @settings(
        max_examples=30,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(operation.as_strategy(generation_mode=mode))
    def send(case):
        body = case.body if isinstance(case.body, dict | list | str | int | float) else None
        if isinstance(body, dict) and isinstance(body.get("model"), str):
            body = body | {"model": pool.key}  # or none would get past the first check
        status = ada.post(route, json.dumps(body).encode()).status_code
        seen.add(status)
        assert str(status) in described

    send()
    sound = 409 if route == "weights" else 200  # this run has no trainer
    assert (sound if mode.value == "positive" else 422) in seen


def test_a_taken_port_or_a_bad_certificate_is_named(pool, tmp_path):
    gateway = pool.config.gateway
    with pytest.raises(InputError, match=r"Change gateway\.host or gateway\.port"):
        listening(gateway).__enter__()
    with pytest.raises(InputError, match="did not load"):
        listening(gateway.model_copy(update={"tls_certificate": str(tmp_path)})).__enter__()
