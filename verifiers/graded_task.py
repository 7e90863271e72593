"""Reads a row's task in order to grade a response that was written elsewhere."""

from dataclasses import replace

from tracemill.tasks.cleaning.proof_questions import PROOF, stands_for_a_proof
from tracemill.tasks.errors import BadTask, LeftOut, NoGold
from tracemill.tasks.fields import Row
from tracemill.tasks.layouts.columns import with_plain_names
from tracemill.tasks.layouts.golds import MATH
from tracemill.tasks.layouts.read import task_from_row
from tracemill.tasks.task import Task
from tracemill.tasks.tools import PYTHON, as_tools


def graded_task(row: Row) -> Task:
    """Reads a task that may lack a prompt, or name a trainer's own tools. Raises BadTask."""
    try:
        task = task_from_row(row, needs_prompt=False)
    except NoGold as missing:  # only a run can do without one
        raise BadTask(missing.cause) from None
    if task.task_type == MATH and stands_for_a_proof(task.verification_info.get("ground_truth")):
        raise LeftOut(PROOF, "proof_question")
    tools = as_tools(with_plain_names(row).get("tools"))
    return replace(task, tools=tools) if tools == [PYTHON] else task
