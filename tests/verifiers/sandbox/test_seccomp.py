"""Checks the filter for both machines, of which only one can be run on."""

import errno
import re
import struct
from pathlib import Path

import pytest

from tracemill.verifiers.sandbox.inside import seccomp, syscalls

ALLOW, ASK, KILL, ERRNO = 0x7FFF0000, 0x7FC00000, 0x80000000, 0x50000
ARCHITECTURES = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
HEADERS = {"x86_64": "x86_64-linux-gnu/asm/unistd_64.h", "aarch64": "asm-generic/unistd.h"}
EVERY_CALL = syscalls.ALLOWED | syscalls.IGNORED | syscalls.GUARDED | syscalls.SET_UP

pytestmark = pytest.mark.parametrize("machine", syscalls.MACHINES)


def decide(machine: str, number: int, *arguments: int, architecture: int = 0) -> int:
    """Runs the filter as the kernel would."""
    padded = [*arguments, *[0] * (6 - len(arguments))]
    call = struct.pack("IIQ6Q", number, architecture or ARCHITECTURES[machine], 0, *padded)
    program = list(struct.iter_unpack("HBBI", seccomp.build_filter(machine)))
    place = value = 0
    while True:
        operation, if_true, if_false, operand = program[place]
        place += 1
        if operation == 0x06:
            return operand
        if operation == 0x20:
            (value,) = struct.unpack_from("I", call, operand)
        elif operation == 0x54:
            value &= operand
        else:
            place += if_true if value == operand else if_false


def test_numbers_are_those_of_the_kernels_headers(machine):
    header = Path("/usr/include", HEADERS[machine])
    if not header.exists():
        pytest.skip(f"{header} is not installed")
    found = re.findall(r"#define __NR(?:3264)?_(\w+)\s+(\d+)", header.read_text())
    known = {name.replace("newfstatat", "fstatat"): int(number) for name, number in found}
    for name, number in syscalls.numbers(EVERY_CALL, machine).items():
        assert known[name.replace("newfstatat", "fstatat")] == number, name


def test_a_call_that_is_not_listed_is_unknown(machine):
    listed = syscalls.numbers(syscalls.ALLOWED | syscalls.IGNORED | syscalls.GUARDED, machine)
    x32_read = 0x40000000
    for number in {*range(500), x32_read} - set(listed.values()):
        assert decide(machine, number) == ERRNO | errno.ENOSYS


def test_a_call_of_another_architecture_kills(machine):
    assert decide(machine, 0, architecture=0x40000003) == KILL


@pytest.mark.parametrize(
    ("name", "arguments", "action"),
    [
        ("read", (), ALLOW),
        ("fchmodat", (), ERRNO),
        ("clone", (17,), ASK),
        ("clone", (0x10000000 | 17,), ERRNO | errno.EPERM),
        ("kill", (1, 9), ASK),
        ("mmap", (0, 4096, 3, 0x22), ALLOW),
        ("mmap", (0, 4096, 3, 0x21), ASK),
        ("socketpair", (1, 1 | 0x80000), ALLOW),
        ("socketpair", (1, 2), ERRNO | errno.EPERM),
        ("fcntl", (0, 8 | 1 << 32), ERRNO | errno.EINVAL),
        ("prctl", (1, 9), ALLOW),
        ("prctl", (1, 0), ERRNO | errno.EPERM),
        ("openat", (0, 0, 0o1001), ALLOW),
        ("openat", (0, 0, 0o1000), ERRNO | errno.EPERM),
    ],
)
def test_guarded_calls_are_judged_by_their_arguments(machine, name, arguments, action):
    assert decide(machine, syscalls.numbers(EVERY_CALL, machine)[name], *arguments) == action
