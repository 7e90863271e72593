"""The traces that wait for a verdict."""

from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

from tracemill.pipeline.grade.judge.role import Judging
from tracemill.pipeline.grade.judge.rows import GradedRow
from tracemill.pipeline.grade.stored import DIED, storable
from tracemill.pipeline.store.graded_with import RULES, Origins
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.trace.outcomes import Graded, Outcome
from tracemill.pipeline.trace.trace import REJECTED, TraceEntry, TraceState
from tracemill.pipeline.workers.protocol import REJECTED_UNGRADED, VerifyJob, VerifyResult
from tracemill.verifiers.settings import VerifierSettings
from tracemill.verifiers.verdict import Verdict

_DEATHS_TO_GIVE_UP = 3
_BATCH_BYTES = 16 * 2**20


class GradingQueue:
    """Stores each verdict, and returns its outcomes."""

    def __init__(self, ledger: Ledger, judging: Judging | None) -> None:
        self._ledger = ledger
        self._judging = judging
        self._waiting, self._retries = deque[int](), deque[int]()
        self._deaths: Counter[int] = Counter()
        self._origins = Origins(VerifierSettings.model_validate(ledger.notes.get(RULES, {})))
        self._graded_with: dict[int, str] = {}
        self._regraded: dict[int, dict[str, Any]] = {}
        self.unfinished = 0

    @property
    def waiting(self) -> int:
        return len(self._waiting) + len(self._retries)

    def add(self, trace: TraceEntry) -> None:
        self._waiting.append(trace.number)
        self.unfinished += 1

    def add_graded(
        self, trace: TraceEntry, verdict: Verdict, columns: Mapping[str, Any]
    ) -> list[Outcome]:
        """Stores the verdict with which an episode has ended."""
        origin = self._origins.of(self._ledger.tasks.get(trace.slot.task))
        columns = storable({**vars(verdict), **columns, "graded_with": str(origin)})
        return [
            Graded(self._ledger.update(trace.number, columns, TraceState.READY), verdict.status)
        ]

    def take(self, limit: int) -> list[VerifyJob]:
        """A retry goes alone, so that a trace that kills its verifier takes no other with it."""
        if self._retries:
            return [self._job(self._retries.popleft())[0]]
        jobs, size = list[VerifyJob](), 0
        # A task's tests can be megabytes.
        while self._waiting and len(jobs) < limit and size < _BATCH_BYTES:
            job, more = self._job(self._waiting.popleft())
            jobs.append(job)
            size += more
        return jobs

    def lost(self, numbers: Iterable[int]) -> None:
        """Queues again the traces of a verifier that has died."""
        for number in numbers:
            self._deaths[number] += 1
            self._retries.append(number)

    def receive(self, result: VerifyResult) -> list[Outcome]:
        """Stores a verdict, unless the trace goes on to the judge."""
        if result.judge_request and self._judging:
            self._judging.add(result)
            return []
        return self._store(result)

    def judge_again(self, rows: Mapping[str, GradedRow]) -> None:
        """Sends stored traces to the judge, by `trace_id`. Their parts are amended later."""
        for trace_id, row in rows.items():
            if (trace := self._ledger.named(trace_id)) and self._judging:
                self.unfinished += 1
                self._regraded[trace.number] = row.line
                verdict = Verdict(*(row.line[each.name] for each in fields(Verdict)))
                version = row.line["verifier_version"]
                result = VerifyResult(trace.number, None, verdict, version, 0, row.judge_request)
                self._judging.add(result)

    def receive_judged(self) -> list[Outcome]:
        """Stores the verdicts that the judge has reached since the last call."""
        outcomes: list[Outcome] = []
        for result in self._judging.take_judged() if self._judging else ():
            outcomes += (
                self._amend(result) if result.trace in self._regraded else self._store(result)
            )
        return outcomes

    def _store(self, result: VerifyResult) -> list[Outcome]:
        columns = storable(vars(result.verdict)) | {
            **({} if result.response is None else {"response": result.response}),
            "verifier_version": result.verifier_version,
            "verify_seconds": result.seconds,
            "graded_with": self._graded_with.get(result.trace),
        }
        trace = self._ledger.update(result.trace, columns, TraceState.READY)
        self._finish(result.trace)
        return [Graded(trace, result.verdict.status)]

    def _amend(self, result: VerifyResult) -> list[Outcome]:
        self.unfinished -= 1
        columns = self._regraded.pop(result.trace) | vars(result.verdict)
        columns["verifier_version"] = result.verifier_version
        if self._ledger.find(result.trace) is None:
            return []
        return [Graded(self._ledger.update(result.trace, storable(columns)), result.verdict.status)]

    def _finish(self, number: int) -> None:
        self._deaths.pop(number, None)
        self._graded_with.pop(number, None)
        self.unfinished -= 1

    def _job(self, number: int) -> tuple[VerifyJob, int]:
        """Returns a trace's job, and the size of its task."""
        trace = self._ledger.load(number)
        slot, verdict = trace.slot, None
        if trace.audit in REJECTED:
            verdict = REJECTED_UNGRADED
        elif self._deaths[number] >= _DEATHS_TO_GIVE_UP:
            verdict = DIED
        stored = self._ledger.tasks.get(slot.task)
        self._graded_with[number] = str(self._origins.of(stored))
        job = VerifyJob(
            trace=number,
            model=slot.model,
            task=stored.task,
            output=trace.last_turn(),
            finish_reason=trace.finish_reason,
            reasoning_open=trace.reasoning_open,
            verdict=verdict,
        )
        return job, stored.size
