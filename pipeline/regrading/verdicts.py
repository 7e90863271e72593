"""Gives stored rows fresh verdicts, by rule and from the judge."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from typing import Any

from tracemill.pipeline.config import Config
from tracemill.pipeline.judging.docket import judged_version
from tracemill.pipeline.judging.rows import Graded, row_judge
from tracemill.pipeline.tools.turns import UNANSWERED
from tracemill.pipeline.verifying.pool import verifier_pool, verify_with_retries
from tracemill.tasks.task import KEY_DIGITS, Task
from tracemill.verifiers.registry import Verifiers
from tracemill.verifiers.response import Response

VERDICT = ("score", "status", "reason", "extracted", "verifier_version", "task_type")
"""The columns that a regrade may change."""

Row = dict[str, Any]
Job = tuple[Task, Response]
Grade = Callable[[Sequence[Row]], list[Row | None]]
"""Gives each stored row's fresh columns, or None where a judge's verdict still stands."""


@contextmanager
def grader(
    config: Config, workers: int, task_of: Callable[[str], Task], judge_again: Callable[[str], bool]
) -> Iterator[Grade]:
    """The two functions take a task's key. A judge costs tokens and may waver, so it is spared."""

    def grade(rows: Sequence[Row]) -> list[Row | None]:
        keys = [row["trace_id"][:KEY_DIGITS] for row in rows]
        tasks = {key: task_of(key) for key in set(keys)}
        graded = by_rule(
            [(tasks[key], _response(row)) for key, row in zip(keys, rows, strict=True)]
        )
        due = {
            at: new
            for at, new in enumerate(graded)
            if judge_again(keys[at]) or not _judgement_stands(config, rows[at], new)
        }
        settled = dict(zip(due, judge(due.values()), strict=True))
        fresh = [_storable(settled[at].line) if at in due else None for at in range(len(rows))]
        # A call that was never answered leaves no answer to grade.
        return [
            {name: row.get(name) for name in VERDICT} if row["finish_reason"] == UNANSWERED else new
            for row, new in zip(rows, fresh, strict=True)
        ]

    with verifier_pool(config.verify, workers, _verdict) as by_rule, row_judge(config) as judge:
        yield grade


def _response(row: Row) -> Response:
    return Response(row["response"] or "", row["finish_reason"], bool(row["reasoning_open"]))


def _judgement_stands(config: Config, old: Row, new: Graded) -> bool:
    """The same judge, with the same pass mark, has already answered the same question."""
    if not new.referral or not config.verify.judge or old["status"] == "error":
        return False
    if old["verifier_version"] != judged_version(
        config, new.referral, new.line["verifier_version"]
    ):
        return False
    rule = new.referral.by_rule
    return rule is None or old["reason"].endswith(f"(by rule, {rule.reason})")


def _verdict(verifiers: Verifiers, job: Job) -> Graded:
    task, response = job
    verdict = verify_with_retries(verifiers, task, response)
    version = verifiers.version(task.task_type)
    columns = asdict(verdict) | {"verifier_version": version, "task_type": task.task_type}
    return Graded(columns, referral=verifiers.referral(task, response, verdict))


def _storable(columns: dict[str, Any]) -> dict[str, Any]:
    # A reason may quote a program's output, and Parquet refuses half a surrogate pair.
    return {
        name: value.encode(errors="backslashreplace").decode() if isinstance(value, str) else value
        for name, value in columns.items()
    }
