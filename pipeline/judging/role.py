"""Judging in a run: a role of the workers that may audit, unless an endpoint has it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from tracemill.pipeline.config import Config
from tracemill.pipeline.engines.chat import Refusal
from tracemill.pipeline.intake.models import Model
from tracemill.pipeline.judging.docket import Docket, judged_version
from tracemill.pipeline.judging.settings import JudgeSettings
from tracemill.pipeline.judging.wording import Wording
from tracemill.pipeline.scheduling.member import Member
from tracemill.pipeline.scheduling.protocol import Job, Submission, VerifyResult
from tracemill.verifiers.verdict import Verdict


class Judging:
    """`model` is the key of the model whose workers judge, or None if an endpoint does."""

    def __init__(self, settings: JudgeSettings, config: Config, models: Sequence[Model]) -> None:
        self.docket, self._config = Docket(settings, config.judge_endpoint), config
        self.model: str | None = None
        if not config.judge_endpoint:
            model = next(each for each in models if each.settings is config.judge_model)
            self.model, self._wording = model.key, Wording(model)

    def refer(self, result: VerifyResult, store: Callable[[VerifyResult], None]) -> None:
        assert result.referral is not None
        version = judged_version(self._config, result.referral, result.verifier_version)

        def settle(verdict: Verdict) -> None:
            store(replace(result, verdict=verdict, verifier_version=version))

        self.docket.add(result.referral, settle)

    def jobs_for(self, member: Member) -> list[Job]:
        """A judge's prompt holds the gold answer, so no other worker ever sees one."""
        jobs: list[Job] = []
        while member.model == self.model and member.audits and member.has_room:
            if (chat := self.docket.take()) is None:
                break
            if isinstance(question := self._wording.question(chat), Refusal):
                self.docket.hear(question)
            else:
                member.judging[chat.id] = question
                jobs.append(question.request)
        return jobs

    def receive(self, member: Member, submissions: Sequence[Submission]) -> None:
        for each in submissions:
            if question := member.judging.pop(each.lease, None):
                self.docket.hear(self._wording.reply(question, each.ids.tolist()))

    def release(self, member: Member, crash: str | None = None) -> None:
        """A crash counts as a try, so that one prompt cannot bring down every judge."""
        for name in member.judging:
            if crash:
                self.docket.hear(Refusal(name, f"the judge's worker failed: {crash}"))
            else:
                self.docket.put_back(name)
        member.judging.clear()
