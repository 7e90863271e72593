"""The seccomp filter that every program runs under, and the requests that it passes on."""

import contextlib
import errno
import fcntl
import os
import signal
import socket
import struct
import termios
from typing import NamedTuple

from .kernel import PR_SET_DUMPABLE, PR_SET_PDEATHSIG
from .syscalls import ALLOWED, CREATING, GUARDED, IGNORED, numbers

CLONE_THREAD = 0x10000
CLONE_VFORK = 0x4000

_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_LOAD, _AND, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x54, 0x15, 0x06
_ALLOW, _ASK, _ERRNO, _KILL = 0x7FFF0000, 0x7FC00000, 0x00050000, 0x80000000
_REFUSE = _ERRNO | errno.EPERM
_RECEIVE_REQUEST, _SEND_ANSWER, _CARRY_ON = 0xC0502100, 0xC0182101, 1

# New namespaces, and CLONE_PARENT, which would make a program the fork server's sibling.
_FORBIDDEN_CLONE_FLAGS = 0x7E020000 | 0x8000
_THREAD_NAME_OPTIONS = (15, 16)
_MAP_SHARED, _O_TMPFILE = 1, 0x400000
# Duplicates, flags and locks. Left out is F_SETOWN, which sends signals to any process.
_FCNTL_COMMANDS = (*range(8), 1030)

Code = list[bytes]


def build_filter(machine: str, tell_creations: bool = False) -> bytes:
    """A classic BPF program. Calls of another ABI, such as 32-bit ones, kill the process."""
    creation = _give(_ASK if tell_creations else _ALLOW)
    rules = {
        number: creation if name in CREATING else _give(_ALLOW)
        for name, number in numbers(ALLOWED, machine).items()
    }
    rules |= dict.fromkeys(numbers(IGNORED, machine).values(), _give(_ERRNO))
    guards = _guards(creation)
    rules |= {number: guards[name] for name, number in numbers(GUARDED, machine).items()}
    code = [_op(_LOAD, 4), _op(_JUMP_IF_EQUAL, _AUDIT_ARCH[machine], 1, 0), *_give(_KILL)]
    code.append(_op(_LOAD, 0))
    for number, rule in rules.items():
        code += [_op(_JUMP_IF_EQUAL, number, 0, len(rule)), *rule]
    return b"".join(code + _give(_ERRNO | errno.ENOSYS))


def _guards(creation: Code) -> dict[str, Code]:
    allow, refuse, ask = _give(_ALLOW), _give(_REFUSE), _give(_ASK)
    # Before Linux 6.2, Landlock lets a file be emptied by an open that does not ask to write.
    sly_truncations = (os.O_TRUNC, os.O_TRUNC | os.O_ACCMODE)
    open_mask = os.O_TRUNC | os.O_ACCMODE
    ioctls = (termios.FIONREAD, termios.FIONBIO, termios.FIOCLEX, termios.FIONCLEX)
    # A datagram socket could send to any address, connected or not.
    connected_kinds = (socket.SOCK_STREAM, socket.SOCK_SEQPACKET)

    def opening(flags: int) -> Code:
        creates = os.O_CREAT | _O_TMPFILE
        sly = _when(flags, sly_truncations, refuse, open_mask)
        return sly + _when(flags, (0,), allow, creates) + creation

    return {
        "open": opening(1),
        "openat": opening(2),
        "mmap": _when(3, (_MAP_SHARED,), ask, _MAP_SHARED) + allow,
        "fcntl": _when(1, _FCNTL_COMMANDS, allow) + _give(_ERRNO | errno.EINVAL),
        "ioctl": _when(1, ioctls, allow) + _give(_ERRNO | errno.ENOTTY),
        "prctl": _when(0, _THREAD_NAME_OPTIONS, allow)
        + _when(0, (PR_SET_DUMPABLE,), _when(1, (1,), allow) + refuse)
        + _when(0, (PR_SET_PDEATHSIG,), _when(1, (signal.SIGKILL,), allow) + refuse)
        + _give(_ERRNO | errno.EINVAL),
        "prlimit64": _when(0, (0,), allow) + refuse,
        "socket": refuse,
        "socketpair": _when(0, (socket.AF_UNIX,), _when(1, connected_kinds, allow, 0xF) + refuse)
        + refuse,
        "clone": _when(0, (0,), ask, _FORBIDDEN_CLONE_FLAGS) + refuse,
        "fork": ask,
        "vfork": ask,
        "kill": ask,
        "tgkill": ask,
        # The error that code which copies a file is ready for.
        "listxattr": _give(_ERRNO | errno.ENOTSUP),
        "llistxattr": _give(_ERRNO | errno.ENOTSUP),
    }


def _when(argument: int, values: tuple[int, ...], then: Code, mask: int = 0xFFFFFFFF) -> Code:
    """Runs `then` if the argument's low word, which is all the kernel reads, is among `values`."""
    code = [_op(_LOAD, 16 + 8 * argument), _op(_AND, mask)]
    for index, value in enumerate(values):
        later = len(values) - 1 - index
        code.append(_op(_JUMP_IF_EQUAL, value, later, 0 if later else len(then)))
    return code + then


def _give(action: int) -> Code:
    return [_op(_RETURN, action)]


def _op(operation: int, operand: int, if_true: int = 0, if_false: int = 0) -> bytes:
    return struct.pack("HBBI", operation, if_true, if_false, operand)


class Request(NamedTuple):
    """A call that waits for the supervisor.

    `argument` is its first: clone flags, or a pid. `length` is its second, for a mapping.
    `arguments` are the first four, whole.
    """

    id: int
    pid: int
    call: str
    argument: int
    length: int
    arguments: tuple[int, ...]


class Listener:
    """The supervisor's end of the filter."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self._names = {number: name for name, number in numbers(ALLOWED | GUARDED).items()}

    def receive(self) -> Request | None:
        """The next request, or None if its process died first."""
        buffer = bytearray(80)
        try:
            fcntl.ioctl(self.descriptor, _RECEIVE_REQUEST, buffer)
        except (FileNotFoundError, InterruptedError):
            return None
        request_id, pid, number, argument, length = struct.unpack_from("=QI4xi12xi4xQ", buffer)
        arguments = struct.unpack_from("=4Q", buffer, 32)
        return Request(request_id, pid, self._names[number], argument, length, arguments)

    def answer(self, request: Request, error: int = 0) -> None:
        """Lets the call go ahead, or fails it with `error`."""
        reply = struct.pack("QqiI", request.id, 0, -error, 0 if error else _CARRY_ON)
        with contextlib.suppress(FileNotFoundError):
            fcntl.ioctl(self.descriptor, _SEND_ANSWER, reply)
