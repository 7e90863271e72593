"""How far each of a model's workers is trusted, and when one is accused.

Among millions of honest traces a few will fail. So one marginal failure accuses nobody.
"""

import hmac
import math
import statistics
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from tracemill.pipeline.audit.cusum import Baseline, SteadyDrift, Upsets, usual_drift
from tracemill.pipeline.proofs.check import Finding
from tracemill.pipeline.proofs.measure import NO_DRAWS
from tracemill.pipeline.proofs.thresholds import Thresholds
from tracemill.pipeline.trace.worker_names import is_contributor

Charge = Literal["a gross failure", "repeated failures", "steady drift", "unlikely tokens"]

_PASSES_FOR_GOOD_STANDING = 10
_STRIKES_TO_ACCUSE, FORGIVEN_BY_A_PASS = 4, 0.1
_TASKS_REMEMBERED, _DRIFTS_FOR_A_TASK = 64, 2
_PEER_AUDITS, _WITNESSES, _TASKS_TO_HALT = 256, 3, 12
_PEER_FAILURES, UNWITNESSED = 0.05, 2
_UPSETS_TO_WATCH, _UPSETS_AFTER_ACQUITTAL = 0.25, 0.75
_DRIFT_TO_WATCH = 0.25
_CONTRIBUTOR_FORGIVEN, _AUDITS_FOR_A_FALSE_ALARM, _PROBATION_GROWTH = 0.01, 2000, 8


@dataclass(frozen=True)
class Evidence:
    """One trace's first audit. Traces are numbered in the order they came."""

    trace: int
    task: str
    tokens: int
    author: str
    auditor: str | None
    finding: Finding


