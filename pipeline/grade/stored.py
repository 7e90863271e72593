"""Gives stored rows fresh verdicts by rule, and says which of them a judge has to see."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, redirect_stdout
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from typing import Any

from tracemill.pipeline.grade.judge.rows import GradedRow
from tracemill.pipeline.grade.pool import verifier_pool
from tracemill.pipeline.models.tool_calls import UNANSWERED
from tracemill.pipeline.store.graded_with import JUDGES_PART, LIMITS, Origin, Origins, rule_settings
from tracemill.pipeline.store.ledger.tasks import StoredTask
from tracemill.pipeline.subprocess_call import call_in_subprocess
from tracemill.pipeline.trace.ids import task_key
from tracemill.pipeline.trace.trace import Trace
from tracemill.tasks.task import Task, digest
from tracemill.verifiers.families.custom import as_verdict
from tracemill.verifiers.families.played import played_with
from tracemill.verifiers.ordered_map import cores, threaded_map
from tracemill.verifiers.reasoning.known import stored_form
from tracemill.verifiers.registry import GradeResult, Verifiers, shared_verifiers
from tracemill.verifiers.response import Response
from tracemill.verifiers.settings import VerifierSettings
from tracemill.verifiers.text.tool_marks import CALL, first_call
from tracemill.verifiers.verdict import Verdict

VERDICT = ("score", "status", "reason", "extracted", "verifier_version", "task_type", "graded_with")
"""The columns that a regrade may change."""

READ = [
    *("trace_id", "problem_id", "model", "response", "finish_reason", "reasoning_open", "episode"),
    *VERDICT,
]

_EDITED = Verdict(None, "unverified", "its task was edited after its episode was played")

DIED = Verdict(None, "error", "its verifier died on every try")

Row = dict[str, Any]
Grade = Callable[[Sequence[Row]], list[GradedRow]]


@dataclass(frozen=True)
class _Job:
    task: Task
    runs_code: bool
    response: Response
    origin: Origin
    settings: str | None
    """As JSON, if an earlier regrade had raised limits for this row, or if it crashed before."""
    crashed_before: bool
    corrected: bool
    played: Verdict | None
    """What its environment said, which nothing else can."""


@contextmanager
def by_rule(
    origins: Origins,
    task_of: Callable[[str], StoredTask],
    settings: VerifierSettings | None = None,
    workers: int | None = None,
) -> Iterator[Grade]:
    """Gives the function that grades rows. `settings` replace the run's for one regrade.

    Without `workers` it uses threads, since a new process would run a caller's script again.
    """
    own = rule_settings(origins.settings)
    used = rule_settings(settings) if settings else own
    other = digest(used.model_dump(mode="json"), size=6) if used != own else ""

    # A task's tests can be megabytes, so few are held at once.
    @lru_cache(maxsize=4)
    def task_and_origin(key: str) -> tuple[StoredTask, Origin]:
        return (stored := task_of(key)), origins.of(stored)

    def job(row: Row) -> _Job:
        stored, origin = task_and_origin(task_key(row["trace_id"]))
        had, runs_code = Origin.parse(row.get("graded_with")), stored.need is not None
        limits = _limits(own, used, had) if runs_code else {}
        response, as_written = _response(row, had)
        code = used.code.model_validate(used.code.model_dump() | limits)
        raised = used.model_copy(update={"code": code}).model_dump_json()
        origin = replace(origin, other_settings=other, limits=limits, as_written=as_written)
        crashed_before = row["reason"] == DIED.reason
        its_own = raised if crashed_before or code != used.code else None
        corrected = bool(stored.corrected_at)
        task, played = stored.task, _played(row, stored.task)
        return _Job(task, runs_code, response, origin, its_own, crashed_before, corrected, played)

    def grade(rows: Sequence[Row]) -> list[GradedRow]:
        with redirect_stdout(sys.stderr):  # a user's verifier may print
            return list(map(_keep_or_replace, rows, verdicts(map(job, rows))))

    threads = nullcontext(partial(_on_threads, Verifiers(used)))
    with verifier_pool(used, workers, _verdict) if workers else threads as verdicts:
        yield grade


def ungraded(trace: Trace) -> Row:
    """Returns a new trace as a row for `by_rule`."""
    # Any `graded_with` says that the text is in the stored form, which that of format 1 is not.
    return {name: getattr(trace, name) for name in READ} | {"graded_with": "new"}


def _limits(own: VerifierSettings, used: VerifierSettings, had: Origin | None) -> dict[str, float]:
    """Returns the limits above the run's. A row keeps its raised ones unless `used` sets them."""
    asked = {
        n: getattr(used.code, n) for n in LIMITS if getattr(used.code, n) != getattr(own.code, n)
    }
    limits = (had.limits if had else {}) | asked
    return {name: value for name, value in limits.items() if value > getattr(own.code, name)}


