"""Writes the rows and functions that a program gives to temporary files, which settings can name.

A run copies those files into its folder, so that it resumes without the program.
"""

import atexit
import hashlib
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterable, Mapping
from difflib import get_close_matches
from functools import cache, partial
from itertools import count
from pathlib import Path
from typing import Any

from tracemill.pipeline.config.run import Config
from tracemill.pipeline.config.tasks import Source
from tracemill.tasks.errors import InputError
from tracemill.tasks.paths import user_path
from tracemill.tasks.sources.find import STARTER, local_files
from tracemill.tasks.sources.memory import as_lines, is_by_column
from tracemill.tasks.task import Task, digest

CUSTOM = "custom"
"""The task type of a function that is given without one."""

PLUGINS = {
    ("verify", "custom"): "verifier",
    ("verify", "environments"): "environment",
    ("tools", "custom"): "tool",
}
"""The settings that name a user's code."""

_PREFIX = "tracemill-given-"
_DESCRIPTOR = re.compile(r"/dev/stdin|/(?:dev|proc/\w+)/fd/\d+")
_STEMS = {"source": "rows", "decontaminate": "benchmark-rows"}


def with_files(values: Mapping[str, Any]) -> dict[str, Any]:
    """Returns a config's values with a file's name in place of each table and function."""
    values = dict(values)
    match values:
        case {"verify": {"custom": function}} if callable(function):
            task_type = CUSTOM
            if isinstance(tasks := values.get("tasks"), Mapping):
                task_type = str(tasks.get("task_type") or CUSTOM)
                values["tasks"] = {**tasks, "task_type": task_type}
            values["verify"] = {**values["verify"], "custom": {task_type: function}}
    for (section, key), kind in PLUGINS.items():
        if isinstance(own := values.get(section), Mapping) and isinstance(own.get(key), Mapping):
            named = {name: _function_file(kind, str(name), each) for name, each in own[key].items()}
            values[section] = {**own, key: named}
    if isinstance(tasks := values.get("tasks"), Mapping):
        listed = {k: as_sources(tasks[k], _STEMS[k], f"tasks.{k}") for k in _STEMS if k in tasks}
        values["tasks"] = {**tasks, **listed}
    return values


def as_sources(given: Any, stem: str, name: str) -> Any:
    """Takes one source or several. A table's file is `stem`, and messages call it `name`."""
    numbers = count(1)

    def path_of(each: Any) -> Any:
        if isinstance(each, os.PathLike):
            return os.fspath(each)
        if isinstance(each, Mapping) and "path" in each:
            return {**each, "path": path_of(each["path"])}
        if not _is_table(each):
            return each
        suffix = "" if (number := next(numbers)) == 1 else f"-{number}"
        return _write(f"{stem}{suffix}.jsonl", map(str.encode, as_lines(each, name)))

    if isinstance(given, list | tuple) and not _is_table(given):
        return list(map(path_of, given))
    return path_of([given] if _is_row(given) and not is_by_column(given) else given)


def _is_table(value: object) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and _is_row(value[0]) and not any(map(_is_source, value))
    if isinstance(value, Mapping):
        return is_by_column(value) and not _is_source(value)
    return isinstance(value, Iterable) and not isinstance(value, str | bytes | Source | set)


def _is_row(value: object) -> bool:
    return isinstance(value, Task) or (isinstance(value, Mapping) and not _is_source(value))


def _is_source(value: object) -> bool:
    """A mapping that lacks or misspells its `path` counts too, so that the message says so."""
    if not isinstance(value, Mapping):
        return isinstance(value, str | os.PathLike | Source)
    if "path" in value or (value and value.keys() <= Source.model_fields.keys()):
        return True
    return _misspells_path(tuple(value))


@cache
def _misspells_path(names: tuple[object, ...]) -> bool:
    others = [str(name) for name in names if name not in Source.model_fields]
    return len(others) == 1 and bool(get_close_matches("path", others, cutoff=0.75))


def _function_file(kind: str, key: str, function: object) -> object:
    if not callable(function):
        return function
    from tracemill.verifiers.families.pickled import as_source

    source, name = as_source(function, kind)
    stem = key if re.fullmatch(r"[\w-]{1,60}", key) else digest(key)
    return f"{_write(f'{kind}-{stem}.py', [source.encode()])}:{name}"


def _write(name: str, chunks: Iterable[bytes]) -> str:
    """Files go into a folder named for their content, so a repeated call takes no more room."""
    content = hashlib.sha256()
    try:
        with tempfile.NamedTemporaryFile(dir=_folder(), delete=False) as draft:
            for chunk in chunks:
                draft.write(chunk)
                content.update(chunk)
        (path := _folder() / content.hexdigest()[:16] / name).parent.mkdir(exist_ok=True)
        return str(Path(draft.name).replace(path))
    except OSError as error:
        raise InputError(
            f"{name} cannot be written to {tempfile.gettempdir()}: {error}. Check TMPDIR."
        ) from None


@cache
def _folder() -> Path:
    folder = tempfile.mkdtemp(prefix=_PREFIX)
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def is_given(path: str) -> bool:
    return Path(path).parent.parent.name.startswith(_PREFIX)


def out_of_pipe(path: str) -> str:
    """Saves what a pipe or the standard input holds, as a table is. Any other path stays."""
    place = user_path(path)
    if not (_DESCRIPTOR.fullmatch(path) or place.is_fifo()) or not place.exists():
        return path
    with place.open("rb") as pipe:
        return _write(place.name, iter(partial(pipe.read, 2**20), b""))


def named_for_content(path: str) -> str:
    """Puts a given table's hash into its file's name. Any other path stays as it is."""
    if not is_given(path):
        return path
    file = Path(path)
    return str(file.replace(file.with_stem(f"{file.stem}-{file.parent.name}")))


def from_anywhere(path: str) -> str:
    """Makes the path of local files absolute, so that a stored config works in any directory."""
    if path == STARTER or not local_files(path):
        return path
    absolute = str(user_path(path).absolute())
    # Each job of `ray job submit` has its own copy of the working directory.
    is_temporary = "/working_dir_files/" in absolute
    # A directory whose name has brackets would spoil a glob.
    return path if is_temporary or not local_files(absolute) else absolute


def with_paths(config: Config, change: Callable[[str], str]) -> Config:
    """Returns the config with `change` applied to the paths of its sources and its code."""

    def source(each: str | Source) -> str | Source:
        if isinstance(each, str):
            return change(each)
        return each.model_copy(update={"path": change(each.path)})

    def plugin(name: object) -> object:
        home, _, function = name.rpartition(":") if isinstance(name, str) else ("", "", "")
        return f"{change(home)}:{function}" if home.endswith(".py") else name

    sources = {key: list(map(source, getattr(config.tasks, key))) for key in _STEMS}
    config = config.model_copy(update={"tasks": config.tasks.model_copy(update=sources)})
    for name, key in PLUGINS:
        section = getattr(config, name)
        named = {each: plugin(where) for each, where in getattr(section, key).items()}
        config = config.model_copy(update={name: section.model_copy(update={key: named})})
    return config
