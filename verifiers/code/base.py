"""What the verifiers that run a program have in common."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from importlib.util import find_spec

from tracemill.tasks.python_names import required_modules
from tracemill.tasks.task import Task
from tracemill.verifiers.base import Verifier
from tracemill.verifiers.code.executor import Executor, KillsItsSandbox
from tracemill.verifiers.code.extract import find_program
from tracemill.verifiers.code.languages import LANGUAGES, PYTHON, Language
from tracemill.verifiers.code.packages import lack
from tracemill.verifiers.response import Response
from tracemill.verifiers.sandbox.job import SandboxLost
from tracemill.verifiers.settings import VerifierSettings
from tracemill.verifiers.verdict import Verdict

# Not a default of `packages`, which also says what the Python tool sees and is fixed for a run.
_AS_ON_LEETCODE = frozenset({"sortedcontainers"})


def one_of_several(mismatch: str) -> Verdict:
    """The verdict on an answer that differs from the stored one, and may still be right."""
    reason = f"the task allows several answers and has no checker: {mismatch}"
    return Verdict(None, "unverified", reason)


def reference_program(task: Task, defines: Sequence[str] = ()) -> str:
    """The Python of the task's own solution, which may be a whole response."""
    solution = task.gold_standard_solution or ""
    if any(line.startswith("```") for line in solution.splitlines()):
        return find_program(solution, PYTHON, defines=defines) or ""
    return solution


class ProgramVerifier(Verifier):
    def __init__(self, settings: VerifierSettings) -> None:
        super().__init__(settings)
        # A trainer's environment may have only a part of our dependencies.
        self._absent = {name for name in _AS_ON_LEETCODE if not find_spec(name)}
        self.executor = Executor(settings.code, tuple(sorted(_AS_ON_LEETCODE - self._absent)))

    def prepare(self, need: str) -> None:
        self.executor.prepare(LANGUAGES[need])

    def caveat(self, task: Task) -> str | None:
        packages = self.executor.packages(with_pytest=True)
        return lack("its own solution needs", reference_program(task), packages)

    def grade_program(
        self,
        response: Response,
        language: Language,
        defines: Sequence[str],
        grade: Callable[[str], Verdict],
    ) -> Verdict:
        """Finds the response's program, and has `grade` judge it."""
        if (text := response.after_reasoning()) is None:
            return Verdict(0.0, "no_answer", "the reasoning never ended")
        source = find_program(text, language, cut_off=response.cut_off, defines=defines)
        if source is None:
            ending = "was cut off before it finished a" if response.cut_off else "has no"
            return Verdict(0.0, "no_answer", f"the response {ending} {language.name} code block")
        self.executor.prepare(language)
        try:
            verdict = grade(source)
        except KillsItsSandbox:
            verdict = Verdict(0.0, "incorrect", "the program was killed on every attempt")
        except SandboxLost as error:
            verdict = Verdict(None, "error", f"the sandbox keeps failing: {error}")
        may_lack = self._absent and verdict.score != 1
        if may_lack and (names := self._absent.intersection(required_modules(source, ()))):
            verdict = Verdict(None, "error", f"programs may import {min(names)}. Install it here")
        return replace(verdict, extracted=source)
