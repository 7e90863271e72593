"""Writes a user's function as a Python file, so that it is a verifier like any in a file.

A function of a notebook has no file of its own, and may use other functions and values. So the
file holds it pickled by value, below a hash that changes whenever any of those does.
"""

import base64
import hashlib
import io
import re
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

import cloudpickle

from tracemill.tasks.errors import InputError, first_line

_CACHED: Any = type(cache(len))
_FILE = '''\
# tracemill function {mark}
"""A function or class that was given to tracemill, with the values that it uses."""

import base64
import pickle
import sys

if sys.version_info[:2] != {python}:
    raise RuntimeError("it was stored by Python {python[0]}.{python[1]}. Give the function again")
{name} = pickle.loads(base64.b64decode("{payload}"))
'''


def as_source(function: Callable[..., object], kind: str = "verifier") -> tuple[str, str]:
    """Returns the file's text, and the function's name in it. Raises InputError."""
    own = getattr(function, "func", function)  # that of a partial
    name = str(getattr(own, "__name__", ""))
    name = name if name.isidentifier() else "check"
    try:
        with _by_value(getattr(own, "__module__", None)):
            _Pickler(pickled := io.BytesIO()).dump(function)
            _Fingerprinter(stable := io.BytesIO()).dump(function)
    except Exception as error:  # an object's own pickling may raise anything
        raise InputError(
            f"the {kind} {name} cannot be sent to other processes: {first_line(error)}. "
            "Make that object inside the function, or name a file, as in checks.py:name."
        ) from None
    payload = base64.b64encode(pickled.getvalue()).decode()
    mark = hashlib.sha256(stable.getvalue()).hexdigest()
    return _FILE.format(mark=mark, python=sys.version_info[:2], name=name, payload=payload), name


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        """Pickles a cached function by value too. Its name means nothing in another process."""
        if isinstance(value, _CACHED):
            is_unbounded = value.cache_parameters()["maxsize"] is None
            if value.__module__ in ("__main__", *cloudpickle.list_registry_pickle_by_value()):
                return cache if is_unbounded else lru_cache, (value.__wrapped__,)
        return super().reducer_override(value)


class _Fingerprinter(_Pickler):
    """Leaves out what differs between two processes that define the same function."""

    def persistent_id(self, value: Any) -> object:
        if isinstance(value, str):  # which strings are one object depends on the process
            return value.encode(errors="surrogatepass")
        if isinstance(value, CodeType):  # without its cell's name, and its lines
            parts = "co_code", "co_consts", "co_names", "co_varnames", "co_exceptiontable"
            return [getattr(value, name) for name in parts]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(value, key=repr)]
        if isinstance(value, dict) and "__file__" in value:
            return [item for item in value.items() if item[0] != "__file__"]
        return None

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented:
            # cloudpickle gives each class a random id.
            makes = [each for each in reduced[1] if not _is_random_id(each)]
            return reduced[0], tuple(makes), *reduced[2:]
        return reduced


def _is_users(file: Path) -> bool:
    is_installed = {"site-packages", "dist-packages"} & set(file.parts)
    is_pythons = file.is_relative_to(sysconfig.get_path("stdlib"))
    return file.suffix == ".py" and not (is_installed or is_pythons)


def _is_random_id(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"[0-9a-f]{32}", value))


@contextmanager
def _by_value(home: str | None) -> Iterator[None]:
    """Includes the code of the function's module and of lone files, which other nodes may lack."""
    known = cloudpickle.list_registry_pickle_by_value()
    modules = [
        module
        for name, module in list(sys.modules.items())
        if isinstance(module, ModuleType) and vars(module).get("__name__") == name
        if name not in known and (name == home or not ("." in name or "__path__" in vars(module)))
        if _is_users(Path(str(vars(module).get("__file__"))))
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)
