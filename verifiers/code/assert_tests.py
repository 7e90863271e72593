"""Grades a Python program on asserts, pytest or unittest tests, which run out of its reach.

The tests' sandbox gets plain values as data, and the program's own objects as handles that equal no
plain value. A block that holds only an indented body continues the preamble.
"""

import json
import re
import textwrap
from contextlib import suppress
from functools import lru_cache, partial
from itertools import zip_longest
from typing import Any

from tracemill.tasks.code_tests import Asserts, read_asserts
from tracemill.tasks.errors import BadTask
from tracemill.tasks.python_names import defined_names, with_body
from tracemill.tasks.statements import has_unchecked_answers
from tracemill.tasks.task import Task
from tracemill.verifiers.code.base import ProgramVerifier, one_of_several, reference_program
from tracemill.verifiers.code.executor import explain
from tracemill.verifiers.code.extract import starts_indented
from tracemill.verifiers.code.introspection import inspects_objects
from tracemill.verifiers.code.languages import PYTHON
from tracemill.verifiers.code.literal_asserts import NeedsAProcess, literal_asserts, read_result
from tracemill.verifiers.code.styles import require_gradable, style_of
from tracemill.verifiers.code.task_code import bytecode
from tracemill.verifiers.response import Response
from tracemill.verifiers.sandbox.job import Job, JobResult
from tracemill.verifiers.settings import VerifierSettings
from tracemill.verifiers.verdict import Verdict, shorten

# All the tests share one process, so it gets more time than a single test would.
_TESTS_WORTH_OF_TIME = 2
_ONLY_TOGETHER = "it passes only in one process with the tests, where it could cheat"


class AssertTests(ProgramVerifier):
    version = "code-asserts-7"

    def __init__(self, settings: VerifierSettings) -> None:
        super().__init__(settings)
        self._own_failures: dict[int, str | None] = {}

    def check(self, task: Task) -> None:
        suite = read_asserts(task.verification_info)
        _preamble(suite)
        _tests(suite)
        require_gradable(suite, self.executor.packages(style_of(suite).shares))

    def need(self, task: Task) -> str:
        return PYTHON.key

    def verify(self, task: Task, response: Response) -> Verdict:
        suite = read_asserts(task.verification_info)
        require_gradable(suite, self.executor.packages(style_of(suite).shares))
        grade = partial(self._grade_fairly, task, suite)
        return self.grade_program(response, PYTHON, suite.entry_points, grade)

    def _grade_fairly(self, task: Task, suite: Asserts, source: str) -> Verdict:
        """A failure counts only if the tests would have passed a right program."""
        is_open = has_unchecked_answers(task.task_type, task.prompt, task.verification_info)
        verdict = self._grade(suite, source, is_open)
        if (
            verdict.score == 0
            and not literal_asserts(suite)
            and (own := self._own_failure(task, suite))
        ):
            return Verdict(None, "unverified", f"the task's own solution fails too: {own}")
        return verdict

    def _own_failure(self, task: Task, suite: Asserts) -> str | None:
        """Why the task's own solution does not pass, if it has one. Each is run once."""
        reference = reference_program(task, suite.entry_points)
        if (key := hash((suite, reference))) not in self._own_failures:
            failure = None
            if not defined_names(reference).isdisjoint(suite.entry_points):
                verdict = self._grade(suite, reference, is_open=False)
                failure = None if verdict.score == 1 else self.caveat(task) or verdict.reason
            self._own_failures[key] = failure
        return self._own_failures[key]

    def _grade(self, suite: Asserts, source: str, is_open: bool) -> Verdict:
        limits = self.executor.limits
        limits = limits._replace(cpu_seconds=limits.cpu_seconds * _TESTS_WORTH_OF_TIME)
        source = _whole_program(suite, source)
        preamble = _preamble(suite)
        if asserts := literal_asserts(suite):
            calls = [(each.function, each.arguments) for each in asserts]
            job = Job(("calls", preamble, source, suite.entry_points, calls), limits)
            program = self.executor.run(self.executor.profile(PYTHON, source, suite.preamble), job)
            with suppress(NeedsAProcess):
                return self._fair(
                    _verdict(suite, _compared(suite, program), program, is_open), program
                )
        style = style_of(suite)
        sources = (source, suite.preamble, suite.setup, *suite.tests)
        profile = self.executor.profile(PYTHON, *sources, with_pytest=style.shares)
        program, tester = self.executor.run_linked(
            profile,
            Job(("serve", preamble, source, style.shares), limits),
            Job(("test", preamble, _tests(suite), suite.entry_points, *style), limits),
        )
        verdict = _tested(suite, program, tester, is_open)
        if verdict.score == 0 and _may_not_cross(suite, tester):
            parts = preamble, source, _tests(suite), suite.entry_points, style.collects
            if self.executor.run(profile, Job(("together", *parts), limits)).stdout == b"passed":
                return Verdict(None, "unverified", f"{_ONLY_TOGETHER}: {verdict.reason}")
        return self._fair(verdict, program, tester)

    def _fair(self, verdict: Verdict, *outcomes: JobResult) -> Verdict:
        if verdict.status != "correct":
            self.executor.require_unhindered(verdict.reason, *outcomes)
        return verdict


