"""The settings that make a run what it is, which a resume may not contradict."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

from tracemill.pipeline.config import Config
from tracemill.pipeline.intake.models import Model, model_label
from tracemill.pipeline.store.folder import RunFolder
from tracemill.tasks.errors import InputError
from tracemill.tasks.task import digest

Pins = dict[str, Any]


def settings_pins(config: Config, task_types: Iterable[str], tools: bool) -> Pins:
    pins: Pins = {
        "seed": config.seed,
        "prompt.system": config.prompt.system or None,
        "audit.proofs": config.audit.proofs,
    }
    if tools:  # an audit runs the calls again, with what they could import
        pins["verify.code.packages"] = sorted(config.verify.code.packages)
    for task_type in task_types:
        pins[f"prompt.instructions.{task_type}"] = config.prompt.instructions.get(task_type)
    for model in config.models:
        own = {f"sampling.{name}": value for name, value in config.sampling_for(model)}
        own["template_args"] = model.template_args
        pins |= {f"{name} of {model_label(model)}": value for name, value in own.items()}
    return pins


def model_pins(models: Iterable[Model], tools: bool) -> Pins:
    pins: Pins = {}
    for model in models:
        pins[f"revision of {model.label}"] = model.revision
        pins[f"chat template of {model.label}"] = digest(model.template)
        if tools:
            pins[f"tools.format of {model.label}"] = "auto" if model.dialect.native else "plain"
    return pins


def require_same(folder: RunFolder, stored: Mapping[str, Any], pins: Pins) -> None:
    changes = [
        f"{name} is {json.dumps(value)} but was {json.dumps(stored[name])}"
        for name, value in pins.items()
        if name in stored and stored[name] != value
        if not (name.startswith("sampling.max_tokens of") and value > stored[name])
    ]
    if changes:
        raise _refusal(folder, "; ".join(changes))


def require_no_less(folder: RunFolder, manifest: Mapping[str, Any], config: Config) -> None:
    """Samples and models can be added, and not taken away."""
    if config.fixed_samples < manifest.get("samples", 0):
        raise _refusal(folder, f"samples is {config.fixed_samples} but was {manifest['samples']}")
    if manifest.get("had_goal") and config.fixed_samples > max(1, manifest["samples"]):
        # The goal's further samples were drawn where the first had failed.
        change = f"samples is {config.fixed_samples}, and a goal's samples cannot become fixed ones"
        raise _refusal(folder, change)
    labels = {model_label(model) for model in config.models}
    for label in manifest.get("models", {}).keys() - labels:
        raise _refusal(folder, f"models lacks {label}")


def _refusal(folder: RunFolder, change: str) -> InputError:
    return InputError(
        f"The settings contradict the run in {folder.path}: {change}. "
        "Change them back to resume it, or choose another --out."
    )
