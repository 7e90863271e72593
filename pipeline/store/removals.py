"""`removed.jsonl`: the workers that a run has removed or banned, and why."""

import json
from typing import Any

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.registry import Registry
from tracemill.tasks.errors import InputError


def note_removal(folder: RunFolder, worker: str, reason: str, revoked: int, now: float) -> None:
    path = folder.removed
    earlier = path.read_text("utf-8-sig", "replace").rstrip() if path.exists() else ""
    line = {"worker": worker, "reason": reason, "revoked": revoked, "at": round(now)}
    folder.write_text(path, f"{earlier}\n{json.dumps(line)}\n".lstrip())


def read_removals(folder: RunFolder) -> list[dict[str, Any]]:
    """Also lists each banned key that has no line, with no count and no time."""
    try:
        lines = folder.removed.read_bytes().splitlines() if folder.removed.exists() else []
        removals = [json.loads(line) for line in lines if line.strip()]
        listed = {each["worker"] for each in removals}
    except (OSError, ValueError, KeyError, TypeError):
        raise InputError(f"{folder.removed} is damaged. Restore or remove it.") from None
    return removals + [
        {"worker": entry.worker, "reason": entry.banned, "revoked": None, "at": None}
        for entry in Registry(folder).entries.values()
        if entry.banned and entry.worker not in listed
    ]
