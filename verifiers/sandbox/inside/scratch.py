"""Measures and empties a scratch folder, whatever a program has built in it."""

import contextlib
import itertools
import os
from pathlib import Path

_ENTRY_BYTES = 4096


def exceeds(folder: str, limit: int) -> bool:
    """Each entry counts as a block at least. A folder that defies measuring is over the limit."""
    pending = [folder]
    while pending and limit >= 0:
        try:
            with os.scandir(pending.pop()) as entries:
                for entry in entries:
                    with contextlib.suppress(FileNotFoundError):
                        size = entry.stat(follow_symlinks=False).st_blocks * 512
                        limit -= max(size, _ENTRY_BYTES)
                    if entry.is_dir(follow_symlinks=False):
                        pending.append(entry.path)
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError:
            return True
    return limit < 0


def own_disk_bytes(folder: str) -> int:
    """Everything on a file system that is the folder's alone, files without a name included."""
    if not os.path.ismount(folder):
        return 0
    disk = os.statvfs(folder)
    return (disk.f_blocks - disk.f_bfree) * disk.f_frsize


def empty(folder: str) -> None:
    """Moves nested folders to the top before removing them, so that no depth is too great."""
    top = Path(folder)
    prefix = os.urandom(8).hex()
    spare_names = (top / f"{prefix}{number}" for number in itertools.count())
    while entries := list(top.iterdir()):
        for entry in entries:
            if _unlink_or_unlock(entry):
                for inner in list(entry.iterdir()):
                    if _unlink_or_unlock(inner):
                        inner.rename(next(spare_names))
                entry.rmdir()


def remove(folder: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        try:
            os.rmdir(folder)  # noqa: PTH106 - once a job, so pathlib's cost shows
        except OSError:
            empty(folder)
            Path(folder).rmdir()


def _unlink_or_unlock(entry: Path) -> bool:
    """Deletes a file or a link. For a folder, makes it writable and returns True."""
    try:
        entry.unlink()
    except IsADirectoryError:
        entry.chmod(0o700)
        return True
    return False
