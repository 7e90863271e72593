"""`ledger.journal`: the form in which a ledger lasts on a network file system.

It starts with the database's pages, and each commit appends the pages that it changed, so it knows
nothing of tables. A writer appends only to a file that it made itself. It begins a new one when it
opens the run, and whenever the commits outweigh the start.
"""

import itertools
import os
import re
import sqlite3
import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.pages import Commits, PageReader, xor

# The least that commits may add before the journal begins anew, as bytes and as pages to replay.
SPARE_BYTES, SPARE_PAGES = 32 * 2**20, 65536
_REPLAYS_OF_A_PAGE = 8
_MAGIC = b"tracemill journal 1\n"
_RECORD_PAGES = 256
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
_CHECKSUM, _HEADER = struct.Struct("<I"), struct.Struct("<QIIII")


class Record(NamedTuple):
    """Some pages of one commit. On disk, a checksum and the body's length come with it."""

    commit: int
    page_size: int
    pages: int
    size: int
    """In a commit's last record, the database's pages after it. In any other, 0."""
    body: bytes
    """Compressed: the pages' numbers, and then their differences."""


class JournalWriter:
    def __init__(self, folder: RunFolder, reader: PageReader, log_pages: int) -> None:
        self._folder = folder
        self._reader = reader
        self._log_pages = log_pages
        self._file: int | None = None
        self._behind = True
        self._commit = self._end = self._most_bytes = self._pages_left = 0

    def save(self) -> bool:
        """Makes all that is committed durable, and says whether there was anything to write."""
        # If this is cut short, the next call starts a new file.
        behind, self._behind = self._behind, True
        commits = self._reader.changes()
        if behind or (commits and not self._has_room(commits)):
            self._begin()
        elif commits:
            self._commit += 1
            self._pages_left -= commits.changed
            self._append(commits)
        self._behind = False
        if commits and self._reader.frames >= self._log_pages:
            self._reader.checkpoint()
        return behind or commits is not None

    def close(self) -> None:
        file, self._file = self._file, None
        if file is not None:
            os.close(file)

    def _has_room(self, commits: Commits) -> bool:
        return self._end < self._most_bytes and commits.changed <= self._pages_left

    def _begin(self) -> None:
        self.close()
        commits = self._reader.everything()
        self._commit = self._end = 0
        with self._folder.replacing(self._folder.journal) as draft:
            # It holds the secret that audits are drawn from, so only its owner may read it.
            self._file = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600)
            self._append(commits, _MAGIC)
        self._most_bytes = self._end + max(SPARE_BYTES, self._end)
        self._pages_left = max(SPARE_PAGES, _REPLAYS_OF_A_PAGE * commits.size)

    def _append(self, commits: Commits, start: bytes = b"") -> None:
        assert self._file is not None
        for data in itertools.chain(
            [start], _encode(self._commit, self._reader.page_size, commits)
        ):
            while data:
                written = os.pwrite(self._file, data, self._end)
                self._end += written
                data = data[written:]
        os.fsync(self._file)


def _encode(commit: int, page_size: int, commits: Commits) -> Iterator[bytes]:
    codec = pa.Codec("zstd", compression_level=1)
    for done in range(0, commits.changed, _RECORD_PAGES):
        numbers, pages = zip(*itertools.islice(commits.pages, _RECORD_PAGES), strict=True)
        plain = b"".join([struct.pack(f"<{len(numbers)}I", *numbers), *pages])
        body = codec.compress(plain, asbytes=True)
        size = commits.size if done + len(numbers) == commits.changed else 0
        record = _HEADER.pack(commit, page_size, len(numbers), size, len(body)) + body
        yield _CHECKSUM.pack(zlib.crc32(record)) + record


def replay(journal: Path, target: Path, live: bool) -> None:
    """Writes the database as of the journal's last whole commit.

    Raises sqlite3.DatabaseError if more than that commit's successor is damaged. A `live` journal
    is read while it grows, so there nothing beyond a gap counts.
    """
    with journal.open("rb") as file, target.open("w+b", buffering=0) as database:
        if file.read(len(_MAGIC)) != _MAGIC:
            raise sqlite3.DatabaseError("it is no journal that this tracemill can read")
        commit, pending = 0, list[Record]()
        end = file.tell()
        while (record := _read(file)) and record.commit == commit:
            end = file.tell()
            pending.append(record)
            if record.size or not commit:  # the start is too large to hold back
                _apply(pending, database.fileno())
                pending.clear()
            commit += bool(record.size)
        if not commit:
            raise sqlite3.DatabaseError("its start is cut off or garbled")
        if not live and any(each.commit > commit for each in _search(file, end)):
            raise sqlite3.DatabaseError(f"commit {commit} is garbled, and later ones follow")


def _read(file: BinaryIO) -> Record | None:
    """Reads the next record, unless it is cut off or fails its checksum."""
    length = _CHECKSUM.size + _HEADER.size
    if len(head := file.read(length)) < length:
        return None
    commit, page_size, pages, size, body_length = _HEADER.unpack_from(head, _CHECKSUM.size)
    if not pages or file.tell() + body_length > os.fstat(file.fileno()).st_size:
        return None
    body = file.read(body_length)
    checksum = zlib.crc32(body, zlib.crc32(head[_CHECKSUM.size :]))
    whole = head.startswith(_CHECKSUM.pack(checksum))
    return Record(commit, page_size, pages, size, body) if whole else None


def _search(file: BinaryIO, start: int) -> Iterator[Record]:
    """Yields the whole records from `start` on. Their bodies show them, if a header is damaged."""
    file.seek(start + _CHECKSUM.size + _HEADER.size)
    for body in re.finditer(re.escape(_ZSTD_MAGIC), file.read()):
        file.seek(start + body.start())
        if record := _read(file):
            yield record


def _apply(records: Iterable[Record], database: int) -> None:
    for _, page_size, pages, size, body in records:
        plain = pa.decompress(body, pages * (4 + page_size), "zstd", asbytes=True)
        for index, number in enumerate(struct.unpack_from(f"<{pages}I", plain)):
            start, offset = 4 * pages + index * page_size, (number - 1) * page_size
            page = xor(plain[start : start + page_size], os.pread(database, page_size, offset))
            if os.pwrite(database, page, offset) < page_size:
                raise sqlite3.OperationalError("the local disk is full")
        if size:
            os.ftruncate(database, size * page_size)
