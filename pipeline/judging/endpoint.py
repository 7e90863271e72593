"""Serves a run's referrals from the judge's endpoint, if it has one."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from tracemill.pipeline.config import Config
from tracemill.pipeline.engines.chat import Chat, Overhead, Refusal, Reply
from tracemill.pipeline.engines.endpoint_retries import PROBE
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.judging.bench import endpoint_bench
from tracemill.pipeline.scheduling.coordinator import Coordinator

_log = logging.getLogger(__name__)
_REFUSED = "refused by the judge"


@contextmanager
def judging_endpoint(config: Config, coordinator: Coordinator) -> Iterator[Callable[[], None]]:
    """Gives what the run's loop must call. Raises RunFailed if the judge is down.

    That is before any trace, or else once the traces under way, which are paid for, are stored.
    """
    endpoint, judging, meter = config.judge_endpoint, coordinator.judging, coordinator.meter
    if not (endpoint and judging) or (endpoint.priced and meter.money_spent):
        yield lambda: None
        return

    def pay(bill: Reply | Overhead) -> None:
        judging.docket.reserve.learn([bill])
        with coordinator.ledger.transaction():
            meter.charge_judge(endpoint, [bill])

    def serve() -> None:
        with coordinator.ledger.transaction():
            meter.charge_judge(endpoint, bench.take_in(judging.docket))
        if not bench.failure:
            bench.hand_out(judging.docket, meter.money_free())
        elif not meter.judge_down:
            meter.judge_down = True
            _log.warning("The judge is down. The run ends once the traces under way are stored.")

    judging.docket.refused_before.update(coordinator.ledger.notes.get(_REFUSED, ()))
    with closing(endpoint_bench(endpoint, config.judge_name, reopens=False)) as bench:
        trial = Chat("trial", PROBE, judging.docket.sampling, 0)
        while not (bench.failure or (endpoint.priced and meter.money_spent)):
            if isinstance(heard := bench.ask(trial, pay), Refusal):
                raise _down(heard.reason)
            if isinstance(heard, Reply):
                break
        if not bench.failure:
            yield serve
        if bench.failure:
            # Or a few questions that it always fails could end every resume.
            refused = judging.docket.refused | judging.docket.refused_before
            with coordinator.ledger.transaction():
                coordinator.ledger.notes.set(_REFUSED, sorted(refused))
            raise _down(bench.failure, len(judging.docket))


def _down(cause: str, waiting: int = 0) -> RunFailed:
    kept = f" Traces that wait for it, and are judged on a resume: {waiting:,}." * bool(waiting)
    return RunFailed(f"The judge does not answer (verify.judge): {cause.rstrip('.')}.{kept}")
