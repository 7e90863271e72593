"""How a run stands, as its coordinator sees it."""

import time
from collections import Counter
from collections.abc import Iterator

from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.coordinator.waits import waits_of
from tracemill.pipeline.generate.budget import HOUR
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.store.cut_offs import budget_limit, context_limit
from tracemill.pipeline.store.status import State, Status, WorkerStatus
from tracemill.pipeline.store.summary import count_all
from tracemill.pipeline.trace.trace import ACCEPTED, NO_BUDGET, REJECTED, TraceState
from tracemill.pipeline.workers.state import WorkerState

_AUDITS = [f"audit:{each}" for each in (*ACCEPTED, *REJECTED, "unproven")]


def status_of(coordinator: Coordinator, state: State, reason: str | None = None) -> Status:
    ledger, goal, running = coordinator.ledger, coordinator.goal, state == "running"
    total, by_model = count_all(ledger, list(coordinator.models.values()))
    workers = coordinator.workers.by_name.values() if running else ()
    progress = progress_of(coordinator)
    return Status(
        state=state,
        reason=reason,
        updated_at=time.time(),
        tasks=goal.active,
        solved=goal.solved,
        correct_to_solve=goal.correct_to_solve,
        cut_off_at=list(dict.fromkeys(_limits(coordinator))),
        progress=progress,
        waiting_for=waits_of(coordinator, progress) if running else [],
        seconds_left=_seconds_left(coordinator) if running else None,
        **vars(coordinator.budget.usage),
        counts=total,
        models=by_model,
        workers=[_worker(each, coordinator.models[each.model]) for each in workers],
        queues={
            "audit": total.generated - ledger.total(*_AUDITS),
            "verdict": coordinator.work.ungraded,
            "flush": ledger.counter.waiting(TraceState.READY),
        },
    )


def progress_of(coordinator: Coordinator) -> float:
    goal, slots = coordinator.goal, sum(coordinator.ledger.counts.values(), Counter[str]())
    ended = slots["filled"] + slots["aside"]
    done = goal.router.ended / goal.tasks if goal.router else ended / max(1, ended + slots["open"])
    done = coordinator.rollouts.progress if coordinator.rollouts else done
    return min(1, max([done, *coordinator.budget.shares().values()]))


def _limits(coordinator: Coordinator) -> Iterator[str]:
    """Yields what has cut traces off. A prompt may leave less of the context than `max_tokens`."""
    ledger = coordinator.ledger
    for index, (key, model) in enumerate(coordinator.models.items()):
        sampling = model.settings.sampling
        own_of = index if sampling and "max_tokens" in sampling.model_fields_set else None
        for budget, prompt in (
            ledger.cut_offs.outermost(key) if ledger.counts[key]["cut_off"] else ()
        ):
            by_context = budget == NO_BUDGET or budget + prompt >= model.context
            if by_context:
                yield context_limit(model.label)
            elif coordinator.rollouts:  # they are never continued, so no setting is advised
                yield f"the budget of {budget:,} tokens"
            else:
                yield budget_limit(budget, own_of)


def _worker(worker: WorkerState, model: Model) -> WorkerStatus:
    is_loading = not (worker.trial or model.settings.endpoint)
    return WorkerStatus(
        name=worker.name,
        model=model.label,
        accelerator=worker.trial.accelerator if worker.trial else None,
        gpus=worker.gpus,
        state="loading" if is_loading else "busy" if worker.held else "idle",
        leases=len(worker.leases),
        traces=worker.traces,
        tokens_per_second=round(worker.speed, 1),
    )


def _seconds_left(coordinator: Coordinator) -> float | None:
    """Until the work or a cap runs out, with the present workers and the traces seen so far."""
    counts, router, budget = coordinator.ledger.counts, coordinator.goal.router, coordinator.budget
    speeds = {
        key: sum(worker.speed for worker in coordinator.workers.of(key).values())
        for key in coordinator.models
    }
    traces = sum(counts[key]["generated"] for key in speeds)
    if not traces or not (speed := sum(speeds.values())):
        return None
    usual = sum(counts[key]["tokens"] for key in speeds) / traces
    side_by_side, afterwards = [0.0], 0.0
    for key, own_speed in speeds.items():
        own = counts[key]
        tokens = own["open"] * (own["tokens"] / own["generated"] if own["generated"] else usual)
        if own_speed:
            side_by_side.append(tokens / own_speed)
        else:
            afterwards += tokens / speed
    ends = [max(max(side_by_side) + afterwards, ((router and router.tokens_left()) or 0) / speed)]
    spent = budget.usage.hours * HOUR
    ends += [spent * max(0, 1 - share) / share for share in budget.shares().values() if share]
    return round(min(ends))
