"""How far each of a model's workers is trusted, and when one is accused.

Among millions of honest traces a few will fail. So one marginal failure accuses nobody.
"""

import hmac
import math
import statistics
from collections import deque
from dataclasses import dataclass, field
from typing import Literal

from tracemill.pipeline.proofs.audit import Finding
from tracemill.pipeline.proofs.steady import SteadyDrift, usual_drift
from tracemill.pipeline.proofs.thresholds import Thresholds

Charge = Literal["a gross failure", "repeated failures", "steady drift"]

_PASSES_FOR_GOOD_STANDING = 10
_STRIKES_TO_ACCUSE, _FORGIVEN_BY_A_PASS = 4, 0.1
_PEER_AUDITS, _WITNESSES, _FAILURES_TO_HALT = 256, 3, 32
_PEER_FAILURES = 0.05


@dataclass
class Standing:
    audits: bool
    clean_passes: deque[int]
    """The last few traces that passed while nothing stood against the worker."""
    streak: int = 0
    strikes: float = 0
    steady: SteadyDrift = field(default_factory=SteadyDrift)
    drifting_since: int | None = None
    """The first of the traces that `steady` holds against the worker."""
    accused: bool = False
    removed: bool = False

    @property
    def good(self) -> bool:
        return self.streak >= _PASSES_FOR_GOOD_STANDING and not (self.steady.excess or self.accused)

    def acquit(self) -> None:
        self.accused, self.strikes = False, 0
        self.steady, self.drifting_since = SteadyDrift(), None

    def doubts(self, trace: int, audit: str | None) -> bool:
        """Whether a trace is revoked when its worker is removed."""
        if audit == "passed":
            return self.drifting_since is not None and trace >= self.drifting_since
        if audit == "vouched" and self.audits:
            # The owner's own card can break, but it does not plan. What it did before is sound.
            return trace > self.clean_passes[0]
        return audit != "unproven"


@dataclass(frozen=True)
class _PeerAudit:
    author: str
    auditor: str | None
    finding: Finding


class Trust:
    """Traces up to `last_trace` precede these workers, whose names others may have had."""

    def __init__(self, last_trace: int) -> None:
        self._last_trace = last_trace
        self._standings: dict[str, Standing] = {}
        self._peers: deque[_PeerAudit] = deque(maxlen=_PEER_AUDITS)

    def __getitem__(self, worker: str) -> Standing:
        return self._standings[worker]

    def join(self, worker: str, audits: bool) -> None:
        passes = deque([self._last_trace], maxlen=_PASSES_FOR_GOOD_STANDING + 1)
        self._standings.setdefault(worker, Standing(audits, passes))

    def weigh(
        self,
        trace: int,
        tokens: int,
        author: str,
        auditor: str | None,
        finding: Finding,
        thresholds: Thresholds,
    ) -> Charge | None:
        """Takes a first audit into account. A charge stands until `acquit` or a removal."""
        if trace <= self._last_trace:
            return None
        standing = self[author]
        standing.streak = standing.streak + 1 if finding.passed else 0
        if finding.passed:
            standing.strikes = max(0, standing.strikes - _FORGIVEN_BY_A_PASS)
        elif not finding.drift or not self._peers_fail_too(author):
            standing.strikes += 1
        drifts = False
        # A worker's wrong weights would agree with themselves.
        if finding.drift and auditor != author:
            above = finding.drift.trace_mantissa - self._usual_drift(author, thresholds)
            standing.steady.add(above, tokens, thresholds)
            since = min(trace, standing.drifting_since or trace)
            standing.drifting_since, drifts = since if standing.steady.excess else None, above > 0
        if finding.passed and not (standing.strikes or standing.steady.excess):
            standing.clean_passes.append(trace)
        if standing.audits and finding.drift and not finding.gross:
            self._peers.append(_PeerAudit(author, auditor, finding))
        charge = None if standing.accused else self._charge(author, finding, drifts)
        standing.accused |= charge is not None
        return charge

    def confirms(self, charge: Charge, author: str, second: Finding, limits: Thresholds) -> bool:
        if charge == "steady drift" and second.drift:
            return second.drift.trace_mantissa > self._usual_drift(author, limits)
        return second.gross if charge == "a gross failure" else not second.passed

    @property
    def miscalibrated(self) -> bool:
        """Most of the trusted workers' recent traces fail, and only marginally."""
        failed = sum(not audit.finding.passed for audit in self._peers)
        return failed >= _FAILURES_TO_HALT and 2 * failed > len(self._peers)

    def _charge(self, author: str, finding: Finding, drifts: bool) -> Charge | None:
        standing = self[author]
        if finding.gross:
            return "a gross failure"
        if not finding.passed:
            witnessed = not finding.drift or len(self._peer_failures(author)) >= _WITNESSES
            if standing.strikes >= _STRIKES_TO_ACCUSE * _patience(standing, witnessed):
                return "repeated failures"
        witnessed = len(self._peer_drifts(author)) >= _WITNESSES
        if drifts and standing.steady.reached(_patience(standing, witnessed)):
            return "steady drift"
        return None

    def _usual_drift(self, author: str, thresholds: Thresholds) -> float:
        """If the trusted workers drift more on the tasks at hand, this one may too."""
        level = statistics.median(self._peer_drifts(author) or [0])
        return usual_drift(thresholds) * max(1, level / thresholds.mantissa_mean)

    def _peers_fail_too(self, author: str) -> bool:
        """Then the thresholds are too tight for these tasks, which is no one's fault."""
        failures = self._peer_failures(author)
        return sum(failures) > max(1, _PEER_FAILURES * len(failures))

    def _peer_drifts(self, author: str) -> list[float]:
        return [
            audit.finding.drift.trace_mantissa
            for audit in self._peers
            if audit.finding.drift and author not in (audit.author, audit.auditor)
        ]

    def _peer_failures(self, author: str) -> list[bool]:
        return [not audit.finding.passed for audit in self._peers if audit.author != author]


def _patience(standing: Standing, witnessed: bool) -> float:
    """Until peers show what is normal, a charge takes twice as much, or for an auditor waits."""
    return 1 if witnessed else math.inf if standing.audits else 2


def picked_for_audit(secret: bytes, trace_id: str, rate: float) -> bool:
    """A draw that no worker can predict, since the secret is never published."""
    draw = int.from_bytes(hmac.digest(secret, trace_id.encode(), "sha256")[:6])
    return draw < rate * 2**48
