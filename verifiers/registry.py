"""Finds the verifier for a task, and turns its faults into `error` verdicts."""

from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

from tracemill.tasks.errors import BadTask, InputError, first_line, suggest
from tracemill.tasks.layouts import task_from_row
from tracemill.tasks.task import Task
from tracemill.verifiers.base import Verifier
from tracemill.verifiers.response import Response
from tracemill.verifiers.settings import VerifierSettings
from tracemill.verifiers.verdict import Verdict

# Named rather than imported, so that a run loads only the families it uses.
FAMILIES = {
    "verifiable_math": "math.verifier:MathVerifier",
    "verifiable_code": "code.io_tests:ShareOfTests",
    "prime_rl_code": "code.io_tests:AllTests",
    "code_asserts": "code.assert_tests:AssertTests",
    "code_output_prediction": "code.prediction:OutputPrediction",
    "verifiable_code_understanding": "code.prediction:OutputPrediction",
    "no_verification": "no_check:NoCheck",
    "null_reward": "no_check:NoCheck",
}


class Verifiers:
    """Every family's verifier, each made when it is first needed."""

    def __init__(self, settings: VerifierSettings | None = None) -> None:
        self._settings = settings or VerifierSettings()
        self._made: dict[str, Verifier] = {}

    def for_family(self, task_type: str) -> Verifier:
        if task_type not in FAMILIES:
            raise BadTask(
                f'no verifier for task type "{task_type}". {suggest(task_type, FAMILIES)}'
            )
        name = FAMILIES[task_type]
        if name not in self._made:
            self._made[name] = resolve_name(f"tracemill.verifiers.{name}")(self._settings)
        return self._made[name]

    def verify(self, task: Task, response: Response) -> Verdict:
        verifier = self.for_family(task.task_type)
        try:
            return verifier.verify(task, response)
        except InputError as error:
            return Verdict(None, "error", str(error))
        except Exception as error:  # a fault of ours must never read as a wrong answer
            reason = f"the verifier failed with {type(error).__name__}: {first_line(error)}"
            return Verdict(None, "error", reason)


_DEFAULT = Verifiers()


def verify(
    task: Task | Mapping[str, Any],
    response: str,
    *,
    finish_reason: str | None = None,
    reasoning_open: bool = False,
) -> Verdict:
    """Grades one response to a Task, or to a row in any layout that tracemill reads."""
    if not isinstance(response, str):
        raise InputError(f"the response is a {type(response).__name__}. Pass it as text.")
    if not isinstance(task, Task):
        task = task_from_row(task, needs_prompt=False)
    return _DEFAULT.verify(task, Response(response, finish_reason, reasoning_open))
