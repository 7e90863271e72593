"""The one grading path, `Verifiers.grade`: the task's verifier, its retries, and the judge."""

import json
from collections.abc import Mapping, Set
from dataclasses import replace
from functools import lru_cache
from pkgutil import resolve_name
from typing import Any, NamedTuple

from pydantic import ValidationError

from tracemill.tasks.errors import BadTask, InputError, NoGold, first_line, suggest
from tracemill.tasks.fields import is_blank
from tracemill.tasks.task import Task
from tracemill.tasks.tools import PYTHON
from tracemill.tasks.voting import GOLD, STAND_INS, is_undecided, with_stand_in
from tracemill.verifiers.base import Verifier
from tracemill.verifiers.families.catalog import (
    FAMILIES,
    JUDGED,
    PASS_MARKS,
    REFUSED,
    installed,
)
from tracemill.verifiers.families.custom import Custom, Plugin, find_plugin
from tracemill.verifiers.families.judged import NO_JUDGE, Judged
from tracemill.verifiers.families.no_check import NoCheck
from tracemill.verifiers.families.played import Played
from tracemill.verifiers.graded_task import graded_task
from tracemill.verifiers.judge.request import Judge, JudgeRequest, ask_judge, second_look
from tracemill.verifiers.response import NoAnswer, Response
from tracemill.verifiers.settings import VerifierSettings
from tracemill.verifiers.text.tool_marks import UNANSWERED, own_words
from tracemill.verifiers.verdict import TRIES, Verdict
from tracemill.verifiers.vote.ballots import ballot, equal_answers, naming_the_vote


class GradeResult(NamedTuple):
    """With a `judge_request`, the verdict stands only until a judge has answered it."""

    verdict: Verdict
    judge_request: JudgeRequest | None = None


class Verifiers:
    """Every family's verifier, each made when it is first needed."""

    def __init__(
        self,
        settings: VerifierSettings | None = None,
        plugins: Mapping[str, Plugin] | None = None,
        tools: Set[str] = frozenset([PYTHON]),
    ) -> None:
        """`plugins` are users' functions as another machine found them. Tasks may name `tools`."""
        self._tools = tools
        self._settings = settings or VerifierSettings()
        self._plugins = plugins or {}
        self._made: dict[str, Verifier] = {}

    def for_family(self, task_type: str) -> Verifier:
        if task_type not in self._made:
            self._made[task_type] = self._make(task_type)
        return self._made[task_type]

    def _make(self, task_type: str) -> Verifier:
        settings = self._settings
        if task_type in settings.environments:
            return Played(settings)
        if task_type in self._plugins:
            return Custom(settings, self._plugins[task_type])
        if task_type in settings.custom:
            return Custom(settings, find_plugin(settings.custom[task_type]))
        if task_type in FAMILIES:
            made: Verifier = resolve_name(f"tracemill.verifiers.{FAMILIES[task_type]}")(settings)
            return made
        if task_type in installed():
            return Custom(settings, find_plugin(installed()[task_type]))
        if task_type in REFUSED:
            raise BadTask(
                f'task type "{task_type}" is not supported: {REFUSED[task_type]}. Remove its rows.'
            )
        hint = suggest(task_type, settings.families)
        raise BadTask(f'no verifier for task type "{task_type}". {hint}')

    def is_custom(self, task_type: str) -> bool:
        """Whether a user's own verifier grades the family. It may read any part of a task."""
        return task_type in self._settings.custom or task_type not in FAMILIES

    @property
    def played(self) -> Set[str]:
        """The families whose episodes an environment plays."""
        return self._settings.environments.keys()

    def pass_mark(self, task_type: str) -> float:
        return self._settings.pass_marks.get(task_type, PASS_MARKS.get(task_type, 1.0))

    def version(self, task_type: str) -> str:
        """The verifier's version, and the pass mark if that was changed."""
        version, mark = self.for_family(task_type).version, self._settings.pass_marks.get(task_type)
        return version if mark is None else f"{version}@{mark:g}"

    def check(self, task: Task) -> None:
        """Raises BadTask if no response to the task could be graded."""
        if unknown := min(set(task.tools) - self._tools, default=None):
            names = " or ".join(f'"{name}"' for name in sorted(self._tools))
            raise BadTask(
                f'there is no tool "{unknown[:60]}". Write {names} or nothing in the "tools" '
                "column, rename it, or add the tool to tools.custom."
            )
        if task.tools and task.task_type in self.played:
            raise BadTask("its environment offers the tools. Remove those that the task names.")
        checked = with_stand_in(task) if is_undecided(task) else task
        try:
            self.for_family(task.task_type).check(checked)
        except BadTask as error:
            if task.task_type in STAND_INS and is_blank(checked.verification_info.get(GOLD)):
                raise NoGold(str(error)) from None
            raise

    def equal_answers(self, task: Task, one: str, other: str) -> bool:
        """The equality by which the answers to a math or multiple-choice task vote together."""
        return equal_answers(self._verify, task, one, other)

    def require_judge(self, judge: object) -> None:
        """Raises InputError if the settings ask for a judge, and there is none."""
        if self._settings.second_look and judge is None:
            raise InputError("settings.second_look needs a judge. Give one as `judge`.")

    def grade(self, task: Task, response: Response, judge: Judge | None = None) -> GradeResult:
        """Grades by rule, tries again on an `error`, and asks `judge` if a judge has to decide.

        Without `judge`, the request is returned, for callers that ask many at a time.
        """
        for _ in range(TRIES):
            verdict = self.verify(task, response)
            request = self._judge_request(task, response, verdict)
            if request or verdict.status != "error":
                break
        if request and judge:
            return GradeResult(ask_judge(request, judge))
        return GradeResult(verdict, request)

    def _judge_request(
        self, task: Task, response: Response, verdict: Verdict
    ) -> JudgeRequest | None:
        verifier = self.for_family(task.task_type)
        if self._settings.second_look and task.task_type == "verifiable_math":
            return second_look(task, verdict, self.pass_mark(JUDGED))
        if isinstance(verifier, Judged) and verdict.reason == NO_JUDGE:
            answering = self._answering(task, response)
            return verifier.judge_request(task, answering, self.pass_mark(task.task_type))
        return None

    def _answering(self, task: Task, response: Response) -> Response:
        """Returns the response without its tool calls. Raises NoAnswer if it ends on one."""
        if response.awaits_tool:
            raise NoAnswer(UNANSWERED)
        # A user's own family may ask for a call as its answer, and one with no check gives no 0.
        if not task.tools and isinstance(
            self.for_family(task.task_type), Custom | NoCheck | Played
        ):
            return response
        return own_words(response, bool(task.tools))

    def verify(self, task: Task, response: Response) -> Verdict:
        """Runs the task's verifier once and applies the pass mark. A fault becomes `error`.

        While a task's vote is undecided, this gives `unverified`, with the answer as `extracted`.
        """
        if is_undecided(task):
            return ballot(self._verify, self.for_family(task.task_type), task, response)
        return naming_the_vote(task, self._verify(task, response))

    def _verify(self, task: Task, response: Response) -> Verdict:
        verifier = self.for_family(task.task_type)
        if response.fault:
            return Verdict(None, "error", response.fault)
        try:
            response = self._answering(task, response)
        except NoAnswer as error:
            return Verdict(0.0, "no_answer", str(error))
        try:
            verdict = verifier.verify(task, response)
        except InputError as error:
            return Verdict(None, "error", str(error))
        except Exception as error:  # a fault of ours must never read as a wrong answer
            reason = f"the verifier failed with {type(error).__name__}: {first_line(error)}"
            return Verdict(None, "error", reason)
        return self.marked(task.task_type, verdict)

    def marked(self, task_type: str, verdict: Verdict) -> Verdict:
        """Applies the family's pass mark."""
        if verdict.score is None or verdict.status == "no_answer":
            return verdict
        if verdict.score >= self.pass_mark(task_type):
            return verdict if verdict.status == "correct" else replace(verdict, status="correct")
        return replace(verdict, status="incorrect") if verdict.status == "correct" else verdict