def _compared(suite: Asserts, program: JobResult) -> dict[str, Any]:
    """The first failure, as the tests' process would report it."""
    asserts = literal_asserts(suite)
    *lines, _ = program.stdout.split(b"\n", len(asserts))
    for each, line in zip_longest(asserts, lines):
        failure = {"index": each.test, "line": each.line, "blame": "ending"}
        if line is None:
            return failure
        result = read_result(line)
        try:
            if each.holds(result):
                continue
        except (TypeError, OverflowError):
            pass
        how = f"failed; the program returned {shorten(repr(result), 200)}"
        return failure | {"blame": "answer", "how": how}
    return {}


def _tested(suite: Asserts, program: JobResult, tester: JobResult, is_open: bool) -> Verdict:
    if tester.ok and tester.stdout:
        return _verdict(suite, json.loads(tester.stdout), program, is_open)
    if program.over_limit:
        return _failed(f"the program {explain(program)}", program)
    # A value can be endless or enormous, so a limit that the tests hit is the program's doing.
    if tester.over_limit or tester.code < 0:
        return _failed(f"reading the program's results, the tests {explain(tester)}", tester)
    raise BadTask(f"the tests {explain(tester)} without a result. Fix them.")


def _may_not_cross(suite: Asserts, tester: JobResult) -> bool:
    """Whether a right program might have failed so. Without a sign of that, a cheat keeps its 0."""
    if not (tester.ok and tester.stdout):
        return bool(tester.over_limit)
    failure = json.loads(tester.stdout)
    if failure.get("cheats"):
        return False
    has_answered = failure.get("blame") in ("answer", "program")
    return bool(failure.get("by_link")) or (has_answered and inspects_objects(suite))


@lru_cache(maxsize=512)
def _preamble(suite: Asserts) -> bytes:
    return bytecode(with_body(suite.preamble), "preamble")


def _tests(suite: Asserts) -> list[bytes]:
    """The setup, followed by each test."""
    tests = [bytecode(test, f"test {number}") for number, test in enumerate(suite.tests, 1)]
    return [bytecode(suite.setup, "setup"), *tests]


def _whole_program(suite: Asserts, source: str) -> str:
    """A block that starts indented is a function's body, and continues the preamble."""
    if not starts_indented(source):
        return source
    flush = textwrap.dedent(source)
    if not suite.preamble or any(
        re.search(rf"^(def|class) {name}\b", flush, re.MULTILINE) for name in suite.entry_points
    ):
        return flush
    return f"{suite.preamble.rstrip()}\n{source}"


def _verdict(suite: Asserts, failure: dict[str, Any], program: JobResult, is_open: bool) -> Verdict:
    if not failure and not program.over_limit:
        return Verdict(1.0, "correct", "passed every test")
    place = _place(suite, failure["index"], failure["line"]) if failure else "after the tests"
    # A wrong result that came before the limit was reached is the first failure.
    if failure.get("blame") == "ending" or (
        program.over_limit and failure.get("blame") != "answer"
    ):
        how = "exited or stopped answering" if program.ok else explain(program)
        return _failed(f"{place}: the program {how}", program)
    if failure["blame"] == "task":
        raise BadTask(f"the tests are at fault: {shorten(failure['how'], 400)}. Fix them.")
    reason = f"{place}: {shorten(failure['how'], 400)}"
    if failure["blame"] == "nobody":
        return Verdict(None, "unverified", reason)
    if failure["blame"] == "answer" and is_open:
        return one_of_several(reason)
    return Verdict(0.0, "incorrect", reason)


def _place(suite: Asserts, index: int, line: int) -> str:
    if index < 0:
        return "before the tests"
    name = f"test {index} of {len(suite.tests)}" if index else "the tests' setup"
    lines = re.split(r"\r\n?|\n", [suite.setup, *suite.tests][index])
    return f"{name}, `{shorten(lines[line - 1].strip(), 160)}`" if line else name


def _failed(reason: str, outcome: JobResult) -> Verdict:
    return Verdict(0.0, "timeout" if outcome.timed_out else "incorrect", reason)
