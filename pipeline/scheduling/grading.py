"""The traces that wait for a verdict. A fault of ours is retried before it is stored."""

from collections import Counter, deque
from collections.abc import Iterable

from tracemill.pipeline.judging.role import Judging
from tracemill.pipeline.scheduling.protocol import VerifyJob, VerifyResult
from tracemill.pipeline.store.ledger import REJECTED, Ledger
from tracemill.pipeline.store.slot import Slot
from tracemill.verifiers.verdict import Verdict

_TRIES = 3


class GradingQueue:
    def __init__(self, ledger: Ledger, judging: Judging | None = None) -> None:
        self._ledger, self._judging = ledger, judging
        self._waiting = deque(trace["id"] for trace in ledger.waiting("verify"))
        self._retries: deque[int] = deque()
        self._faults: Counter[int] = Counter()
        self.unfinished = len(self._waiting)

    @property
    def waiting(self) -> int:
        return len(self._waiting) + len(self._retries)

    def add(self, trace: int) -> None:
        self._waiting.append(trace)
        self.unfinished += 1

    def take(self, limit: int) -> list[VerifyJob]:
        """A retry goes alone, so that a trace that kills its verifier takes no other with it."""
        if self._retries:
            return [self._job(self._retries.popleft())]
        return [self._job(self._waiting.popleft()) for _ in range(min(limit, len(self._waiting)))]

    def submit(self, results: Iterable[VerifyResult]) -> None:
        with self._ledger.transaction():
            for result in results:
                if result.referral and self._judging:
                    self._judging.refer(result, self._store)
                elif result.verdict.status == "error" and self._faults[result.trace] < _TRIES - 1:
                    self.lost([result.trace])
                else:
                    self._store(result)

    def _store(self, result: VerifyResult) -> None:
        """Called in a transaction."""
        verdict = {name: _storable(value) for name, value in vars(result.verdict).items()}
        columns = {
            **({} if result.response is None else {"response": result.response}),
            "verifier_version": result.verifier_version,
            "verify_seconds": result.seconds,
        }
        self._ledger.advance(result.trace, "ready", verdict | columns)
        self._faults.pop(result.trace, None)
        self.unfinished -= 1

    def lost(self, traces: Iterable[int]) -> None:
        for trace in traces:
            self._faults[trace] += 1
            self._retries.append(trace)

    def _job(self, trace: int) -> VerifyJob:
        row = self._ledger.row(trace)
        slot, verdict = Slot.of_trace(row["trace_id"]), None
        if row["audit"] in REJECTED:
            verdict = Verdict(None, "unverified", "the trace was rejected")
        elif self._faults[trace] >= _TRIES:
            verdict = Verdict(None, "error", "its verifier died on every try")
        return VerifyJob(
            trace=trace,
            model=slot.model,
            task=self._ledger.tasks.get(slot.task).task,
            output=row["response"] if row["output_ids"] is None else row["output_ids"].tolist(),
            finish_reason=row["finish_reason"],
            reasoning_open=row["reasoning_open"],
            verdict=verdict,
        )


def _storable(value: object) -> object:
    """A reason may quote a program's output, and Parquet refuses half a surrogate pair."""
    return value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
