"""Derives a trace's text from its token ids, and has it verified."""

import time
from collections.abc import Mapping, Sequence

from tokenizers import Tokenizer

from tracemill.pipeline.models.decoding import stored_text
from tracemill.pipeline.workers.protocol import VerifyJob, VerifyResult
from tracemill.tasks.errors import InputError
from tracemill.verifiers.families.custom import Plugin
from tracemill.verifiers.families.judged import NEED
from tracemill.verifiers.reasoning.formats import ReasoningFormat
from tracemill.verifiers.registry import Verifiers
from tracemill.verifiers.response import Response
from tracemill.verifiers.settings import VerifierSettings


class Grader:
    def __init__(
        self,
        settings: VerifierSettings,
        tokenizers: Mapping[str, str],
        plugins: Mapping[str, Plugin] | None = None,
        formats: Mapping[str, ReasoningFormat | None] | None = None,
    ) -> None:
        """Takes each model's tokenizer as JSON, which spares importing transformers and torch.

        `formats` are the reasoning formats.
        """
        self._formats = formats or {}
        self._verifiers = Verifiers(settings, plugins)
        self._has_judge = getattr(settings, "judge", None) is not None
        self._tokenizers = {model: Tokenizer.from_str(text) for model, text in tokenizers.items()}

    def prepare(self, needs: Sequence[tuple[str, str | None]]) -> str | None:
        """Prepares the verifiers for these task types, and returns what this machine lacks."""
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
        tokenizer, form = self._tokenizers.get(job.model), self._formats.get(job.model)
        text = stored_text(tokenizer, job.output, job.finish_reason, job.reasoning_open, form)
        verdict, version, judge_request = job.verdict, None, None
        if verdict is None:
            response = Response(text, job.finish_reason, job.reasoning_open)
            verdict, request = self._verifiers.grade(job.task, response)
            version = self._verifiers.version(job.task.task_type)
            judge_request = request if self._has_judge else None
        decoded = None if isinstance(job.output, str) else text
        seconds = time.monotonic() - started
        return VerifyResult(job.trace, decoded, verdict, version, seconds, judge_request)
