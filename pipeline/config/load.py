"""Reads a config from YAML, a mapping or a run's folder, and applies overrides."""

import copy
import os
import re
import typing
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from tracemill.pipeline.config.explain import explain
from tracemill.pipeline.config.given import PLUGINS, with_files
from tracemill.pipeline.config.model_flags import ModelFlags
from tracemill.pipeline.config.run import Config
from tracemill.tasks.errors import InputError, first_line, suggest
from tracemill.tasks.paths import user_path
from tracemill.tasks.sources.find import STARTER, local_files, missing_file
from tracemill.tasks.sources.text import read_text

SHIPPED = Path(__file__).absolute().parents[2] / "configs"
_MAX_CHARACTERS = 2**20
_FEWER_ALIASES = "Use fewer levels of aliases, and none inside its own anchor."


class _AliasesTooLarge(yaml.MarkedYAMLError):
    """A few lines of aliases can stand for more than any memory holds."""


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which plain YAML would silently keep the last."""

    def __init__(self, stream: str) -> None:
        super().__init__(stream)
        self._size = 0
        self._sizes: dict[yaml.Node, int] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        """Counts the characters that the text would have with each alias written out."""
        event = self.peek_event()  # type: ignore[no-untyped-call]
        before = self._size
        node = super().compose_node(parent, index)
        if not isinstance(event, yaml.AliasEvent):
            self._size += 1 + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
            self._sizes[node] = self._size - before
            return node
        # A node without a size is still open, so it holds its own alias.
        self._size += self._sizes.get(node, _MAX_CHARACTERS)
        if self._size > _MAX_CHARACTERS:
            problem = "its aliases stand for over 1 MB of settings"
            raise _AliasesTooLarge(
                problem=problem, problem_mark=typing.cast(yaml.Mark, event.start_mark)
            )
        return node

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    problem = f'"{key.value}" is set twice'
                    raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def parse_yaml(text: str) -> Any:
    """Parses YAML. Raises YAMLError, also for a repeated key and for endless aliases."""
    try:
        return yaml.load(text, _Loader)
    except RecursionError:
        raise yaml.YAMLError("it is nested too deeply") from None


def load_config(
    source: str | Path | Mapping[str, Any],
    overrides: Mapping[str, Any] | None = None,
    *,
    only_grading: bool = False,
    only_tasks: bool = False,
    models: ModelFlags | None = None,
) -> Config:
    """Loads a YAML file, a shipped config by name, a run's folder or a mapping.

    `models` changes it first, and then `overrides`, whose keys are dotted.
    With `only_grading` it needs no tasks and no models, and with `only_tasks` no models.
    """
    if isinstance(source, Mapping):
        label, values = "config", dict(source)
    else:
        path = _find(source)
        label, values = str(source), _read(path)
        anchor_files(values, path.parent)
        if path.parent == user_path(source):  # the run may have been moved
            values["out"] = str(source)
    # A section whose keys are all commented out is an empty one.
    values = {key: value for key, value in values.items() if value is not None}
    if models and (listed := models.applied_to(values.get("models"))):
        values["models"] = listed
    for key, value in (overrides or {}).items():
        _override(values, key, value)
    values = with_files(values)
    _anchor_mirror(values)
    if only_grading:
        values.setdefault("tasks", {"source": STARTER})
    if only_grading or only_tasks:
        values.setdefault("models", [{"name": _placeholder_model(values)}])
    try:
        return Config.model_validate(values)
    except ValidationError as error:
        raise InputError(f"{label}: {explain(error)}") from None


def out_of(config: Config) -> str:
    if config.out is None:
        raise InputError('The run has no folder. Set "out" in the config, or pass --out.')
    return config.out


def _placeholder_model(values: dict[str, Any]) -> str:
    match values:
        case {"verify": {"judge": {"model": str(model)}}} if model:
            return model
    return "none"


def parse_assignments(assignments: Sequence[str]) -> dict[str, Any]:
    """Reads `key=value` arguments, whose values are YAML."""
    overrides = {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals or not key:
            raise InputError(f'--set {assignment}: write it as key=value, such as "samples=4".')
        # A sentence is text, although YAML would see a mapping or a comment in it.
        is_yaml = text.startswith(("{", "[", '"', "'")) or re.fullmatch(r"[\w.+~-]+", text)
        try:
            overrides[key.strip()] = parse_yaml(text) if is_yaml else text
        except _AliasesTooLarge as error:
            raise InputError(f"--set {key}: {error.problem}. {_FEWER_ALIASES}") from None
        except (yaml.YAMLError, ValueError):
            overrides[key.strip()] = text
    return overrides


def _find(source: str | Path) -> Path:
    path = user_path(source)
    if path.exists() and not path.is_dir():
        return path
    shipped = {file.stem: file for file in SHIPPED.glob("*.yaml")}
    if str(source) in shipped:
        return shipped[str(source)]
    if (path / "run.json").is_file() and (path / "config.yaml").is_file():
        return path / "config.yaml"
    if path.is_dir():
        raise InputError(f"{source} is a folder with no run in it. Name a YAML file.")
    if re.fullmatch(r"[\w.-]+", str(source)) and not path.name.endswith((".yaml", ".yml")):
        raise InputError(f"{source}: no such file or shipped config. {suggest(path.name, shipped)}")
    raise missing_file(str(source))


def _read(path: Path) -> dict[str, Any]:
    try:
        text = read_text(path, _MAX_CHARACTERS)
        if len(text) == _MAX_CHARACTERS:
            raise InputError(f"{path} is over 1 MB, too large for a config. Name a YAML file.")
        values = parse_yaml(text)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = "Indent with spaces." if "'\\t'" in str(error.problem) else "Fix the YAML syntax."
        hint = _FEWER_ALIASES if isinstance(error, _AliasesTooLarge) else hint
        raise InputError(f"{path}{line}: {error.problem}. {hint}") from None
    except InputError:
        raise
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read as YAML: {first_line(error)}.") from None
    if not isinstance(values, dict):
        raise InputError(f'{path} holds no settings. It needs "tasks" and "models" at least.')
    return values


def anchor_files(values: dict[str, Any], folder: Path) -> None:
    """Makes task files, code and chat templates beside the config work from any directory."""

    def anchored(source: object) -> object:
        if isinstance(source, dict) and "path" in source:
            return source | {"path": anchored(source["path"])}
        if not isinstance(source, str) or source in ("", STARTER):
            return source
        files = local_files(str(folder / source))
        # A run's own export is not the user's file of that name.
        is_export = folder / "tasks.parquet" in files and (folder / "run.json").is_file()
        return str(folder / source) if files and not is_export else source

    tasks = values.get("tasks")
    for key in ("source", "decontaminate"):
        if isinstance(tasks, dict) and isinstance(given := tasks.get(key), str | dict | list):
            tasks[key] = list(map(anchored, given if isinstance(given, list) else [given]))
    for section, key in PLUGINS:
        own = values.get(section)
        named = own[key] if isinstance(own, dict) and isinstance(own.get(key), dict) else {}
        for each, name in named.items():
            if isinstance(name, str) and (folder / name.rpartition(":")[0]).is_file():
                named[each] = str(folder.absolute() / name)
    models = list(listed) if isinstance(listed := values.get("models"), list) else []
    match values:
        case {"questions": {"model": writer}}:
            models.append(writer)
    for model in models:
        match model:
            case {"chat_template": str(name)} if os.path.isfile(folder / name):  # noqa: PTH113
                model["chat_template"] = str(folder.absolute() / name)


def _anchor_mirror(values: dict[str, Any]) -> None:
    """Makes the mirror's path absolute, since later commands read it from any directory."""
    match values:
        case {"store": {"mirror": str(mirror)}} if mirror.strip() and "://" not in mirror:
            values["store"] = values["store"] | {"mirror": str(user_path(mirror).absolute())}


def _override(values: dict[str, Any], key: str, value: Any) -> None:
    names = re.sub(r"\[(\d+)\]", r".\1", key).split(".")
    holder: Any = values
    for depth, name in enumerate(names):
        above, step = ".".join(names[:depth]), typing.cast(Any, name)
        if isinstance(holder, list):
            if not name.isdecimal() or int(name) >= len(holder):
                raise InputError(
                    f"--set {key}: {above} is a list of {len(holder)}. "
                    f"Name an entry by its number, as in {above}.0."
                )
            step = int(name)
        elif not isinstance(holder, dict):
            raise InputError(f"--set {key}: {above} is a single value. Set {above} itself.")
        if depth == len(names) - 1:
            holder[step] = value
            return
        inner = holder[step] if isinstance(holder, list) else holder.get(step)
        # A copy, or the change would also show wherever an alias stands for this value.
        inner = {} if inner is None else copy.copy(inner)
        # A lone mapping stands for a list of one.
        holder[step] = [inner] if isinstance(inner, dict) and names[depth + 1] == "0" else inner
        holder = holder[step]
