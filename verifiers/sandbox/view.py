"""The few parts of the machine that a program may read."""

import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

DEVICES = ("/dev/null", "/dev/zero", "/dev/random", "/dev/urandom")

# Not all of /usr: images often keep the application, with its secrets, in /usr/src.
_SYSTEM = (
    *(f"{top}/{name}" for top in ("", "/usr", "/usr/local") for name in ("bin", "lib", "lib64")),
    "/usr/libexec",
    "/usr/include",
    "/usr/share/zoneinfo",
    "/etc/alternatives",
    "/etc/ld.so.cache",
)


def interpreter() -> Path:
    """The Python behind the caller's virtual environment, which has none of its packages."""
    return Path(getattr(sys, "_base_executable", sys.executable)).resolve()


def readable(extra: Iterable[str]) -> list[str]:
    """The system, Python and `extra`, less what is missing or lies within another of them."""
    python = interpreter()
    wanted = {
        *map(Path, (*_SYSTEM, *extra)),
        python,
        python.parent.parent / "lib",
        Path(sysconfig.get_path("stdlib")).resolve(),
    }
    present = {path for path in wanted if path.exists()}
    return sorted(str(path) for path in present if present.isdisjoint(path.parents))
