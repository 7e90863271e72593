"""What a run holds so far, counted."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.notes import retried
from tracemill.pipeline.store.measures.estimate import Estimate
from tracemill.pipeline.store.question_yield import QuestionYield, read_yield
from tracemill.pipeline.store.trace_counts import TraceCounts, trace_counts

if TYPE_CHECKING:
    from tracemill.pipeline.models.model import Model
    from tracemill.pipeline.store.ledger.ledger import Ledger
    from tracemill.pipeline.store.status import Status


@dataclass(frozen=True)
class Counts(TraceCounts):
    """The counts of a run's traces, and of its slots."""

    slots: int
    filled: int
    set_aside: int
    tokens_per_second: float
    """From the first lease to the last trace, so without start-up, over every resume."""
    retried_faults: dict[str, int] = field(default_factory=dict, kw_only=True)
    """Requests that a server failed and that were sent again, by cause."""


@dataclass(frozen=True)
class Summary(Counts):
    """The counts of the whole run, and of each model."""

    models: dict[str, Counts]
    tasks: int
    solved: int
    """Tasks that have the correct traces that the goal wants; without a goal, one."""
    gpu_hours: float
    cost: float
    stopped: str | None
    """The setting whose cap ended the run early."""
    folder: Path
    traces: Path
    measures: list[Estimate] = field(default_factory=list)
    """pass@k and maj@k, by model and source."""
    questions: QuestionYield | None = None
    """For a run of new questions, what each step has left. `gpu_hours` and `cost` include them."""
    cut_off_at: list[str] = field(default_factory=list)
    """The limits that cut traces off, in words."""


def summarise(
    folder: RunFolder, status: "Status", used_elsewhere: Mapping[str, float] | None = None
) -> Summary:
    writer = used_elsewhere or {}
    return Summary(
        **vars(status.counts),
        models=status.models,
        tasks=status.tasks,
        solved=status.solved,
        gpu_hours=status.gpu_hours + writer.get("gpu_hours", 0),
        cost=status.cost + writer.get("cost", 0),
        stopped=status.reason if status.state == "stopped" else None,
        folder=folder.path,
        traces=folder.traces,
        measures=status.measures or [],
        questions=read_yield(folder),
        cut_off_at=status.cut_off_at,
    )


def count_all(ledger: "Ledger", models: Sequence["Model"]) -> tuple[Counts, dict[str, Counts]]:
    return count_by_label(ledger, {model.label: model.key for model in models})


def count_by_label(ledger: "Ledger", keys: Mapping[str, str]) -> tuple[Counts, dict[str, Counts]]:
    """Of the whole run, and of each model whose key is given."""
    speeds, faults = ledger.counter.speeds(), retried(ledger.notes)
    by_model = {
        label: _counts(ledger.counts[key], [speeds.get(key, (0, 0.0))], faults.get(key, Counter()))
        for label, key in keys.items()
    }
    counts, causes = (sum(each.values(), Counter[str]()) for each in (ledger.counts, faults))
    return _counts(counts, list(speeds.values()), causes), by_model


def _counts(
    counts: Counter[str], speeds: Sequence[tuple[int, float]], faults: Counter[str]
) -> Counts:
    # Models run side by side, so the longest time is the run's.
    seconds = max((seconds for _, seconds in speeds), default=0)
    return Counts(
        slots=counts["open"] + counts["filled"] + counts["aside"],
        filled=counts["filled"],
        set_aside=counts["aside"],
        **vars(trace_counts(counts)),
        tokens_per_second=round(sum(tokens for tokens, _ in speeds) / seconds, 1) if seconds else 0,
        retried_faults=dict(faults.most_common()),
    )
