"""Makes what a tool or an environment returns into text that a model may be shown."""

import json
import os
import re
from functools import cache

from pydantic_core import to_jsonable_python

from tracemill.verifiers.python_tool import ends_of

_SECRET_NAME = re.compile(r"(?:^|_)(?:API_?KEY|KEY|TOKEN|SECRET|PASSWORD)(?:_|$)")
_SHORTEST_SECRET = 12


class Verbatim(str):
    """A sandbox's output. It is cut already, and an audit must get the same."""


def as_result(value: object, most_bytes: int) -> str:
    """Text stays as it is, and anything else becomes JSON. A long result loses its middle."""
    if isinstance(value, Verbatim):
        return str(value)
    if not isinstance(value, str):
        plain = to_jsonable_python(value, fallback=_plain, bytes_mode="base64")
        value = json.dumps(plain, ensure_ascii=False)
    # An error often quotes its request, and results reach contributors and releases.
    for secret in _secrets():
        value = value.replace(secret, "[hidden]")
    encoded = value.encode(errors="replace")
    return encoded.decode() if len(encoded) <= most_bytes else ends_of(encoded, most_bytes // 2)


def _plain(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


@cache
def _secrets() -> list[str]:
    values = (value for name, value in os.environ.items() if _SECRET_NAME.search(name.upper()))
    return sorted((each for each in values if len(each) >= _SHORTEST_SECRET), key=len, reverse=True)
