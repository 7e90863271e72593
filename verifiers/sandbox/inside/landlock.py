"""Landlock rules: read what is listed, write one folder, and nothing else."""

import os
import stat
import struct

from .kernel import call

_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_MAKE_DEVICES = 1 << 6 | 1 << 11
# How many kinds of file access each version knows. Later versions add none that seccomp allows.
_KINDS_OF_ACCESS = {1: 13, 2: 14, 3: 15}


def version() -> int:
    """Raises OSError if the kernel has no Landlock."""
    return call("landlock_create_ruleset", None, 0, 1)


class Rules:
    def __init__(self, readable: list[str], devices: list[str], abi: int) -> None:
        self._everything = (1 << _KINDS_OF_ACCESS[min(abi, 3)]) - 1
        self._fixed = [_rule(path, _READ_FILE | _EXECUTE | _READ_DIR) for path in readable]
        self._fixed += [_rule(path, _READ_FILE | _WRITE_FILE) for path in devices]

    def with_scratch(self, folder: str) -> int:
        """The descriptor of a new rule set, which the caller closes."""
        ruleset = call("landlock_create_ruleset", struct.pack("Q", self._everything), 8, 0)
        scratch = _rule(folder, self._everything & ~_MAKE_DEVICES)
        for access, descriptor in (*self._fixed, scratch):
            call("landlock_add_rule", ruleset, 1, struct.pack("=Qi", access, descriptor), 0)
        os.close(scratch[1])
        return ruleset


def _rule(path: str, access: int) -> tuple[int, int]:
    descriptor = os.open(path, os.O_PATH)
    if not stat.S_ISDIR(os.fstat(descriptor).st_mode):
        access &= ~_READ_DIR
    return access, descriptor
