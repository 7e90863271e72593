"""The messages between the caller, the supervisor and the fork server."""

# Not `socket`: every module that the fork server loads makes each fork dearer.
import _socket
import marshal
import struct
from typing import Any

TICK_SECONDS = 0.05
STOP = "stop"

# To the caller: an index into EVENTS, the wait status, CPU seconds, and whether the job was denied
# a temporary folder. It is never unmarshalled.
REPORT = struct.Struct("iid?")
EVENTS = ("ready", "busy", "waiting", "exited", "stopped", "cpu", "memory", "scratch")

# From the fork server: whether all processes are gone, wait status, CPU seconds, peak bytes.
ENDING = struct.Struct("?idq")

_MAX_BYTES = 1 << 16
_DESCRIPTOR_SPACE = 64


def send(channel: _socket.socket, message: Any, descriptors: list[int] | None = None) -> None:
    rights = []
    if descriptors:
        packed = struct.pack(f"{len(descriptors)}i", *descriptors)
        rights.append((_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed))
    channel.sendmsg([marshal.dumps(message)], rights, _socket.MSG_NOSIGNAL)


def receive(channel: _socket.socket, size: int = _MAX_BYTES) -> tuple[Any, list[int]]:
    """Raises EOFError if the other end has gone."""
    data, rights, _, _ = channel.recvmsg(size, _DESCRIPTOR_SPACE)
    return marshal.loads(data), memoryview(rights[0][2]).cast("i").tolist() if rights else []