@dataclass
class Standing:
    audits: bool
    contributor: bool = False
    audited: int = 0
    failures: int = 0
    streak: int = 0
    strikes: float = 0
    steady: SteadyDrift = field(default_factory=SteadyDrift)
    upsets: Upsets = field(default_factory=Upsets)
    doubted_since: int | None = None
    """The first of the traces that stand against the worker."""
    # The samples of one odd task come together, and must not count as separate evidence.
    struck_on: deque[str] = field(default_factory=lambda: deque(maxlen=_TASKS_REMEMBERED))
    drifted_on: deque[str] = field(default_factory=lambda: deque(maxlen=_TASKS_REMEMBERED))
    upset_since: int | None = None
    """The first trace since its tokens last left no doubt."""
    was_good: bool = False
    accused: bool = False
    removed: bool = False

    @property
    def good(self) -> bool:
        doubted = self.steady.excess or self.upsets.reached(_UPSETS_TO_WATCH) or self.accused
        return self.streak >= _PASSES_FOR_GOOD_STANDING and not doubted

    @property
    def fit_for_training(self) -> bool:
        """Whether a trainer may have a contributor's rollouts that passed their audits.

        Once its standing has been good, a little drift is allowed. Honest workers often show some.
        """
        doubted = self.steady.reached(_DRIFT_TO_WATCH) or self.upsets.reached(_UPSETS_TO_WATCH)
        return self.was_good and self.streak >= _PASSES_FOR_GOOD_STANDING and not doubted

    def chance(self, floor: float) -> float:
        """Returns the audit rate. A contributor's falls slowly, and more slowly after a failure."""
        if not self.good:
            return 1
        if not self.contributor:
            return floor
        unexplained = min(10, max(0, self.failures - self.audited // _AUDITS_FOR_A_FALSE_ALARM))
        probation = _PASSES_FOR_GOOD_STANDING * _PROBATION_GROWTH**unexplained
        return max(floor, min(1, float(probation / self.streak)))

    def count(self, passed: bool) -> None:
        self.audited += 1
        self.failures += not passed
        self.streak = self.streak + 1 if passed else 0

    def acquit(self) -> None:
        self.accused, self.strikes = False, 0
        self.steady, self.doubted_since = SteadyDrift(), None
        # A second audit sees one trace of the many that made the charge, and rounds its own way.
        self.upsets.cut_to(_UPSETS_AFTER_ACQUITTAL)

    def doubts(self, audits: Mapping[int, str | None]) -> set[int]:
        """Returns the traces to revoke with the worker, given each one's audit status."""
        # A trace with a fresh proof passes its own audit, so a pass then clears none.
        upset = self.upsets.reached()
        if self.contributor or (upset and not self.audits):
            return set(audits)
        since = min(self.doubted_since or math.inf, (upset and self.upset_since) or math.inf)
        clean = sorted(n for n, audit in audits.items() if audit == "passed" and n < since)
        # Own workers fail by accident, so keep their earlier traces.
        sound = clean[: 1 - _PASSES_FOR_GOOD_STANDING] if self.audits else []
        first = {
            None: 0,
            "vouched": sound[-1] if sound else 0,
            "passed": since if self.steady.excess or upset else math.inf,
        }
        return {trace for trace, audit in audits.items() if trace >= first.get(audit, math.inf)}


class Trust:
    def __init__(self) -> None:
        self._standings: dict[str, Standing] = {}
        self._peers: deque[Evidence] = deque(maxlen=_PEER_AUDITS)
        self._peer_draws = NO_DRAWS

    def __getitem__(self, worker: str) -> Standing:
        return self._standings[worker]

    def __contains__(self, worker: str) -> bool:
        return worker in self._standings

    def join(self, worker: str, audits: bool) -> None:
        self._standings.setdefault(worker, Standing(audits, is_contributor(worker))).audits = audits

    def recall(self, worker: str, audits: Sequence[str]) -> None:
        """Restores a key's record after a restart. A ban's revocations count as one failure."""
        standing = self._standings[worker] = Standing(False, is_contributor(worker))
        for earlier, audit in zip(["", *audits], audits, strict=False):
            if (earlier, audit) != ("revoked", "revoked"):
                standing.count(audit == "passed")

    def weigh(self, evidence: Evidence, thresholds: Thresholds) -> Charge | None:
        """Records an audit, and returns any new charge, which stands until `acquit` or removal."""
        author, finding = evidence.author, evidence.finding
        standing = self[author]
        standing.count(finding.passed)
        self._note_outcome(standing, evidence)
        drifts = self._note_drift(standing, evidence, thresholds)
        upsets = self._note_draws(standing, evidence, thresholds)
        if standing.strikes or standing.steady.excess or standing.accused or finding.gross:
            standing.doubted_since = min(evidence.trace, standing.doubted_since or evidence.trace)
        else:
            standing.doubted_since = None
        if standing.audits and finding.drift and not finding.gross:
            self._peers.append(evidence)
            self._peer_draws += finding.draws.whole
        charge = None if standing.accused else self._charge(author, finding, drifts, upsets)
        standing.accused |= charge is not None
        standing.was_good |= standing.good
        return charge

    def _note_outcome(self, standing: Standing, evidence: Evidence) -> None:
        if evidence.finding.passed:
            forgiven = _CONTRIBUTOR_FORGIVEN if standing.contributor else FORGIVEN_BY_A_PASS
            standing.strikes = max(0, standing.strikes - forgiven)
        elif not evidence.finding.drift:
            standing.strikes += 1
        elif evidence.task not in standing.struck_on and not self._peers_fail_too(evidence.author):
            standing.struck_on.append(evidence.task)
            standing.strikes += 1

    def _note_drift(self, standing: Standing, evidence: Evidence, thresholds: Thresholds) -> bool:
        # A worker's wrong weights would agree with themselves.
        if not evidence.finding.drift or evidence.auditor == evidence.author:
            return False
        usual = self._usual_drift(evidence.author, thresholds)
        above = evidence.finding.drift.trace_mantissa - usual
        if above <= 0:
            standing.steady.add(above, evidence.tokens, thresholds)
        elif standing.drifted_on.count(evidence.task) < _DRIFTS_FOR_A_TASK:
            standing.drifted_on.append(evidence.task)
            standing.steady.add(above, evidence.tokens, thresholds)
        return above > 0

    def _note_draws(self, standing: Standing, evidence: Evidence, thresholds: Thresholds) -> bool:
        if not evidence.finding.drift or evidence.auditor == evidence.author:
            return False
        if not (standing.upsets.excess or evidence.finding.drift.token_gap):
            return False
        baseline = self._baseline(evidence.author, thresholds)
        raised = standing.upsets.add(evidence.finding.draws, evidence.task, baseline)
        since = min(evidence.trace, standing.upset_since or evidence.trace)
        standing.upset_since = since if standing.upsets.excess else None
        return raised

    def confirms(self, charge: Charge, author: str, second: Finding, limits: Thresholds) -> bool:
        if charge == "unlikely tokens" and second.drift:
            return max(self._baseline(author, limits).log_odds(second.draws)) > 0
        if charge == "steady drift" and second.drift:
            return second.drift.trace_mantissa > self._usual_drift(author, limits)
        return second.gross if charge == "a gross failure" else not second.passed

    @property
    def miscalibrated(self) -> bool:
        """Whether most of the trusted workers' recent traces fail, and only marginally."""
        failed = [audit.task for audit in self._peers if not audit.finding.passed]
        return len(set(failed)) >= _TASKS_TO_HALT and 2 * len(failed) > len(self._peers)

    def _charge(self, author: str, finding: Finding, drifts: bool, upsets: bool) -> Charge | None:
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
        if upsets and standing.upsets.reached(_patience(standing, witnessed)):
            return "unlikely tokens"
        return None

    def _baseline(self, author: str, thresholds: Thresholds) -> Baseline:
        others = (audit for audit in self._peers if author not in (audit.author, audit.auditor))
        return Baseline.of(thresholds, [audit.finding.draws for audit in others], self._peer_draws)

    def _usual_drift(self, author: str, thresholds: Thresholds) -> float:
        """Returns the allowed drift, raised if trusted workers drift more on the current tasks."""
        level = statistics.median(self._peer_drifts(author) or [0])
        return usual_drift(thresholds) * max(1, level / thresholds.mantissa_mean)

    def _peers_fail_too(self, author: str) -> bool:
        """Whether the trusted workers fail too, which means that the thresholds are too tight."""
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
    """Scales the evidence for a charge. Without peers it doubles, or for an auditor is infinite."""
    return 1 if witnessed else math.inf if standing.audits else UNWITNESSED


def picked_for_audit(secret: bytes, trace_id: str, rate: float) -> bool:
    """Picks traces by a keyed hash, which no worker can predict without the secret."""
    draw = int.from_bytes(hmac.digest(secret, trace_id.encode(), "sha256")[:6])
    return draw < rate * 2**48
