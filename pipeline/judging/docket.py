"""The referrals that wait for a judge. One that gets no readable reply is asked again."""

import itertools
import logging
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

from tracemill.pipeline.config import Config, ModelSettings, Sampling
from tracemill.pipeline.engines.chat import Chat, Refusal, Reply
from tracemill.pipeline.intake.models import model_label
from tracemill.pipeline.judging.settings import JudgeSettings
from tracemill.tasks.task import digest
from tracemill.verifiers.judge import TRIES, VERSION, Referral, Unreadable
from tracemill.verifiers.response import Response
from tracemill.verifiers.verdict import Verdict

_log = logging.getLogger(__name__)


@dataclass
class _Case:
    referral: Referral
    settle: Callable[[Verdict], None]
    tries: int = 0


class Docket:
    def __init__(self, settings: JudgeSettings) -> None:
        self.sampling = Sampling(temperature=settings.temperature, max_tokens=settings.max_tokens)
        self._waiting: deque[_Case] = deque()
        self._asked: dict[str, _Case] = {}
        self._ids = (f"judge-{number}" for number in itertools.count())
        self._warned = False

    def __len__(self) -> int:
        return len(self._waiting) + len(self._asked)

    @property
    def asked(self) -> int:
        return len(self._asked)

    def add(self, referral: Referral, settle: Callable[[Verdict], None]) -> None:
        """`settle` is called once, with the verdict."""
        self._waiting.append(_Case(referral, settle))

    def take(self) -> Chat | None:
        """The seed depends on the question and the try alone, so a resume asks the same."""
        if not self._waiting:
            return None
        name, case = next(self._ids), self._waiting.popleft()
        self._asked[name], messages = case, case.referral.messages
        return Chat(name, messages, self.sampling, int(digest(messages, case.tries, size=7), 16))

    def put_back(self, name: str) -> None:
        self._waiting.appendleft(self._asked.pop(name))

    def hear(self, heard: Reply | Refusal) -> None:
        case = self._asked.pop(heard.id)
        try:
            if isinstance(heard, Refusal):
                raise Unreadable(heard.reason)
            verdict = case.referral.verdict(Response(heard.text, heard.finish_reason))
        except Unreadable as fault:
            case.tries += 1
            if case.tries < TRIES:
                self._waiting.appendleft(case)
                return
            cut_off = isinstance(heard, Reply) and heard.finish_reason == "length"
            cure = ". Raise verify.judge.max_tokens" if cut_off else ""
            verdict = case.referral.failure(f"{fault}{cure}")
            if not self._warned:
                self._warned = True
                _log.warning('A verdict is "error", and more may be: %s', verdict.reason)
        case.settle(verdict)


def judged_version(config: Config, referral: Referral, version: str | None) -> str:
    """The verifier's version and the judge's name, which marks every row that a judge has seen."""
    assert config.verify.judge is not None
    name = model_label(
        ModelSettings(name=config.verify.judge.model, endpoint=config.judge_endpoint)
    )
    return f"{version}+{VERSION}:{name}" if referral.by_rule else f"{version}:{name}"
