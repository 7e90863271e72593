"""Turn verifiable tasks into an audited, verified reasoning data set.

The names below and `tracemill.verl.compute_score` are the whole public API. Each loads on first
use, so that importing tracemill brings in neither Ray nor torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from tracemill.version import __version__ as __version__

if TYPE_CHECKING:
    from tracemill.pipeline.commands.import_traces import import_traces
    from tracemill.pipeline.commands.release.request import ReleaseSummary, release
    from tracemill.pipeline.errors import RunFailed
    from tracemill.pipeline.results.run import open_run
    from tracemill.pipeline.run import run
    from tracemill.pipeline.store.summary import Summary
    from tracemill.pipeline.turns.environment import Environment, ToolCall, Turn
    from tracemill.pipeline.trainers.fleet import rollouts
    from tracemill.tasks.errors import InputError
    from tracemill.tasks.task import Task
    from tracemill.verifiers.registry import verify
    from tracemill.verifiers.rewards.trl import reward
    from tracemill.verifiers.verdict import Verdict

__all__ = ["Environment", "ToolCall", "Turn", "InputError", "ReleaseSummary", "RunFailed", "Summary", "Task", "Verdict", "import_traces", "open_run", "release", "reward", "rollouts", "run", "verify"]

_HOMES = {
    "Environment": "pipeline.turns.environment",
    "InputError": "tasks.errors",
    "ReleaseSummary": "pipeline.commands.release.request",
    "RunFailed": "pipeline.errors",
    "Summary": "pipeline.store.summary",
    "Task": "tasks.task",
    "ToolCall": "pipeline.turns.environment",
    "Turn": "pipeline.turns.environment",
    "Verdict": "verifiers.verdict",
    "import_traces": "pipeline.commands.import_traces",
    "open_run": "pipeline.results.run",
    "release": "pipeline.commands.release.request",
    "reward": "verifiers.rewards.trl",
    "rollouts": "pipeline.trainers.fleet",
    "run": "pipeline.run",
    "verify": "verifiers.registry",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracemill' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"tracemill.{_HOMES[name]}"), name)
    return globals()[name]
