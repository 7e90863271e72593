"""Recognises tests that only compare calls on literals with literals.

Such tests are data. Nothing of them needs to run, so they need no process of their own: the
arguments go in, and the results are compared here, outside the sandbox. Most published tests are
of this kind.
"""

import ast
import json
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from tracemill.tasks.code_tests import Asserts
from tracemill.tasks.python_names import UNPARSABLE, parse

# Building a set can take quadratic time, and this process has no limits.
_MAX_RESULT_BYTES = 1 << 16
_CONTAINERS: dict[str, Callable[[list[Any]], Any]] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "dict": lambda parts: dict(zip(parts[1::2], parts[2::2], strict=True)),
}


class NeedsAProcess(ValueError):
    """The tests, or a result, are more than can be judged here."""


class LiteralAssert(NamedTuple):
    test: int
    line: int
    function: str
    arguments: list[Any]
    holds: Callable[[Any], object]


@lru_cache(maxsize=512)
def literal_asserts(suite: Asserts) -> list[LiteralAssert]:
    """Every assertion in order, or none unless they are all that there is to the tests."""
    if suite.setup:
        return []
    found = []
    try:
        for number, test in enumerate(suite.tests, 1):
            statements, names = _unwrap(parse(test).body, suite.entry_points)
            abs_redefined = "abs" in names or bool(re.search(r"abs\b", suite.preamble))
            for statement in statements:
                if parts := _assertion(statement, names, abs_redefined):
                    found.append(LiteralAssert(number, statement.lineno, *parts))
    except (*UNPARSABLE, TypeError):
        return []
    return found


def read_result(line: bytes) -> Any:
    """A result as the guest encodes it, if it holds only the types that literals have."""
    try:
        if len(line) <= _MAX_RESULT_BYTES:
            return _decode(json.loads(line.decode(errors="surrogatepass")))
    except (ValueError, TypeError, LookupError, RecursionError):
        pass
    raise NeedsAProcess


def _decode(data: Any) -> Any:
    if isinstance(data, list | dict):
        return _CONTAINERS[data[0]]([_decode(part) for part in data[1:]])
    return data


def _unwrap(
    body: list[ast.stmt], entry_points: tuple[str, ...]
) -> tuple[list[Any], dict[str, str]]:
    """The statements that run, and the entry point that each name in them stands for."""
    names = {name: name for name in entry_points}
    match body:
        case [
            *head,
            ast.FunctionDef(
                "check",
                ast.arguments([], [ast.arg(candidate, None)], None, [], _, None, []),
                statements,
                [],
                None,
            ),
            ast.Expr(ast.Call(ast.Name("check"), [ast.Name(name)], [])),
        ] if name in names and "check" not in names and all(map(_is_metadata, head)):
            return statements, names | {candidate: name}
    return body, names


def _is_metadata(statement: ast.stmt) -> bool:
    match statement:
        case ast.Assign([ast.Name("METADATA")], value):
            return isinstance(ast.literal_eval(value), dict)
    return False


def _assertion(
    statement: ast.stmt, names: dict[str, str], abs_redefined: bool
) -> tuple[str, list[Any], Callable[[Any], object]] | None:
    """None for a statement that does nothing."""
    match statement:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.Assert(ast.Constant(True)):
            return None
        case ast.Assert(condition):
            call, holds = _condition(condition, abs_redefined)
            match call:
                case ast.Call(ast.Name(name), arguments, []) if name in names:
                    return names[name], [_literal(argument) for argument in arguments], holds
    raise NeedsAProcess


def _condition(node: ast.expr, abs_redefined: bool) -> tuple[ast.expr, Callable[[Any], object]]:
    match node:
        case ast.Compare(call, [ast.Eq()], [other]):
            expected = _literal(other)
            return call, lambda result: result == expected
        case ast.Compare(call, [ast.Is()], [ast.Constant(True | False | None as constant)]):
            return call, lambda result: result is constant
        case ast.Compare(
            ast.Call(ast.Name("abs"), [ast.BinOp(call, ast.Sub(), other)], []), [ast.Lt()], [limit]
        ) if not abs_redefined:
            middle, margin = _literal(other), _literal(limit)
            return call, lambda result: abs(result - middle) < margin
        case ast.UnaryOp(ast.Not(), call):
            return call, lambda result: not result
    return node, bool


def _literal(node: ast.expr) -> Any:
    """As ast.literal_eval, with a short cut past its set-up for the commonest nodes."""
    if type(node) is ast.Constant:
        return node.value
    if type(node) is ast.List:
        return [_literal(item) for item in node.elts]
    return ast.literal_eval(node)
