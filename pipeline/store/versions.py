"""The versions of the weights that a trainer has published, in the run's `weights/`.

The first is a snapshot, and each later one a patch on its base. A trainer that resumes from an
older checkpoint forks them into a tree. A file is checked before it appears.
"""

import math
import threading
from collections.abc import Iterable
from pathlib import Path

from tracemill.pipeline.models.checkpoint import PREFIX
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.weights.patch import Patch, ends_of
from tracemill.pipeline.weights.snapshot import CHUNK_BYTES, BadWeights, Snapshot
from tracemill.pipeline.weights.working_copy import Fetch, Piece, WorkingCopy, lineage, route

_SNAPSHOT, _PATCH = ".snapshot.safetensors", ".patch.safetensors"
# It only shortens a latecomer's way, so it is hidden from the mirror.
_RECENT = ".recent-"


class VersionStore:
    """One thread may add versions while another reads them."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._lock = threading.Lock()
        self._snapshots: dict[str, Path] = {}
        self._bases: dict[str, str] = {}
        self._sizes: dict[Path, int] = {}
        self._copy = WorkingCopy(self.piece, math.inf)
        for end in (_SNAPSHOT, _PATCH):
            for path in folder.weights.glob(f"*{end}"):
                self._note(path)

    def __bool__(self) -> bool:
        return bool(self._snapshots)

    def __contains__(self, version: str) -> bool:
        """Whether a snapshot leads to it. A restored run may have a patch without its base."""
        with self._lock:
            return any(route(self._bases, each, version) is not None for each in self._snapshots)

    def close(self) -> None:
        self._copy.close()

    def depth(self, version: str) -> int:
        """Counts the patches that lead to a version."""
        return len(lineage(self._bases, version)) - 1

    def weights(self, version: str) -> Snapshot:
        """Builds a version, which holds until the next call. Raises BadWeights."""
        try:
            return self._copy.move_to(version)
        except BadWeights as error:
            raise self._damaged(f"On the way to {version}, {error}") from None

    def piece(self, fetch: Fetch) -> Piece:
        """Reads from the first file of the way that takes the fewest bytes."""
        with self._lock:
            ways = [] if fetch.have is None else [self._way(fetch.have, fetch.want)]
            ways += [
                [path, *way]
                for version, path in self._snapshots.items()
                if (way := self._way(version, fetch.want)) is not None
            ]
            if not (found := [way for way in ways if way]):
                raise BadWeights(f"no file leads to {fetch.want}")
            path = min(found, key=self._bytes)[0]
            with path.open("rb") as file:
                file.seek(min(fetch.offset, size := self._sizes[path]))
                data = file.read(CHUNK_BYTES)
            return Piece(_version_of(path), path.name.endswith(_SNAPSHOT), size, data)

    def add_snapshot(self, version: str, chunks: Iterable[bytes]) -> None:
        snapshot = Snapshot(chunks)
        try:
            if (found := snapshot.version()) != version:
                raise BadWeights(f"it hashes to {found}")
            if version not in self:
                self._write(self._path(version, _SNAPSHOT), snapshot.chunks())
        finally:
            snapshot.close()

    def add_patch(self, patch: Patch) -> None:
        if patch.base not in self:
            raise BadWeights(f"its base, {patch.base}, was never published")
        if patch.version in self:
            return
        self.weights(patch.base)  # so that damage to the run's own files is not blamed on the patch
        snapshot = self._copy.advance(patch)
        self._write(self._path(patch.version, _PATCH), [patch.data])
        ways = (self._way(version, patch.version) for version in self._snapshots)
        if 2 * min(self._bytes(way) for way in ways if way) > snapshot.size:
            self._replace_recent(patch.version, snapshot)

    def _replace_recent(self, version: str, snapshot: Snapshot) -> None:
        old = [path for path in self._snapshots.values() if path.name.startswith(_RECENT)]
        self._write(self._path(version, _SNAPSHOT, _RECENT), snapshot.chunks())
        with self._lock:
            for path in old:
                del self._snapshots[_version_of(path)]
                self._folder.remove(path)

    def _way(self, have: str, want: str) -> list[Path] | None:
        versions = route(self._bases, have, want)
        return None if versions is None else [self._path(each, _PATCH) for each in versions]

    def _bytes(self, way: list[Path]) -> int:
        return sum(self._sizes[path] for path in way)

    def _path(self, version: str, end: str, start: str = "") -> Path:
        return self._folder.weights / f"{start}{version.removeprefix(PREFIX)}{end}"

    def _write(self, path: Path, chunks: Iterable[bytes | memoryview]) -> None:
        with self._folder.replacing(path) as draft, draft.open("wb") as file:
            file.writelines(chunks)
        with self._lock:
            self._note(path)

    def _note(self, path: Path) -> None:
        version = _version_of(path)
        self._sizes[path] = path.stat().st_size
        if path.name.endswith(_SNAPSHOT):
            self._snapshots[version] = path
            return
        try:
            with path.open("rb") as file:
                self._bases[version], _ = ends_of(file)
        except BadWeights as error:
            raise self._damaged(f"{path.name}: {error}") from None

    def _damaged(self, cause: str) -> BadWeights:
        return BadWeights(f"{self._folder.weights} is damaged. {cause}. Restore its files.")


def _version_of(path: Path) -> str:
    return PREFIX + path.name.removeprefix(_RECENT).partition(".")[0]
