"""How a run stands, as its coordinator sees it."""

import time
from collections import Counter

from tracemill.pipeline.scheduling.coordinator import Coordinator
from tracemill.pipeline.scheduling.member import Member
from tracemill.pipeline.scheduling.meter import HOUR
from tracemill.pipeline.status import State, Status, WorkerStatus
from tracemill.pipeline.summary import count_all


def status_of(coordinator: Coordinator, state: State, reason: str | None = None) -> Status:
    ledger, pursuit, running = coordinator.ledger, coordinator.pursuit, state == "running"
    total, by_model = count_all(ledger, list(coordinator.models.values()))
    members = coordinator.roster.by_name.values() if running else ()
    return Status(
        state=state,
        reason=reason,
        updated_at=time.time(),
        tasks=pursuit.active,
        solved=pursuit.solved,
        progress=progress_of(coordinator),
        seconds_left=_seconds_left(coordinator) if running else None,
        **vars(coordinator.meter.usage),
        counts=total,
        models=by_model,
        workers=[_worker(each, coordinator.models[each.model].label) for each in members],
        queues={
            "audit": total.generated - _counted(coordinator, "audit:"),
            "verdict": coordinator.grading.unfinished,
            "flush": ledger.count_waiting("ready"),
        },
    )


def progress_of(coordinator: Coordinator) -> float:
    pursuit, slots = coordinator.pursuit, sum(coordinator.ledger.counts.values(), Counter[str]())
    ended = slots["filled"] + slots["aside"]
    done = (
        pursuit.router.ended / pursuit.tasks
        if pursuit.router
        else ended / max(1, ended + slots["open"])
    )
    return min(1, max([done, *coordinator.meter.shares().values()]))


def _counted(coordinator: Coordinator, prefix: str) -> int:
    counts = coordinator.ledger.counts.values()
    return sum(n for each in counts for name, n in each.items() if name.startswith(prefix))


def _worker(member: Member, model: str) -> WorkerStatus:
    return WorkerStatus(
        name=member.name,
        model=model,
        accelerator=member.trial.accelerator if member.trial else None,
        gpus=member.gpus,
        state="loading" if not member.trial else "busy" if member.held else "idle",
        leases=len(member.leases),
        traces=member.traces,
        tokens_per_second=round(member.speed, 1),
    )


def _seconds_left(coordinator: Coordinator) -> float | None:
    """Until the work or a cap runs out, with the present workers and the traces seen so far."""
    counts, router, meter = coordinator.ledger.counts, coordinator.pursuit.router, coordinator.meter
    speeds = {
        key: sum(member.speed for member in coordinator.roster.of(key).values())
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
    spent = meter.usage.hours * HOUR
    ends += [spent * max(0, 1 - share) / share for share in meter.shares().values() if share]
    return round(min(ends))
