"""Starts the gateway's and the relay's servers, each in a process of its own."""

import ipaddress
import os
import socket
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

from tracemill import version


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=4096)


def network_of(host: str) -> str:
    """Returns a caller's address, or for IPv6 its /64, which one customer holds."""
    try:
        address = ipaddress.IPv6Address(host)
    except ValueError:
        return host
    return str(address.ipv4_mapped or ipaddress.ip_network((int(address), 64), strict=False))


def start_server(
    module: str, listener: socket.socket
) -> tuple["subprocess.Popen[bytes]", Connection]:
    """Returns the process and the line to it. Its arguments are its end of that, and the socket."""
    ours, theirs = Pipe()
    handed = theirs.fileno(), listener.fileno()
    paths = str(Path(version.__file__).parents[1]), os.environ.get("PYTHONPATH")
    with theirs:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *map(str, handed)],
            pass_fds=handed,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
            stdout=subprocess.DEVNULL,
            process_group=0,  # Ctrl-C is for the coordinator, which then ends it
        )
    return process, ours
