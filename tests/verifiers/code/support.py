"""Builds code tasks, and grades programs on them."""

import shutil
import textwrap
from functools import cache

import pytest

from tracemill.tasks.task import Task
from tracemill.verifiers.code.languages import LANGUAGES
from tracemill.verifiers.registry import Verifiers
from tracemill.verifiers.response import Response
from tracemill.verifiers.settings import CodeSettings, VerifierSettings
from tracemill.verifiers.verdict import Verdict


@cache
def verifiers(**settings: object) -> Verifiers:
    return Verifiers(VerifierSettings(code=CodeSettings(**settings)))


def grade(task: Task, program: str, **settings: object) -> Verdict:
    language = task.verification_info.get("language", "python")
    response = f"```{language}\n{textwrap.dedent(program)}\n```"
    return verifiers(**settings).verify(task, Response(response))


def make_task(task_type: str, **info: object) -> Task:
    return Task("t", task_type, "Write it.", info)


def stdio_task(*pairs: tuple[str, str], **info: object) -> Task:
    cases = [{"type": "stdin_stdout", "input": given, "output": out} for given, out in pairs]
    return make_task("verifiable_code", test_cases=cases, **info)


def call_task(*pairs: tuple[list, object], name: str = "f", **info: object) -> Task:
    kind = {"type": "function_call", "fn_name": name}
    cases = [{**kind, "input": given, "output": out} for given, out in pairs]
    return make_task("verifiable_code", test_cases=cases, **info)


def asserts_task(*tests: str, names: str = "f", **info: object) -> Task:
    dedented = [textwrap.dedent(test) for test in tests]
    return make_task("code_asserts", entry_points=names.split(), tests=dedented, **info)


def skip_without(language: str) -> None:
    if (tool := LANGUAGES[language].tool) and not shutil.which(tool):
        pytest.skip(f"{tool} is not installed")
