"""Runs turn jobs: starts episodes, answers their turns, and restores those that it lacks."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

from tokenizers import Tokenizer

from tracemill.pipeline.config.tools import ToolSettings
from tracemill.pipeline.models.decoding import stored_text
from tracemill.pipeline.models.function_format import ToolFormats
from tracemill.pipeline.models.tool_calls import Answered, BadCall
from tracemill.pipeline.models.tool_format import ToolFormat, bridge_ids
from tracemill.pipeline.trace.episode import Schema, schemas_of
from tracemill.pipeline.trace.slot import Place
from tracemill.pipeline.turns.catalog import Plugins, load_environment
from tracemill.pipeline.turns.environment import Environment
from tracemill.pipeline.turns.jobs import (
    Begun,
    LastTurn,
    NotStarted,
    Progress,
    Reaction,
    TurnJob,
    TurnResult,
    Unavailable,
    Unrestorable,
    WrittenTurn,
)
from tracemill.pipeline.turns.live_episode import Action, LiveEpisode
from tracemill.pipeline.turns.own_thread import TooSlow
from tracemill.pipeline.turns.results import as_result
from tracemill.pipeline.turns.toolbox import Toolbox, Tools
from tracemill.tasks.errors import InputError
from tracemill.verifiers.families.custom import as_verdict, summary_of
from tracemill.verifiers.python_tool import SCHEMA
from tracemill.verifiers.reasoning.formats import ReasoningFormat
from tracemill.verifiers.response import Response
from tracemill.verifiers.settings import CodeSettings
from tracemill.verifiers.verdict import Verdict

_NO_TURN = "it calls a tool in its last turn (tools.max_turns)"
_NO_ROOM = "its budget has no room for its tool call's result (sampling.max_tokens)"
_REASON_BYTES = 1000


class EpisodeRunner:
    """Several threads may run jobs at once."""

    def __init__(
        self,
        settings: ToolSettings,
        code: CodeSettings,
        plugins: Plugins,
        tokenizers: Mapping[str, str],
        tool_formats: Mapping[str, ToolFormats],
        formats: Mapping[str, ReasoningFormat | None],
    ) -> None:
        """Takes each model's tokenizer as JSON. An endpoint has none."""
        self.tools = Tools(settings, code, plugins.tools)
        self.settings = settings
        self.plugins = plugins
        self.tokenizers = {model: Tokenizer.from_str(text) for model, text in tokenizers.items()}
        self.tool_formats = tool_formats
        self.formats = formats
        self.environments: dict[str, Callable[[], Environment]] = {}
        self._live: dict[Place, LiveEpisode] = {}

    def prepare(self, python: bool) -> str | None:
        """Loads the user's code and tries the sandbox. Returns what this machine lacks."""
        try:
            if python:
                self.tools.python.prepare()
            self.tools.schemas(list(self.plugins.tools))
            for name, source in self.plugins.environments.items():
                self.environments[name] = load_environment(source, self.settings.seconds)
        except InputError as error:
            return str(error)
        return None

    def forget(self, place: Place) -> None:
        if live := self._live.pop(place, None):
            live.close()

    def run(self, job: TurnJob) -> TurnResult:
        if job.turn and job.turn.revoked:
            return TurnResult(job.id, LastTurn(None), job.place in self._live)
        play = _Play(self, job, self._live.pop(job.place, None))
        progress = play.turn(job.turn) if job.turn else play.start()
        keeps = isinstance(progress, Begun | Reaction) and play.live and play.live.has_state
        if keeps and play.live:
            self.forget(job.place)
            self._live[job.place] = play.live
        else:
            play.close()
        return TurnResult(job.id, progress, bool(keeps))


