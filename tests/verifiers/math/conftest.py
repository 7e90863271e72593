from collections.abc import Callable

import pytest

from tracemill.tasks.task import Task
from tracemill.verifiers.math.verifier import MathVerifier
from tracemill.verifiers.response import Response
from tracemill.verifiers.settings import VerifierSettings
from tracemill.verifiers.verdict import Verdict


@pytest.fixture(scope="session")
def verifier() -> MathVerifier:
    return MathVerifier(VerifierSettings())


@pytest.fixture(scope="session")
def grade(verifier: MathVerifier) -> Callable[..., Verdict]:
    """Calls the verifier itself, so that a crash is not turned into an `error` verdict."""

    def grade(gold: object, text: str, prompt: str = "", **ending: object) -> Verdict:
        task = Task("t", "verifiable_math", prompt, {"ground_truth": gold})
        return verifier.verify(task, Response(text, **ending))

    return grade


@pytest.fixture(scope="session")
def accepts(grade: Callable[..., Verdict]) -> Callable[..., bool]:
    def accepts(gold: object, answer: str, prompt: str = "") -> bool:
        verdict = grade(gold, f"The answer is $\\boxed{{{answer}}}$.", prompt)
        assert verdict.status != "error", verdict.reason
        return verdict.status == "correct"

    return accepts
