"""The relay's rules for one group: which frame may come next, and whose fault it is if not."""

import hashlib
from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from tracemill.pipeline.contributors.relay.messages import Computed, Ending, Opening
from tracemill.pipeline.proofs.frames import (
    NO_FRAME,
    TOKEN_BYTES,
    BadFrame,
    Frame,
    FrameKind,
    SignedFrame,
)
from tracemill.pipeline.proofs.requests import Span

RELAY_PATH = "/v1/relay"
COMPLAINT = 4001
"""The code with which a stage closes its link if it cannot compute on what it was sent."""

MOST_PATIENCE = 6
"""Times `stage_seconds`, for a stage that is loading or has yet to make its first step."""
_TIMES_ITS_SLOWEST = 4
# A stage is also given the time that a step's rows take at 1 Mbit/s.
_LEAST_BYTES_A_SECOND = 125_000
# A leader times its links with these.
_MOST_EMPTY_STEPS = 8


class Passed(NamedTuple):
    frame: Frame
    receiver: int | None
    computed: list[Computed]
    """The gateway must hear of these before the frame goes on, since their traces follow."""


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
        self._steps = self._empty_steps = 0
        self._unanswered: list[deque[_Delivered]] = [deque() for _ in self._keys]
        self._unbegun: set[str] = set()
        self._open: dict[str, int] = {}
        """The positions so far of each sequence."""
        self._tokens: dict[str, hashlib._Hash] = {}
        self._owed_since = [now] * len(self._keys)
        self._slowest: list[float | None] = [None] * len(self._keys)
        self._heard_until = [now + MOST_PATIENCE * patience] * len(self._keys)

    def hear(self, place: int, now: float) -> None:
        self._heard_until[place] = now + self._patience * (1 if self._steps else MOST_PATIENCE)

    def allow(self, leases: Iterable[str], now: float) -> None:
        """Takes new leases, which the leader must begin."""
        if not self._owes(self._leader):
            self._owed_since[self._leader] = now
        self._unbegun.update(leases)

    def accept(self, place: int, data: bytes, now: float) -> Passed:
        """Checks a stage's frame, and says where it goes. Raises BadFrame."""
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
        ended = frame.ended if receiver == self._leader else ()
        computed = [Computed(self._group, name, self._tokens.pop(name).digest()) for name in ended]
        return Passed(frame, receiver, computed)

    def review(self, now: float) -> Ending | None:
        """Says why the group must end, if a stage is silent or holds the others up."""
        for place, heard_until in enumerate(self._heard_until):
            if now > heard_until:
                return Ending(self._group, f"stage {place + 1} is silent", absent=place)
            if self._owes(place) and now > self._owed_since[place] + self._seconds_for(place):
                return Ending(self._group, f"stage {place + 1} hangs", absent=place)
        return None

    def _owes(self, place: int) -> bool:
        if any(self._unanswered):
            return bool(self._unanswered[place])
        return place == self._leader and bool(self._open or self._unbegun)

    def _seconds_for(self, place: int) -> float:
        """Returns how long a stage may take over its next frame."""
        most, slowest = MOST_PATIENCE * self._patience, self._slowest[place]
        if slowest is None or not self._open:
            computing = most
        else:
            computing = min(most, max(self._patience, _TIMES_ITS_SLOWEST * slowest))
        given = self._unanswered[place]
        rows = sum(span.length for span in given[0].spans) if given else 0
        return computing + rows * self._limits.row_bytes / _LEAST_BYTES_A_SECOND

    def _begin(self, frame: Frame) -> None:
        if frame.number != self._steps or frame.answers != NO_FRAME:
            raise BadFrame("is out of order")
        if sum(map(len, self._unanswered)) >= self._limits.in_flight:
            raise BadFrame("is past the limit of steps in flight")
        # Leases come once every stage has loaded its layers, and none answers before that.
        if not (self._steps or self._unbegun):
            raise BadFrame("comes before the group has a lease")
        self._empty_steps += not (frame.spans or frame.ended)
        if self._empty_steps > _MOST_EMPTY_STEPS:
            raise BadFrame("is past the limit of empty steps")
        for name in frame.ended:
            self._end_sequence(name)
        if len({span.sequence for span in frame.spans}) < len(frame.spans):
            raise BadFrame("repeats a sequence")
        rows = memoryview(frame.rows)
        for span in frame.spans:
            size = span.length * TOKEN_BYTES
            self._extend_sequence(span, rows[:size])
            rows = rows[size:]
        if len(self._open) > self._limits.sequences:
            raise BadFrame("is past the limit of sequences")
        self._steps += 1

    def _extend_sequence(self, span: Span, tokens: memoryview) -> None:
        """Each position is computed once, so that a replay meets what the stage's cache held."""
        name = span.sequence
        if name in self._unbegun:
            self._unbegun.remove(name)
            self._open[name] = 0
            self._tokens[name] = hashlib.sha256()
        if name not in self._open:
            raise BadFrame("has a sequence that has ended or is not leased")
        if span.start != self._open[name]:
            raise BadFrame("has a span that is out of order")
        self._open[name] = span.end
        self._tokens[name].update(tokens)

    def _end_sequence(self, name: str) -> None:
        """All its steps must have their receipts, or they would be no evidence."""
        if self._open.pop(name, None) is None:
            raise BadFrame("ends a sequence that is not open")
        under_way = (span for steps in self._unanswered for step in steps for span in step.spans)
        if any(span.sequence == name for span in under_way):
            raise BadFrame("ends a sequence that is still on its way")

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
