"""A real S3 server on loopback: SeaweedFS, whose program is `weed`."""

import shutil
import socket
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress

import pyarrow.fs as pafs
import pytest

from tests.support.cluster import wait_until

KEYS = {
    "AWS_ACCESS_KEY_ID": "tests",
    "AWS_SECRET_ACCESS_KEY": "only-for-tests",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_DEFAULT_REGION": "us-east-1",
}
_SERVICES = ("s3", "master", "volume", "filer")

needs_s3 = pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not installed")


def _ports():
    with ExitStack() as stack:
        return {
            f"{service}.port{kind}": stack.enter_context(
                socket.create_server(("127.0.0.1", 0))
            ).getsockname()[1]
            for service in _SERVICES
            for kind in ("", ".grpc")
        }


@contextmanager
def s3_server():
    """Sets the keys in the environment, and gives a function from a path to its address."""
    ports = _ports()
    query = f"scheme=http&endpoint_override=127.0.0.1:{ports['s3.port']}"
    with tempfile.TemporaryDirectory() as data, pytest.MonkeyPatch.context() as patch:
        for name, value in KEYS.items():
            patch.setenv(name, value)
        command = ["weed", "server", f"-dir={data}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3"]
        command += ["-s3.port.iceberg=0", "-master.telemetry=false", "-volume.max=100"]
        command += ["-master.volumeSizeLimitMB=64", *(f"-{k}={v}" for k, v in ports.items())]
        with subprocess.Popen(command, cwd=data, stderr=subprocess.DEVNULL) as server:
            try:
                wait_until(lambda: server.poll() is not None or _takes_a_file(query))
                assert server.poll() is None
                yield lambda path: f"s3://runs/{path}?{query}"
            finally:
                server.kill()


def _takes_a_file(query):
    files, _ = pafs.FileSystem.from_uri(f"s3://runs?{query}&allow_bucket_creation=true")
    with suppress(OSError):
        files.create_dir("runs")
        with files.open_output_stream("runs/ready") as file:
            file.write(b"yes")
        return True
    return False
