"""The release's folder. A release is drafted inside it, and replaces the last one when whole."""

import fcntl
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.release.card import card
from tracemill.pipeline.release.report import CARD, REPORT, SUBSETS, Report, is_ours
from tracemill.tasks.errors import InputError, first_line

_DRAFT = ".draft"
_FOLDERS = (*SUBSETS, "about")


def check_destination(out: Path, runs: Sequence[Path]) -> None:
    for run in runs:
        if out == run or any(out.is_relative_to(run / name) for name in ("traces", "rejected")):
            raise InputError(f"{out} is part of a run. Give the release another folder.")
        if run.is_relative_to(out):
            raise InputError(f"{out} holds a run. Give the release another folder.")
    try:
        names = {entry.name for entry in out.iterdir()} if out.exists() else set()
        nearest = next(place for place in (out, *out.parents) if place.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise OSError(0, f"{nearest} is no folder that can be written to")
    except OSError as error:
        raise _unusable(out, error) from None
    # A first release that was cut short has its shards, and no report yet.
    others = {name for name in names if name[0] != "."} - {"lost+found"}
    if REPORT not in names and others - set(_FOLDERS if _DRAFT in names else ()):
        raise InputError(
            f"{out} holds other files and no {REPORT}. Give the release a new or empty folder."
        )


@contextmanager
def holding(out: Path) -> Iterator[Path]:
    """Keeps other releases out of the folder, and gives an empty one to draft in."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        lock = os.open(out, os.O_RDONLY)
    except OSError as error:
        raise _unusable(out, error) from None
    try:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"Another release is using {out}. Wait for it to end.") from None
        except OSError:
            pass  # some network drives cannot lock a folder
        shutil.rmtree(out / _DRAFT, ignore_errors=True)
        try:
            (out / _DRAFT).mkdir()
            yield out / _DRAFT
        except OSError as error:
            raise RunFailed(f"{out}: {first_line(error)}. Check the disk, and try again.") from None
        finally:
            shutil.rmtree(out / _DRAFT, ignore_errors=True)
    finally:
        os.close(lock)


def install(draft: Path, report: Report) -> None:
    """Moves in what was drafted, the card last, and then deletes what the last release left."""
    out = draft.parent
    (draft / REPORT).write_text(report.model_dump_json(indent=1) + "\n", encoding="utf-8")
    (draft / CARD).write_text(card(report), encoding="utf-8")
    names = [shard.path for shard in report.shards()] + report.small_files()
    for name in names:
        if (draft / name).exists():
            (out / name).parent.mkdir(exist_ok=True)
            (draft / name).replace(out / name)
    for folder in _FOLDERS:
        found = {f"{folder}/{path.name}" for path in (out / folder).glob("*")}
        for name in filter(is_ours, found.difference(names)):
            (out / name).unlink()
        with suppress(OSError):
            (out / folder).rmdir()


def _unusable(out: Path, error: OSError) -> InputError:
    return InputError(f"{out} cannot hold a release: {error.strerror}. Name another folder.")
