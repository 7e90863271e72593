"""A sparse patch between two versions of the weights, which applies in either direction.

It is a safetensors file, whose metadata names the `base` and the `version`. The weights are taken
as one array, in blocks of 2**24. For each block that changed, a tensor of bytes has the number of
changes, and then, compressed with zstd, each change's distance from the one before and the
difference of its bit pattern. Stored runs depend on this layout never changing.
"""

import io
import re
from dataclasses import dataclass, field
from typing import IO, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from tracemill.pipeline.weights.snapshot import VERSION, BadWeights, Snapshot, read_header

_BLOCK = 2**24
_CHANGE = np.dtype([("distance", "<u4"), ("difference", "<u2")])


def ends_of(file: IO[bytes]) -> tuple[str, str]:
    """Reads a patch's base and version."""
    match read_header(file):
        case {"__metadata__": {"base": str(base), "version": str(version)}}:
            if re.fullmatch(VERSION, base) and re.fullmatch(VERSION, version) and base != version:
                return base, version
    raise BadWeights("it does not name a base and a version")


@dataclass(frozen=True)
class Patch:
    base: str
    version: str
    data: bytes = field(repr=False)

    @classmethod
    def read(cls, data: bytes) -> Self:
        return cls(*ends_of(io.BytesIO(data)), data)

    @classmethod
    def between(cls, old: Snapshot, new: Snapshot, base: str, version: str) -> Self:
        blocks = {}
        for number, start in enumerate(range(0, len(new.bits), _BLOCK)):
            before, after = old.bits[start : start + _BLOCK], new.bits[start : start + _BLOCK]
            if len(places := np.flatnonzero(before != after)):
                changes = np.empty(len(places), _CHANGE)
                changes["distance"] = np.diff(places, prepend=0)
                changes["difference"] = after[places] - before[places]
                blocks[str(number)] = _packed(changes)
        data = safetensors.numpy.save(blocks, {"base": base, "version": version})
        return cls(base, version, data)

    def apply(self, snapshot: Snapshot, backwards: bool = False) -> None:
        """Changes the snapshot in place. After BadWeights, it may be changed in part."""
        try:
            for number, packed in safetensors.numpy.load(self.data).items():
                block = snapshot.bits[int(number) * _BLOCK :][:_BLOCK]
                changes = _unpacked(packed.tobytes(), len(block))
                places = changes["distance"].cumsum(dtype=np.int64)
                block[places] += -changes["difference"] if backwards else changes["difference"]
        except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError):
            raise BadWeights("it is damaged, or is for another model") from None


def _packed(changes: NDArray[np.void]) -> NDArray[np.uint8]:
    import pyarrow as pa  # here, since most workers never see a patch and start sooner without it

    # All first bytes come first, and so on. Most of the high ones are alike, and compress away.
    planes = changes.view(np.uint8).reshape(len(changes), -1).T.tobytes()
    packed = len(changes).to_bytes(4, "little") + pa.compress(planes, "zstd", asbytes=True)
    return np.frombuffer(packed, np.uint8)


def _unpacked(packed: bytes, most: int) -> NDArray[np.void]:
    import pyarrow as pa

    count = int.from_bytes(packed[:4], "little")
    if not 0 < count <= most:
        raise ValueError("it has more changes than weights")
    planes = np.frombuffer(pa.decompress(packed[4:], count * _CHANGE.itemsize, "zstd"), np.uint8)
    return np.frombuffer(planes.reshape(-1, count).T.tobytes(), _CHANGE)
