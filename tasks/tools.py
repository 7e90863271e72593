"""Reads which tools a task allows."""

import re
from collections.abc import Mapping

from tracemill.tasks.fields import is_blank, structured

PYTHON = "python"
NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_NONE = ("none", "no", "false", "-")


def as_tools(value: object) -> list[str]:
    """Takes names, or schemas as trainers keep them. Returns the names in lower case."""
    if is_blank(value):
        return []
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = structured(value)
    if isinstance(value, str):
        value = re.split(r"[,;]", value)
    names = {_name(each) for each in (value if isinstance(value, list | tuple) else [value])}
    return sorted(names - {"", *_NONE})


def _name(tool: object) -> str:
    if isinstance(tool, Mapping):
        inner = tool.get("function")
        tool = (inner if isinstance(inner, Mapping) else tool).get("name") or tool.get("type")
    return str(tool).strip().lower().encode(errors="replace").decode()
