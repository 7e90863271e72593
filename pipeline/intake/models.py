"""A run's model, and the prompts that its chat template builds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import PureWindowsPath
from typing import Any

from tracemill.pipeline.checkpoints.contents import (
    File,
    local_folder,
)
from tracemill.pipeline.config import ModelSettings, Sampling
from tracemill.pipeline.intake.chat_format import ChatFormat
from tracemill.pipeline.intake.footprint import Footprint
from tracemill.pipeline.tools.dialect import Dialect
from tracemill.pipeline.tools.probing import native_dialect, plain_dialect
from tracemill.tasks.chat import Message, conversation
from tracemill.tasks.errors import BadTask, InputError, first_line
from tracemill.tasks.task import digest

ENDPOINT = "endpoint"
"""Stands for the revision, engine and accelerator, which an endpoint does not tell."""

Messages = list[dict[str, str]]


@dataclass(frozen=True)
class Prompt:
    messages: Messages
    input_ids: list[int]
    reasoning_open: bool


@dataclass(frozen=True)
class Model:
    """`location` is what a node loads. `label` is what rows show, and is never a path."""

    settings: ModelSettings
    label: str
    location: str
    revision: str
    files: tuple[File, ...] = field(default=(), kw_only=True)
    """Those of a local folder."""
    template: str
    stop_ids: tuple[int, ...]
    vocabulary: int
    context: int
    sampling: Sampling
    system: str | None
    chat: ChatFormat
    """An endpoint has none."""
    footprint: Footprint
    plain_tools: bool = False

    @property
    def tokenizer(self) -> Any:
        return self.chat.whole

    @cached_property
    def key(self) -> str:
        settings = self.settings
        return digest(
            self.revision, settings.quantization, self.template, settings.template_args, size=12
        )

    @cached_property
    def dialect(self) -> Dialect:
        """Raises InputError if the chat template allows no tool use."""

        def render(messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
            return self.chat.render(messages, {**variables, **self.settings.template_args})

        tokenizer = self.chat.backend
        stops = [token for token in map(tokenizer.id_to_token, self.stop_ids) if token]
        try:
            native = None if self.plain_tools else native_dialect(render, stops)
            dialect = native or plain_dialect(render, stops)
        except Exception as error:  # a template may raise anything
            raise InputError(
                f"The chat template of {self.label} allows no second turn: {first_line(error)}. "
                "Use another model, or tasks without tools."
            ) from None
        added = tokenizer.get_added_tokens_decoder().values()
        special = {token.content for token in added if token.special}
        return replace(dialect, special_tokens=tuple(sorted(special.union(stops))))

    def sampling_after(self, prompt: Prompt, budget: int | None = None) -> Sampling | None:
        """The budget is cut to what the prompt leaves of the context. None if that is nothing."""
        room = min(self.context - len(prompt.input_ids), budget or self.context)
        if room < 1:
            return None
        if room >= self.sampling.max_tokens:
            return self.sampling
        return self.sampling.model_copy(update={"max_tokens": room})

    def prompt(
        self, user_message: str, history: Sequence[Message] = (), tools: bool = False
    ) -> Prompt:
        """Raises BadTask if the chat template refuses the history."""
        messages = conversation(self.system, history, user_message)
        try:
            return self.render(messages, tools)
        except Exception as error:  # a template may raise anything
            if not history:
                raise
            raise BadTask(f"the chat template refuses its messages: {first_line(error)}.") from None

    def render(self, messages: Messages, tools: bool = False, **variables: Any) -> Prompt:
        sent, offered = self.dialect.offer(messages) if tools else (messages, {})
        text = self.chat.render(sent, variables | offered | self.settings.template_args)
        input_ids = self.chat.backend.encode(text, add_special_tokens=False).ids
        return Prompt(messages, input_ids, text.rstrip().endswith("<think>"))


class EndpointModel(Model):
    """Its server has the weights, the template and the tokenizer, and knows the context."""

    @cached_property
    def key(self) -> str:
        return endpoint_key(self.label)

    @cached_property
    def dialect(self) -> Dialect:
        return Dialect()

    def render(self, messages: Messages, tools: bool = False, **variables: Any) -> Prompt:
        return Prompt(messages, [], reasoning_open=False)


def endpoint_key(label: str) -> str:
    return digest(ENDPOINT, label, size=12)


def model_label(settings: ModelSettings) -> str:
    if settings.endpoint:
        # A server that was started from a folder names its model by the path.
        path = PureWindowsPath(settings.name)  # which takes either slash
        is_path = path.root or settings.name.startswith((".", "~"))
        return (is_path and path.name) or settings.name
    folder = local_folder(settings.name)
    name = folder.name if folder else settings.name
    return f"{name}:{settings.quantization}" if settings.quantization else name
