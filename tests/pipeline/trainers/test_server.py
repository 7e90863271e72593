"""The trainer's client against a run's real server, on loopback."""

import stat
from contextlib import ExitStack

import httpx2
import pytest

import tracemill
from tests.support.endpoint import unused_port
from tests.support.rollouts import patch_at, rollout_config, served_rollouts, tensors_at, version_at
from tracemill import InputError
from tracemill.pipeline.trainers.client import TrainerClient
from tracemill.pipeline.trainers.protocol import TrainerAddress
from tracemill.pipeline.trainers.runs import RemoteRun


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    with served_rollouts(rollout_config(tmp_path_factory.mktemp("served"))) as run:
        run.address = TrainerAddress.of(run.folder)
        yield run


def client_of(address):
    return TrainerClient(RemoteRun(address.url, address.token))


def test_every_route_needs_the_token_which_only_the_owner_can_read(run):
    assert stat.S_IMODE(run.folder.trainer_address.stat().st_mode) == 0o600
    routes = [("GET", "run"), ("POST", "groups"), ("GET", f"versions/{version_at()}")]
    routes += [("PUT", f"{kind}/{version_at(1)}") for kind in ("patches", "snapshots")]
    with httpx2.Client(base_url=f"{run.address.url}/v1/", trust_env=False) as http:
        for headers in (
            {},
            {"authorization": "Bearer wrong"},
            {"authorization": "Bearer é".encode()},
        ):
            assert {http.request(*each, headers=headers).status_code for each in routes} == {401}
    with pytest.raises(InputError, match="token is missing or wrong"):
        TrainerClient(RemoteRun(run.address.url, "wrong"))
    with pytest.raises(InputError, match="needs a token"):
        RemoteRun(run.address.url, None)


def test_a_token_is_not_sent_beyond_loopback():
    with pytest.raises(InputError, match="ssh -L"):
        RemoteRun("http://head.invalid:9", "token")


def test_only_weights_that_the_run_lacks_are_sent_and_as_a_patch_if_they_can_be(run):
    client = client_of(run.address)
    assert client.publish(tensors_at()) == 0
    assert 0 < client.publish(tensors_at(1)) < 600
    assert client.publish(tensors_at(1)) == 0
    assert client_of(run.address).publish(tensors_at(7, 8)) > 12_000
    assert version_at(7, 8) in run.coordinator.versions


def test_a_corrupt_oversized_or_wrong_base_patch_is_refused_and_the_run_goes_on(run):
    client, good = client_of(run.address), patch_at(2).data
    for body, message in [
        (good[:-20], "damaged"),
        (b"not a patch", "not a safetensors file"),
        (patch_at(3, 4).data, "never published"),
    ]:
        with pytest.raises(InputError, match=message):
            client._request("PUT", f"/v1/patches/{version_at(2)}", lambda body=body: [body])
    huge = [bytes(2**20)] * (run.trainer.most_bytes // 2**20 + 1)
    with pytest.raises(InputError, match="at most"):
        client._request("PUT", f"/v1/patches/{version_at(2)}", lambda: huge)
    assert version_at(2) not in run.coordinator.versions
    client.publish(tensors_at())
    client.publish(tensors_at(2))
    (group,) = client.take([client.order(run.keys[:1], 4)])
    assert (group.version, len(group.rollouts)) == (version_at(2), 4)
    with pytest.raises(InputError, match='no task "other"'):
        client.take([client.order(["other"], 4)])


def test_a_trainer_waits_out_a_restart_of_its_run(tmp_path):
    config = rollout_config(tmp_path, rollouts={"port": unused_port()})
    with ExitStack() as first, ExitStack() as second:
        run = first.enter_context(served_rollouts(config))
        client = client_of(TrainerAddress.of(run.folder))
        client.publish(tensors_at())
        old = client.order(run.keys[:1], 4)
        client.take([])
        client.publish(tensors_at(1))
        client.batch = 1
        first.close()
        client._run.note_outage = lambda *_: second.enter_context(served_rollouts(config))
        groups = client.take([old, client.order(run.keys[1:2], 4)])
    assert [(each.version, len(each.rollouts)) for each in groups] == [(version_at(1), 4)] * 2


def test_the_fleet_takes_a_config_or_an_address():
    pytest.importorskip("accelerate")
    with pytest.raises(InputError, match="either a config"):
        tracemill.rollouts("quickstart", url="127.0.0.1:9")
