"""The tool that a task may allow: it runs a model's Python in the sandbox, and gives its output."""

import marshal
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tracemill.tasks.errors import InputError
from tracemill.verifiers.code.executor import Executor, KillsItsSandbox
from tracemill.verifiers.code.languages import PYTHON
from tracemill.verifiers.code.task_code import bytecode
from tracemill.verifiers.guests.session import TRAILER
from tracemill.verifiers.sandbox.job import Job, JobResult, SandboxLost
from tracemill.verifiers.settings import CodeSettings

# Stored traces are audited against these words and sizes, so they cannot change.
SCHEMA: dict[str, Any] = {
    "type": "function",
    "function": {
        "name": "python",
        "description": "Runs a Python program and returns what it prints. "
        "Each call starts afresh, and has no network.",
        "parameters": {
            "type": "object",
            "properties": {"code": {"type": "string", "description": "The whole program."}},
            "required": ["code"],
        },
    },
}
SESSION_SCHEMA: dict[str, Any] = {
    "type": "function",
    "function": SCHEMA["function"]
    | {
        "description": "Runs Python code and returns what it prints. "
        "Variables are kept from one call to the next. There is no network."
    },
}
STOPPED = "[stopped: the program "
_KILLED = f"{STOPPED}was killed]"
_KEPT_BYTES = 2000

_GUESTS = Path(__file__).resolve().parent / "guests"


def program_in(arguments: Mapping[str, Any]) -> str | None:
    """Returns the program of a call, or None if its arguments do not match the schema."""
    code = arguments.get("code")
    return code if isinstance(code, str) and len(arguments) == 1 else None


class PythonTool:
    def __init__(self, settings: CodeSettings | None = None) -> None:
        self._executor = Executor(settings or CodeSettings())
        self._keeping = Executor(settings or CodeSettings(), ("cloudpickle",))
        self._cell = bytecode((_GUESTS / "cell.py").read_text(), "cell")
        self._session = bytecode((_GUESTS / "session.py").read_text(), "session")

    def prepare(self) -> None:
        """Raises InputError if this machine lacks the sandbox or a configured package."""
        self._executor.prepare(PYTHON)
        self._executor.profile(PYTHON)

    def run(self, code: str) -> str:
        """Returns the program's output or its failure. A fault of ours raises InputError."""
        outcome = _run(self._executor, self._cell, code.encode(errors="replace"), code)
        return _result(outcome) if outcome else _KILLED

    def run_with(self, variables: bytes | None, code: str) -> tuple[str, bytes | None]:
        """Also returns the variables, unless none are kept. A stopped program changes none."""
        if variables is None:
            return self.run(code), None
        given = marshal.dumps((self._cell, variables, code))
        if (outcome := _run(self._keeping, self._session, given, code)) is None:
            return _KILLED, variables
        rest, marked, late = outcome.stdout.rpartition(TRAILER)
        if marked and (size := int.from_bytes(rest[-8:])) <= len(rest) - 8:
            printed, variables = rest[: -8 - size], rest[-8 - size : -8]
            outcome = replace(outcome, stdout=printed + late)
        return _result(outcome), variables


def _run(executor: Executor, guest: bytes, stdin: bytes, code: str) -> JobResult | None:
    """None if the program kills its sandbox."""
    try:
        job = Job(("script", guest), executor.limits, stdin)
        outcome = executor.run(executor.profile(PYTHON, code), job)
    except KillsItsSandbox:
        return None
    except SandboxLost as error:
        raise InputError(f"the sandbox keeps failing: {error}") from None
    if not outcome.ok:
        executor.require_unhindered(outcome.stderr, outcome)
    return outcome


def _result(outcome: JobResult) -> str:
    parts = [ends_of(each, _KEPT_BYTES) for each in (outcome.stdout, outcome.stderr.encode())]
    if outcome.over_limit or outcome.code < 0:
        parts.append(f"{STOPPED}{outcome.describe()}]")
    return "\n".join(filter(None, parts)).strip() or "[no output]"


def ends_of(output: bytes, kept: int) -> str:
    """Decodes the first and the last `kept` bytes."""
    if (left_out := len(output) - 2 * kept) > 0:
        gap = f"\n[{left_out} bytes left out]\n".encode()
        output = output[:kept] + gap + output[-kept:]
    return output.decode(errors="replace").strip("\n")
