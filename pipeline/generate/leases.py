"""One model's leases: which slot a worker gets next, and what becomes of those that it loses."""

import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.engines.chat import Chat, Refusal, Reply
from tracemill.pipeline.generate.crashes import CrashBisector
from tracemill.pipeline.generate.goal import GoalTracker
from tracemill.pipeline.generate.shares import lease_share
from tracemill.pipeline.generate.slot_queue import SlotQueue
from tracemill.pipeline.generate.stragglers import Stragglers, fills_its_slot, frees_its_slot
from tracemill.pipeline.models.model import Model, Prompt
from tracemill.pipeline.models.tool_messages import for_endpoint
from tracemill.pipeline.store.ledger.contributions import KeptLease
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.tasks import StoredTask
from tracemill.pipeline.store.parts.continuation import PartialTraces
from tracemill.pipeline.trace.slot import Place, Slot
from tracemill.pipeline.trace.worker_names import is_contributor
from tracemill.pipeline.workers.assignment import Assignment
from tracemill.pipeline.workers.protocol import Lease, Submission
from tracemill.pipeline.workers.state import WorkerState
from tracemill.tasks.errors import BadTask

_TRIES, _MOST_TRIES = 3, 8


class Leases:
    def __init__(
        self,
        model: Model,
        config: Config,
        ledger: Ledger,
        goal: GoalTracker,
        partial_traces: PartialTraces,
        job_ids: Iterator[str],
        clock: Callable[[], float],
    ) -> None:
        self._clock = clock
        self._model, self._config, self._ledger = model, config, ledger
        self._goal, self._partial_traces, self._job_ids = goal, partial_traces, job_ids
        self._slots = SlotQueue(ledger, model.key)
        self._withdrawn = ledger.tasks.withdrawn()
        self._keeps_loops = bool(config.release and "repetition" in config.release.sft.allow)
        self._prompt = lru_cache(maxsize=256)(self._build_prompt)
        self.bisector, self.stragglers = CrashBisector(), Stragglers()
        self._starting: set[Place] = set()
        self._to_start: list[Slot] = []

    @property
    def begun(self) -> int:
        """The traces that wait for a lease of their next turn."""
        return self._slots.begun + sum(map(self._slots.has_turns, self.bisector.waiting))

    def queue_next_turn(self, slot: Slot) -> None:
        self._starting.discard(slot.place)
        self._slots.put_back(slot)

    def take_to_start(self) -> list[Slot]:
        """Returns the slots that are leased only once their episode has started."""
        slots, self._to_start = self._to_start, []
        return slots

    def grant(
        self, worker: WorkerState, active: Sequence[WorkerState], limit: float
    ) -> list[Lease | Chat]:
        """Leases slots to a worker: at most `limit` new traces, plus any pending turns."""
        unfilled = self._ledger.counts[worker.model]["open"] + self._goal.waiting(worker.model)
        places = sum(other.places for other in active)
        share = lease_share(unfilled, worker.places, places)
        # A few episodes start ahead, so that a place is not left empty while one does.
        most_starting = max(1, places // 4, places - sum(len(other.leases) for other in active))
        names = {other.name for other in active if not other.contributor}
        granted: list[Assignment] = []
        with self._ledger.transaction():
            while worker.wants_leases and len(worker.leases) < share:
                may_begin = len(granted) + len(self._to_start) < limit
                may_begin &= len(self._starting) < most_starting
                if (slot := self._next_slot(worker, names, may_begin)) is None:
                    break
                if assignment := self._assign(slot, worker):
                    granted.append(self._hand(assignment))
        if not (granted or worker.contributor or self.bisector.isolates(worker)) and limit > 0:
            while worker.wants_leases and (slow := self.stragglers.worth_hedging(worker)):
                lease = replace(slow.lease, id=next(self._job_ids))
                slow.twin = replace(
                    slow, lease=lease, holder=worker, first_step=worker.steps, twin=slow
                )
                worker.leases[lease.id] = slow.twin
                granted.append(slow.twin)
        return [assignment.lease for assignment in granted]

    def restore(self, worker: WorkerState, kept: KeptLease) -> None:
        """Gives a contributor back its lease after a restart, before any other is granted."""
        self._slots.withhold(kept.slot)
        if (assignment := self._assign(kept.slot, worker)) is None:
            return
        if (sampling := assignment.lease.sampling).max_tokens < kept.max_tokens:
            self._slots.put_back(kept.slot)
            return
        # It was written on its old budget, and is continued like any other if it ran into that.
        sampling = sampling.model_copy(update={"max_tokens": kept.max_tokens})
        assignment.lease = replace(assignment.lease, id=kept.id, sampling=sampling)
        assignment.restored = True
        self._hand(assignment)

    def _hand(self, assignment: Assignment) -> Assignment:
        assignment.holder.leases[assignment.lease.id] = assignment
        if assignment.holder.contributor:
            assignment.keep(self._ledger)
        return assignment

    def _take_from(self, worker: WorkerState, lease: str) -> Assignment | None:
        if worker.contributor:
            self._ledger.contributions.forget(lease)
        return worker.leases.pop(lease, None)

    def revoke_leases(self, worker: WorkerState, leases: Sequence[str]) -> None:
        for lease in leases:
            if (assignment := self._take_from(worker, lease)) and frees_its_slot(assignment):
                if worker.contributor:
                    self._slots.note_failure(assignment.slot, worker.name)
                self._slots.put_back(assignment.slot)

    def complete(self, worker: WorkerState, sent: Submission | Reply) -> Assignment | None:
        """Ends the lease that a trace answers. None if the trace is no longer wanted."""
        if isinstance(sent, Reply):
            lease, tokens = sent.id, sent.tokens
        else:
            lease, tokens = sent.lease, len(sent.ids)
        if assignment := self._end(worker, lease, tokens):
            worker.traces += 1
            worker.tokens += tokens
        return assignment

    def refuse(self, worker: WorkerState, refusal: Refusal) -> None:
        """Sets aside a slot that an endpoint will not answer."""
        if assignment := self._end(worker, refusal.id, 0):
            self.set_aside(assignment.slot, refusal.reason)
            self._ledger.notes.set(_refused(assignment.slot), True)

    def _end(self, worker: WorkerState, lease: str, tokens: int) -> Assignment | None:
        """None if the slot has gone to someone else, or is already filled."""
        assignment = self._take_from(worker, lease)
        if assignment is None or not fills_its_slot(assignment, tokens):
            return None
        self.bisector.clear(assignment.slot.task)
        return assignment

    def release(self, worker: WorkerState, crash: str | None = None) -> None:
        """Takes back a worker's leases. `crash` is the cause, if one of them may be to blame."""
        self.bisector.forget(worker)
        if not crash:
            self.revoke_leases(worker, list(worker.leases))
            return
        slots = [each.slot for each in worker.leases.values() if frees_its_slot(each)]
        self.bisector.note_crash(slots, worker.held == 1, crash)
        worker.leases.clear()

    def reassign_slots(self) -> None:
        """Lets other models have the slots that the goal had opened, once no worker is left."""
        for slot in [*self.bisector.withdraw(), *self._slots.withdraw()]:
            if self._slots.has_turns(slot) or not self._goal.cancel_slot(slot):
                self._slots.put_back(slot)

    def retry_slot(
        self, slot: Slot, author: str, reason: str, active: Iterable[WorkerState]
    ) -> None:
        """Reopens the slot of a rejected trace, unless it has had its tries."""
        slot = self._ledger.slots.reopen(slot)
        # Ignore contributors' failures, so that they cannot get a task dropped.
        failed_by = [n for n in self._slots.note_failure(slot, author) if not is_contributor(n)]
        all_tried = all(worker.name in failed_by for worker in active if not worker.contributor)
        if len(failed_by) < (_TRIES if all_tried else _MOST_TRIES):
            self._slots.put_back(slot)
        else:
            self.set_aside(slot, f"every try failed its audit: {reason}.")

    def restart(self, slot: Slot) -> None:
        """Reopens the slot of an episode that could not go on."""
        slot = self._ledger.slots.reopen(slot)
        self._slots.withhold(slot)
        self._slots.put_back(slot)

    def set_aside(self, slot: Slot, reason: str) -> None:
        self._starting.discard(slot.place)
        self._ledger.slots.move(slot, "open", "aside", reason)
        self._goal.exclude_model(slot)

    def _next_slot(self, worker: WorkerState, names: set[str], may_begin: bool) -> Slot | None:
        takes_suspects = not worker.contributor and (may_begin or self.begun)
        slot = self.bisector.take(worker) if takes_suspects else None
        if slot or self.bisector.isolates(worker):
            return slot
        if (slot := self._slots.take_begun(worker.name, names)) or not may_begin:
            return slot
        slot = self._slots.take(worker.name, names, partial(self._suits, worker))
        return slot or self._goal.open_slot(worker.model)

    def _suits(self, worker: WorkerState, slot: Slot) -> bool:
        """Any worker can fill any slot, unless a trainer changes the weights."""
        return True

    def _assign(self, slot: Slot, worker: WorkerState) -> Assignment | None:
        model = self._model
        if slot.task in self._withdrawn:  # a rejection has opened it again
            self._ledger.slots.move(slot, "open", "withdrawn")
            self._goal.exclude_model(slot)
            return None
        if reason := self.bisector.convicted.get(slot.task):
            self.set_aside(slot, reason)
            return None
        try:
            (stored, prompt), partial_trace = self._prompt(slot.task), self._partial_traces.of(slot)
        except BadTask as error:
            self.set_aside(slot, str(error))
            return None
        if (prompt := partial_trace.prompt or prompt) is None:
            self._starting.add(slot.place)
            self._to_start.append(slot)
            return None
        spent = partial_trace.spent
        if (sampling := model.sampling_after(prompt)) is None or sampling.max_tokens <= spent:
            self.set_aside(
                slot,
                f"its prompt has {len(prompt.input_ids) + spent} tokens, and the context is "
                f"{model.context}. Raise the model's context, or shorten the prompt.",
            )
            return None
        if spent:
            sampling = sampling.model_copy(update={"max_tokens": sampling.max_tokens - spent})
        name = secrets.token_hex(16) if worker.contributor else next(self._job_ids)
        seed, since = slot.seed(self._config.seed), (worker.steps, self._clock())
        # A model's first sample of a task is drawn before any of its verdicts there is known.
        planned = slot.sample < max(1, self._config.fixed_samples)
        lease: Lease | Chat
        if model.settings.endpoint:
            messages, tools = list[Any](prompt.messages), None
            if stored.task.tools or partial_trace.episode:
                messages, tools = for_endpoint(
                    messages, partial_trace.tool_calls, partial_trace.episode
                )
            refused = self._ledger.notes.get(_refused(slot), False)
            lease = Chat(name, messages, sampling, seed, refused, tools)
        else:
            # A loop may yet end in a right answer, so pass rates and votes wait for it.
            ends_loops = not (planned or self._keeps_loops)
            input_ids = prompt.input_ids + partial_trace.output_ids
            lease = Lease(name, input_ids, sampling, seed, ends_loops)
        return Assignment(
            slot, model, stored, prompt, partial_trace, planned, lease, worker, *since
        )

    def _build_prompt(self, task: str) -> tuple[StoredTask, Prompt | None]:
        """An episode has no prompt before it has started."""
        stored = self._ledger.tasks.get(task)
        # A lease needs no tests, which can be megabytes.
        light = replace(stored.task, verification_info={}, gold_standard_solution=None, metadata={})
        stored = replace(stored, task=light)
        if self._config.has_episode(stored.task):
            return stored, None
        return stored, self._model.prompt(
            stored.message, stored.task.history, bool(stored.task.tools)
        )


def _refused(slot: Slot) -> str:
    """Names the note that an endpoint has refused the task. It outlasts a resume."""
    return f"refused {slot.task} by {slot.model}"
