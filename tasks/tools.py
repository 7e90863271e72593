"""Reads which tools a task allows."""

from collections.abc import Mapping

from tracemill.tasks.errors import BadTask
from tracemill.tasks.fields import is_blank, structured

PYTHON = "python"
_NONE = ("none", "no", "false", "-")


def as_tools(value: object) -> list[str]:
    """A name, a list of names, or a list of schemas as trainers keep them."""
    if is_blank(value):
        return []
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        value = structured(value)
    names = {_name(each) for each in (value if isinstance(value, list | tuple) else [value])}
    for name in sorted(names - {PYTHON, *_NONE}):
        raise BadTask(
            f'there is no tool "{name[:60]}". '
            f'Write "{PYTHON}" or nothing in the "tools" column, or rename it.'
        )
    return sorted(names & {PYTHON})


def _name(tool: object) -> str:
    if isinstance(tool, Mapping):
        inner = tool.get("function")
        tool = (inner if isinstance(inner, Mapping) else tool).get("name") or tool.get("type")
    return str(tool).strip().lower().encode(errors="replace").decode()
