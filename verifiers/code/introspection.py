"""Finds tests that look at an object's class or identity, which a copy or a handle lacks."""

import ast
from functools import lru_cache

from tracemill.tasks.code_tests import Asserts

_INSPECTING = frozenset(
    {
        *("type", "issubclass", "vars", "dir", "id", "assertIs", "assertIsNot"),
        *("is_dataclass", "asdict", "astuple", "fields", "get_type_hints"),
    }
)
_CHECKING_A_CLASS = ("isinstance", "assertIsInstance")


@lru_cache(maxsize=512)
def inspects_objects(suite: Asserts) -> bool:
    nodes = (node for source in (suite.setup, *suite.tests) for node in ast.walk(ast.parse(source)))
    return any(_inspects(node, set(suite.entry_points)) for node in nodes)


def _inspects(node: ast.AST, entry_points: set[str]) -> bool:
    match node:
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name), args=arguments):
            is_programs = name in _CHECKING_A_CLASS and _names(arguments[1:]) & entry_points
            return name in _INSPECTING or bool(is_programs)
        case ast.Attribute(attr=name):
            return name.startswith("__") and name not in ("__init__", "__name__", "__doc__")
        case ast.Compare(ops=[ast.Is() | ast.IsNot()], comparators=[other]):
            return not isinstance(other, ast.Constant)
        case ast.ClassDef(bases=bases):
            return bool(_names(bases) & entry_points)
    return False


def _names(nodes: list[ast.expr]) -> set[str]:
    return {each.id for node in nodes for each in ast.walk(node) if isinstance(each, ast.Name)}
