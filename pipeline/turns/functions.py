"""A user's function as a tool: its schema, and its calls with checked arguments."""

import asyncio
from asyncio import CancelledError
from collections.abc import Callable, Iterable, Mapping
from inspect import iscoroutine, signature
from typing import Any, get_type_hints

from tracemill.pipeline.trace.episode import Schema
from tracemill.tasks.errors import first_line


class FunctionTool:
    def __init__(self, function: Callable[..., object], name: str | None = None) -> None:
        """Raises if the function lacks a type hint or a docstring in Google's style."""
        from pydantic import ConfigDict, Field, create_model
        from transformers.utils.chat_template_utils import get_json_schema

        self._function = function
        self.schema: Schema = get_json_schema(function)
        self.name = self.schema["function"]["name"] = name or self.schema["function"]["name"]
        hints = get_type_hints(function, include_extras=True)
        self._parameters = list(signature(function).parameters.values())
        # Aliases, since a parameter may have any name, and pydantic's fields may not.
        fields: dict[str, Any] = {
            f"p{at}": (hints[each.name], Field(_default(each), alias=each.name))
            for at, each in enumerate(self._parameters)
        }
        config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)
        self._arguments = create_model(self.name, __config__=config, **fields)
        self._choices = {
            key: kind["enum"]
            for key, kind in self.schema["function"]["parameters"]["properties"].items()
            if "enum" in kind
        }

    def call(self, arguments: Mapping[str, Any]) -> object:
        """Returns the function's value, or an error for the model. Raises ConnectionError."""
        from pydantic import ValidationError

        try:
            checked = self._arguments.model_validate(arguments)
        except ValidationError as error:
            faults = (f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
            return f"Error: bad arguments for {self.name}. {'; '.join(faults)}."
        for key, choices in self._choices.items():
            if arguments.get(key) is not None and arguments[key] not in choices:
                return f"Error: bad arguments for {self.name}. {key}: should be one of {choices}."
        values = zip(self._parameters, (value for _, value in checked), strict=True)
        try:
            return _awaited(self._function(**{each.name: value for each, value in values}))
        except ConnectionError:  # an outage must not make the model's answer wrong
            raise
        except (Exception, SystemExit, CancelledError) as error:
            return f"Error: {type(error).__name__}: {first_line(error)}"


def no_such_tool(name: str, known: Iterable[str]) -> str:
    return f'Error: there is no tool "{name}". The tools are: {", ".join(known)}.'


def _default(parameter: Any) -> Any:
    return ... if parameter.default is parameter.empty else parameter.default


def _awaited(value: object) -> object:
    return asyncio.run(value) if iscoroutine(value) else value
