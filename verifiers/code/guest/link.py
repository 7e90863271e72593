"""One end of the conversation between the tests and the program.

Either end may ask the other to act on one of its objects, and answers such requests while it
waits, so a test can pass a function to the program.
"""

import _thread
import builtins
import json
import math
import posix
import sys
from collections import deque
from typing import Any, Protocol

from . import classes, values
from .folder import Folder
from .handle import OPERATIONS, Handle
from .programs import MODULE, look_up, write_all

_CHANNEL = 3
_MUTABLE = (list, dict, set, bytearray, deque)
_MUTABLE_ARRAYS = ("ndarray", "DataFrame", "Series")
# Stands for the scratch folder, whose path may differ between the two sandboxes.
_SCRATCH = "/tracemill-scratch-folder"


def _constant(name: str) -> float:
    """In a list, NaN equals only the very same object, and tests write `np.nan`."""
    return getattr(sys.modules.get("numpy"), "nan", math.nan) if name == "NaN" else float(name)


_from_json = json.JSONDecoder(parse_constant=_constant).raw_decode


class Broken(BaseException):
    """The other end has gone, or talks nonsense. A test's `except Exception` must not hide it."""


class Surroundings(Protocol):
    """What the two ends keep alike besides their objects."""

    folder: Folder

    def news(self) -> dict[str, Any]: ...

    def hear(self, news: dict[str, Any]) -> None: ...


