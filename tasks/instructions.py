"""What each task family adds to a prompt, so that the answer comes in a form we can check."""

from collections.abc import Callable, Mapping, Sequence

from tracemill.tasks.code_tests import LANGUAGE_NAMES, read_asserts, read_prediction, read_suite
from tracemill.tasks.fields import Row
from tracemill.tasks.task import Task


def default_instruction(task: Task) -> str:
    if task.task_type == "verifiable_math" and "\\boxed" not in task.prompt:
        return "Put your final answer in \\boxed{}."
    if task.task_type in _CODE_INSTRUCTIONS:
        return _CODE_INSTRUCTIONS[task.task_type](task.verification_info)
    return ""


def user_message(task: Task, overrides: Mapping[str, str]) -> str:
    """The prompt with its family's instruction, which `overrides` may replace or blank."""
    instruction = overrides.get(task.task_type, default_instruction(task))
    return f"{task.prompt}\n\n{instruction}" if instruction else task.prompt


def _program(info: Row) -> str:
    suite = read_suite(info)
    if suite.functions:
        return _definitions(suite.functions)
    return (
        f"Write a {LANGUAGE_NAMES[suite.language]} program that reads standard input and prints "
        f"to standard output. Put it in a ```{suite.language} code block."
    )


def _definitions(names: Sequence[str]) -> str:
    listed = " and ".join(f"`{name}`" for name in names)
    return f"Define {listed} in Python. Put the whole code in a ```python code block."


def _prediction(info: Row) -> str:
    gold = read_prediction(info)
    value = "the value as a Python literal" if gold.is_literal else "your prediction"
    return f'End with JSON in the form {{"{gold.key}": "<{value}>"}}.'


_CODE_INSTRUCTIONS: dict[str, Callable[[Row], str]] = {
    "verifiable_code": _program,
    "prime_rl_code": _program,
    "code_asserts": lambda info: _definitions(read_asserts(info).entry_points),
    "code_output_prediction": _prediction,
    "verifiable_code_understanding": _prediction,
}
