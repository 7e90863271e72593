"""Turns a row into a Task: our own columns, or a common public layout."""

import json
import re
from collections.abc import Callable
from typing import Any

from tracemill.tasks.code_layouts import cruxeval, humaneval, mbpp
from tracemill.tasks.errors import BadTask
from tracemill.tasks.fields import Row, first_filled, is_blank, mapping, optional_text, tidy_columns
from tracemill.tasks.task import Task, digest

_ID_COLUMNS = ("problem_id", "task_id", "unique_id", "id", "idx")
_PROMPT_COLUMNS = ("prompt", "problem", "question")
_ANSWER_COLUMNS = ("ground_truth", "answer", "final_answer", "gold")
_WORKED_ANSWER = re.compile(r"(?:^|\s)####[ \t]*(\S[^\n]*)\s*\Z")

# Each takes a row and gives the task columns that it implies, or None if the row is not its own.
_LAYOUTS: list[Callable[[Row], Row | None]] = [humaneval, mbpp, cruxeval]


def task_from_row(row: Row, *, needs_prompt: bool = True) -> Task:
    """Raises BadTask if the row is no task. Grading alone can do without the prompt."""
    row = tidy_columns(row)
    if is_blank(row.get("verification_info")):
        implied = next((found for layout in _LAYOUTS if (found := layout(row))), None)
        row = {**row, **(implied or _question_and_answer(row))}
    prompt = _prompt(row, needs_prompt)
    info = _as_json(mapping(row.get("verification_info"), "verification_info"))
    task = Task(
        problem_id=optional_text(first_filled(row, *_ID_COLUMNS)) or digest(prompt),
        task_type=_task_type(row, info),
        prompt=prompt,
        verification_info=info,
        source=optional_text(row.get("source")),
        gold_standard_solution=optional_text(
            first_filled(row, "gold_standard_solution", "solution")
        ),
        difficulty=_difficulty(row),
        metadata=_metadata(row.get("metadata")),
    )
    _require_unicode(task)
    return task


def _question_and_answer(row: Row) -> Row:
    answer = first_filled(row, *_ANSWER_COLUMNS)
    if answer is None:
        if is_blank(row.get("task_type")):
            raise BadTask('no answer. Fill the "answer" or "verification_info" column.')
        return {}
    if isinstance(answer, str) and (worked := _WORKED_ANSWER.search(answer)):
        return {
            "verification_info": {"ground_truth": worked[1].strip()},
            "gold_standard_solution": answer,
        }
    return {"verification_info": {"ground_truth": answer}}


def _prompt(row: Row, required: bool) -> str:
    prompt = first_filled(row, *_PROMPT_COLUMNS)
    if isinstance(prompt, str):
        return prompt
    if not required:
        return ""
    if prompt is None:
        raise BadTask('no prompt. Fill the "prompt", "problem" or "question" column.')
    raise BadTask(f"the prompt is a {type(prompt).__name__}. Write it as text.")


def _task_type(row: Row, info: Row) -> str:
    if task_type := optional_text(row.get("task_type")):
        return task_type.strip()
    if {name for name, value in info.items() if value is not None} == {"ground_truth"}:
        return "verifiable_math"
    raise BadTask('no task type. Fill the "task_type" column.')


def _difficulty(row: Row) -> float | str | None:
    if (stated := first_filled(row, "difficulty", "level")) is not None:
        return _number_or_text(stated)
    # SYNTHETIC-2 has a column of pass rates for each model.
    values = (_number_or_text(row[name]) for name in row if name.endswith("avg_reward"))
    rates = [rate for rate in values if isinstance(rate, int | float) and 0 <= rate <= 1]
    return round(1 - sum(rates) / len(rates), 4) if rates else None


def _number_or_text(value: object) -> float | str | None:
    if isinstance(value, int | float) and not is_blank(value):
        return value
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", value.strip()):
        return float(value) if "." in value else int(value)
    return optional_text(value)


def _metadata(value: object) -> dict[str, Any]:
    try:
        return _as_json(mapping(value, "metadata"))
    except BadTask:
        return {"text": str(value)}


def _as_json(values: dict[str, Any]) -> dict[str, Any]:
    """Dates, decimals and tuples become what a stored task gives back."""
    try:
        plain: dict[str, Any] = json.loads(json.dumps(values, default=str))
    except (TypeError, ValueError, RecursionError) as error:
        raise BadTask(f"a value cannot be stored as JSON ({error}). Write it as text.") from None
    return plain


def _require_unicode(task: Task) -> None:
    try:
        "".join((task.problem_id, task.task_type, task.prompt, task.source or "")).encode()
    except UnicodeEncodeError:
        raise BadTask("the text holds half of a \\u escape pair. Mend or remove it.") from None
