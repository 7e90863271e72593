"""The two ends of a mirror: which files are copied, and the file system that holds the copies.

A file reaches its name in the mirror by a move out of its writer's own folder in `.drafts/`. The
next writer empties `.drafts/` first, so a frozen one that wakes has nothing to move.
"""

import json
import os
import re
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

import pyarrow as pa
import pyarrow.fs as pafs

from tracemill.pipeline.store.disks import on_network
from tracemill.pipeline.store.folder import RunFolder, Stamp, stamp_of
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.paths import user_path

FAULTS = (OSError, pa.ArrowException)
MARKER, _RECORD = "mirror.json", ".mirrored.json"
# In the order of copying: a task is there before its traces, a rejected trace before its successor.
_PLACES = ("", "calibrations/", "weights/", "rejected/", "traces/")
# The ledger holds a secret, and is made again from the rest.
_COPIED = re.compile(rf"({'|'.join(_PLACES)})(?!\.|ledger|{MARKER}$)[^/]+")
_DRAFTS = ".drafts"
_CHUNK = 8 * 2**20
_LARGEST_S3_COPY = 5 * 10**9

UNSURE: Stamp = (-1, 0, 0)
"""The stamp of a file whose copy in the mirror may be of any version."""


def is_part(name: str) -> bool:
    return name.startswith(("traces/", "rejected/"))


def in_order(files: Mapping[str, Stamp]) -> list[str]:
    """Sorts files for copying. Weights go oldest first, since a patch needs its base."""

    def turn(name: str) -> tuple[int, int, str]:
        place = name[: name.find("/") + 1]
        return _PLACES.index(place), files[name][1] if place == "weights/" else 0, name

    return sorted(files, key=turn)


def local_files(folder: RunFolder) -> dict[str, Stamp]:
    """Stamps the files to copy. It lists in reverse order, to include all that each depends on."""
    found = {}
    for place in reversed(_PLACES):
        with suppress(FileNotFoundError), os.scandir(folder.path / place) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    if _COPIED.fullmatch(place + entry.name) and entry.is_file():
                        found[place + entry.name] = stamp_of(entry.stat())
    return found


@dataclass
class Record:
    """What this folder knows of its mirror. It spares sending everything again after a resume."""

    owner: str | None = None
    """The mirror holds this token too, until the run is resumed elsewhere."""
    marks: list[str] = field(default_factory=list)
    """The mirror gets a new mark before each change, and holds one of these. A copy of the folder
    that was made before the change lacks it."""
    restoring: bool = False
    place: str | None = None
    """The folder that last wrote to the mirror."""
    copied: dict[str, Stamp] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: RunFolder) -> "Record":
        try:
            record = cls(**json.loads((folder.path / _RECORD).read_bytes()))
            record.copied = {name: (s[0], s[1], s[2]) for name, s in record.copied.items()}
        except (OSError, ValueError, TypeError, LookupError, AttributeError):
            return cls()
        return record

    def original(self, folder: RunFolder) -> Path | None:
        """The run of which this folder is a copy, if that is still there."""
        place = Path(self.place or folder.path)
        is_copy = place != folder.path and Record.read(RunFolder(place)).owner == self.owner
        return place if is_copy else None

    def wrote(self, folder: RunFolder) -> bool:
        """Whether these very files were mirrored. A copy has other inodes, on any machine."""
        if self.place == str(folder.path) and on_network(folder.path):
            return True  # its hosts may each number the inodes in their own way
        local = local_files(folder)
        same = (local[name][2] == sent[2] for name, sent in self.copied.items() if name in local)
        return not self.original(folder) and (not self.copied or any(same))

    def keep_only(self, sizes: Mapping[str, int]) -> None:
        """Takes the mirror's listing. What it lacks, or has in another size, is sent again."""
        self.copied = {
            name: sent if sent[0] == sizes[name] else UNSURE
            for name, sent in self.copied.items()
            if name in sizes
        }

    def knows(self, mark: str | None) -> bool:
        return mark is None or mark in self.marks

    def save(self, folder: RunFolder) -> None:
        folder.write_text(_RECORD, json.dumps(asdict(self)))


