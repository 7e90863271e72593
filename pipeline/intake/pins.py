"""The settings that make a run what it is, which a resume may not contradict."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow.compute as pc

from tracemill.pipeline.config import ADDED_SAMPLING, Config
from tracemill.pipeline.intake.models import Model, model_label
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.schema import TRACE_SCHEMA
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
        own["reasoning"] = model.reasoning and model.reasoning.model_dump(exclude_defaults=True)
        own["workers.vllm"] = model.overrides
        pins |= {f"{name} of {model_label(model)}": value for name, value in own.items()}
    return pins


def model_pins(models: Iterable[Model], tools: bool) -> Pins:
    pins: Pins = {}
    for model in models:
        pins[f"revision of {model.label}"] = model.revision
        pins[f"chat template of {model.label}"] = digest(model.template)
        pins[f"round trip of {model.label}"] = True
        if tools:
            pins[f"tools.format of {model.label}"] = "auto" if model.dialect.native else "plain"
    return pins


def stored_pins(manifest: Mapping[str, Any]) -> Pins:
    """A sampling key that a run does not mention was not set."""
    labels = manifest.get("models", {})
    unset = {f"sampling.{key} of {label}": None for label in labels for key in ADDED_SAMPLING}
    return unset | dict(manifest.get("pinned", {}))


def require_same(folder: RunFolder, stored: Mapping[str, Any], pins: Pins) -> None:
    changes = [
        f"{name} is {json.dumps(value)} but was {json.dumps(stored[name])}"
        for name, value in pins.items()
        if name in stored and stored[name] != value
        if not (name.startswith("sampling.max_tokens of") and value > stored[name])
    ]
    if changes:
        raise _refusal(folder, "; ".join(changes))


def require_sound_traces(folder: RunFolder, stored: Mapping[str, Any], model: Model) -> None:
    """The first release tried no round trip, so its tokenizer may have dropped all spaces."""
    if model.settings.endpoint or f"round trip of {model.label}" in stored:
        return
    import pyarrow.dataset as ds

    traces = ds.dataset(sorted(folder.traces.glob("*.parquet")), schema=TRACE_SCHEMA)
    wanted = (ds.field("model") == model.label) & pc.match_substring(ds.field("prompt"), " ")
    for row in traces.head(1, columns=["prompt", "input_ids"], filter=wanted).to_pylist():
        sent, words = model.chat.backend.decode(row["input_ids"]), row["prompt"].split()[:8]
        if "".join(words) in sent and " ".join(words) not in sent:
            raise InputError(
                f"The traces of {model.label} in {folder.path} were made with a tokenizer that "
                "dropped the spaces of their prompts. Do not train on them. Choose another --out."
            )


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
