"""Derives a trace's text from its token ids, and has it verified."""

import time
from collections.abc import Mapping, Sequence

from tokenizers import Tokenizer

from tracemill.pipeline.decoding import decode
from tracemill.pipeline.scheduling.protocol import VerifyJob, VerifyResult
from tracemill.tasks.errors import InputError
from tracemill.verifiers.custom import Plugin
from tracemill.verifiers.judged import NEED
from tracemill.verifiers.registry import Verifiers
from tracemill.verifiers.response import Response
from tracemill.verifiers.settings import VerifierSettings


def response_text(tokenizer: Tokenizer, output_ids: list[int], finish_reason: str) -> str:
    ids = output_ids[:-1] if finish_reason == "stop" else output_ids
    return decode(tokenizer, ids)


class Grader:
    def __init__(
        self,
        settings: VerifierSettings,
        tokenizers: Mapping[str, str],
        plugins: Mapping[str, Plugin] | None = None,
    ) -> None:
        """`tokenizers` has each model's as JSON, which spares importing transformers and torch."""
        self._verifiers = Verifiers(settings, plugins)
        self._has_judge = getattr(settings, "judge", None) is not None
        self._tokenizers = {model: Tokenizer.from_str(text) for model, text in tokenizers.items()}

    def prepare(self, needs: Sequence[tuple[str, str | None]]) -> str | None:
        """What this machine lacks for these task types and their needs, if anything."""
        try:
            for task_type, need in needs:
                verifier = self._verifiers.for_family(task_type)
                if need == NEED and not self._has_judge:
                    return f"The {task_type} tasks need a judge. Set verify.judge.model."
                if need is not None:
                    verifier.prepare(need)
        except InputError as error:
            return str(error)
        return None

    def grade(self, jobs: Sequence[VerifyJob]) -> list[VerifyResult]:
        return [self._grade(job) for job in jobs]

    def _grade(self, job: VerifyJob) -> VerifyResult:
        started = time.monotonic()
        if isinstance(job.output, str):
            text, decoded = job.output, None
        else:
            text = decoded = response_text(
                self._tokenizers[job.model], job.output, job.finish_reason
            )
        verdict, version, referral = job.verdict, None, None
        if verdict is None:
            response = Response(text, job.finish_reason, job.reasoning_open)
            verdict = self._verifiers.verify(job.task, response)
            version = self._verifiers.version(job.task.task_type)
            if self._has_judge:
                referral = self._verifiers.referral(job.task, response, verdict)
        seconds = time.monotonic() - started
        return VerifyResult(job.trace, decoded, verdict, version, seconds, referral)
