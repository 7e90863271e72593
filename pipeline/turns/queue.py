"""The episodes that wait to be started, and the turns that wait for an answer."""

import itertools
import sys
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.models.tool_calls import Allowance
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.trace.episode import first_turn
from tracemill.pipeline.trace.outcomes import Outcome
from tracemill.pipeline.trace.slot import Place, Slot
from tracemill.pipeline.trace.trace import REJECTED, TraceEntry
from tracemill.pipeline.turns.jobs import (
    LastTurn,
    NotStarted,
    Progress,
    Reaction,
    TurnJob,
    TurnResult,
    Unavailable,
    WrittenTurn,
)
from tracemill.pipeline.turns.record import TurnRecorder
from tracemill.pipeline.turns.waiting_room import PATIENCE_SECONDS, WaitingRoom
from tracemill.tasks.task import Task, digest
from tracemill.verifiers.verdict import TRIES, Verdict

_SEEDS = 2**31
_SECONDS_ALONE = 60
DEATHS_TO_ISOLATE = 2
"""An actor holds many jobs, so one is blamed only for a death while it runs alone."""


@dataclass
class _Waiting:
    slot: Slot
    task_type: str
    trace: int | None
    """None if the episode has yet to start."""
    deaths: int = 0
    lost_connections: int = 0
    last_loss: tuple[float, int] | None = None
    """When one was last counted, and how many steps its environment had then taken."""


