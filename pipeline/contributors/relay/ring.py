"""The relay's rules for one group: which frame may come next, and whose fault it is if not."""

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from tracemill.pipeline.proofs.frames import (
    NO_FRAME,
    BadFrame,
    Frame,
    FrameKind,
    FrameLimits,
    SignedFrame,
)
from tracemill.pipeline.proofs.requests import Span

RELAY_PATH = "/v1/relay"
COMPLAINT = 4001
"""The code with which a stage closes its link if it cannot compute on what it was sent."""

MOST_PATIENCE = 6
"""Times `stage_seconds`, for a stage that is loading or has yet to make its first step."""
_TIMES_ITS_SLOWEST = 4
_MOST_SEQUENCES = 100_000


@dataclass(frozen=True)
class Opening:
    """Tells the relay of a new group. Its keys and tickets are in the order of the stages."""

    group: str
    keys: Sequence[str]
    tickets: Sequence[str]
    limits: FrameLimits
    folder: Path


class Ending(NamedTuple):
    group: str
    reason: str
    absent: int | None = None
    """The stage that left or hung."""
    suspects: Sequence[int] = ()
    """The stages that broke the rules, or of which one may have."""


class _Delivered(NamedTuple):
    digest: bytes
    number: int
    spans: tuple[Span, ...]
    ended: tuple[str, ...]


class Ring:
    """Steps go from the leader to the first stage, and through all stages back to the leader."""

    def __init__(self, opening: Opening, patience: float, now: float) -> None:
        self._group, self._limits, self._patience = opening.group, opening.limits, patience
        self._keys = list(map(bytes.fromhex, opening.keys))
        self._leader = len(self._keys) - 1
        self._steps = 0
        self._unanswered: list[deque[_Delivered]] = [deque() for _ in self._keys]
        self._open: dict[str, int] = {}
        """The positions so far of each sequence."""
        self._ended: set[str] = set()
        self._owed_since = [now] * len(self._keys)
        self._slowest: list[float | None] = [None] * len(self._keys)
        self._heard_until = [now + MOST_PATIENCE * patience] * len(self._keys)

    def hear(self, place: int, now: float) -> None:
        self._heard_until[place] = now + self._patience * (1 if self._steps else MOST_PATIENCE)

    def accept(self, place: int, data: bytes, now: float) -> tuple[Frame, int | None]:
        """Returns the frame and the stage that it goes to, if any. Raises BadFrame."""
        signed = SignedFrame.parse(data)
        frame = signed.frame
        self._limits.check(frame)
        if signed.key != self._keys[place] or frame.group != self._group:
            raise BadFrame("is another's")
        signed.verify()
        owed = self._owes(place)
        if frame.kind is FrameKind.TOKENS and place == self._leader:
            self._begin(frame)
            receiver: int | None = 0
        else:
            self._answer(place, frame)
            receiver = None if place == self._leader else place + 1
        if frame.spans and owed:
            taken = now - self._owed_since[place]
            self._slowest[place] = max(self._slowest[place] or 0, taken)
        self._owed_since[place] = now
        if receiver is not None:
            if not self._unanswered[receiver]:
                self._owed_since[receiver] = now
            delivered = _Delivered(signed.digest, frame.number, frame.spans, frame.ended)
            self._unanswered[receiver].append(delivered)
        return frame, receiver

    def review(self, now: float) -> Ending | None:
        """Says why the group must end, if a stage is silent or holds the others up."""
        for place, slowest in enumerate(self._slowest):
            if now > self._heard_until[place]:
                return Ending(self._group, f"stage {place + 1} is silent", absent=place)
            most = MOST_PATIENCE * self._patience
            usual = most if slowest is None else max(self._patience, _TIMES_ITS_SLOWEST * slowest)
            if self._owes(place) and now > self._owed_since[place] + min(most, usual):
                return Ending(self._group, f"stage {place + 1} hangs", absent=place)
        if len(self._ended) > _MOST_SEQUENCES:
            return Ending(self._group, "it is due to be renewed")
        return None

    def _owes(self, place: int) -> bool:
        if any(self._unanswered):
            return bool(self._unanswered[place])
        return place == self._leader and bool(self._open)

    def _begin(self, frame: Frame) -> None:
        if frame.number != self._steps or frame.answers != NO_FRAME:
            raise BadFrame("is out of order")
        if sum(map(len, self._unanswered)) >= self._limits.in_flight:
            raise BadFrame("is past the limit of steps in flight")
        for name in frame.ended:
            if self._open.pop(name, None) is None:
                raise BadFrame("ends a sequence that is not open")
            self._ended.add(name)
        # Each position is computed once, so that a replay meets what the stage's cache held.
        if len({span.sequence for span in frame.spans} - self._ended) < len(frame.spans):
            raise BadFrame("repeats a sequence")
        for span in frame.spans:
            if span.start != self._open.get(span.sequence, 0):
                raise BadFrame("has a span that is out of order")
            self._open[span.sequence] = span.end
        if len(self._open) > self._limits.sequences:
            raise BadFrame("is past the limit of sequences")
        self._steps += 1

    def _answer(self, place: int, frame: Frame) -> None:
        is_leader = place == self._leader
        if frame.kind is not (FrameKind.RECEIPT if is_leader else FrameKind.HIDDEN):
            raise BadFrame("is of the wrong kind")
        if not self._unanswered[place] or frame.number != self._unanswered[place][0].number:
            raise BadFrame("is out of order")
        given = self._unanswered[place].popleft()
        if frame.answers != given.digest:
            raise BadFrame("claims another input than the one that was delivered")
        if (frame.spans, frame.ended) != (((), ()) if is_leader else (given.spans, given.ended)):
            raise BadFrame("has other spans than its input")
