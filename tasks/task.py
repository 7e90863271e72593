"""The Task: one question, and what is needed to check an answer to it."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

KEY_DIGITS = 24

_RARE = ("history", "tools", "extra")
_ENCODER = json.JSONEncoder(sort_keys=True)


def digest(*parts: object, size: int = 16) -> str:
    """A hash of JSON values, as `size` hex digits. Stored runs depend on it never changing."""
    return hashlib.sha256(_ENCODER.encode(parts).encode()).hexdigest()[:size]


@dataclass(frozen=True)
class Task:
    """One question. `verification_info` holds the gold answer or the tests, as JSON values."""

    problem_id: str
    task_type: str
    prompt: str
    verification_info: dict[str, Any]
    source: str | None = None
    gold_standard_solution: str | None = None
    difficulty: float | str | None = None
    metadata: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, str]] = field(default_factory=list)
    """The chat messages that come before the prompt, if any."""
    tools: list[str] = field(default_factory=list)
    """What the model may call: `python`, or names of `tools.custom`."""
    extra: dict[str, Any] = field(default_factory=dict, compare=False)
    """The other columns of its row, such as `subject`. Their names are in lower case."""

    @property
    def key(self) -> str:
        """Identifies the task in a run. It leaves out the gold answer, which may be corrected."""
        asked = self.prompt, *self.history, *self.tools
        return digest(self.source, self.problem_id, *asked, size=KEY_DIGITS)

    def as_row(self) -> dict[str, Any]:
        """The task's columns, which read back as the same task."""
        return {name: value for name, value in vars(self).items() if value or name not in _RARE}
