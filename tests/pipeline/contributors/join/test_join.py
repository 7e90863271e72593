import gzip
import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from huggingface_hub import constants

from tests.support.cluster import wait_until
from tests.support.contributor import start_contributor
from tests.support.doubles import Gated, Scripted
from tests.support.endpoint import Response, scripted_endpoint
from tests.support.hub import serving
from tests.support.models import LARGE, SMALL, resolved
from tests.support.runs import all_slots, slots_of, stored_rows
from tests.support.tls import self_signed
from tests.support.visitors import pool_config, served, url_of
from tracemill.pipeline.cli import join
from tracemill.pipeline.cli.main import _parser, main
from tracemill.pipeline.contributors.gateway.service import offer_of
from tracemill.pipeline.contributors.join import client as gateway_client
from tracemill.pipeline.contributors.join import pick_model as choice
from tracemill.pipeline.contributors.join import session
from tracemill.pipeline.contributors.join.client import GatewayClient
from tracemill.pipeline.contributors.join.home import open_home
from tracemill.pipeline.contributors.join.pick_model import JoinOptions, choose
from tracemill.pipeline.contributors.protocol import Joining, Offer
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.workers.specs import Node
from tracemill.tasks.errors import InputError


def join_here(url, home, *words, load=None):
    args = _parser("join").parse_args(["join", url, "--home", str(home), *words])
    return join.main(args, load or Scripted())


def leases_out(pool):
    return sum(len(each.leases) for each in list(pool.coordinator.workers.by_name.values()))


def test_traces_survive_a_restart_of_both_sides_and_ctrl_c_hands_leases_back(tmp_path):
    config, gate = pool_config(tmp_path, 60), tmp_path / "gate"
    with ExitStack() as stack:

        def start():
            process = start_contributor(tmp_path, "ada", url_of(config), Gated(gate, real=False))
            stack.callback(stack.enter_context(process).kill)
            return process

        gate.touch()
        with served(config) as pool:
            first = start()
            wait_until(lambda: first.poll() is not None or leases_out(pool) == 4)
        gate.unlink()
        wait_until(
            lambda: first.poll() is not None or len(list(tmp_path.glob("ada/*/*.json"))) == 4
        )
        assert first.poll() is None, first.stderr.read()
        first.kill()
        first.wait()

        gate.touch()
        with served(config) as pool:
            second = start()
            wait_until(lambda: pool.ledger.counts[pool.key]["filled"] == 4 and leases_out(pool))
            second.send_signal(signal.SIGINT)
            output, messages = second.communicate(timeout=100)
            assert (second.returncode, leases_out(pool)) == (0, 0), messages
    assert json.loads(output)["sent"] == len(stored_rows(config.out)) == 4
    assert list(tmp_path.glob("ada/*/*.json")) == []


