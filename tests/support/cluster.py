"""A real Ray cluster on loopback, started the way a user starts one."""

import os
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

from tests.support.runs import ROOT
from tracemill.pipeline.cluster.connect import stay_at_home

# The `ray` command, except that a second node may stay on loopback too.
_RAY = """
from ray._private import ray_constants, services
from ray.scripts.scripts import main
ray_constants.ENABLE_RAY_CLUSTER = True
services.get_node_ip_address = lambda *_: "127.0.0.1"
main()
"""


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def _ray_start(python, options, environment):
    """Gives the process, whose group is the node."""
    metrics, agent = _free_ports(2)
    command = [python, "-c", _RAY, "start", "--block", "--num-cpus=2"]
    command += [f"--dashboard-agent-listen-port={agent}", f"--metrics-export-port={metrics}"]
    command += ["--min-worker-port=0", "--max-worker-port=0"]  # nodes share this machine's ports
    with tempfile.TemporaryDirectory(prefix="home") as home:
        log = Path(home) / "start.log"
        with log.open("w") as output:
            node = subprocess.Popen(
                [*command, "--object-store-memory=200000000", *options],
                env=environment | stay_at_home(Path(home)) | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
                cwd=home,
                start_new_session=True,
            )
        try:
            wait_until(lambda: node.poll() is not None or "runtime started" in log.read_text())
            assert node.poll() is None, log.read_text()
            yield node
        finally:
            node.terminate()
            with suppress(subprocess.TimeoutExpired):
                node.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(node.pid, signal.SIGKILL)
            node.wait()


def _node_environment(python, reach):
    hub = os.environ.get("HF_HOME") or str(Path.home() / ".cache" / "huggingface")
    path = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
    return {**os.environ, **reach, "HF_HOME": hub, "PYTHONPATH": str(ROOT), "PATH": path}


@contextmanager
def ray_cluster(python=sys.executable, **extra):
    """Gives the environment that reaches the cluster, for a driver or for `ray job submit`."""
    port, dashboard, client = _free_ports(3)
    with tempfile.TemporaryDirectory(prefix="ray") as temp:
        shared = {name: value for name, value in stay_at_home(Path(temp)).items() if name != "HOME"}
        shared["RAY_AUTH_TOKEN"] = secrets.token_hex(16)
        environment = _node_environment(python, shared) | extra
        options = ["--head", f"--temp-dir={temp}", f"--port={port}"]
        options.append(f"--ray-client-server-port={client}")  # another user may hold the usual one
        with _ray_start(python, [*options, f"--dashboard-port={dashboard}"], environment):
            yield shared | {
                "PATH": environment["PATH"],
                "RAY_ADDRESS": f"127.0.0.1:{port}",
                "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
            }


def ray_node(reach, *options, python=sys.executable, **extra):
    """A further node of the cluster."""
    options = [f"--address={reach['RAY_ADDRESS']}", *options]
    return _ray_start(python, options, _node_environment(sys.executable, reach) | extra)


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
