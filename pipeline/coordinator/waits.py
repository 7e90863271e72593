"""What a running run is waiting for. Each phrase completes "waiting for ..."."""

from collections.abc import Iterator

from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.terminal import counted
from tracemill.pipeline.workers.state import WorkerState


def waits_of(coordinator: Coordinator, progress: float) -> list[str]:
    """Returns what holds the run up. While traces come in at full speed, that is nothing."""
    workers = list(coordinator.workers.by_name.values())
    waits = [*coordinator.waits.values(), *_starting(coordinator, workers)]
    if coordinator.work.turns and not coordinator.work.turns.live:
        waits += coordinator.work.turns.waits()
    leases = sum(len(worker.leases) for worker in workers)
    if leases and progress >= 1:
        waits.append(f"{counted(leases, 'trace')} under way")
    elif leases and not any(worker.tokens for worker in workers):
        waits.append(f"the first of {counted(leases, 'trace')} under way")
    if progress >= 1 or not leases:
        waits += _later_stages(coordinator)
    return waits or ([] if workers or progress >= 1 else ["a worker"])


def _starting(coordinator: Coordinator, workers: list[WorkerState]) -> Iterator[str]:
    models = coordinator.models
    own = [worker for worker in workers if not models[worker.model].settings.endpoint]
    if loading := sum(not worker.trial for worker in own):
        yield f"{loading} of {counted(len(own), 'worker')} to load"
    for key, model in models.items():
        present = coordinator.workers.of(key).values()
        if model.settings.endpoint and not all(worker.trial for worker in present):
            yield f"the client of {model.label} to start"
        if coordinator.audits[key].calibrator.active:
            yield f"the calibration of {model.label}"


def _later_stages(coordinator: Coordinator) -> Iterator[str]:
    if audits := sum(each.waiting for each in coordinator.audits.values()):
        yield counted(audits, "audit")
    if coordinator.work.turns and (turns := coordinator.work.turns.unfinished):
        yield f"tools or environments on {counted(turns, 'turn')}"
    judged = len(coordinator.judging.queue) if coordinator.judging else 0
    if (graded := coordinator.grading.unfinished - judged) > 0:
        yield f"verifiers on {counted(graded, 'trace')}"
    if judged:
        yield f"the judge on {counted(judged, 'trace')}"
