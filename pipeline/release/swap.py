"""Puts a whole draft in the place of the last release, in steps that can be taken up after a kill.

All of the old goes out before any of the new comes in, a folder at a time. So no moment shows
shards of two releases, or a part of a subset, and the report is there only beside all of its files.
"""

import shutil
from contextlib import suppress
from pathlib import Path

from tracemill.pipeline.release.report import CARD, REPORT, SUBSETS, is_ours

NEXT = ".next-release"
FOLDERS = (*SUBSETS, "about")
_LEAVING, _LEFT = ".leaving", ".left"


def swap_in(draft: Path) -> None:
    """Replaces the card, the report, and each folder that the draft has, even an empty one."""
    (draft / _LEAVING).mkdir()
    draft.rename(draft.with_name(NEXT))
    finish_swap(draft.parent)


def finish_swap(out: Path) -> None:
    new = out / NEXT
    if not new.exists():
        return
    names = [name for name in (*FOLDERS, CARD, REPORT) if (new / name).exists()]
    if (old := new / _LEAVING).exists():
        for name in reversed(names):
            with suppress(FileNotFoundError):
                (out / name).rename(old / name)
        for path in [path for name in FOLDERS for path in (old / name).glob("*")]:
            if not is_ours(name := path.relative_to(old).as_posix()):
                path.rename(new / name)
        old.rename(new / _LEFT)
    for name in names:
        if name not in FOLDERS or any((new / name).iterdir()):
            (new / name).rename(out / name)
    shutil.rmtree(new)
