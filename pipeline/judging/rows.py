"""Judges rows outside a run, many at a time and without changing their order."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

from tracemill.pipeline.config import Config
from tracemill.pipeline.engines.chat import Overhead, Reply
from tracemill.pipeline.judging.bench import Bench, endpoint_bench
from tracemill.pipeline.judging.docket import Docket, judged_version
from tracemill.pipeline.judging.settings import JudgeSettings
from tracemill.verifiers.judge import Referral
from tracemill.verifiers.verdict import Verdict

_READ_AHEAD = 10_000
_WAIT_SECONDS = 0.5


class Graded(NamedTuple):
    """A row's verdict columns, and what is wrong with the row if it could not be read."""

    line: dict[str, Any]
    problem: str | None = None
    referral: Referral | None = None
    corrected: bool = False
    """Its task's gold answer has changed since the run took it in."""


class RowJudge:
    """Passes rows on, with the judge's verdict in those that are referred."""

    def __init__(self, config: Config, bench: Bench | None, money: float) -> None:
        self._config, self._bench, self._money = config, bench, money
        judge = config.verify.judge
        self._docket = Docket(judge, config.judge_endpoint) if judge else None
        self.cost = 0.0
        """Of the rows so far, by the endpoint's prices, with retries and probes."""
        self.retried_faults = Counter[str]()

    @property
    def failure(self) -> str | None:
        """Why the judge was last found to be down. The rows that it held then are `error`."""
        return self._bench.failure if self._bench else None

    def __call__(self, rows: Iterable[Graded]) -> Iterator[Graded]:
        bench, docket = self._bench, self._docket
        return iter(rows) if bench is None or docket is None else self._judged(bench, docket, rows)

    def _judged(self, bench: Bench, docket: Docket, rows: Iterable[Graded]) -> Iterator[Graded]:
        window, unsettled = deque[tuple[int, Graded]](), set[int]()

        def settle(number: int, row: Graded, verdict: Verdict) -> None:
            row.line.update(vars(verdict))
            unsettled.remove(number)

        def ready(wait: float) -> Iterator[Graded]:
            self._hand_out(bench, docket)
            self._pay(bench.take_in(docket, wait if docket.asked else 0))
            self._hand_out(bench, docket)
            while window and window[0][0] not in unsettled:
                yield window.popleft()[1]

        for number, row in enumerate(rows):
            window.append((number, row))
            if row.referral:
                unsettled.add(number)
                docket.add(row.referral, partial(settle, number, row))
                if old := row.line.get("verifier_version"):
                    row.line["verifier_version"] = judged_version(self._config, row.referral, old)
            yield from ready(0)
            while len(docket) > bench.capacity or len(window) > _READ_AHEAD:
                yield from ready(_WAIT_SECONDS)
        while window:
            yield from ready(_WAIT_SECONDS)

    def _hand_out(self, bench: Bench, docket: Docket) -> None:
        if docket.reserve.most and self.cost >= self._money:
            docket.dismiss("stop.cost is spent. Raise it")
        bench.hand_out(docket, self._money - self.cost)

    def _pay(self, bills: Iterable[Reply | Overhead]) -> None:
        for bill in bills:
            if prices := self._config.judge_endpoint:
                self.cost += prices.cost_of(bill.prompt_tokens, bill.tokens)
            if isinstance(bill, Overhead) and bill.retried:
                self.retried_faults[bill.retried] += 1


@contextmanager
def row_judge(config: Config, money: float = math.inf) -> Iterator[RowJudge]:
    """Once the judge has cost `money`, the rows that it has not seen are `error`."""
    if (judge := config.verify.judge) is None:
        yield RowJudge(config, None, money)
        return
    with closing(_bench(judge, config)) as bench:
        yield RowJudge(config, bench, money)


def _bench(judge: JudgeSettings, config: Config) -> Bench:
    """A model is loaded only once a row needs it."""
    if endpoint := config.judge_endpoint:
        return endpoint_bench(endpoint, config.judge_name)
    from tracemill.pipeline.judging.local import BATCH, LocalEngine

    assert config.judge_model is not None
    return Bench(partial(LocalEngine, config, config.judge_model), 2 * BATCH)
