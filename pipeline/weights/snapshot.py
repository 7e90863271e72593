"""One version of a model's weights, as a safetensors file that can be patched in place.

All tensors are bf16 and sorted by name, so equal weights give equal files. A version is named by
`sha256:` and the hash of that file. Stored runs depend on this layout never changing.
"""

import hashlib
import json
import math
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, TYPE_CHECKING, Any, Self

import numpy as np

from tracemill.tasks.errors import InputError

if TYPE_CHECKING:
    import torch

VERSION = r"^sha256:[0-9a-f]{64}$"
CHUNK_BYTES = 8 * 2**20
_MOST_HEADER_BYTES = 64 * 2**20

Shapes = Mapping[str, Sequence[int]]


class BadWeights(InputError):
    """A snapshot or a patch is damaged, too large, or does not fit."""


def read_header(file: IO[bytes]) -> dict[str, Any]:
    """Reads the JSON at the start of a safetensors file."""
    size = int.from_bytes(file.read(8), "little")
    try:
        header = json.loads(file.read(size)) if size <= _MOST_HEADER_BYTES else None
    except (ValueError, RecursionError):
        header = None
    if not isinstance(header, dict):
        raise BadWeights("it is not a safetensors file")
    return header


def _header_for(shapes: Shapes) -> bytes:
    entries, start = {}, 0
    for name in sorted(shapes):
        end = start + 2 * math.prod(shapes[name])
        entries[name] = {"dtype": "BF16", "shape": list(shapes[name]), "data_offsets": [start, end]}
        start = end
    text = json.dumps(entries, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def _shapes_in(header: Mapping[str, Any]) -> Shapes:
    shapes = {}
    for name, entry in header.items():
        match entry:
            case {"shape": list(shape)} if all(type(n) is int and n > 0 for n in shape):
                shapes[name] = shape
    return shapes


class Snapshot:
    """A private copy of the weights. Its file has no name, so even a kill leaves nothing behind."""

    def __init__(self, chunks: Iterable[bytes | memoryview]) -> None:
        self._file = file = tempfile.TemporaryFile(prefix="tracemill-")  # noqa: SIM115
        try:
            for chunk in chunks:
                file.write(chunk)
            self.size = file.tell()
            file.seek(0)
            self.shapes = _shapes_in(read_header(file))
            self._header = _header_for(self.shapes)
            count = sum(map(math.prod, self.shapes.values()))
            file.seek(0)
            is_whole = count and self.size == len(self._header) + 2 * count
            if not is_whole or file.read(len(self._header)) != self._header:
                raise BadWeights("it is cut short, or its tensors are not bf16 and sorted by name")
        except BaseException:
            file.close()
            raise
        self.bits = np.memmap(file, "<u2", "r+", len(self._header), count)
        """All weights in one array, each as its bit pattern."""

    @classmethod
    def of(cls, tensors: Mapping[str, "torch.Tensor"]) -> Self:
        """Rounds the tensors to bf16, one at a time."""
        import torch

        def chunks() -> Iterator[bytes | memoryview]:
            yield _header_for({name: tensor.shape for name, tensor in tensors.items()})
            for name in sorted(tensors):
                rounded = tensors[name].detach().to(torch.bfloat16).cpu().contiguous()
                yield rounded.view(-1).view(torch.uint8).numpy().data

        return cls(chunks())

    def close(self) -> None:
        self._file.close()

    @property
    def path(self) -> str:
        """Where another process of this Linux machine can open it."""
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}"

    def chunks(self) -> Iterator[bytes | memoryview]:
        yield self._header
        data = self.bits.view(np.uint8).data
        for start in range(0, len(data), CHUNK_BYTES):
            yield data[start : start + CHUNK_BYTES]

    def version(self) -> str:
        digest = hashlib.sha256()
        for chunk in self.chunks():
            digest.update(chunk)
        return f"sha256:{digest.hexdigest()}"

    def tensors(self) -> dict[str, "torch.Tensor"]:
        """Returns views of the file, which change when it is patched."""
        import torch

        flat = torch.from_numpy(self.bits.view(np.int16)).view(torch.bfloat16)
        parts = torch.split(flat, [math.prod(shape) for shape in self.shapes.values()])
        named = zip(self.shapes.items(), parts, strict=True)
        return {name: part.view(tuple(shape)) for (name, shape), part in named}