def _response(row: Row, had: Origin | None) -> tuple[Response, bool]:
    """Returns the row's response, and whether it had the model's own markers, as in format 1."""
    stored, opened = row["response"] or "", bool(row["reasoning_open"])
    text = stored_form(stored, opened) if had is None or had.as_written else stored
    ending = "stop" if _only_mentions_a_call(row) else row["finish_reason"]
    return Response(text, ending, opened), text != stored


def _only_mentions_a_call(row: Row) -> bool:
    """Format 1 took a tag that was only spoken of for a call."""
    if row["finish_reason"] != UNANSWERED or row.get("episode"):
        return False
    answer = Response(row["response"] or "").after_reasoning() or ""
    return bool(CALL.search(answer)) and not first_call(CALL, answer)


def _played(row: Row, task: Task) -> Verdict | None:
    """The episode's own score stays in its row, so it counts again if an edit is undone."""
    if not (episode := row.get("episode")) or not episode["environment"]:
        return None
    if episode["task"] != played_with(task):
        return _EDITED
    if row["reason"] == _EDITED.reason and episode["score"] is not None:
        return as_verdict(episode["score"], "its environment")
    return Verdict(row["score"], row["status"], row["reason"], row["extracted"])


def _on_threads(verifiers: Verifiers, jobs: Iterable[_Job]) -> Iterator[GradedRow]:
    def runs_code(job: _Job) -> bool:
        verifiers.for_family(job.task.task_type)  # or each thread might make its own
        return job.runs_code

    return threaded_map(partial(_verdict, verifiers), jobs, runs_code, ahead=cores())


def _verdict(verifiers: Verifiers, job: _Job) -> GradedRow:
    verifiers = shared_verifiers(job.settings) if job.settings else verifiers
    if job.played:
        verdict, request = GradeResult(verifiers.marked(job.task.task_type, job.played))
    elif job.crashed_before:
        verdict, request = call_in_subprocess(partial(_with_own_settings, job)) or GradeResult(DIED)
    else:
        verdict, request = verifiers.grade(job.task, job.response)
    columns = asdict(verdict) | {
        "verifier_version": verifiers.version(job.task.task_type),
        "task_type": job.task.task_type,
        "graded_with": str(job.origin),
    }
    return GradedRow(columns, None, request, job.corrected)


def _with_own_settings(job: _Job) -> GradeResult:
    assert job.settings is not None
    return shared_verifiers(job.settings).grade(job.task, job.response)


def _keep_or_replace(old: Row, new: GradedRow) -> GradedRow:
    """Keeps the old verdict of an unanswered tool call, or of a timeout that it had settled."""
    is_played = (old.get("episode") or {}).get("environment")
    if old["finish_reason"] == UNANSWERED and not (is_played or _only_mentions_a_call(old)):
        return GradedRow(_kept(old, new))
    if new.line["status"] != "timeout" or old["status"] not in ("correct", "incorrect"):
        return new
    # Format 1 does not tell whether a higher limit had settled this timeout.
    had, origin = (Origin.parse(row.get("graded_with")) for row in (old, new.line))
    if origin and (had is None or had.settled) and _same_gold(old, new):
        return GradedRow(_kept(old, new) | {"graded_with": str(replace(origin, settled=True))})
    return new


def _same_gold(old: Row, new: GradedRow) -> bool:
    """Whether both used one gold answer. A verdict of format 1 predates any correction."""
    had, origin = (Origin.parse(row.get("graded_with")) for row in (old, new.line))
    return had.gold == origin.gold if had and origin else not new.corrected


def _kept(old: Row, new: GradedRow) -> Row:
    """Returns the old verdict, marked as checked against the present task and settings."""
    present = {name: new.line[name] for name in ("task_type", "graded_with")}
    return {name: old.get(name) for name in VERDICT} | present


def judgement_kept(old: Row, new: GradedRow) -> Row | None:
    """Returns the row with its old judge's score, if that judge was asked the same question."""
    assert new.judge_request is not None
    judge, rule = re.search(JUDGES_PART, old["verifier_version"] or ""), new.judge_request.by_rule
    if not judge or old["score"] is None or not _same_gold(old, new):
        return None
    if bool(judge[1]) != bool(rule) or (
        rule and not old["reason"].endswith(f"(by rule, {rule.reason})")
    ):
        return None
    kept = _kept(old, new)
    if rule is None:  # the pass mark may have moved
        kept["status"] = "correct" if old["score"] >= new.judge_request.pass_mark else "incorrect"
    return kept | {"verifier_version": new.line["verifier_version"] + judge[0]}


def storable(columns: Row) -> Row:
    # A reason may quote a program's output, and Parquet refuses half a surrogate pair.
    return {
        name: value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
        for name, value in columns.items()
    }
