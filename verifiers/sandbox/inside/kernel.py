"""Kernel calls that the standard library lacks."""

import ctypes
import os
import struct

from .syscalls import ALLOWED, GUARDED, SET_UP, numbers

PR_SET_PDEATHSIG = 1
PR_SET_DUMPABLE = 4
PR_SET_CHILD_SUBREAPER = 36
PR_SET_NO_NEW_PRIVS = 38

_CAP_DAC_READ_SEARCH = 1 << 2
_CAPABILITY_VERSION = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)
_numbers: dict[str, int] = {}


def call(name: str, *arguments: object) -> int:
    """Makes a system call, and raises OSError if it fails."""
    if not _numbers:
        _numbers.update(numbers(ALLOWED | GUARDED | SET_UP))
    words = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = _libc.syscall(_numbers[name], *words)
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{name}: {os.strerror(code)}")
    return result


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)


def drop_capabilities() -> None:
    """Root keeps only the right to reach a Python in another user's folder, if it had that."""
    header = ctypes.create_string_buffer(struct.pack("Ii", _CAPABILITY_VERSION, 0))
    held = ctypes.create_string_buffer(24)
    call("capget", header, held)
    kept = struct.unpack_from("I", held)[0] & _CAP_DAC_READ_SEARCH
    call("capset", header, struct.pack("6I", kept, kept, 0, 0, 0, 0))


def install_filter(program: bytes) -> int:
    """Puts this process under a seccomp filter. Returns the descriptor its requests arrive on."""
    set_mode_filter, new_listener = 1, 1 << 3
    instructions = ctypes.create_string_buffer(program)
    description = struct.pack("HP", len(program) // 8, ctypes.addressof(instructions))
    prctl(PR_SET_NO_NEW_PRIVS, 1)
    return call("seccomp", set_mode_filter, new_listener, description)
