"""Notices a program that wants a temporary folder which its back end has to keep closed.

The back end refuses the call either way. This only tells a program that was hindered from one that
is wrong, so it does not matter that a program can change a path after it has been read.
"""

import os
from pathlib import Path

from .seccomp import Request
from .syscalls import CREATING

_AT_FDCWD, _PATH_BYTES = -100, 4096


def is_denied(request: Request, closed: list[str], scratch: str) -> bool:
    """Whether the call would make something in one of the `closed` folders."""
    try:
        parent = _resolved(_path_of(request).parent)
    except PermissionError:  # the system forbids even a parent to look, so it cannot be ruled out
        return True
    except (OSError, OverflowError, RuntimeError):
        return False
    return not parent.is_relative_to(scratch) and any(map(parent.is_relative_to, closed))


def _resolved(folder: Path) -> Path:
    """Asks the kernel, since `resolve` takes time that grows with the square of the depth."""
    try:
        descriptor = os.open(folder, os.O_PATH)
    except OSError:  # a folder that does not exist yet may still be in a closed one
        return folder.resolve()
    try:
        return Path(f"/proc/self/fd/{descriptor}").readlink()
    finally:
        os.close(descriptor)


def _path_of(request: Request) -> Path:
    process, place = Path("/proc", str(request.pid)), CREATING[request.call]
    with (process / "mem").open("rb", buffering=0) as memory:
        written = os.pread(memory.fileno(), _PATH_BYTES, request.arguments[place])
    path = Path(os.fsdecode(written.partition(b"\0")[0]))
    if request.call.startswith("open") and request.arguments[place + 1] & os.O_DIRECTORY:
        path /= "unnamed"  # O_TMPFILE names only the folder
    if path.is_absolute():
        return path
    # A call whose name ends in "at" has a folder's descriptor before the path.
    start = request.arguments[place - 1] if request.call.endswith(("at", "at2")) else _AT_FDCWD
    is_here = (start - _AT_FDCWD) & 0xFFFFFFFF == 0
    return (process / ("cwd" if is_here else f"fd/{start & 0xFFFFFFFF}")).readlink() / path
