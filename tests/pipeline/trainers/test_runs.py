"""A run that its trainer starts: its process, its GPUs, and the trainer's other processes."""

import multiprocessing
import os
import socket
from multiprocessing import Pipe

import pytest
import torch

from tests.support.rollouts import rollout_config
from tracemill import InputError
from tracemill.pipeline.cli import trainers_run
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.trainers import runs
from tracemill.pipeline.trainers.gpus import gpu_environment
from tracemill.pipeline.trainers.protocol import RunDetails, TaskRow
from tracemill.pipeline.trainers.ranks import Ranks

IDLE_RUN = """
import os, sys
from multiprocessing.connection import Connection
line = Connection(int(sys.argv[1]))
line.recv_bytes()
line.send(os.environ["CUDA_VISIBLE_DEVICES"])
line.poll(None)
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Its process says which GPUs it has, and ends at the next message or with the line."""
    (tmp_path / "idle_run.py").write_text(IDLE_RUN)
    monkeypatch.setattr(runs, "_CHILD", "idle_run")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    run = runs.LocalRun(rollout_config(tmp_path), devices="2, 3")
    run.note_outage(0, False)
    assert run._line.recv() == "2,3"
    yield run
    run.stop()


def test_a_run_is_stopped_although_another_process_holds_its_line(run):
    held, process = os.dup(run._line.fileno()), run.process
    run.stop()
    os.close(held)
    assert process.returncode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_run_ends_with_a_trainer_whose_fork_lives_on(run):
    ours, theirs = Pipe()
    (fork := multiprocessing.get_context("fork").Process(target=theirs.recv)).start()
    try:
        run._line.close()
        assert run.process.wait() == 0 and fork.is_alive()
    finally:
        ours.send(None)
        fork.join()


def test_only_kills_without_a_batch_between_them_end_the_training(run):
    def kill():
        run.process.kill()
        run.process.wait()
        run.note_outage(0, True)
        run._line.recv()

    for _ in range(2):
        run.note_progress()
        for _ in range(4):
            kill()
    with pytest.raises(RunFailed, match="killed 5 times in a row"):
        kill()


def test_a_crash_of_the_run_reaches_the_trainer(monkeypatch):
    monkeypatch.setattr(trainers_run, "execute", lambda *_: 1 / 0)
    monkeypatch.setattr(trainers_run, "_interrupt_when_told", lambda _: None)
    monkeypatch.setattr(trainers_run.signal, "signal", lambda *_: None)
    ours, theirs = Pipe()
    ours.send((None, None))
    trainers_run.main(theirs)
    with pytest.raises(RunFailed, match="crashed with ZeroDivisionError"):
        raise ours.recv()


@pytest.mark.parametrize(
    ("variables", "devices", "shared"),
    [
        ({}, None, "0,1"),
        ({}, "1", "1"),
        ({}, "", None),
        ({"LOCAL_WORLD_SIZE": "1"}, "1", None),
        ({"CUDA_VISIBLE_DEVICES": "4,5"}, "0,1", None),
        ({"CUDA_VISIBLE_DEVICES": "4,5"}, "5,6", "5"),
        ({"RAY_ADDRESS": "auto"}, None, None),
    ],
)
def test_a_gpu_that_both_would_use_is_named(
    tmp_path, monkeypatch, caplog, variables, devices, shared
):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    for name in ("CUDA_VISIBLE_DEVICES", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert gpu_environment(rollout_config(tmp_path), devices).get("CUDA_VISIBLE_DEVICES") == devices
    assert f"both use GPU {shared}, " in caplog.text if shared else not caplog.text


def test_devices_that_cannot_apply_are_refused(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with pytest.raises(InputError, match="should be text"):
        gpu_environment(rollout_config(tmp_path), [2, 3])
    with pytest.raises(InputError, match="a Ray that is up"):
        gpu_environment(rollout_config(tmp_path, cluster={"address": "auto"}), "2")


def test_other_ranks_get_the_details_or_the_failure_of_the_first(monkeypatch):
    listener = socket.create_server(("127.0.0.1", 0))
    port = listener.getsockname()[1]
    host = torch.distributed.TCPStore(
        "127.0.0.1", port, is_master=True, master_listen_fd=listener.detach()
    )
    launcher = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(host.port), "WORLD_SIZE": "2"}
    for name, value in (launcher | {"TORCHELASTIC_USE_AGENT_STORE": "True"}).items():
        monkeypatch.setenv(name, value)

    def details_at(rank, ask=None):
        monkeypatch.setenv("RANK", str(rank))
        return Ranks().details(ask)

    long = TaskRow(task="a", problem_id="a", prompt=[{"content": "é" * 5_000_000}])
    settings = {"sizes": {}, "vocabulary": 9, "sampling": Sampling(), "lag": 1, "replace_equal": 0}
    details = RunDetails(model="m", tasks=[long], **settings)
    assert details_at(0, lambda: details).tasks == details_at(1).tasks == [long]
    with pytest.raises(ZeroDivisionError):
        details_at(0, lambda: 1 / 0)
    with pytest.raises(RunFailed, match="first process"):
        details_at(1)
