"""The `verify` section of a config, which the grading stage reads."""

from pydantic import Field

from tracemill.pipeline.config.endpoint import EndpointSettings
from tracemill.pipeline.config.types import Number, Text, Whole
from tracemill.verifiers.settings import Section, VerifierSettings


class JudgeSettings(Section):
    model: Text
    """The name of one of `models`, whose auditing workers then judge; or its name at `endpoint`."""
    endpoint: EndpointSettings | None = None
    """An OpenAI-compatible server that judges. It has the keys of a model's `endpoint`."""
    max_tokens: Whole = Field(default=4096, ge=16, lt=2**24)
    """The budget of one judgement, with the judge's reasoning."""
    temperature: Number = Field(default=0.6, ge=0.01, le=2)
    """Above 0, so that a second try differs from one that could not be read."""


class VerifySettings(VerifierSettings):
    workers: Whole = Field(default=1, ge=1, le=1024)
    """Verifier actors to start with. Each keeps about one core busy."""
    max_workers: Whole | None = Field(default=None, ge=1, le=1024)
    """More are added while traces wait, up to this many. By default half the cluster's cores."""
    judge: JudgeSettings | None = None
    """The model that grades judged tasks, and takes second looks."""
