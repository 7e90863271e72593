"""Pins each model of a config to one revision, and reads what its small files say."""

import json
import logging
import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

from tracemill.pipeline.config.models import ModelSettings
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.models.chat_format import (
    SMALL_FILES,
    ChatFormat,
    chat_format,
    supplied_template,
    unread_variable,
)
from tracemill.pipeline.models.checkpoint import (
    PREFIX,
    File,
    local_folder,
    model_files,
    revision_of,
)
from tracemill.pipeline.models.layer_sizes import layer_sizes
from tracemill.pipeline.models.model import (
    ENDPOINT,
    EndpointModel,
    Footprint,
    Model,
    footprint,
    model_label,
    weight_sizes,
)
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.paths import user_path
from tracemill.verifiers.reasoning.formats import ReasoningFormat
from tracemill.verifiers.reasoning.learning import ModelFiles, UnplacedMarkers, learn

_log = logging.getLogger(__name__)
_PROMPT_ALLOWANCE = 4096
_TRIES = 6


def at_pinned_revision(settings: ModelSettings, manifest: Mapping[str, Any]) -> ModelSettings:
    """Replaces a branch with the commit that it named when the run began."""
    was = manifest.get("models", {}).get(model_label(settings))
    pinned = was and was["asked"] == settings.revision
    return settings.model_copy(update={"revision": was["revision"]}) if pinned else settings


def resolve_models(config: Config, manifest: Mapping[str, Any]) -> list[Model]:
    config.require_models()
    models: list[Model] = []
    for settings in config.models:
        model = resolve_model(config, settings, at_pinned_revision(settings, manifest).revision)
        _require_placed_markers(model)
        # A run that has begun cannot change its arguments any more.
        _check_template_args(model, begun=model.label in manifest.get("models", {}))
        for other in models:
            if model.key == other.key or model.label == other.label:
                raise InputError(
                    f"{other.settings.name} and {settings.name} have the same weights or name, "
                    "so their traces could not be told apart. Remove one, or give it a label."
                )
        models.append(model)
    return models


def resolve_model(config: Config, settings: ModelSettings, pinned: str | None = None) -> Model:
    """Builds a Model from its small files. `pinned` is the revision that the run already has."""
    if settings.endpoint:
        return _at_endpoint(config, settings)
    if config.rollouts:  # a worker across nodes cannot reload
        workers = [group.model_copy(update={"nodes": 1}) for group in settings.workers]
        settings = settings.model_copy(update={"workers": workers})
    folder, location, revision, files = find_checkpoint(settings.name, pinned or settings.revision)
    architecture = architecture_of(folder, settings.overrides.get("hf_overrides", {}))
    chat = _chat_format(settings, folder)
    sampling = config.sampling_for(settings)
    sizes = footprint(architecture, weight_files_size(location, folder))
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
        footprint=sizes,
        sizes=weight_sizes(architecture),
        layer_sizes=layer_sizes(architecture, sizes.weight_bytes),
        plain_tools=config.tools.format == "plain",
    )
    try:
        model.prompt("What is 1 + 1?")
    except Exception as error:  # a template may raise anything
        raise InputError(
            f"The chat template of {settings.name} failed: {first_line(error)}. "
            "Check prompt.system, and the model's template_args and chat_template."
        ) from None
    with suppress(UnplacedMarkers):  # only a run needs them, and `resolve_models` tells it
        return replace(model, reasoning=_reasoning_format(model))
    return model


def find_checkpoint(name: str, wanted: str) -> tuple[Path, str, str, list[File]]:
    """Returns the small files' folder, what nodes load, its revision, and a folder's files."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if (folder := local_folder(name)) or wanted.startswith(PREFIX):
        folder = folder or user_path(name).resolve()
        files = model_files(folder)
        location, revision = str(folder), revision_of(files)
        if wanted.startswith(PREFIX) and revision != wanted:
            raise InputError(
                f"{folder} has changed: its files hash to {revision}, not {wanted}. Put the old "
                "ones back, or run the new ones with another --out and no revision."
            )
    else:
        folder = _fetch(name, wanted)
        files = []
        location, revision = name, folder.name
    return folder, location, revision, files


def architecture_of(folder: Path, overrides: dict[str, Any]) -> dict[str, Any]:
    """Reads config.json, with a multimodal wrapper's text settings at the top."""
    architecture = _json(folder / "config.json")
    for given in (dict(architecture), overrides):
        architecture |= given | (given.get("text_config") or {})
    return architecture


def _reasoning_format(model: Model) -> ReasoningFormat | None:
    """Returns the configured format, or else learns one. Raises UnplacedMarkers."""
    settings, chat = model.settings, model.chat
    if settings.reasoning:
        return settings.reasoning.format

    def render(messages: Sequence[Mapping[str, Any]], opening: bool) -> str:
        return chat.render(messages, settings.template_args, opening)

    return learn(ModelFiles(render, chat.template, chat.added_tokens, chat.response_template))


def _require_placed_markers(model: Model) -> None:
    if model.reasoning or model.settings.endpoint:
        return
    try:
        _reasoning_format(model)
    except UnplacedMarkers as markers:
        raise InputError(
            f"{model.label} seems to mark its reasoning with {markers}, but its files do not show "
            "how, so its reasoning could be graded as its answer. Name the markers in the model's "
            'settings, as in reasoning: {open: "<think>", close: "</think>"}.'
        ) from None


def _check_template_args(model: Model, begun: bool) -> None:
    args = model.settings.template_args
    if problem := args and unread_variable(model.template, args):
        if not begun:
            raise InputError(f"template_args of {model.label}: {problem}. Fix or remove that key.")
        _log.warning("template_args of %s: %s.", model.label, problem)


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
        reasoning=settings.reasoning.format if settings.reasoning else None,
    )


def _fetch(name: str, revision: str) -> Path:
    """Downloads the small files, and returns their folder, which is named for its commit."""
    from huggingface_hub import hf_hub_download, snapshot_download
    from huggingface_hub.utils.tqdm import disable_progress_bars

    from tracemill.pipeline.models.download import patiently

    def download() -> str:
        # A mirror's listing may name a commit that is ahead of its files.
        commit = Path(hf_hub_download(name, "config.json", revision=revision)).parent.name
        return snapshot_download(
            name, revision=commit, allow_patterns=SMALL_FILES, ignore_patterns=["*/*"]
        )

    disable_progress_bars()
    try:
        return Path(patiently(download, _TRIES))
    except Exception as error:  # the Hub client and its HTTP library share no base class
        if (folder := user_path(name)).is_dir():
            model_files(folder)  # which says what it lacks
        raise InputError(
            f'The model "{name}" at revision "{revision}" could not be fetched: '
            f"{first_line(error)}. Check the name, the network, and HF_TOKEN if it is gated. "
            "For a model on a server, give --url (endpoint.url)."
        ) from None


def weight_files_size(location: str, folder: Path) -> int:
    """Sums the weights' sizes. The index's total comes last: some quantised ones overstate it."""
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
            "Use a copy of the model that has a valid tokenizer.json."
        ) from None
    if settings.chat_template:
        return chat.with_template(supplied_template(settings.chat_template))
    if not chat.template:
        raise InputError(
            f"{settings.name} has no chat template. Use its instruct or chat version, "
            "or set the model's chat_template to a Jinja file."
        )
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
