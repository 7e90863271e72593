"""Judges rows outside a run, many at a time and without changing their order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any, NamedTuple

from tracemill.pipeline.config import Config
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


@contextmanager
def row_judge(config: Config) -> Iterator[Callable[[Iterable[Graded]], Iterator[Graded]]]:
    """Gives a function that passes rows on, with the judge's verdict in those that are referred."""
    if (judge := config.verify.judge) is None:
        yield iter
        return
    with closing(_bench(judge, config)) as bench:
        yield partial(_judged, bench, Docket(judge), config)


def _judged(
    bench: Bench, docket: Docket, config: Config, rows: Iterable[Graded]
) -> Iterator[Graded]:
    window, unsettled = deque[tuple[int, Graded]](), set[int]()

    def settle(number: int, row: Graded, verdict: Verdict) -> None:
        row.line.update(vars(verdict))
        unsettled.remove(number)

    def ready() -> Iterator[Graded]:
        while window and window[0][0] not in unsettled:
            yield window.popleft()[1]

    for number, row in enumerate(rows):
        window.append((number, row))
        if row.referral:
            unsettled.add(number)
            docket.add(row.referral, partial(settle, number, row))
            if version := row.line.get("verifier_version"):
                row.line["verifier_version"] = judged_version(config, row.referral, version)
        bench.serve(docket)
        yield from ready()
        while len(docket) > bench.capacity or len(window) > _READ_AHEAD:
            bench.serve(docket, _WAIT_SECONDS)
            yield from ready()
    while window:
        bench.serve(docket, _WAIT_SECONDS)
        yield from ready()


def _bench(judge: JudgeSettings, config: Config) -> Bench:
    """A model is loaded only once a row needs it."""
    if endpoint := config.judge_endpoint:
        return endpoint_bench(endpoint, config.judge_name)
    from tracemill.pipeline.judging.local import BATCH, LocalEngine

    assert config.judge_model is not None
    return Bench(partial(LocalEngine, config, config.judge_model), 2 * BATCH)
