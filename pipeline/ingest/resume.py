"""Pins a run's settings in its manifest, and refuses a resume that changes them."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import pyarrow.compute as pc

from tracemill.pipeline.config.load import load_config
from tracemill.pipeline.config.run import IMPORTED_ADVICE, Config
from tracemill.pipeline.config.sampling import ADDED_SAMPLING
from tracemill.pipeline.models.model import Model, endpoint_key, model_label
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.imports import imports_in
from tracemill.pipeline.store.judge_names import judge_label, judges_heard
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.trace.schema import TRACE_SCHEMA
from tracemill.tasks.errors import InputError
from tracemill.tasks.task import digest

Pins = dict[str, Any]

_BODY, _JUDGE = "endpoint.extra_body of ", "verify.judge.model"
_WRITES, _TEMPLATE = "having a questions section", "the template"
_ROLLOUTS = "having a rollouts section"


def settings_pins(config: Config, task_types: Iterable[str], tools: bool) -> Pins:
    pins: Pins = {
        "seed": config.seed,
        "prompt.system": config.prompt.system or None,
        "audit.proofs": config.audit.proofs,
        _WRITES: config.questions is not None,
        _ROLLOUTS: config.rollouts is not None,
        _TEMPLATE: config.tasks.template,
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
    return pins | _body_pins(config)


def _body_pins(config: Config) -> Pins:
    bodies = {model_label(m): m.endpoint.extra_body for m in config.models if m.endpoint}
    return {_BODY + label: body for label, body in bodies.items()}


def model_pins(models: Iterable[Model], tools: bool) -> Pins:
    pins: Pins = {}
    for model in models:
        pins[f"revision of {model.label}"] = model.revision
        pins[f"chat template of {model.label}"] = digest(model.template)
        pins[f"round trip of {model.label}"] = True
        if tools:
            is_native = model.tool_formats.python.native
            pins[f"tools.format of {model.label}"] = "auto" if is_native else "plain"
    return pins


def stored_pins(manifest: Mapping[str, Any]) -> Pins:
    """Returns the manifest's pins. A newer setting that it lacks counts as unset."""
    labels = manifest.get("models", {})
    unset = {f"sampling.{key} of {label}": None for label in labels for key in ADDED_SAMPLING}
    older: Pins = {_WRITES: False, _ROLLOUTS: False, _TEMPLATE: None} if labels else {}
    return unset | older | dict(manifest.get("pinned", {}))


def binding_pins(folder: RunFolder, ledger: Ledger, manifest: Mapping[str, Any]) -> Pins:
    """Returns the stored pins, without the `extra_body` of a model that has written nothing.

    That lets a user fix a body for which the server rejects every request.
    """
    pins, labels = stored_pins(manifest), manifest.get("models", {})
    tokens = {key: counts["tokens"] for key, counts in ledger.counts.items()}
    written = {label for label in labels if tokens.get(endpoint_key(label))}
    if any(_BODY + label not in pins for label in written) and (old := _last_config(folder)):
        pins = _body_pins(old) | pins
    free = {_BODY + label for label in labels if label not in written}
    return {name: value for name, value in pins.items() if name not in free}


def require_same_judge(folder: RunFolder, ledger: Ledger, config: Config) -> None:
    """Refuses a change of judge once it has given a score. Only a regrade may replace it."""
    if config.verify.judge is None or not (heard := judges_heard(folder, ledger)):
        return
    new, old = judge_pins(config), _last_config(folder)
    stored = judge_pins(old) if old and old.verify.judge else {}
    # The stored config may have been edited, or have had no judge for a while.
    if (name := judge_label(config)) not in heard and stored.get(_JUDGE, name) == name:
        stored[_JUDGE] = min(heard)
    changes = [_change(key, new[key], was) for key, was in stored.items() if new[key] != was]
    if changes:
        raise InputError(
            f"The judge of the run in {folder.path} has given verdicts: {'; '.join(changes)}. "
            "Change it back to resume, or have the new judge grade every trace first: "
            f"tracemill regrade {folder.path} --set verify.judge.KEY=VALUE"
        )


def judge_pins(config: Config) -> Pins:
    """Returns the settings that affect a judge's scores: not its address, prices or budget."""
    judge, endpoint = config.verify.judge, config.judge_endpoint
    assert judge is not None
    return {
        _JUDGE: judge_label(config),
        "verify.judge.temperature": judge.temperature,
        "verify.judge.endpoint.extra_body": endpoint.extra_body if endpoint else {},
    }


def _last_config(folder: RunFolder) -> Config | None:
    with suppress(InputError):
        return load_config(folder.config)
    return None


def _change(name: str, value: object, was: object) -> str:
    return f"{name} is {json.dumps(value)} but was {json.dumps(was)}"


def require_same(folder: RunFolder, stored: Mapping[str, Any], pins: Pins) -> None:
    changes = [
        _change(name, value, stored[name])
        for name, value in pins.items()
        if name in stored and stored[name] != value
        if not (name.startswith("sampling.max_tokens of") and value > stored[name])
    ]
    if changes:
        raise _refusal(folder, "; ".join(changes))


def require_sound_traces(folder: RunFolder, stored: Mapping[str, Any], model: Model) -> None:
    """Refuses a run of the first release whose tokenizer dropped the spaces in its prompts."""
    if model.settings.endpoint or f"round trip of {model.label}" in stored:
        return
    import pyarrow.dataset as ds

    traces = ds.dataset(folder.own_parts(folder.traces), schema=TRACE_SCHEMA)
    wanted = (ds.field("model") == model.label) & pc.match_substring(ds.field("prompt"), " ")
    for row in traces.head(1, columns=["prompt", "input_ids"], filter=wanted).to_pylist():
        sent, words = model.chat.backend.decode(row["input_ids"]), row["prompt"].split()[:8]
        if "".join(words) in sent and " ".join(words) not in sent:
            raise InputError(
                f"The traces of {model.label} in {folder.path} were made with a tokenizer that "
                "dropped the spaces of their prompts. Do not train on them. Choose another --out."
            )


def require_not_imported(folder: RunFolder) -> None:
    if imports_in(folder.manifest()):
        raise InputError(f"{folder.path} holds imported traces. {IMPORTED_ADVICE}")


def require_no_less(folder: RunFolder, manifest: Mapping[str, Any], config: Config) -> None:
    """Refuses a resume with fewer samples or models."""
    if config.fixed_samples < manifest.get("samples", 0):
        raise _refusal(folder, f"samples is {config.fixed_samples} but was {manifest['samples']}")
    if manifest.get("had_goal") and config.fixed_samples > max(1, manifest["samples"]):
        # The goal's further samples were drawn where the first had failed.
        change = f"samples is {config.fixed_samples}, and a goal's samples cannot become fixed ones"
        raise _refusal(folder, change)
    labels = {model_label(model) for model in config.models}
    if missing := manifest.get("models", {}).keys() - labels:
        raise _refusal(folder, f"models lacks {min(missing)}")


def _refusal(folder: RunFolder, change: str) -> InputError:
    return InputError(
        f"The settings contradict the run in {folder.path}: {change}. "
        "Change them back to resume it, or choose another --out."
    )
