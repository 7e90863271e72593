"""Writes an episode's progress to the ledger, and says where its slot or trace goes next."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.models.decoding import stored_text
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.models.tool_calls import UNANSWERED, as_column
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.turns import PartialTrace
from tracemill.pipeline.trace.episode import Episode
from tracemill.pipeline.trace.outcomes import (
    Ended,
    NextTurn,
    Outcome,
    Rejected,
    Restarted,
    SetAside,
)
from tracemill.pipeline.trace.slot import Place, Slot
from tracemill.pipeline.trace.trace import Trace, TraceEntry
from tracemill.pipeline.turns.jobs import (
    Begun,
    LastTurn,
    NotStarted,
    Progress,
    Reaction,
    Unrestorable,
)
from tracemill.tasks.errors import BadTask
from tracemill.verifiers.families.played import played_with
from tracemill.verifiers.registry import Verifiers
from tracemill.verifiers.verdict import TRIES, Verdict


class TurnRecorder:
    def __init__(
        self,
        config: Config,
        ledger: Ledger,
        models: Mapping[str, Model],
        wall_clock: Callable[[], float],
    ) -> None:
        self._config = config
        self._ledger = ledger
        self._models = models
        self._wall_clock = wall_clock
        self._verifiers = Verifiers(config.verify)
        self._restarts = Counter[Place]()

    def record(self, slot: Slot, number: int | None, progress: Progress) -> list[Outcome]:
        if isinstance(progress, NotStarted):
            return [SetAside(slot, progress.reason)]
        if isinstance(progress, Begun):
            return [self._begin(slot, progress)]
        assert number is not None
        self._ledger.turns.forget_calls(number)
        entry = self._ledger.entry(number)
        if entry.rejected:  # the turns before it stay held, for the slot's next attempt
            return [Ended(entry)]
        if doubted := self._ledger.turns.doubted(slot):
            author, reason = doubted
            return [Rejected(self._revoke(entry, reason), author, reason), Ended(entry)]
        trace = self._ledger.load(number)
        if self._task_has_changed(trace):
            progress = Unrestorable("its task was edited during the episode")
        if isinstance(progress, Reaction):
            so_far = PartialTrace.of(trace, entry.continues)
            self._ledger.hold_as_turn(entry, so_far.after(progress.text, progress.answered))
            return [NextTurn(slot)]
        if isinstance(progress, Unrestorable):
            called = (call["name"] for call in trace.tool_calls or ())
            acted = self._config.tools.act_in(trace.task_type, called)
            if not acted and self._restarts[slot.place] < TRIES:
                return self._restart(entry, progress.reason)
            why = "and its side effects must not be repeated" if acted else "on every try"
            progress = LastTurn(None, Verdict(None, "error", f"{progress.reason}, {why}"))
        assert isinstance(progress, LastTurn)
        return [self._end(entry, trace, progress)]

    def _begin(self, slot: Slot, opening: Begun) -> Outcome:
        model, task = self._models[slot.model], self._ledger.tasks.get(slot.task).task
        plain = self._config.tools.format == "plain"
        episode = Episode(
            first_message=len(model.conversation(opening.message, task.history)),
            tools=opening.tools,
            native=not plain and model.tool_formats.native is not None,
            environment=opening.environment,
            task=played_with(task) if opening.environment else None,
            score=None,
        )
        try:
            prompt = model.prompt(opening.message, task.history, episode)
        except BadTask as error:
            return SetAside(slot, str(error))
        now = int(self._wall_clock() * 1000)
        self._ledger.turns.save(slot, PartialTrace(prompt=prompt, created_at=now, episode=episode))
        return NextTurn(slot)

    def _task_has_changed(self, trace: Trace) -> bool:
        played = trace.episode and trace.episode["task"]
        return bool(played) and played != played_with(self._ledger.tasks.get(trace.slot.task).task)

    def _restart(self, entry: TraceEntry, reason: str) -> list[Outcome]:
        """The episode so far goes to rejected/, so that two are never spliced."""
        self._restarts[entry.slot.place] += 1
        reason += ", so it started again"
        revoked = self._revoke(entry, reason)
        if entry.continues:  # or the slot would go on from that trace again
            self._ledger.revoke(entry.continues, reason)
        return [Restarted(revoked), Ended(entry)]

    def _revoke(self, entry: TraceEntry, reason: str) -> TraceEntry:
        self._ledger.turns.end(entry.slot, entry.number)
        return self._ledger.revoke(entry.number, reason)

    def _end(self, entry: TraceEntry, trace: Trace, last: LastTurn) -> Ended:
        self._ledger.turns.end(entry.slot, entry.number)
        self._restarts.pop(entry.slot.place, None)
        if (verdict := last.verdict) is None:
            return Ended(entry)
        is_played = bool(trace.episode and trace.episode["environment"])
        columns: dict[str, Any] = {"response": last.text or self._text_of(trace)}
        if last.unanswered or (last.text is None and not is_played):
            columns["finish_reason"] = UNANSWERED
        if last.calls:
            own = as_column(last.calls, len(trace.messages))
            columns["tool_calls"] = [*(trace.tool_calls or ()), *own]
        if trace.episode and is_played:
            columns["episode"] = trace.episode | {"score": verdict.score}
            columns["verifier_version"] = self._verifiers.version(trace.task_type)
            verdict = self._verifiers.marked(trace.task_type, verdict)
        return Ended(entry, verdict, columns)

    def _text_of(self, trace: Trace) -> str:
        model, ending = self._models[trace.slot.model], trace.finish_reason
        tokenizer = None if model.settings.endpoint else model.chat.backend
        turn = trace.last_turn()
        return stored_text(tokenizer, turn, ending, trace.reasoning_open, model.reasoning)
