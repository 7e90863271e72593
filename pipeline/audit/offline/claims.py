"""Checks that a row's text, names and seed agree with its token ids. No engine is needed."""

from dataclasses import replace
from datetime import datetime, timedelta
from itertools import pairwise
from typing import Annotated, Any

from pydantic import Field, field_validator, model_validator

from tracemill.pipeline.audit.offline.source import ModelFacts
from tracemill.pipeline.audit.offline.turns import Conversation, claimed_turns, in_conversation
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.models.decoding import decode, written_text
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.models.tool_calls import UNANSWERED
from tracemill.pipeline.models.tool_format import ToolFormat, bridge_ids
from tracemill.pipeline.proofs.check import defect
from tracemill.pipeline.proofs.loops import is_stuck
from tracemill.pipeline.proofs.sampler import NOISE
from tracemill.pipeline.trace.slot import Slot
from tracemill.pipeline.trace.trace import CUT_OFF, LOOPED, Segment, turn_spans
from tracemill.tasks.task import Task
from tracemill.verifiers.reasoning.formats import OPEN
from tracemill.verifiers.reasoning.known import stored_form

_LEAD_TOKENS = 16


class Claims(Conversation):
    """A row, of which nothing is believed yet."""

    trace_id: Annotated[str, Field(pattern=r"^[0-9a-f]+-[0-9a-f]+-[0-9]{1,9}-[0-9]{1,9}$")]
    problem_id: str
    source: str | None
    prompt: str
    model_revision: str
    sample: int
    seed: Annotated[int, Field(ge=0, lt=2**63)]
    sampling: Sampling
    noise: str | None
    input_ids: Annotated[list[int], Field(min_length=1)]
    output_ids: list[int]
    proof: bytes | None
    segments: list[Segment] | None = None
    worker: str | None = None
    audit: str | None = None
    created_at: datetime | None = None
    reasoning_open: bool | None = None
    planned: bool | None = None

    @model_validator(mode="before")
    @classmethod
    def _lift_noise(cls, row: dict[str, Any]) -> dict[str, Any]:
        sampling = dict(row["sampling"]) if isinstance(row["sampling"], dict) else None
        return row | {"noise": sampling and sampling.pop("noise", None), "sampling": sampling}

    @field_validator("segments", mode="before")
    @classmethod
    def _name_workers(cls, segments: Any) -> Any:
        """A copy may have dropped the workers' names."""
        if not isinstance(segments, list) or not all(isinstance(each, dict) for each in segments):
            return segments
        return [each | {"worker": each.get("worker") or ""} for each in segments]

    def spans(self) -> list[Segment]:
        """A copy that has lost its segments can be audited only as one."""
        if self.segments and len(self.segments) > 1:
            return self.segments
        return [Segment(0, len(self.output_ids), self.worker or "", 0, len(self.proof or b""))]


def contradiction(row: Claims, model: Model, facts: ModelFacts, run_seed: int | None) -> str | None:
    return (
        _in_segments(row)
        or _in_tokens(row, model)
        or _in_prompt(row, model)
        or _in_slot(row, model, run_seed)
        or _in_sampling(row, facts)
    )


def _in_segments(row: Claims) -> str | None:
    tokens = size = 0
    for span in row.spans():
        follows = span.start == tokens or (
            row.first < len(row.messages) - 1 and 0 < tokens < span.start
        )
        if not follows or span.tokens < 1 or span.proof_bytes < 0 or span.proof_start != size:
            return "its segments do not follow each other" if row.output_ids else "it has no tokens"
        tokens, size = span.end, size + span.proof_bytes
    whole = (tokens, size) == (len(row.output_ids), len(row.proof or b""))
    return None if whole else "its segments do not cover its tokens and its proof"


