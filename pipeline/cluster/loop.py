"""The event loop that connects the coordinator to its actors, and to the judge's endpoint."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import TYPE_CHECKING

import ray

from tracemill.pipeline.cluster.endpoints import EndpointPool
from tracemill.pipeline.cluster.graders import GraderPool
from tracemill.pipeline.cluster.nodes import finished
from tracemill.pipeline.cluster.turns import TurnPool
from tracemill.pipeline.cluster.workers import WorkerPool
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.engines.chat import Chat, Overhead, Refusal, Reply
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.grade.judge.runner import endpoint_runner
from tracemill.pipeline.store.ledger.notes import JUDGE
from tracemill.pipeline.waits import waiting_for
from tracemill.pipeline.workers.worker import EngineLoader, load_configured_engine

if TYPE_CHECKING:
    from tracemill.pipeline.contributors.gateway.process import Gateway
    from tracemill.pipeline.trainers.server import TrainerServer

_TICK_SECONDS, _REVIEW_SECONDS, _POLL_SECONDS = 0.25, 1.0, 0.02
_log = logging.getLogger(__name__)
_REFUSED = "refused by the judge"


def drive(
    config: Config,
    coordinator: Coordinator,
    endpoints: EndpointPool,
    on_tick: Callable[[], None],
    load: EngineLoader | None = None,
    gateway: "Gateway | None" = None,
    trainer: "TrainerServer | None" = None,
) -> None:
    """Returns when every slot is filled or set aside, and every trace has its verdict.

    At `stop.cost`, those that wait for a judge with a price are left for a resume.
    """
    with ExitStack() as stack:
        workers = WorkerPool(config, coordinator, load or load_configured_engine)
        stack.callback(workers.close)
        with waiting_for("the cluster's nodes"):
            workers.require_room()
        models, nodes = list(coordinator.models.values()), workers.capacity.lasting_nodes
        tasks, seconds = coordinator.ledger.tasks, config.cluster.start_seconds
        graders = stack.enter_context(closing(GraderPool(config.verify, models, nodes)))
        turns = None
        if coordinator.work.turns:
            turns = TurnPool(config, models, dict(tasks.needs()), tasks.tool_sets(), nodes)
            stack.callback(turns.close)
        # Workers take longer to load, and get no lease before the verifiers are known to work.
        workers.adjust()
        endpoints.start_wanted()
        with waiting_for("the verifiers to start"):
            graders.prepare(tasks.needs(), seconds)
        if turns:
            with waiting_for("the tools and environments to start"):
                turns.prepare(seconds)
        with judging_endpoint(config, coordinator) as judge:
            _serve(
                coordinator, workers, endpoints, graders, turns, on_tick, judge, gateway, trainer
            )
    for key, model in coordinator.models.items():
        if coordinator.work.unfinished(key) and coordinator.work.unstaffed(key):
            causes = coordinator.removals.get(key), (workers.errors | endpoints.errors).get(key)
            if cause := coordinator.audits[key].halted or " ".join(filter(None, causes)):
                raise RunFailed(f"No worker is left to finish {model.label}. {cause}")
    for key, model in coordinator.models.items():
        if coordinator.work.has_work(key):
            raise RunFailed(f"No node is left for {model.label}. Add one, and run again.")
    if coordinator.grading.unfinished > coordinator.work.kept_for_the_judge:
        raise RunFailed("No auditing worker is left to judge. Add a node for one, and run again.")


def _serve(
    coordinator: Coordinator,
    workers: WorkerPool,
    endpoints: EndpointPool,
    graders: GraderPool,
    turns: TurnPool | None,
    on_tick: Callable[[], None],
    judge: Callable[[], None],
    gateway: "Gateway | None",
    trainer: "TrainerServer | None",
) -> None:
    ticked = reviewed = 0.0
    while (
        not coordinator.done
        or endpoints.start_wanted()
        or workers.find_more()
        or (gateway and gateway.service.has_last_audits())
    ):
        if (now := time.monotonic()) - reviewed >= _REVIEW_SECONDS:
            reviewed = now
            coordinator.tick()
            if gateway:
                gateway.service.tick()
            workers.adjust()
            endpoints.adjust()
            graders.move_to(workers.capacity.lasting_nodes)
            cores = sum(node.cpus for node in workers.capacity.live)
            graders.adjust(coordinator.grading.waiting, cores)
            if turns:
                turns.adjust(coordinator, workers.capacity.lasting_nodes, cores)
        if now - ticked >= _TICK_SECONDS:
            ticked = now
            workers.dispatch()
            on_tick()
        endpoints.dispatch()
        graders.dispatch(coordinator.grading)
        if turns:
            turns.dispatch(coordinator)
        judge()
        reported, wait = [], _TICK_SECONDS
        if trainer:
            wait = _POLL_SECONDS
            if trainer.serve():
                workers.dispatch()
        if gateway:
            gateway.serve()
            wait = 0 if gateway.waiting else _POLL_SECONDS
        if calls := [*workers.calls, *graders.calls, *(turns.calls if turns else ())]:
            # Ray cannot wait for an endpoint's report too.
            ray.wait(calls, timeout=min(wait, _POLL_SECONDS) if endpoints.workers else wait)
        endpoints.collect(0 if calls else wait)
        for call in finished(calls):
            if call in workers.calls:
                reported.append(workers.collect(call))
            elif call in graders.calls:
                coordinator.receive_verdicts(graders.collect(call, coordinator.grading))
            elif turns and call in turns.calls:
                turns.collect(call, coordinator)
        # In a large fleet only those who have just reported have room. The rest wait for the tick.
        workers.dispatch(reported)


@contextmanager
def judging_endpoint(config: Config, coordinator: Coordinator) -> Iterator[Callable[[], None]]:
    """Yields a function that exchanges requests and replies with the judge's endpoint, if any.

    Raises RunFailed if the judge is down: at the start, or once the traces under way are stored.
    """
    endpoint, judging, budget = config.judge_endpoint, coordinator.judging, coordinator.budget
    if not (endpoint and judging) or (endpoint.priced and budget.money_spent):
        yield lambda: None
        return
    from tracemill.pipeline.engines.endpoint.retries import PROBE  # it imports aiohttp

    def pay(bill: Reply | Overhead) -> None:
        judging.queue.reserve.learn([bill])
        with coordinator.ledger.transaction():
            coordinator.usage.charge(JUDGE, [bill])

    def serve() -> None:
        with coordinator.ledger.transaction():
            coordinator.usage.charge(JUDGE, runner.take_in(judging.queue))
            coordinator.route(coordinator.grading.receive_judged())
        if not runner.failure:
            runner.hand_out(judging.queue, coordinator.money_free())
        elif not budget.judge_down:
            budget.judge_down = True
            _log.warning("The judge is down. The run ends once the traces under way are stored.")

    judging.queue.refused_before.update(coordinator.ledger.notes.get(_REFUSED, ()))
    with closing(endpoint_runner(endpoint, config.judge_name, reopens=False)) as runner:
        trial = Chat("trial", PROBE, judging.queue.sampling, 0)
        while not (runner.failure or (endpoint.priced and budget.money_spent)):
            with waiting_for("the judge's first answer"):
                heard = runner.ask(trial, pay)
            if isinstance(heard, Refusal):
                raise _judge_down(heard.reason)
            if isinstance(heard, Reply):
                break
        if not runner.failure:
            yield serve
        if runner.failure:
            # Remember the requests that it refuses, or they could end every resume.
            refused = judging.queue.refused | judging.queue.refused_before
            with coordinator.ledger.transaction():
                coordinator.ledger.notes.set(_REFUSED, sorted(refused))
            raise _judge_down(runner.failure, len(judging.queue))


def _judge_down(cause: str, waiting: int = 0) -> RunFailed:
    kept = f" Traces that wait for it, and are judged on a resume: {waiting:,}." * bool(waiting)
    return RunFailed(f"The judge does not answer (verify.judge): {cause.rstrip('.')}.{kept}")
