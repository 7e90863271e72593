"""Runs a task's pydantic source, and validates JSON with its model."""

import json
import sys
from importlib.metadata import Distribution, DistributionFinder
from types import ModuleType
from typing import Any

from pydantic import BaseModel, PydanticUserError, ValidationError


class _Records(DistributionFinder):
    """pydantic asks for email-validator's version, and the sandbox shows no site-packages."""

    def __init__(self, folders: dict[str, str]) -> None:
        self._folders = folders

    def find_spec(self, *_: object) -> None:
        return None

    def find_distributions(self, context: Any = None) -> list[Distribution]:
        folder = self._folders.get(context.name)
        return [Distribution.at(folder)] if folder else []


def main(source: str, name: str, records: dict[str, str], answer: str | None) -> str | None:
    """Why the answer is refused, if it is. Without an answer, the model is only loaded."""
    sys.meta_path.append(_Records(records))
    module = sys.modules["task"] = ModuleType("task")
    exec(compile(source, "task.py", "exec"), vars(module))
    model = getattr(module, name)
    if not isinstance(model, type) or not issubclass(model, BaseModel):
        raise TypeError(f"{name} is not a pydantic model")
    model.model_rebuild()
    if answer is None:
        return None
    try:
        _validate(model, answer)
    except ValidationError as error:
        first = error.errors()[0]
        return f"{'.'.join(map(str, first['loc'])) or name}: {first['msg']}"
    except (NameError, ImportError, PydanticUserError):
        raise  # no answer is to blame for these
    except Exception as error:
        return f"a validator raised {type(error).__name__}: {error}"
    return None


def _validate(model: type[BaseModel], answer: str) -> None:
    try:
        model.model_validate(json.loads(answer))
    except ValidationError:
        # A strict model takes a date or a tuple only from JSON text.
        model.model_validate_json(answer)