def _in_tokens(row: Claims, model: Model) -> str | None:
    ids, tokenizer = row.output_ids, model.chat.backend
    spans, looped = turn_spans(row.spans()), row.finish_reason == LOOPED
    for start, end in spans:
        budget, may_stop = row.sampling.max_tokens - start, looped and end == len(ids)
        if found := defect(ids[start:end], budget, model.stop_ids, model.vocabulary, may_stop):
            return found
    if looped and not is_stuck(ids[row.spans()[-1].start :]):
        return "it was ended as a loop, and is not stuck in one"
    if looped and (row.planned or row.sample == 0):
        return "it was ended as a loop, though it counts in pass rates"
    if len(row.input_ids) + len(ids) > model.context:
        return f"it is longer than the model's context of {model.context}"
    if row.finish_reason not in (("stop", UNANSWERED) if ids[-1] in model.stop_ids else CUT_OFF):
        return "its finish_reason does not match its last token"
    if not _gives(ids[spans[-1][0] :], row.finish_reason, row.response, model, row.reasoning_open):
        return "its response does not match its output_ids"
    if len(spans) == 1 and row.first == len(row.messages) - 1:
        return None
    turns = claimed_turns(row.messages[row.first :]) or []
    if len(turns) != len(spans) or not row.offered:
        return "its messages and its segments have different turns"
    for turn, ((start, end), (then, _)) in zip(turns, pairwise(spans), strict=False):
        if not _gives(ids[start:end], "stop", turn.text, model, None):
            return "an earlier turn does not match its output_ids"
        bridge = _tool_format(row, model).bridge_to(turn.role)
        if ids[end:then] != bridge_ids(turn.replies, bridge, tokenizer):
            return "a tool result does not match its output_ids"
    return None


def _tool_format(row: Claims, model: Model) -> ToolFormat:
    return model.tool_formats.of(row.as_row["episode"]) if row.offered else ToolFormat()


def _gives(ids: list[int], ending: str, text: str, model: Model, opened: bool | None) -> bool:
    """Format 1 stored the text with the model's own markers. `opened` is None if it is unknown."""
    written = written_text(model.chat.backend, ids, ending)
    openings = (False, True) if opened is None else (opened,)
    return text == written or any(
        text == stored_form(written, o, model.reasoning) for o in openings
    )


def _in_prompt(row: Claims, model: Model) -> str | None:
    asked, tool_format = row.messages[: row.first], _tool_format(row, model)
    if not f"{asked[-1].get('content')}\n\n".startswith(f"{row.prompt}\n\n"):
        return "its prompt is not the one in its messages"
    start, _ = turn_spans(row.spans())[-1]
    # Some templates print the date, in the time zone of the run's head.
    for days in (0, -1, 1) if row.created_at and "strftime_now" in model.template else (0,):
        date = (row.created_at or datetime.now()) + timedelta(days=days)
        try:
            prompt = model.render(asked, row.offered, strftime_now=date.strftime)
        except Exception:  # a template may raise anything
            return "the chat template refuses its messages"
        if prompt.input_ids == row.input_ids:
            first = last = prompt.reasoning_open
            if row.first < len(row.messages) - 1:
                last = tool_format.bridge_to(row.messages[-2].get("role", "")).opens_reasoning
            # Format 1 saw reasoning as opened only by a prompt that ends with the think tag.
            lead = decode(
                model.chat.backend, (row.input_ids + row.output_ids[:start])[-_LEAD_TOKENS:]
            )
            if row.reasoning_open not in (None, last, lead.rstrip().endswith(OPEN)):
                return "its reasoning_open does not match the chat template"
            return in_conversation(row, tool_format, first)
    return "its messages do not match its input_ids"


def _in_slot(row: Claims, model: Model, run_seed: int | None) -> str | None:
    slot = Slot.of_trace(row.trace_id)
    task = Task(row.problem_id, "", row.prompt, {}, tools=row.tools or [])
    # A task that named no source has its file's name in that column.
    # The first message is the task's own, or the run's system prompt.
    keys = {
        replace(task, source=source, history=row.messages[first : row.first - 1]).key
        for source in (row.source, None)
        for first in {0, int(row.messages[0].get("role") == "system")}
    }
    if slot.task not in keys or slot.sample != row.sample:
        return "its trace_id is that of another task or sample"
    if slot.model != model.key:
        return "its trace_id is that of another model or chat template"
    if run_seed is not None and row.seed != slot.seed(run_seed):
        return "its seed is not that of its slot"
    return None


def _in_sampling(row: Claims, facts: ModelFacts) -> str | None:
    if row.noise != NOISE:
        return f"its sampling noise is not {NOISE}, which is the one that can be replayed"
    if run := facts.sampling:
        # A long prompt leaves less than the run's budget.
        budget = min(run.max_tokens, row.sampling.max_tokens)
        if run.model_dump() | {"max_tokens": budget} != row.sampling.model_dump():
            return "its sampling is not that of its run"
    return None
