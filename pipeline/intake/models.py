"""Pins each model to one revision, and builds prompts with its chat template."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Any, cast

from tracemill.pipeline.checkpoints.contents import (
    PREFIX,
    File,
    local_folder,
    model_files,
    revision_of,
)
from tracemill.pipeline.config import Config, ModelSettings, Sampling
from tracemill.pipeline.intake.chat_format import SMALL_FILES, ChatFormat, chat_format
from tracemill.pipeline.intake.footprint import Footprint, footprint
from tracemill.pipeline.tools.dialect import Dialect
from tracemill.pipeline.tools.probing import native_dialect, plain_dialect
from tracemill.tasks.chat import Message, conversation
from tracemill.tasks.errors import BadTask, InputError, first_line
from tracemill.tasks.paths import user_path
from tracemill.tasks.task import digest

ENDPOINT = "endpoint"
"""Stands for the revision, engine and accelerator, which an endpoint does not tell."""

_PROMPT_ALLOWANCE = 4096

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


def resolve_model(config: Config, settings: ModelSettings, pinned: str | None = None) -> Model:
    """Fetches only the model's small files. `pinned` is the revision that the run already has."""
    if settings.endpoint:
        return _at_endpoint(config, settings)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    wanted, files = pinned or settings.revision, list[File]()
    if (folder := local_folder(settings.name)) or wanted.startswith(PREFIX):
        folder = folder or user_path(settings.name).resolve()
        files = model_files(folder)
        location, revision = str(folder), revision_of(files)
        if wanted.startswith(PREFIX) and revision != wanted:
            raise InputError(
                f"{folder} has changed: its files hash to {revision}, not {wanted}. Put the old "
                "ones back, or run the new ones with another --out and no revision."
            )
    else:
        folder = _fetch(settings.name, wanted)
        location, revision = settings.name, folder.name
    architecture = _json(folder / "config.json")
    architecture |= architecture.get("text_config") or {}
    chat = _chat_format(settings, folder)
    sampling = config.sampling_for(settings)
    model = Model(
        settings=settings,
        label=model_label(settings),
        location=location,
        revision=revision,
        files=tuple(files),
        template=chat.template,
        stop_ids=_stop_ids(chat.end_id, architecture, _json(folder / "generation_config.json")),
        vocabulary=architecture.get("vocab_size") or chat.backend.get_vocab_size(),
        context=settings.context or _default_context(architecture, sampling),
        sampling=sampling,
        system=config.prompt.system,
        chat=chat,
        footprint=footprint(architecture, _weight_files_size(location, folder)),
        plain_tools=config.tools.format == "plain",
    )
    try:
        model.prompt("What is 1 + 1?")
    except Exception as error:  # a template may raise anything
        raise InputError(
            f"The chat template of {settings.name} failed: {first_line(error)}. "
            "Check prompt.system and the model's template_args."
        ) from None
    return model


def _at_endpoint(config: Config, settings: ModelSettings) -> Model:
    return EndpointModel(
        settings=settings,
        label=model_label(settings),
        location=settings.name,
        revision=ENDPOINT,
        template="",
        stop_ids=(),
        vocabulary=0,
        context=sys.maxsize,
        sampling=config.sampling_for(settings),
        system=config.prompt.system,
        chat=cast(ChatFormat, None),
        footprint=Footprint(),
    )


def _fetch(name: str, revision: str) -> Path:
    """The snapshot's folder, which is named for its commit."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    disable_progress_bars()
    try:
        # A mirror's listing may name a commit that is ahead of its files.
        commit = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
        return Path(
            snapshot_download(
                name, revision=commit, allow_patterns=SMALL_FILES, ignore_patterns=["*/*"]
            )
        )
    except Exception as error:  # the Hub client and its HTTP library share no base class
        if (folder := user_path(name)).is_dir():
            model_files(folder)  # which says what it lacks
        raise InputError(
            f'The model "{name}" at revision "{revision}" could not be fetched: '
            f"{first_line(error)}. Check the name, the network, and HF_TOKEN if it is gated."
        ) from None


def _weight_files_size(location: str, folder: Path) -> int:
    """The index's own total is the last resort, since some quantised checkpoints overstate it."""
    index = _json(folder / "model.safetensors.index.json")
    names = set((index.get("weight_map") or {}).values()) or {"model.safetensors"}
    if all((folder / name).is_file() for name in names):
        return sum((folder / name).stat().st_size for name in names)
    if index and location != str(folder):
        from huggingface_hub import model_info

        with suppress(Exception):  # the Hub may be out of reach, with the small files cached
            info = model_info(location, revision=folder.name, files_metadata=True, timeout=30)
            return sum(file.size or 0 for file in info.siblings or () if file.rfilename in names)
    return int((index.get("metadata") or {}).get("total_size") or 0)


def _chat_format(settings: ModelSettings, folder: Path) -> ChatFormat:
    try:
        chat = chat_format(folder)
    except (OSError, ValueError) as error:
        raise InputError(
            f"The tokenizer of {settings.name} did not load: {first_line(error)}. "
            "Use a model that has a tokenizer.json."
        ) from None
    if not chat.template:
        raise InputError(f"{settings.name} has no chat template. Use its instruct or chat version.")
    return chat


def _json(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path} is damaged: {first_line(error)}. Copy it again.") from None


def _stop_ids(end_id: int | None, *configs: dict[str, Any]) -> tuple[int, ...]:
    found: set[Any] = {end_id}
    for config in configs:
        ids = config.get("eos_token_id")
        found.update(ids if isinstance(ids, list) else [ids])
    return tuple(sorted(found - {None}))


def _default_context(architecture: dict[str, Any], sampling: Sampling) -> int:
    wanted = sampling.max_tokens + _PROMPT_ALLOWANCE
    return min(wanted, architecture.get("max_position_embeddings") or wanted)