@lru_cache(maxsize=16)
def shared_verifiers(settings: str, plugins: tuple[tuple[str, Plugin], ...] = ()) -> Verifiers:
    """The process's one set for these settings, which are given as JSON."""
    try:
        return Verifiers(VerifierSettings.model_validate(json.loads(settings)), dict(plugins))
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, ("settings", *problem["loc"])))
        raise InputError(f"{key}: {problem['msg'].removeprefix('Value error, ')}.") from None


def verifiers_for(settings: Mapping[str, Any] | None) -> Verifiers:
    """Does the same for a caller's settings, in which `custom` may hold functions."""
    values, plugins = dict(settings or {}), dict[str, Plugin]()
    if isinstance(custom := values.get("custom"), Mapping):
        plugins = {name: Plugin.of(each) for name, each in custom.items() if callable(each)}
        values["custom"] = {**custom, **dict.fromkeys(plugins, "given:function")}
    elif callable(custom):
        raise InputError('settings.custom needs a task type, as in {"my_type": function}.')
    return shared_verifiers(json.dumps(values, default=str), tuple(plugins.items()))


def verify(
    task: Task | Mapping[str, Any],
    response: str,
    *,
    finish_reason: str | None = None,
    reasoning_open: bool = False,
    settings: Mapping[str, Any] | None = None,
    judge: Judge | None = None,
) -> Verdict:
    """Grades one response to a Task, or to a row in any layout that tracemill reads.

    `settings` may hold `code`, `custom`, `pass_marks` and `second_look`, as a config's `verify`
    section does. `judge` takes chat messages and returns a model's reply.
    """
    if not isinstance(response, str):
        raise InputError(f"the response is a {type(response).__name__}. Pass it as text.")
    if not isinstance(task, Task):
        task = graded_task(task)
    verifiers = verifiers_for(settings)
    verifiers.require_judge(judge)
    written = Response.as_written(response, finish_reason, reasoning_open)
    return verifiers.grade(task, written, judge).verdict
