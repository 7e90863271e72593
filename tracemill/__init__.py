"""Turn verifiable tasks into an audited, verified reasoning data set."""

from tracemill.tasks.errors import InputError
from tracemill.tasks.task import Task
from tracemill.verifiers.registry import verify
from tracemill.verifiers.verdict import Verdict

__all__ = ["InputError", "Task", "Verdict", "verify"]
