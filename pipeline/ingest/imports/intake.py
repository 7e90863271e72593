"""Reads a source to its end: its tasks go to the ledger, and its new traces wait on disk.

They wait because a later row may show that a model's text begins inside its reasoning, and so that
the run has every task before it stores a trace, as any run does.
"""

import logging
import pickle
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import IO, NamedTuple

from tracemill.pipeline.engines.endpoint.answer import well_formed
from tracemill.pipeline.ingest.admitted import Admitted
from tracemill.pipeline.ingest.imports.copies import (
    UNKNOWN_MODEL,
    KnownTraces,
    content_hash,
    of_copy,
    seed_of,
)
from tracemill.pipeline.ingest.imports.findings import Findings
from tracemill.pipeline.ingest.imports.replies import ImportedReply, Openings, read_reply
from tracemill.pipeline.ingest.imports.rows import TraceRow, trace_rows
from tracemill.pipeline.ingest.imports.tasks import TaskIntake
from tracemill.pipeline.models.model import IMPORTED, Messages, imported_key, served_name
from tracemill.pipeline.store.imports import ImportRecord
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.tasks import StoredTask
from tracemill.pipeline.terminal import pacer, printable
from tracemill.pipeline.trace.trace import Segment, Trace
from tracemill.tasks.cleaning.findings import RowFinding
from tracemill.tasks.errors import BadTask, InputError, LeftOut
from tracemill.tasks.fields import Row, first_filled, optional_text
from tracemill.tasks.instructions import user_message
from tracemill.tasks.layouts.chat import as_chat, conversation
from tracemill.tasks.layouts.columns import CHATS, with_plain_names
from tracemill.tasks.layouts.traces import GivenTrace
from tracemill.tasks.task import Task
from tracemill.tasks.voting import is_voted_on

_log = logging.getLogger(__name__)
_LONGEST_NAME = 200
# Characters. Two samples hardly share a longer text, so a copy of one must not vote again.
_LONGEST_REPEAT = 1000


class NewTrace(NamedTuple):
    task: str
    """The task's key."""
    model: str
    seed: int
    messages: Messages
    reply: ImportedReply

    def in_new_slot(self, ledger: Ledger, stored: StoredTask, record: ImportRecord) -> Trace:
        """Opens the model's next sample of the task, and returns the trace that is to fill it."""
        slot, reply = ledger.slots.add(self.task, imported_key(self.model)), self.reply
        counted = "as its source gives them" if reply.given_tokens else "estimated from its length"
        return Trace(
            trace_id=slot.trace_id,
            problem_id=stored.task.problem_id,
            task_type=stored.task.task_type,
            source=stored.source,
            prompt=stored.task.prompt,
            messages=self.messages,
            reasoning_open=False,
            model=self.model,
            model_revision=IMPORTED,
            sample=slot.sample,
            planned=record.unfiltered,
            seed=self.seed,
            sampling={"max_tokens": None},
            segments=[Segment(0, reply.tokens, IMPORTED, 0, 0)],
            finish_reason=reply.ending,
            server_finish_reason=reply.given_finish_reason,
            worker=IMPORTED,
            accelerator="",
            engine="",
            created_at=int(time.time() * 1000),
            generation_seconds=0,
            audit_reason=f"imported from {record.name}, with its tokens {counted}",
            response=reply.text,
        )


