"""The `episode` column: what a trace with a user's tools or environment was offered."""

import json
from collections.abc import Mapping
from typing import Any, TypedDict

Schema = dict[str, Any]
"""A tool's JSON schema, as chat templates and endpoints take it."""


class Episode(TypedDict):
    first_message: int
    """The index of the model's first message."""
    tools: str
    """A list of schemas, as JSON."""
    native: bool
    """They were offered by the chat template or in an endpoint's `tools`, and not in plain text."""
    environment: str | None
    """Its name, and a hash of its code."""
    task: str | None
    """A hash of what the environment was told of the task."""
    score: float | None
    """The environment's own, which a regrade starts from."""


def schemas_of(episode: Episode) -> list[Schema]:
    return list(json.loads(episode["tools"]))


def first_turn(row: Mapping[str, Any]) -> int:
    """Returns the index of the first message that the model wrote in a stored row."""
    if episode := row.get("episode"):
        return int(episode["first_message"])
    calls = row.get("tool_calls")
    return int(calls[0]["message"] if calls else len(row["messages"]) - 1)
