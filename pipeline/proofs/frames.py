"""The frames that the stages of a group send each other, and how they are signed.

A frame is a header, its spans, the sequences that have ended, its rows and a signature. Numbers are
little-endian. The sender signs the hash of all those bytes. The receiver signs that hash too, as
`answers` in the frame that it sends on, so each stage's output is tied to its exact input.
"""

import hashlib
import struct
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import Self

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from tracemill.pipeline.proofs.requests import Span

PREFILL_ROWS = 256
"""The most rows of prompts in a frame. Each other span has one row."""
TOKEN_BYTES = 4
VALUE_BYTES = {"bfloat16": 2, "float32": 4}
"""The precisions in which rows travel. float16 is left out, since engines scale it differently."""
NO_FRAME = bytes(32)

# Kind, group, number, the digest that it answers, the sender's key, and the two tables' lengths.
_HEADER = struct.Struct("<B16sQ32s32sHH")
_SPAN, _ENDED = struct.Struct("<16sII"), struct.Struct("<16s")
_SIGNATURE_BYTES = 64
_CONTEXT = b"tracemill frame\n"


class BadFrame(ValueError):
    """Its text completes "a frame that ..."."""


class FrameKind(IntEnum):
    TOKENS = 1
    """From the leader to the first stage. A row is a token id."""
    HIDDEN = 2
    """From a stage to the next. A row is the residual stream."""
    RECEIPT = 3
    """The leader's signature of its input. It has no spans."""


@dataclass(frozen=True)
class Frame:
    """The group's and the sequences' ids are 32 hex digits. A sequence is named by its lease."""

    kind: FrameKind
    group: str
    number: int
    answers: bytes = NO_FRAME
    spans: tuple[Span, ...] = ()
    ended: tuple[str, ...] = ()
    rows: bytes | memoryview = b""

    @property
    def row_count(self) -> int:
        return sum(span.length for span in self.spans)

    def signed_by(self, key: Ed25519PrivateKey) -> bytes:
        identity = self.kind, bytes.fromhex(self.group), self.number, self.answers
        public = key.public_key().public_bytes_raw()
        parts = [
            _HEADER.pack(*identity, public, len(self.spans), len(self.ended)),
            *(_SPAN.pack(bytes.fromhex(name), start, length) for name, start, length in self.spans),
            *map(bytes.fromhex, self.ended),
            self.rows,
        ]
        digest = hashlib.sha256()
        for part in parts:
            digest.update(part)
        return b"".join([*parts, key.sign(_CONTEXT + digest.digest())])


@dataclass(frozen=True)
class SignedFrame:
    frame: Frame
    key: bytes
    data: memoryview

    @classmethod
    def parse(cls, data: bytes) -> Self:
        """Raises BadFrame. It checks neither the signature nor the size of the rows."""
        body = memoryview(data)[:-_SIGNATURE_BYTES]
        if len(body) < _HEADER.size:
            raise BadFrame("is cut short")
        kind, group, number, answers, key, spans, ended = _HEADER.unpack_from(body)
        ended_at = _HEADER.size + spans * _SPAN.size
        rows_at = ended_at + ended * _ENDED.size
        if len(body) < rows_at:
            raise BadFrame("is cut short")
        if kind not in list(FrameKind):
            raise BadFrame("is of an unknown kind")
        table = _SPAN.iter_unpack(body[_HEADER.size : ended_at])
        frame = Frame(
            FrameKind(kind),
            group.hex(),
            number,
            answers,
            tuple(Span(name.hex(), start, length) for name, start, length in table),
            tuple(name.hex() for (name,) in _ENDED.iter_unpack(body[ended_at:rows_at])),
            body[rows_at:],
        )
        return cls(frame, key, memoryview(data))

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.data[:-_SIGNATURE_BYTES]).digest()

    def verify(self) -> None:
        """Raises BadFrame unless the key that it names has signed exactly these bytes."""
        try:
            signature = bytes(self.data[-_SIGNATURE_BYTES:])
            Ed25519PublicKey.from_public_bytes(self.key).verify(signature, _CONTEXT + self.digest)
        except InvalidSignature:
            raise BadFrame("is not what was signed") from None


@dataclass(frozen=True)
class FrameLimits:
    """What the frames of one group may hold."""

    stages: int
    sequences: int
    """The most that are open at once."""
    context: int
    row_bytes: int

    @property
    def in_flight(self) -> int:
        """The most steps that are on their way round."""
        return 4 * self.stages

    @property
    def rows(self) -> int:
        return PREFILL_ROWS + self.sequences

    @property
    def frame_bytes(self) -> int:
        tables = self.sequences * (_SPAN.size + _ENDED.size)
        return _HEADER.size + tables + self.rows * self.row_bytes + _SIGNATURE_BYTES

    def check(self, frame: Frame) -> None:
        """Raises BadFrame unless the frame is within the limits, and has the rows that it lists."""
        if max(len(frame.spans), len(frame.ended)) > self.sequences or frame.row_count > self.rows:
            raise BadFrame("is past the limits")
        # A trace's last token is never an input.
        if not all(span.start < span.end < self.context for span in frame.spans):
            raise BadFrame("has a span that is empty or past the context")
        size = TOKEN_BYTES if frame.kind is FrameKind.TOKENS else self.row_bytes
        if len(frame.rows) != frame.row_count * size:
            raise BadFrame("does not have the rows that it lists")
