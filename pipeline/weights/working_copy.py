"""A worker's one copy of the weights, which patches take from any version to any other."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import chain

from tracemill.pipeline.weights.patch import Patch
from tracemill.pipeline.weights.snapshot import BadWeights, Snapshot

_PATCHES_KEPT = 4


@dataclass(frozen=True)
class Fetch:
    """Asks for a piece of the next file on the way from one version to another."""

    have: str | None
    want: str
    offset: int = 0


@dataclass(frozen=True)
class Piece:
    """Part of a file of `size` bytes: the snapshot of `version`, or the patch that made it."""

    version: str
    is_snapshot: bool
    size: int
    data: bytes = field(repr=False)


def most_bytes(weight_bytes: int) -> int:
    """Returns the limit on a snapshot or patch. A model's own size is only an estimate."""
    return 2 * weight_bytes + 2**24


def lineage(bases: Mapping[str, str], version: str) -> list[str]:
    """Lists a version, its base, the base of that, and so on."""
    line = {version: None}
    while (version := bases.get(version, version)) not in line:
        line[version] = None
    return list(line)


def route(bases: Mapping[str, str], have: str, want: str) -> list[str] | None:
    """Lists the patches to undo and then those to apply, by version. None if none lead there."""
    up, down = lineage(bases, have), lineage(bases, want)
    if not (shared := set(up) & set(down)):
        return None
    return [version for version in (*up, *reversed(down)) if version not in shared]


class _RouteChanged(Exception):
    """The source has begun to send another file, since it has a newer snapshot."""


class WorkingCopy:
    """Keeps the last few patches too, so the versions that are in use need no second transfer."""

    def __init__(self, source: Callable[[Fetch], Piece], limit: float) -> None:
        self._source, self._limit = source, limit
        self._snapshot: Snapshot | None = None
        self._patches: dict[str, Patch] = {}
        self.version: str | None = None

    def close(self) -> None:
        """Deletes the copy. The next move starts from a snapshot."""
        if self._snapshot:
            self._snapshot.close()
        self._snapshot, self.version = None, None
        self._patches.clear()

    def move_to(self, version: str) -> Snapshot:
        """Returns that version's weights, which hold until the next move. Raises BadWeights."""
        try:
            if not self._move_by_kept_patches(version):
                while self.version != version:
                    self._take_next_file(version)
                self._require_its_hash()
        except BaseException:
            self.close()
            raise
        assert self._snapshot is not None
        return self._snapshot

    def advance(self, patch: Patch) -> Snapshot:
        """Applies a new patch, and raises BadWeights unless it gives the version that it names."""
        snapshot = self.move_to(patch.base)
        try:
            self._apply(patch)
            self._require_its_hash()
        except BaseException:
            self.close()
            raise
        return snapshot

    def _move_by_kept_patches(self, version: str) -> bool:
        bases = {name: patch.base for name, patch in self._patches.items()}
        if self.version is None or (names := route(bases, self.version, version)) is None:
            return False
        for name in names:
            self._apply(self._patches[name])
        return True

    def _take_next_file(self, want: str) -> None:
        first = self._source(Fetch(self.version, want))
        if first.size > self._limit:
            raise BadWeights(f"it has {first.size:,} bytes, and the limit is {self._limit:,}")
        chunks = chain([first.data], self._rest(first, self.version, want))
        try:
            if first.is_snapshot:
                self.close()
                self._snapshot, self.version = Snapshot(chunks), first.version
            else:
                self._apply(Patch.read(b"".join(chunks)))
        except _RouteChanged:
            return

    def _rest(self, first: Piece, have: str | None, want: str) -> Iterator[bytes]:
        offset = len(first.data)
        while offset < first.size:
            piece = self._source(Fetch(have, want, offset))
            if (piece.version, piece.is_snapshot) != (first.version, first.is_snapshot):
                raise _RouteChanged
            if not piece.data:
                raise BadWeights("it is cut short")
            offset += len(piece.data)
            yield piece.data

    def _apply(self, patch: Patch) -> None:
        if self._snapshot is None or self.version not in (patch.base, patch.version):
            raise BadWeights("it is a patch for other weights")
        backwards = self.version == patch.version
        patch.apply(self._snapshot, backwards)
        self.version = patch.base if backwards else patch.version
        self._patches.pop(patch.version, None)
        self._patches[patch.version] = patch
        if len(self._patches) > _PATCHES_KEPT:
            del self._patches[next(iter(self._patches))]

    def _require_its_hash(self) -> None:
        assert self._snapshot is not None
        if (found := self._snapshot.version()) != self.version:
            raise BadWeights(f"the weights that it gives hash to {found}")