def test_only_an_address_that_has_never_answered_is_given_up_at_the_start(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_FIRST_CONTACT_SECONDS", 0)
    monkeypatch.setattr(session, "_OUTAGE_SECONDS", 120)
    config = pool_config(tmp_path, 4)
    url = url_of(config)

    def offer():
        with (
            open_home(tmp_path / "ada", url) as home,
            closing(GatewayClient(url, home.key)) as client,
        ):
            return session.Session(client, home, Joining(name="ada")).offer()

    with pytest.raises(RunFailed, match="Check the address"):
        offer()
    with served(config):
        first = offer()
    with ThreadPoolExecutor(1) as thread:
        again = thread.submit(offer)
        time.sleep(1)
        with served(config):
            assert again.result() == first != []


def test_a_contributor_finishes_a_run_over_tls_by_invitation(tmp_path, capsys):
    config = pool_config(tmp_path, 6, self_signed(tmp_path) | {"entry": "invitation"})
    url, trusting = url_of(config), ["--ca", config.gateway.tls_certificate]
    with served(config) as pool:
        with pytest.raises(InputError, match="pass it as --ca"):
            join_here(url, tmp_path)
        with pytest.raises(RunFailed, match="needs a valid invitation"):
            join_here(url, tmp_path, *trusting)
        token = pool.registry.invitations.read_text()
        assert join_here(url, tmp_path, *trusting, "--invitation", token, "--name", "Zoë") == 0
    rows = stored_rows(config.out)
    assert slots_of(rows) == all_slots(6)
    tokens = sum(len(row["output_ids"]) for row in rows)
    assert f"{rows[0]['worker']}: {tokens} tokens of credit in 12 traces" in capsys.readouterr().out
    assert rows[0]["worker"].startswith("Zoë@")


def test_the_strongest_model_that_fits_is_chosen():
    offers = [offer_of(resolved(name), []) for name in (SMALL, LARGE)]

    def chosen(gb, **options):
        return choose(offers, Node("n", 2, memory_bytes=gb * 1e9), JoinOptions(**options)).model

    assert [chosen(8).label, chosen(1).label, chosen(8, model=SMALL).label] == [LARGE, SMALL, SMALL]
    assert chosen(8).revision == resolved(LARGE).revision
    with pytest.raises(InputError, match=r"No offered model can run here.*do not fit"):
        chosen(0.1)


def test_a_cached_model_is_served_only_if_the_hub_or_the_user_vouches_for_it(monkeypatch):
    offers, node = [offer_of(model := resolved(), [])], Node("n", 2, memory_bytes=8e9)
    with serving() as hub:
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", hub.endpoint)
        monkeypatch.setattr(choice, "resolve_model", lambda *_: model)
        with pytest.raises(InputError, match="does not say that it is public"):
            choose(offers, node, JoinOptions())
        assert choose(offers, node, JoinOptions(model=offers[0].name)).model is model


@pytest.mark.parametrize(
    ("model", "lease", "complaint"),
    [
        ({"name": "/etc/models/mine"}, {}, "models.0.name"),
        ({"name": "../mine"}, {}, "models.0.name"),
        ({"revision": "main"}, {}, "models.0.revision"),
        ({}, {"id": "../../.bashrc"}, "leases.0.id"),
        ({}, {"input_ids": [10**6]}, "cannot run"),
        ({}, {"max_tokens": 10**6}, "cannot run"),
        ({}, {"temperature": -1}, "cannot run"),
    ],
)
def test_a_gateway_is_not_believed(tmp_path, model, lease, complaint):
    sampling = {"temperature": 1, "top_p": 1, "top_k": None, "max_tokens": 5}
    account = {"traces": 0, "tokens": 0, "progress": 0}
    answers = {
        "join": {"worker": "w", "more_to_come": False, "max_body_bytes": 9999}
        | {"models": [offer_of(resolved(), []).model_dump() | model]},
        "leases": {"state": "running", "wait_seconds": 0, "account": account}
        | {"leases": [{"id": "0" * 32, "input_ids": [1], "seed": 1} | sampling | lease]},
        "leave": account,
    }

    def script(request):
        return Response([json.dumps(answers[request.path.rpartition("/")[2]]).encode()])

    with scripted_endpoint(script) as server, pytest.raises(RunFailed, match=complaint):
        join_here(server.url.removesuffix("/v1"), tmp_path)


@pytest.mark.parametrize(
    ("response", "complaint"),
    [
        (Response([b" " * 2000]), "an answer without end"),
        (Response([gzip.compress(b"{}")], headers={"Content-Encoding": "gzip"}), "Invalid JSON"),
        (Response([], 307, {"Location": "/elsewhere"}), "HTTP 307"),
    ],
)
def test_an_answer_is_limited_and_neither_unpacked_nor_followed(monkeypatch, response, complaint):
    monkeypatch.setattr(gateway_client, "_MOST_BYTES", 1000)
    with (
        scripted_endpoint(lambda _: response) as server,
        closing(GatewayClient(server.url, Ed25519PrivateKey.generate())) as client,
        pytest.raises(RunFailed, match=complaint),
    ):
        client.post("join", Joining(name="ada"), Offer)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("words", "hint"),
    [
        (["ftp://127.0.0.1"], "not a gateway's address"),
        (["http://127.0.0.1:99999"], "not a gateway's address"),
        (["127.0.0.1:1", "--name", "<b>"], "--name takes"),
        (["127.0.0.1:1", "--ca", "missing.pem"], "Name a PEM file"),
        (["127.0.0.1:1", "--invitation", "abc.sha256-0123"], "invitation is damaged"),
        (["http://127.0.0.1:1", "--invitation", f"abc.sha256-{'0' * 64}"], "Write https://"),
    ],
)
def test_a_mistake_on_the_command_line_is_named(tmp_path, capsys, words, hint):
    assert main(["join", *words, "--home", str(tmp_path)]) == 2
    assert hint in capsys.readouterr().err


def test_a_first_contact_waits_for_a_run_that_is_starting(tmp_path, monkeypatch):
    monkeypatch.setattr(session, "_FIRST_CONTACT_SECONDS", 0)
    monkeypatch.setattr(gateway_client, "_SILENT_SECONDS", 0.5)
    refusal = Response([json.dumps({"error": "It is by invitation."}).encode()], 403)

    def starting(request):
        return refusal if len(server.requests) > 1 else Response([5, b"{}"])

    with scripted_endpoint(starting) as server, pytest.raises(Exception, match="by invitation"):
        join_here(server.url, tmp_path)
