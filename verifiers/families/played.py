"""The families of `verify.environments`, whose episodes only their environment can score."""

from tracemill.tasks.task import Task, digest
from tracemill.verifiers.base import Verifier
from tracemill.verifiers.response import Response
from tracemill.verifiers.verdict import Verdict


class Played(Verifier):
    version = "environment-1"

    def check(self, task: Task) -> None:
        """Its environment finds out, when it starts an episode."""

    def verify(self, task: Task, response: Response) -> Verdict:
        return Verdict(None, "unverified", "only its environment can score it, in a run")


def played_with(task: Task) -> str:
    """Returns a hash of what an environment may read of a task, besides the prompt."""
    return digest(task.task_type, task.verification_info, task.metadata, task.extra)
