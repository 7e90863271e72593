"""How far a worker is trusted, from its audits so far."""

import hmac
from dataclasses import dataclass

_PASSES_FOR_GOOD_STANDING = 4
_FAILURES_TO_BENCH = 8


@dataclass
class Standing:
    passed: int = 0
    failed: int = 0
    streak: int = 0
    """Passes in a row, or failures in a row as a negative number."""
    benched: bool = False
    """It gets no more work. Thresholds that are merely tight fail too few traces to cause this."""

    def note(self, passed: bool) -> None:
        self.passed += passed
        self.failed += not passed
        self.streak = max(self.streak, 0) + 1 if passed else min(self.streak, 0) - 1
        self.benched |= self.streak <= -_FAILURES_TO_BENCH and self.failed > self.passed

    @property
    def good(self) -> bool:
        return self.streak >= _PASSES_FOR_GOOD_STANDING


def picked_for_audit(secret: bytes, trace_id: str, rate: float) -> bool:
    """A draw that no worker can predict, since the secret is never published."""
    draw = int.from_bytes(hmac.digest(secret, trace_id.encode(), "sha256")[:6])
    return draw < rate * 2**48
