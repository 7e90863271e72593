"""`gateway/frames/`: the signed frames of groups, which the relay keeps as evidence.

Each group has a folder of numbered `.frames` files, in which a length comes before each frame. A
file that is full gets a `.leases` file, which lists its sequences. It is deleted once all of those
are settled. The frames hold prompts, so they are neither mirrored nor released.
"""

import hashlib
import shutil
import struct
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from tracemill.pipeline.proofs.frames import Frame

_LENGTH = struct.Struct("<I")
_FILE_BYTES = 64 * 2**20


def frames_folder(run: Path, group: str | None = None) -> Path:
    """Returns the folder of the group with this name, or that of all groups."""
    root = run / "gateway" / "frames"
    return root / hashlib.sha256(group.encode()).hexdigest()[:16] if group else root


class FrameWriter:
    """`prefix` tells its files from those of earlier groups of the same name."""

    def __init__(self, folder: Path, prefix: str) -> None:
        self._folder, self._prefix = folder, prefix
        self._files = 0
        self._file: BinaryIO | None = None
        self._leases: set[str] = set()

    def keep(self, frame: Frame, data: bytes) -> None:
        if self._file is None:
            self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self._files += 1
            self._file = (self._folder / f"{self._prefix}-{self._files:09}.frames").open("wb")
        self._file.write(_LENGTH.pack(len(data)))
        self._file.write(data)
        self._file.flush()
        self._leases.update(span.sequence for span in frame.spans)
        if self._file.tell() >= _FILE_BYTES:
            self.close()

    def close(self) -> None:
        file, self._file = self._file, None
        leases, self._leases = self._leases, set()
        if file:
            file.close()
            draft = Path(file.name).with_suffix(".draft")
            with suppress(FileNotFoundError):  # the folder goes when its group has ended
                draft.write_text("\n".join(leases))
                draft.replace(draft.with_suffix(".leases"))


def read_frames(folder: Path, lease: str) -> Iterator[bytes]:
    """Yields the frames in order, from the first file that may hold the lease, up to any damage."""
    begun = False
    with suppress(OSError):
        for path in sorted(folder.glob("*.frames")):
            listing = path.with_suffix(".leases")
            if not (begun or not listing.exists() or lease in _listed(listing)):
                continue
            begun = begun or listing.exists()
            with suppress(FileNotFoundError), path.open("rb") as file:
                while len(header := file.read(_LENGTH.size)) == _LENGTH.size:
                    yield file.read(min(_LENGTH.unpack(header)[0], _FILE_BYTES))


def _listed(listing: Path) -> set[str]:
    return set(listing.read_text(errors="replace").split())


class FrameSweeper:
    """Deletes the frames that no longer matter, and the oldest if there are too many."""

    def __init__(self, run: Path, most_bytes: float) -> None:
        self._run, self._most_bytes = run, most_bytes
        self._full: dict[Path, tuple[set[str], int]] = {}
        """The leases and the size of each full file."""

    def sweep(self, groups: Set[str], leases: Set[str]) -> None:
        """Takes the groups that are live or have unsettled traces, and all unsettled leases."""
        if not (root := frames_folder(self._run)).exists():
            return
        for folder in set(root.iterdir()) - {frames_folder(self._run, name) for name in groups}:
            shutil.rmtree(folder, ignore_errors=True)
        self._full = {
            path: self._full.get(path) or (_listed(path), _size(path.with_suffix(".frames")))
            for path in sorted(root.glob("*/*.leases"))
        }
        for path, (listed, _) in list(self._full.items()):
            if listed.isdisjoint(leases):
                self._delete(path)
        kept = sum(size for _, size in self._full.values())
        # They never take more than half of the room that the run has.
        room = min(self._most_bytes, (kept + shutil.disk_usage(root).free) / 2)
        while kept > room:
            kept -= self._delete(self._oldest_of_largest_group())

    def _oldest_of_largest_group(self) -> Path:
        by_group: dict[Path, list[Path]] = {}
        for path in self._full:
            by_group.setdefault(path.parent, []).append(path)
        return max(by_group.values(), key=len)[0]

    def _delete(self, listing: Path) -> int:
        listing.with_suffix(".frames").unlink(missing_ok=True)
        listing.unlink(missing_ok=True)
        return self._full.pop(listing)[1]


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0