class TraceIntake:
    def __init__(
        self, record: ImportRecord, known: KnownTraces, openings: Openings, spool: IO[bytes]
    ) -> None:
        self._record, self._known, self._spool = record, known, spool
        self.openings = openings
        self.new = self.already_imported = 0
        self.models: dict[str, None] = {}
        """Those of the new traces, in the order they came."""
        self.now_planned: list[str] = []
        """The ids of stored traces whose source is now declared unfiltered."""
        self.broken: InputError | None = None
        """Why the source could not be read to its end."""
        self._named = set[str]()

    def read(self, tasks: TaskIntake, findings: Findings) -> None:
        due = pacer()
        for count, row in enumerate(self._rows(), 1):
            if isinstance(row, RowFinding):
                findings.leave_out(row)
            elif isinstance(found := tasks.read(row.task), RowFinding):
                findings.leave_out(found, len(row.traces))
            else:
                self._take(row, found, tasks, findings)
            if due():
                _log.info(f"{count:,} rows read.")
        tasks.where.require_columns(self._record.source.path)
        if self._record.model and len(self._named) > 1:
            _log.warning(f"The rows name {len(self._named):,} models, and --model makes them one.")

    def _rows(self) -> Iterator[TraceRow | RowFinding]:
        """A source that breaks off must not cost the rows before that."""
        try:
            yield from trace_rows(self._record)
        except InputError as error:
            self.broken = error

    def _take(self, row: TraceRow, found: Admitted, tasks: TaskIntake, findings: Findings) -> None:
        for number, given in enumerate(row.traces, 1):
            place = row.task.place + f", response {number}" * (len(row.traces) > 1)
            try:
                finding = self._take_one(given, row, found, tasks)
            except BadTask as error:
                kind = error.kind if isinstance(error, LeftOut) else "bad_row"
                finding = RowFinding(place, kind, str(error), found.task.problem_id)
            if finding:
                findings.leave_out(replace(finding, place=place))

    def _take_one(
        self, given: GivenTrace, row: TraceRow, found: Admitted, tasks: TaskIntake
    ) -> RowFinding | None:
        """Returns why the trace is left out, if it is."""
        reply, model, known = read_reply(given), self._model_of(given), self._known
        self.openings.learn(model, reply)
        content = content_hash(found.task, reply.text)
        first = seed_of(content, model)
        content = of_copy(content, known.met[first])
        seed, stored = seed_of(content, model), known.stored_as(content, model)
        if known.met[first] and stored is None and not self._counts_again(found.task, reply):
            reason = "it is an exact copy of an earlier trace."
            return RowFinding("", "duplicate_trace", reason, found.task.problem_id)
        # A stored trace's row may correct its task, but must not add another.
        if stored is None or tasks.has(found.task):
            if isinstance(key := tasks.admit(found), RowFinding):
                return key
            if stored is None:
                asked = _asked(row.task.values, found.task)
                self._spool.write(pickle.dumps(NewTrace(key, model, seed, asked, reply)))
                self.models[model] = None
                self.new += 1
        if stored is not None:
            self.already_imported += 1
            self.now_planned += filter(None, [known.unplanned.pop(stored, None)])
        known.met[first] += 1
        return None

    def _counts_again(self, task: Task, reply: ImportedReply) -> bool:
        """Whether leaving out a repeated text would skew a pass rate or a vote."""
        return self._record.unfiltered or (is_voted_on(task) and len(reply.text) <= _LONGEST_REPEAT)

    def _model_of(self, given: GivenTrace) -> str:
        if named := optional_text(given.get("model")):
            self._named.add(named)
        name = (self._record.model or named or UNKNOWN_MODEL).strip()
        return well_formed(printable(served_name(name))[:_LONGEST_NAME])

    def new_traces(self) -> Iterator[NewTrace]:
        self._spool.seek(0)
        for _ in range(self.new):
            trace: NewTrace = pickle.load(self._spool)
            yield trace._replace(reply=self.openings.applied(trace.model, trace.reply))


def _asked(row: Row, task: Task) -> Messages:
    """Returns the row's own messages, or else the task without our instruction, which none saw."""
    plain, history = with_plain_names(row), task.history
    prompt = user_message(task, {task.task_type: ""})
    with suppress(BadTask, UnicodeEncodeError):
        if chat := as_chat(first_filled(plain, *CHATS)):
            "".join([chat.prompt, *(each["content"] for each in chat.history)]).encode()
            history, prompt = chat.history, chat.prompt
    system = first_filled(plain, "system", "system_prompt")
    return conversation(well_formed(system) if isinstance(system, str) else None, history, prompt)
