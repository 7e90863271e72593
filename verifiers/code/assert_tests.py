"""Grades a Python program on assert-style tests, which run where it cannot reach them."""

import json
import re
import textwrap
from functools import partial
from typing import Any

from tracemill.tasks.code_tests import Asserts, read_asserts
from tracemill.tasks.errors import BadTask
from tracemill.tasks.task import Task
from tracemill.verifiers.code.base import ProgramVerifier
from tracemill.verifiers.code.compare import shorten
from tracemill.verifiers.code.executor import explain
from tracemill.verifiers.code.languages import PYTHON
from tracemill.verifiers.code.task_code import bytecode
from tracemill.verifiers.response import Response
from tracemill.verifiers.sandbox.job import Job, Outcome
from tracemill.verifiers.verdict import Verdict

# All the tests share one process, so it gets more time than a single test would.
_TESTS_WORTH_OF_TIME = 2


class AssertTests(ProgramVerifier):
    version = "code-asserts-1"

    def check(self, task: Task) -> None:
        _compiled(read_asserts(task.verification_info))

    def need(self, task: Task) -> str:
        return PYTHON.key

    def verify(self, task: Task, response: Response) -> Verdict:
        suite = read_asserts(task.verification_info)
        return self.grade_program(response, PYTHON, suite.entry_points, partial(self._grade, suite))

    def _grade(self, suite: Asserts, source: str) -> Verdict:
        preamble, tests = _compiled(suite)
        limits = self.executor.limits
        limits = limits._replace(cpu_seconds=limits.cpu_seconds * _TESTS_WORTH_OF_TIME)
        program, tester = self.executor.run_linked(
            self.executor.profile(PYTHON, source, suite.preamble, suite.setup, *suite.tests),
            Job(("serve", preamble, _whole_program(suite, source)), limits),
            Job(("test", preamble, tests, suite.entry_points), limits),
        )
        if tester.ok and tester.stdout:
            return _verdict(suite, json.loads(tester.stdout), program)
        if program.over_limit:
            return _failed(f"the program {explain(program)}", program)
        # A value can be endless or enormous, so a limit that the tests hit is the program's doing.
        if tester.over_limit or tester.code < 0:
            return _failed(f"reading the program's results, the tests {explain(tester)}", tester)
        raise BadTask(f"the tests {explain(tester)} without a result. Mend them.")


def _compiled(suite: Asserts) -> tuple[bytes, list[bytes]]:
    """The preamble, and the setup followed by each test."""
    try:
        preamble = bytecode(suite.preamble, "preamble")
    except BadTask:  # it may end with a bare signature, for the model to continue
        preamble = bytecode(f"{suite.preamble.rstrip()} ...", "preamble")
    tests = [bytecode(test, f"test {number}") for number, test in enumerate(suite.tests, 1)]
    return preamble, [bytecode(suite.setup, "setup"), *tests]


def _whole_program(suite: Asserts, source: str) -> str:
    """A block that starts indented is a function's body, and continues the preamble."""
    first = re.search(r"^([ \t]*)[^\s#]", source, re.MULTILINE)
    if not first or not first[1]:
        return source
    flush = textwrap.dedent(source)
    if not suite.preamble or any(
        re.search(rf"^(def|class) {name}\b", flush, re.MULTILINE) for name in suite.entry_points
    ):
        return flush
    return f"{suite.preamble.rstrip()}\n{source}"


def _verdict(suite: Asserts, failure: dict[str, Any], program: Outcome) -> Verdict:
    if not failure and not program.over_limit:
        return Verdict(1.0, "correct", "passed every test")
    place = _place(suite, failure["index"], failure["line"]) if failure else "after the tests"
    if program.over_limit or failure["blame"] == "ending":
        how = "exited or stopped answering" if program.ok else explain(program)
        return _failed(f"{place}: the program {how}", program)
    if failure["blame"] == "task":
        raise BadTask(f"the tests are at fault: {shorten(failure['how'], 400)}. Mend them.")
    return Verdict(0.0, "incorrect", f"{place}: {shorten(failure['how'], 400)}")


def _place(suite: Asserts, index: int, line: int) -> str:
    if index < 0:
        return "before the tests"
    name = f"test {index} of {len(suite.tests)}" if index else "the tests' setup"
    lines = re.split(r"\r\n?|\n", [suite.setup, *suite.tests][index])
    return f"{name}, `{shorten(lines[line - 1].strip(), 160)}`" if line else name


def _failed(reason: str, outcome: Outcome) -> Verdict:
    return Verdict(0.0, "timeout" if outcome.timed_out else "incorrect", reason)
