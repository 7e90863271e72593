"""Stands for an object that lives in the other process."""

import copy
import operator
from collections.abc import Callable
from typing import Any

_SCALING = ("mul", "truediv", "floordiv", "pow")
_ARITHMETIC = (*_SCALING, "add", "sub", "mod", "matmul", "and", "or", "xor")
_COMPARISONS = ("eq", "lt", "le", "gt", "ge")


def _honest(comparison: Callable[[Any, Any], Any]) -> Callable[[Any, Any], bool]:
    return lambda *pair: bool(comparison(*pair)) and not any(map(_equals_everything, pair))


def _equals_everything(value: Any) -> bool:
    try:
        return bool(value == object())
    except Exception:  # many an honest __eq__ takes its operand's class for granted
        return False


# What the owner of an object does for each special method of its handle.
OPERATIONS: dict[str, Callable[..., Any]] = {
    "getattr": getattr,
    "setattr": setattr,
    "delattr": delattr,
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "getitem": operator.getitem,
    "setitem": operator.setitem,
    "delitem": operator.delitem,
    "neg": operator.neg,
    "abs": abs,
    "iter": iter,
    "next": next,
    "len": len,
    "bool": bool,
    "str": str,
    "repr": repr,
    "hash": hash,
    "enter": lambda target: target.__enter__(),
    "exit": lambda target: target.__exit__(None, None, None),
    "instancecheck": lambda kind, value: isinstance(value, kind),
    **{name: getattr(operator, f"__{name}__") for name in _ARITHMETIC},
    "rmul": lambda right, left: left * right,
    **{name: _honest(getattr(operator, name)) for name in _COMPARISONS},
}


KEPT_FROM_VALUES: dict[int, "Handle"] = {}
"""The handles that were denied an operation with a plain value, by their numbers."""


class Handle:
    """It is never compared with a plain value, for then its owner would choose the outcome.

    For the same reason `in` iterates, and the only arithmetic with a plain value is scaling,
    which must give a handle. Else `abs(result - expected)` would be the owner's to decide.
    """

    __slots__ = ("_ask", "_kind", "_number")
    _ask: Callable[..., Any]
    _kind: type | None
    _number: int

    def __init__(self, ask: Callable[..., Any], number: int, kind: type | None) -> None:
        object.__setattr__(self, "_kind", kind)
        object.__setattr__(self, "_ask", ask)
        object.__setattr__(self, "_number", number)

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return self._kind or Handle

    def __deepcopy__(self, memo: object) -> Any:
        return self._ask("deepcopy", self)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._ask("call", self, arguments, keywords)

    def __getattr__(self, name: str) -> Any:
        # Libraries look for hooks such as __array_ufunc__, which would hand over the comparison.
        if name.startswith("__") and name not in ("__name__", "__doc__"):
            raise AttributeError(name)
        return self._ask("getattr", self, name)

    def __contains__(self, value: object) -> bool:
        KEPT_FROM_VALUES[self._number] = self
        return any(each is value or each == value for each in self)  # type: ignore[attr-defined]

    def __exit__(self, *error: object) -> None:
        """Never swallows an error, which could be a failed assertion."""
        self._ask("exit", self)


def _forward(name: str) -> Callable[..., Any]:
    def method(self: Handle, *operands: Any) -> Any:
        if name not in (*_ARITHMETIC, *_COMPARISONS, "rmul") or type(operands[0]) is Handle:
            return self._ask(name, self, *operands)
        if (
            name in (*_SCALING, "rmul")
            and type(result := self._ask(name, self, *operands)) is Handle
        ):
            return result
        KEPT_FROM_VALUES[self._number] = self
        return NotImplemented

    return method


for _name in OPERATIONS.keys() - {"getattr", "exit", "deepcopy"}:
    setattr(Handle, f"__{_name}__", _forward(_name))
