"""Finds the rows that a source names: files, a Hub data set or the starter tasks."""

import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tracemill.tasks.errors import InputError, suggest
from tracemill.tasks.files import SPREADSHEETS, PlacedRow, file_rows
from tracemill.tasks.paths import user_path
from tracemill.tasks.task import digest

STARTER = "starter"

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".jsonl.gz", ".json.gz", ".parquet")
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class HubOptions:
    subset: str | None = None
    split: str | None = None
    revision: str | None = None


def read_rows(source: str, hub: HubOptions | None = None) -> Iterator[PlacedRow]:
    """A missing source is refused at once; rows are read as they are asked for."""
    if not (files := _files_of(source)):
        if _is_hub_id(source):
            return _hub_rows(source, hub or HubOptions())
        raise missing_file(source)
    return (row for path in files for row in file_rows(path))


def source_version(source: str, revision: str | None) -> str | None:
    """Changes whenever the source's rows may have. None if that cannot be told."""
    if files := _files_of(source):
        stats = [(str(path.absolute()), path.stat()) for path in files if path.is_file()]
        marks = [(name, each.st_size, each.st_mtime_ns, each.st_ctime_ns) for name, each in stats]
        return digest(marks) if len(stats) == len(files) else None  # a pipe is never the same
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from huggingface_hub import dataset_info

    try:
        return dataset_info(source, revision=revision, timeout=10).sha
    except Exception:  # reading the rows will give the cause
        return None


def _files_of(source: str) -> list[Path]:
    if source == STARTER:
        return sorted((Path(__file__).parent / STARTER).glob("*.jsonl"), reverse=True)
    return local_files(source)


def local_files(source: str) -> list[Path]:
    """The files that a path, a folder or a glob stands for."""
    path = user_path(source)
    if path.is_dir():
        return sorted(file for file in path.iterdir() if _has_rows(file))
    if path.exists():
        return [path]
    matches = glob.glob(str(path), recursive=True)  # noqa: PTH207 - it may be absolute
    return sorted(file for file in map(Path, matches) if file.is_file())


def missing_file(name: str) -> InputError:
    path = user_path(name)
    if path.is_dir():
        return InputError(f"{name} holds no JSON lines or Parquet files. Name a file.")
    siblings = [file.name for file in path.parent.iterdir()] if path.parent.is_dir() else []
    hint = suggest(path.name, siblings) if siblings else ""
    if not hint.startswith("Did"):
        hint = f"Check the path, which is read as {path.absolute()}."
    return InputError(f"{name}: no such file. {hint}")


def _has_rows(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and not path.name.startswith(".")


def _is_hub_id(source: str) -> bool:
    is_file_name = source.lower().endswith(_SUFFIXES + SPREADSHEETS)
    return bool(_HUB_ID.fullmatch(source)) and not is_file_name and not Path(source).exists()


def _hub_rows(name: str, hub: HubOptions) -> Iterator[PlacedRow]:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
    import datasets

    try:
        splits = datasets.load_dataset(name, hub.subset, revision=hub.revision, streaming=True)
        split = hub.split or (next(iter(splits)) if len(splits) == 1 else "train")
        if split not in splits:
            raise InputError(
                f'{name} has no split "{split}" (tasks.split). {suggest(split, splits)}'
            )
        for number, row in enumerate(splits[split], 1):
            yield PlacedRow(f"{name} ({split}), row {number}", name, row)
    except InputError:
        raise
    except Exception as error:  # datasets and its HTTP client share no base class
        cause = " ".join(str(error).split())[:300].rstrip(".")
        raise InputError(
            f"{name} is no file here, and reading it from the Hub failed: {cause}. "
            "Check the name, tasks.subset and HF_TOKEN."
        ) from None
