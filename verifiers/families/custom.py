"""A user's own verifier: one function of the task and the answer."""

import re
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from importlib import import_module
from importlib.util import decode_source, find_spec
from inspect import signature
from numbers import Real
from operator import attrgetter
from pathlib import Path
from types import ModuleType
from typing import Any, get_args

from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.paths import user_path
from tracemill.tasks.task import Task, digest
from tracemill.verifiers.families.catalog import installed
from tracemill.verifiers.settings import VerifierSettings
from tracemill.verifiers.text.answers import AnswerVerifier, scored
from tracemill.verifiers.verdict import Status, Verdict

SECONDS = 60
# It starts the file of a pickled function, whose other lines differ from process to process.
_MARK = re.compile(r"# tracemill function [0-9a-f]{64}\n")
_RETURN = "Return True, False, a score from 0 to 1, or a Verdict."


@dataclass(frozen=True)
class Plugin:
    """A user's function or class. It carries its file's `source`, for machines that lack it."""

    name: str
    path: str
    source: str
    function: Callable[[Task, str], object] | None = field(default=None, compare=False)
    """Set for one that is only called in the process that gave it."""

    @classmethod
    def of(cls, function: Callable[[Task, str], object]) -> "Plugin":
        return cls(getattr(function, "__name__", "check"), "", str(id(function)), function)

    @property
    def hash(self) -> str:
        code = mark[0] if (mark := _MARK.match(self.source)) else self.source
        return digest(code, self.name.rpartition(":")[2], size=8)


def find_plugin(name: str, kind: str = "verifier", setting: str = "verify.custom") -> Plugin:
    """Finds what is named `file.py:function` or `module:function`."""
    home = name.rpartition(":")[0]
    try:
        path = user_path(home).absolute() if home.endswith(".py") else _module_file(home)
        source = decode_source(path.read_bytes()) if path.suffix == ".py" else ""
    except Exception as error:  # finding a module imports its package, which may raise anything
        raise InputError(
            f"the {kind} {name} cannot be read: {first_line(error)}. Check {setting}."
        ) from None
    return Plugin(name, str(path), source)


def plugins_for(settings: VerifierSettings) -> dict[str, Plugin]:
    """Finds the plugins by task type. A broken entry point fails only a run that has its tasks."""
    plugins = {}
    for task_type, name in installed().items():
        with suppress(InputError):
            plugins[task_type] = find_plugin(name)
    return plugins | {task_type: find_plugin(name) for task_type, name in settings.custom.items()}


def _module_file(module: str) -> Path:
    if (spec := find_spec(module)) and spec.origin:
        return Path(spec.origin)
    # A console script, unlike `python -m`, does not look in the working directory.
    if (beside := Path(f"{module}.py")).is_file():
        return beside.absolute()
    raise ModuleNotFoundError(f"no module named {module}")


class Custom(AnswerVerifier[Task]):
    whole = True

    def __init__(self, settings: VerifierSettings, plugin: Plugin) -> None:
        super().__init__(settings)
        self.version = f"custom-{plugin.hash}"
        self._name = Path(plugin.name).name
        try:
            self._function = plugin.function or load_plugin(plugin)
            signature(self._function).bind("task", "answer")
        except (Exception, SystemExit) as error:
            raise InputError(
                f"the verifier {plugin.name} cannot be loaded: {summary_of(error)}. "
                "It must be a function of (task, answer), with its imports installed on every node."
            ) from None

    def gold(self, task: Task) -> Task:
        return task

    def grade(self, gold: Task, text: str) -> Verdict:
        try:
            with _deadline():
                result = self._function(gold, text.strip())
        except _TimedOut:
            return Verdict(None, "error", f"{self._name} took more than {SECONDS} s")
        except (Exception, SystemExit) as error:
            return Verdict(None, "error", f"{self._name} raised {summary_of(error)}")
        return as_verdict(result, self._name)


def as_verdict(result: object, giver: str) -> Verdict:
    """Takes what a user's code returned as a score."""
    if isinstance(result, Verdict) and _is_sound(result):
        return result
    if (score := _as_score(result)) is None:
        return Verdict(None, "error", f"{giver} returned {result!r:.80}. {_RETURN}")
    return scored(score, f"{giver} gave {score:g}")


def load_plugin(plugin: Plugin) -> Any:
    home, _, function = plugin.name.rpartition(":")
    module = None
    if not home.endswith(".py"):
        try:
            module = import_module(home)
        except ModuleNotFoundError as error:
            if not f"{home}.".startswith(f"{error.name}."):
                raise
    return attrgetter(function)(module or _run_file(plugin.path, plugin.source))


@lru_cache(maxsize=64)
def _run_file(path: str, source: str) -> ModuleType:
    """A file is run once, so that the tools in it share its variables."""
    name = f"tracemill_custom_{digest(source)}"
    module = sys.modules[name] = ModuleType(name)
    module.__file__ = path
    exec(compile(source, path, "exec", dont_inherit=True), vars(module))
    return module


def _as_score(result: Any) -> float | None:
    if getattr(result, "shape", None) == ():  # numpy's and torch's scalars
        result = result.item()
    return float(result) if isinstance(result, Real) and 0 <= float(result) <= 1 else None


def _is_sound(verdict: Verdict) -> bool:
    if not isinstance(verdict.reason, str) or not isinstance(verdict.extracted, str | None):
        return False
    if verdict.status in ("error", "unverified"):
        return verdict.score is None
    is_plain = isinstance(verdict.score, int | float) and not isinstance(verdict.score, bool)
    return verdict.status in get_args(Status) and is_plain and _as_score(verdict.score) is not None


def summary_of(error: BaseException) -> str:
    return f"{type(error).__name__}: {first_line(error)[:300]}"


class _TimedOut(BaseException):
    """The deadline has passed. It is no Exception, so the user's handlers let it through."""


@contextmanager
def _deadline() -> Iterator[None]:
    """Raises _TimedOut after SECONDS, except off the main thread or under a caller's own timer."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getitimer(signal.ITIMER_REAL)[0]:
        yield
        return

    def ring(*_: object) -> None:
        raise _TimedOut

    before = signal.signal(signal.SIGALRM, ring)
    signal.setitimer(signal.ITIMER_REAL, SECONDS)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, before or signal.SIG_DFL)
