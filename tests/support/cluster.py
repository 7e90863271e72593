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


def _free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports


@contextmanager
def ray_cluster(python=sys.executable, **extra):
    """Gives the environment that reaches the cluster, for a driver or for `ray job submit`."""
    port, dashboard, agent = _free_ports(3)
    ray = str(Path(python).with_name("ray"))
    path = f"{Path(python).parent}{os.pathsep}{os.environ['PATH']}"
    with tempfile.TemporaryDirectory(prefix="ray") as temp:
        home = stay_at_home(Path(temp))
        shared = {name: value for name, value in home.items() if name != "HOME"}
        shared |= {"RAY_AUTH_TOKEN": secrets.token_hex(16), "PATH": path}
        hub = os.environ.get("HF_HOME") or str(Path.home() / ".cache" / "huggingface")
        environment = {**os.environ, **shared, "HF_HOME": hub, "PYTHONPATH": str(ROOT), **extra}
        command = [ray, "start", "--head", "--block", "--num-cpus=2", f"--temp-dir={temp}"]
        command += [f"--port={port}", f"--dashboard-port={dashboard}"]
        command += [f"--dashboard-agent-listen-port={agent}", "--object-store-memory=200000000"]
        log = Path(temp) / "start.log"
        with log.open("w") as output:
            head = subprocess.Popen(
                command,
                env=environment | home | {"PYTHONUNBUFFERED": "1"},
                stdout=output,
                stderr=output,
                cwd=temp,
                start_new_session=True,
            )
        try:
            wait_until(lambda: head.poll() is not None or "runtime started" in log.read_text())
            assert head.poll() is None, log.read_text()
            yield shared | {
                "RAY_ADDRESS": f"127.0.0.1:{port}",
                "RAY_API_SERVER_ADDRESS": f"http://127.0.0.1:{dashboard}",
            }
        finally:
            head.terminate()
            with suppress(subprocess.TimeoutExpired):
                head.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(head.pid, signal.SIGKILL)
            head.wait()


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