class _Play:
    """One job."""

    def __init__(self, runner: EpisodeRunner, job: TurnJob, live: LiveEpisode | None) -> None:
        self.live = live
        self._runner = runner
        self._job = job
        self._settings = runner.settings
        self._name = job.task.task_type
        self._played = self._name in runner.plugins.environments
        self._acts = self._played and self._settings.act_in(self._name, ())
        formats = runner.tool_formats[job.model]
        self._form: ToolFormat = formats.of(job.turn.episode) if job.turn else formats.plain
        self._tokenizer = runner.tokenizers.get(job.model)
        self._is_stuck = False

    def close(self) -> None:
        if self.live:
            self.live.close(wait=not self._is_stuck)
        self.live = None

    def start(self) -> Progress:
        try:
            offered = [] if self._played else self._runner.tools.schemas(self._job.task.tools)
            live, schemas = self._begin(offered)
        except ConnectionError as error:
            return Unavailable(self._described(error))
        except BaseException as error:  # a user's code must not end the actor
            return NotStarted(f"its environment did not start: {self._described(error)}.")
        label = self._runner.plugins.label(self._name) if self._played else None
        return Begun(live.messages[0]["content"], json.dumps(schemas), label)

    def turn(self, turn: WrittenTurn) -> Progress:
        form = self._runner.formats.get(self._job.model)
        ending, opened = turn.finish_reason, turn.reasoning_open
        text = stored_text(self._tokenizer, turn.output, ending, opened, form)
        written = Response(text, ending, opened)
        try:
            action = Action.of(written, self._form, turn.episode)
        except BadCall as error:
            return LastTurn(text, Verdict(0.0, "no_answer", str(error)), unanswered=True)
        if ended := self._ends_unseen(written, action, turn):
            return ended
        in_step = False
        try:
            if (live := self._restored(turn)) is None:
                return Unrestorable("its environment answered differently in a replay")
            in_step = True
            return self._step(live, text, action, turn)
        except ConnectionError as error:
            return Unavailable(self._described(error), in_step)
        except BaseException as error:  # a user's code must not end the actor
            what = "its environment failed" if self._played else "its tool call could not be run"
            verdict = Verdict(None, "error", f"{what}: {self._described(error)}")
            return LastTurn(text, verdict, unanswered=bool(action.calls))

    def _ends_unseen(self, written: Response, action: Action, turn: WrittenTurn) -> LastTurn | None:
        """Returns the end of a turn that must not reach its environment."""
        text, calls = written.text, bool(action.calls or action.complaint)
        if not self._played and not calls:
            return LastTurn(text)
        if not self._played and turn.left.turns < 1:
            return LastTurn(text, Verdict(0.0, "no_answer", _NO_TURN), unanswered=True)
        if written.cut_off or written.answer_start is None:
            cause = "was cut off" if written.cut_off else "never ended its reasoning"
            return LastTurn(text, Verdict(0.0, "no_answer", f"its turn {cause}"))
        acts = self._settings.act_in(self._name, (call.name for call in action.calls))
        needs_replay = self._acts and not self._is_live(turn) and len(turn.earlier) > 1
        if (acts and turn.repeated) or needs_replay:
            reason = "it was interrupted, and its calls have side effects, so none is repeated"
            return LastTurn(text, Verdict(None, "error", reason), unanswered=calls)
        return None

    def _is_live(self, turn: WrittenTurn) -> bool:
        return self.live is not None and self.live.messages == turn.earlier

    def _restored(self, turn: WrittenTurn) -> LiveEpisode | None:
        """Returns the episode as it was before this turn, or None if that cannot be had."""
        if self._is_live(turn):
            return self.live
        offered = schemas_of(turn.episode) if turn.episode else [SCHEMA]
        live, schemas = self._begin(offered)
        same = schemas == offered and live.replay(turn.earlier, turn.episode, self._form)
        return live if same else None

    def _begin(self, offered: list[Schema]) -> tuple[LiveEpisode, list[Schema]]:
        self.close()
        runner, job = self._runner, self._job
        toolbox = partial(Toolbox, runner.tools, offered)
        make = runner.environments[self._name] if self._played else toolbox
        self.live = LiveEpisode(make, self._settings, self._played, self._acts)
        # The episode's own format is not known at its start, and a replay must agree with that.
        plain = runner.tool_formats[job.model].plain
        return self.live, self.live.start(job.task, job.seed, job.message, plain)

    def _step(self, live: LiveEpisode, text: str, action: Action, turn: WrittenTurn) -> Progress:
        if (replies := live.answer(text, action, self._form)) is None:
            return LastTurn(text, self._score(live), calls=action.calls)
        bridge = self._form.bridge_to(action.role)
        ids = bridge_ids(replies, bridge, self._tokenizer) if self._tokenizer else []
        if turn.left.turns >= 1 and len(ids) < turn.left.tokens:
            answered = Answered(action.calls, action.role, replies, ids, bridge.opens_reasoning)
            return Reaction(text, answered)
        if not self._played:
            return LastTurn(text, Verdict(0.0, "no_answer", _NO_ROOM), unanswered=True)
        verdict = self._score(live)
        limit = "sampling.max_tokens" if turn.left.turns else "tools.max_turns"
        verdict = replace(verdict, reason=f"{verdict.reason}; it ran into {limit}")
        return LastTurn(text, verdict, unanswered=bool(action.complaint), calls=action.calls)

    def _score(self, live: LiveEpisode) -> Verdict:
        if (score := live.score()) is None:
            return Verdict(None, "unverified", "its environment gave no score")
        return as_verdict(score, "its environment")

    def _described(self, error: BaseException) -> str:
        self._is_stuck = isinstance(error, TooSlow)
        if self._is_stuck:
            return f"{error} (tools.seconds)"
        plain = isinstance(error, InputError | ConnectionError)
        return as_result(str(error) if plain else summary_of(error), _REASON_BYTES).rstrip(".")