class TurnQueue:
    """Call `take` and `receive` in a transaction."""

    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        models: Mapping[str, Model],
        clock: Callable[[], float],
        wall_clock: Callable[[], float],
    ) -> None:
        self._config = config
        self._ledger = ledger
        self._recorder = TurnRecorder(config, ledger, models, wall_clock)
        self._ids = itertools.count()
        self._jobs: dict[int, _Waiting] = {}
        self._turns, self._starts, self._suspects = deque[int](), deque[int](), deque[int]()
        self._clock = clock
        self._room = WaitingRoom(clock)
        self._steps = Counter[str]()
        self.live: dict[Place, str] = {}
        """The episodes whose state an actor holds, each with its task type."""
        self.undecided = Counter[str]()
        """For each model, the slots that wait here, and so may yet need a lease."""

    @property
    def unfinished(self) -> int:
        return len(self._jobs)

    @property
    def waiting(self) -> int:
        return len(self._turns) + len(self._starts)

    def takes(self, trace: TraceEntry) -> bool:
        """Whether the trace is a turn, which may not be its episode's last."""
        return not trace.rejected and self._config.has_turns(self._task(trace.slot))

    def add(self, slot: Slot, trace: int | None = None) -> None:
        """Queues a turn, or without one the start of an episode."""
        job, task_type = next(self._ids), self._task(slot).task_type
        self._jobs[job] = _Waiting(slot, task_type, trace)
        self.undecided[slot.model] += 1
        if slot.place not in self.live and self._room.is_crowded(task_type):
            self._room.add(task_type, job, begun=trace is not None)
        else:
            self._make_ready([job])

    def take(self, limit: int) -> list[TurnJob]:
        """Turns go before starts, so that few episodes are open."""
        self._make_ready(self._room.due())
        count = min(limit, self.waiting)
        return [self._job((self._turns or self._starts).popleft()) for _ in range(count)]

    def take_suspect(self) -> TurnJob | None:
        return self._job(self._suspects.popleft()) if self._suspects else None

    def lost(self, jobs: Iterable[int], places: Iterable[Place]) -> list[Outcome]:
        """Queues again the jobs of a dead actor, and forgets the episodes that it held."""
        outcomes: list[Outcome] = []
        for place in places:
            self.live.pop(place, None)
        for job in jobs:
            waiting = self._jobs[job]
            waiting.deaths += 1
            if waiting.deaths < DEATHS_TO_ISOLATE + TRIES - 1:
                self._make_ready([job])
            else:
                reason = "its tool or environment ended or blocked its process on every try"
                outcomes += self.receive(TurnResult(job, _fault(waiting, reason)))
        return outcomes

    def receive(self, result: TurnResult) -> list[Outcome]:
        waiting, progress = self._jobs[result.job], result.progress
        slot, task_type = waiting.slot, waiting.task_type
        self.live.pop(slot.place, None)
        if isinstance(progress, Unavailable):
            if waiting.trace is not None and not progress.in_step:
                self._ledger.turns.forget_calls(waiting.trace)
            if not (progress.in_step and self._is_to_blame(waiting)):
                goes_first = waiting.trace is not None and not progress.in_step
                self._room.add(task_type, result.job, goes_first, progress.reason)
                return []
            progress = _fault(waiting, f"its environment failed: {progress.reason}")
        if result.live:
            self.live[slot.place] = task_type
        del self._jobs[result.job]
        self.undecided[slot.model] -= 1
        stepped = _is_step(progress)
        self._steps[task_type] += stepped
        self._make_ready(self._room.answered(task_type, result.job, not result.live, stepped))
        return self._recorder.record(slot, waiting.trace, progress)

    def _is_to_blame(self, waiting: _Waiting) -> bool:
        """Counts a lost connection against a turn, unless its environment is down for all."""
        now, steps = self._clock(), self._steps[waiting.task_type]
        at, steps_then = waiting.last_loss or (now, -1)
        is_alone = self._room.count(waiting.task_type) <= 1
        if steps > steps_then or (is_alone and now - at >= _SECONDS_ALONE):
            waiting.lost_connections += 1
            waiting.last_loss = now, steps
        return waiting.lost_connections >= TRIES

    def abandoned(self, leasing: Collection[str]) -> list[Place]:
        """Forgets and returns the live episodes that will get no further turn.

        Those of a model that is not `leasing` also give way, if others wait for their place.
        """
        busy = {waiting.slot.place for waiting in self._jobs.values()}
        going_on = self._ledger.turns.places_going_on() if self.live else set()
        places = [
            place
            for place, name in self.live.items()
            if place not in busy
            if place not in going_on or (place[1] not in leasing and self._room.is_crowded(name))
        ]
        for place in places:
            del self.live[place]
        return places

    def waits(self) -> list[str]:
        return [f"the environment {name} ({why})" for name, why in self._room.reasons().items()]

    def require_environments(self) -> None:
        """Raises RunFailed if one has long been out of reach. Its episodes wait for a resume."""
        if silent := self._room.given_up(self._being_played()):
            name, cause = min(silent.items())
            raise RunFailed(
                f"The environment {name} has not answered for {PATIENCE_SECONDS} s: {cause}. "
                "Start it, and run again to resume."
            )

    def _being_played(self) -> set[str]:
        """Returns the environments with a live episode, unless their turns keep being lost."""
        failing = {each.task_type for each in self._jobs.values() if each.lost_connections}
        return set(self.live.values()) - failing

    def _make_ready(self, jobs: Iterable[int]) -> None:
        for job in jobs:
            waiting = self._jobs[job]
            if waiting.deaths >= DEATHS_TO_ISOLATE:
                self._suspects.append(job)
            else:
                (self._starts if waiting.trace is None else self._turns).append(job)

    def _task(self, slot: Slot) -> Task:
        return self._ledger.tasks.get(slot.task).task

    def _job(self, job: int) -> TurnJob:
        waiting = self._jobs[job]
        stored = self._ledger.tasks.get(waiting.slot.task)
        task, seed = stored.task, int(digest(self._config.seed, waiting.slot.task), 16) % _SEEDS
        if task.task_type not in self._config.verify.environments:  # tests can be megabytes
            task = replace(task, verification_info={})
        turn = None if waiting.trace is None else self._turn(waiting.trace)
        return TurnJob(job, waiting.slot.place, task, stored.message, seed, turn)

    def _turn(self, number: int) -> WrittenTurn:
        trace = self._ledger.load(number)
        earlier = trace.messages[first_turn(trace.as_row()) - 1 :]
        taken = 1 + sum(message["role"] == "assistant" for message in earlier)
        # An endpoint is sent no budget if its context ends sooner.
        budget = trace.sampling["max_tokens"] or sys.maxsize
        left = Allowance(self._config.tools.max_turns - taken, budget - trace.segments[-1].end)
        # The note is durable before the job is sent, so that no crash can hide a call.
        repeated = bool(self._config.tools.side_effects) and self._ledger.turns.note_calls(number)
        revoked = trace.audit in REJECTED or bool(self._ledger.turns.doubted(trace.slot))
        written = trace.last_turn(), trace.finish_reason, trace.reasoning_open
        return WrittenTurn(*written, left, trace.episode, earlier, repeated, revoked)


def _is_step(progress: Progress) -> bool:
    """Whether it shows that the environment takes turns, and does not just start episodes."""
    verdict = progress.verdict if isinstance(progress, LastTurn) else None
    return isinstance(progress, Reaction) or bool(verdict and verdict.status.endswith("correct"))


def _fault(waiting: _Waiting, reason: str) -> Progress:
    if waiting.trace is None:
        return NotStarted(f"{reason}.")
    return LastTurn(None, Verdict(None, "error", reason))
