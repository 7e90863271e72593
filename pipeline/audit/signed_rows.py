"""Collects what a group's stages signed for one trace, from the frames that the relay kept."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tracemill.pipeline.proofs.frames import NO_FRAME, BadFrame, SignedFrame
from tracemill.pipeline.trace.group_names import Member
from tracemill.pipeline.trace.worker_names import fingerprint, key_of

# The coordinator reads this much at a time, so that it never stops for long.
_BYTES_AT_ONCE = 64 * 2**20


def _parsed(data: bytes) -> SignedFrame | None:
    """A relay that was killed may have left half a frame."""
    with suppress(BadFrame):
        return SignedFrame.parse(data)
    return None


class SignedRows:
    """A step counts once every link of it is signed by both ends. Reading stops at any gap."""

    def __init__(
        self,
        frames: Iterator[bytes],
        members: Sequence[Member],
        lease: str,
        wanted: int,
        most_bytes: int,
    ) -> None:
        self._frames, self._lease, self._wanted = frames, lease, wanted
        self._most_bytes = most_bytes
        self._keys = [key_of(member.contributor) for member in members]
        self._steps: dict[tuple[str, int], list[SignedFrame]] = {}
        self.links = [bytearray() for _ in members]
        """Each stage's input: token ids for the first, and rows for the others."""
        self.count = 0
        """The positions that they cover, from the first."""

    def read_more(self) -> bool:
        """Returns whether it has finished."""
        size = 0
        for data in self._frames:
            try:
                if signed := _parsed(data):
                    self._take(signed)
            except BadFrame:
                break
            if self.count >= self._wanted or sum(map(len, self.links)) >= self._most_bytes:
                break
            if (size := size + len(data)) >= _BYTES_AT_ONCE:
                return False
        self._frames = iter(())
        return True

    def _take(self, signed: SignedFrame) -> None:
        frame = signed.frame
        step = frame.group, frame.number
        if step not in self._steps and all(span.sequence != self._lease for span in frame.spans):
            return
        chain = self._steps.setdefault(step, [])
        # The leader begins each step, and ends it with its receipt.
        sender, answers = self._keys[len(chain) - 1], chain[-1].digest if chain else NO_FRAME
        signed.verify()
        if fingerprint(signed.key.hex()) != sender or frame.answers != answers:
            raise BadFrame("does not follow the one before")
        if len(chain) < len(self._keys):
            chain.append(signed)
        else:
            self._add(self._steps.pop(step))

    def _add(self, chain: Sequence[SignedFrame]) -> None:
        first, before = chain[0].frame, 0
        for span in first.spans:
            if span.sequence == self._lease:
                break
            before += span.length
        if span.start != self.count or any(each.frame.spans != first.spans for each in chain):
            raise BadFrame("leaves a gap")
        length = min(span.length, self._wanted - self.count)
        for link, signed in zip(self.links, chain, strict=True):
            size = len(signed.frame.rows) // first.row_count
            link += signed.frame.rows[before * size : (before + length) * size]
        self.count += length