class Remote:
    def __init__(self, address: str, folder: RunFolder) -> None:
        self.name = address.partition("?")[0]
        self._files, root = _open(address)
        self._root, self._on_disk = root.rstrip("/"), self._files.type_name == "local"
        self._is_bucket = self._files.type_name in ("s3", "gcs")
        self._folder = folder
        self._drafts = f"{self._root}/{_DRAFTS}/{secrets.token_hex(8)}"
        place = Path(root).resolve()
        if self._on_disk and (
            place.is_relative_to(folder.path) or folder.path.is_relative_to(place)
        ):
            raise InputError(f"store.mirror {address} overlaps the run. Put it on another disk.")

    def listing(self) -> dict[str, int]:
        """Every file that is not hidden, with its size."""
        selector = pafs.FileSelector(self._root, allow_not_found=True, recursive=True)
        found = (file for file in self._files.get_file_info(selector) if file.is_file)
        return {f.path[len(self._root) + 1 :]: f.size for f in found if f.base_name[0] != "."}

    def copies(self) -> dict[str, int]:
        return {name: size for name, size in self.listing().items() if _COPIED.fullmatch(name)}

    def owner(self) -> str | None:
        marker = self._small_file(MARKER)
        try:
            return None if marker is None else str(json.loads(marker)["owner"])
        except (ValueError, KeyError, TypeError):
            return ""

    def claim(self, owner: str) -> None:
        """Takes the mirror over, and discards what former writers were still sending."""
        self._folder.check_lease()
        with suppress(OSError):  # NFS keeps a folder for as long as a deleted file in it is open
            self._files.delete_dir_contents(f"{self._root}/{_DRAFTS}", missing_dir_ok=True)
        with self._writing(MARKER) as file:
            file.write(json.dumps({"owner": owner}).encode())

    def mark(self, owner: str) -> str | None:
        """Reads the owner's mark. Each has its own file, which a former owner cannot overwrite."""
        return self._small_file(f".mark-{owner}")

    def _small_file(self, name: str) -> str | None:
        with (
            suppress(FileNotFoundError),
            self._files.open_input_file(f"{self._root}/{name}") as file,
        ):
            return bytes(file.read(4096)).decode(errors="replace")
        return None

    def set_mark(self, owner: str, mark: str) -> None:
        with self._writing(f".mark-{owner}") as file:
            file.write(mark.encode())

    def put(self, name: str, source: BinaryIO) -> None:
        size = os.fstat(source.fileno()).st_size
        if self._files.type_name == "s3" and size > _LARGEST_S3_COPY:  # a move is a copy there
            self._folder.check_lease()
            target = self._files.open_output_stream(f"{self._root}/{name}", compression=None)
        else:
            target = self._writing(name)
        with target as file:
            shutil.copyfileobj(source, file, _CHUNK)

    def get(self, name: str, target: Path) -> None:
        with self._files.open_input_file(f"{self._root}/{name}") as file, target.open("wb") as copy:
            shutil.copyfileobj(file, copy, _CHUNK)

    def delete(self, name: str) -> None:
        path, draft = f"{self._root}/{name}", self._draft()
        self._folder.check_lease()
        with suppress(FileNotFoundError):
            if self._is_bucket:  # which has no move that could fail for a frozen writer
                self._files.delete_file(path)
            else:
                self._files.move(path, draft)
                self._files.delete_file(draft)

    @contextmanager
    def _writing(self, name: str) -> Iterator[pa.NativeFile]:
        """The file appears whole or not at all. Raises LeaseLost."""
        path, draft = f"{self._root}/{name}", self._draft()
        with self._files.open_output_stream(draft, compression=None) as file:
            yield file
        if self._on_disk:
            with Path(draft).open("rb+") as written:
                os.fsync(written)
        self._folder.check_lease()
        if not self._is_bucket:
            self._files.create_dir(path.rpartition("/")[0])
        self._files.move(draft, path)

    def _draft(self) -> str:
        if not self._is_bucket:
            self._files.create_dir(self._drafts)
        return f"{self._drafts}/.draft"


def _open(address: str) -> tuple[pafs.FileSystem, str]:
    if "://" not in address:
        return pafs.LocalFileSystem(), str(user_path(address).resolve())
    hint = "Write it as s3://bucket/path, gs://bucket/path or a path."
    try:
        parts = urlsplit(address)
        if parts.password is not None or re.match(r"\w+://[^/]*:[^?]*@", address):
            raise InputError(
                "store.mirror holds a key, which would be stored with the run. "
                "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead."
            )
        if parts.scheme not in ("s3", "gs", "gcs", "hdfs", "file"):
            raise InputError(f'store.mirror cannot begin with "{parts.scheme}://". {hint}')
        files, root = pafs.FileSystem.from_uri(address)
    except InputError:
        raise
    except (*FAULTS, ValueError) as error:
        raise InputError(f"store.mirror cannot be opened: {first_line(error)}. {hint}") from None
    if not root.strip("/"):
        raise InputError(f"store.mirror names no bucket or folder. {hint}")
    return files, root
