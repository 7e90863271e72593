"""What the verifiers that run a program have in common."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tracemill.verifiers.base import Verifier
from tracemill.verifiers.code.executor import Executor, KillsItsSandbox
from tracemill.verifiers.code.extract import find_program
from tracemill.verifiers.code.languages import LANGUAGES, Language
from tracemill.verifiers.response import Response
from tracemill.verifiers.sandbox.job import SandboxLost
from tracemill.verifiers.settings import VerifierSettings
from tracemill.verifiers.verdict import Verdict


class ProgramVerifier(Verifier):
    def __init__(self, settings: VerifierSettings) -> None:
        super().__init__(settings)
        self.executor = Executor(settings.code)

    def prepare(self, need: str) -> None:
        self.executor.prepare(LANGUAGES[need])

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
        return replace(verdict, extracted=source)
