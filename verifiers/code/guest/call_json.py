"""The arguments and the result of a function call, as JSON."""

import collections
import json
import numbers
import sys
from typing import Any


def read_arguments(text: str, integer_keys: bool) -> Any:
    return json.loads(text, object_hook=_with_integer_keys if integer_keys else None)


def write_result(result: Any) -> str:
    try:
        return json.dumps(result, default=_plain)
    except TypeError:  # json never asks what to do with a key
        return json.dumps(_with_plain_keys(result), default=_plain)


def _with_integer_keys(pairs: dict[str, Any]) -> dict[Any, Any]:
    if all(key.removeprefix("-").isdecimal() and str(int(key)) == key for key in pairs):
        return {int(key): value for key, value in pairs.items()}
    return pairs


def _with_plain_keys(value: Any) -> Any:
    if isinstance(value, list | tuple | collections.deque):
        return [_with_plain_keys(item) for item in value]
    if not isinstance(value, dict):
        return value
    return {
        key if isinstance(key, str | int | float | None) else _plain(key): _with_plain_keys(item)
        for key, item in value.items()
    }


def _plain(value: Any) -> Any:
    numpy = sys.modules.get("numpy")
    if numpy and isinstance(value, numpy.ndarray | numpy.generic):
        return value.tolist()
    if isinstance(value, collections.deque | range):
        return list(value)
    if isinstance(value, numbers.Number) and not isinstance(value, complex):
        return _plain_number(value)
    raise TypeError(f"the function returned a {type(value).__name__}, which is not JSON")


def _plain_number(value: Any) -> int | float:
    """A whole fraction or decimal keeps every digit."""
    numerator, denominator = value.as_integer_ratio()
    return int(numerator) if denominator == 1 else float(value)