class Link:
    """Trusts the other end with every object that it has been shown."""

    home = MODULE
    """The module in which this end runs the task's code."""

    def __init__(self, names: dict[str, Any], surroundings: Surroundings | None = None) -> None:
        self.broken = False
        self.surroundings = surroundings
        self._turn = _thread.RLock()  # either end may have threads
        self._names = names
        self._shown: dict[int, int] = {}
        self._objects: list[Any] = []
        self._handles: dict[int, Any] = {}
        self._numbers_of_errors: dict[type, int] = {}

    def ask(self, operation: str, *operands: Any) -> Any:
        with self._turn:
            self._send([operation, *map(self._encode, operands)])
            kind, *rest = self.serve()
        if kind == "raised":
            raise self._error(operation, rest)
        if kind == "exited":
            raise SystemExit(*rest) if self.surroundings else self._break()
        try:
            result, *changes = rest
            given = [*operands[1], *operands[2].values()] if operation == "call" else []
            for index, contents in zip(changes[::2], changes[1::2], strict=True):
                _refill(given[index], contents)
            return given[result] if kind == "argument" else result
        except Exception as error:
            raise self._break() from error

    def serve(self) -> list[Any]:
        """Answers requests until a reply comes, and returns that."""
        while True:
            data, message = self._receive()
            if message[0] in ("returned", "argument", "raised", "exited"):
                return message
            try:
                reply = self._perform(data, *message)
            except Exception as error:
                reply = ["raised", *map(self._encode, _error_parts(error))]
            except SystemExit as stop:
                if not self.surroundings:
                    raise
                reply = ["exited", self._encode(stop.code)]
            self._send(reply)

    def permit(self, operation: str, operands: tuple[Any, ...]) -> None:
        """Raises if the other end may not have this done."""

    def _perform(self, data: list[Any], operation: str, *operands: Any) -> list[Any]:
        self.permit(operation, operands)
        if operation == "name":
            return ["returned", self._encode(look_up(self._names, operands[0]))]
        if operation == "module":
            return ["returned", self._refer(sys.modules[self._names["__name__"]])]
        if operation != "call":
            return ["returned", self._encode(OPERATIONS[operation](*operands))]
        function, arguments, keywords = operands
        result = function(*arguments, **keywords)
        # A class built on list or dict is wanted for its methods, not for its contents.
        made_here = function is type(result) and function.__module__ == self._names.get("__name__")
        reply = ["returned", self._refer(result) if made_here else self._encode(result)]
        sent = [*data[2][1:], *data[3][3::2]]
        for index, argument in enumerate([*arguments, *keywords.values()]):
            if is_mutable(argument):
                if result is argument:
                    reply[:2] = "argument", index
                if (now := self._encode(argument)) != sent[index]:
                    reply += index, now
        return reply

    def _error(self, operation: str, parts: list[Any]) -> BaseException:
        if len(parts) != 4 or not _is_error_class(parts[0]):
            return self._break()
        kind, message, arguments, attributes = parts
        # It would quietly end any loop of the tests that the call was made from.
        if issubclass(kind, StopIteration) and operation != "next":
            kind = RuntimeError
        error: BaseException = kind.__new__(kind)
        try:
            vars(error).update({k: v for k, v in attributes.items() if not hasattr(kind, k)})
            error.args = tuple(arguments)
            if str(error) == message:
                return error
        except Exception:  # its class wants more than was sent
            pass
        error.args = (str(message),)
        return error

    def _encode(self, value: Any) -> Any:
        return values.encode(value, self._refer)

    def _refer(self, value: Any) -> list[Any]:
        if type(value) is Handle:
            return ["yours", value._number]
        is_error = _is_error_class(value)
        if is_error and value in self._numbers_of_errors:
            return ["yours", self._numbers_of_errors[value]]
        if is_error and value.__module__ == "builtins" and hasattr(builtins, value.__name__):
            return ["builtin error", value.__name__]
        if id(value) not in self._shown:
            self._shown[id(value)] = len(self._objects)
            self._objects.append(value)
        number = self._shown[id(value)]
        if is_error:  # `except` needs a real class
            base = next(filter(_is_error_class, value.__bases__))
            return ["error", number, str(value.__module__), value.__name__, self._refer(base)]
        return ["mine", number, str(type(value).__module__), type(value).__name__]

    def _resolve(self, data: list[Any]) -> Any:
        tag, key, *rest = data
        if tag == "yours":
            return self._objects[key]
        if tag == "builtin error" and _is_error_class(kind := getattr(builtins, key)):
            return kind
        if key not in self._handles:
            if tag == "mine":
                self._handles[key] = Handle(
                    self.ask, key, classes.apparent_class(rest[0], rest[1], self.home)
                )
            elif tag == "error" and _is_error_class(rest[2]):
                known = classes.error_class(rest[0], rest[1], self.home)
                self._handles[key] = known or type(rest[1], (rest[2],), {})
                self._numbers_of_errors[self._handles[key]] = key
        return self._handles[key]

    def _send(self, message: list[Any]) -> None:
        if shared := self.surroundings:
            text = values.to_json([*message, self._encode(shared.news())])
            text = text.replace(shared.folder.root, _SCRATCH)
        else:
            text = values.to_json(message)
        try:
            write_all(_CHANNEL, text.encode(errors="surrogatepass") + b"\n")
        except OSError:
            raise self._break() from None

    def _receive(self) -> tuple[list[Any], list[Any]]:
        """The next message, as it was sent and decoded. The ends take turns, so one is all."""
        try:
            chunks = [posix.read(_CHANNEL, 1 << 12)]
            while chunks[-1][-1] != ord("\n"):
                chunks.append(posix.read(_CHANNEL, 1 << 16))
            text = b"".join(chunks).decode(errors="surrogatepass")
            shared = self.surroundings
            data, _ = _from_json(text.replace(_SCRATCH, shared.folder.root) if shared else text)
            if shared:
                shared.hear(values.decode(data.pop(), self._resolve))
            return data, [str(data[0]), *[values.decode(part, self._resolve) for part in data[1:]]]
        except Exception as error:
            raise self._break() from error

    def _break(self) -> Broken:
        self.broken = True
        return Broken()


def _is_error_class(value: Any) -> bool:
    return issubclass(type(value), type) and issubclass(value, Exception)


def _error_parts(error: Exception) -> tuple[Any, ...]:
    public = {name: value for name, value in vars(error).items() if not name.startswith("_")}
    return type(error), str(error), error.args, public


def is_mutable(value: Any) -> bool:
    return issubclass(type(value), _MUTABLE) or type(value).__name__ in _MUTABLE_ARRAYS


def _refill(target: Any, contents: Any) -> None:
    """Gives an argument the contents that the call left in the other end's copy of it."""
    if isinstance(target, list | bytearray):
        target[:] = contents
    elif isinstance(target, dict | set):
        target.clear()
        target.update(contents)
    elif isinstance(target, deque):
        target.clear()
        target.extend(contents)
    elif is_mutable(target) and type(contents) is type(target):
        if type(target).__name__ == "ndarray":
            target[...] = contents
        else:
            target.__init__(contents)
