"""What each task family adds to a prompt, so that the answer comes in a form we can check."""

from collections.abc import Mapping

from tracemill.tasks.task import Task


def default_instruction(task: Task) -> str:
    if task.task_type == "verifiable_math" and "\\boxed" not in task.prompt:
        return "Put your final answer in \\boxed{}."
    return ""


def user_message(task: Task, overrides: Mapping[str, str]) -> str:
    """The prompt with its family's instruction, which `overrides` may replace or blank."""
    instruction = overrides.get(task.task_type, default_instruction(task))
    return f"{task.prompt}\n\n{instruction}" if instruction else task.prompt
