"""Serves a run's referrals from the judge's endpoint, if it has one."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from tracemill.pipeline.config import Config
from tracemill.pipeline.engines.chat import Chat, Refusal
from tracemill.pipeline.engines.endpoint_retries import PROBE
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.judging.bench import endpoint_bench
from tracemill.pipeline.scheduling.coordinator import Coordinator


@contextmanager
def judging_endpoint(config: Config, coordinator: Coordinator) -> Iterator[Callable[[], None]]:
    """Gives what the run's loop must call. A judge that is down stops the run before it starts."""
    judge, endpoint, judging = config.verify.judge, config.judge_endpoint, coordinator.judging
    if not (judge and endpoint and judging):
        yield lambda: None
        return
    with closing(endpoint_bench(endpoint, config.judge_name)) as bench:
        trial = Chat("trial", PROBE, judging.docket.sampling, 0)
        if isinstance(heard := bench.ask(trial), Refusal):
            raise RunFailed(f"The judge does not answer (verify.judge): {heard.reason}.")

        def serve() -> None:
            with coordinator.ledger.transaction():
                coordinator.meter.charge_at(endpoint, bench.serve(judging.docket))

        yield serve
