"""Reads which names a piece of Python defines and uses, without running it."""

import ast
import symtable
import warnings
from typing import Any

UNPARSABLE = (SyntaxError, ValueError, MemoryError, RecursionError, OverflowError)

# Data sets are full of harmless slips, such as "\d", that the compiler would warn the user about.
warnings.filterwarnings("ignore", module=r"<task: ")


def quiet_name(what: str) -> str:
    """A file name under which the compiler keeps its warnings to itself."""
    return f"<task: {what}>"


def parse(source: str, mode: str = "exec") -> Any:
    return ast.parse(source, quiet_name("code"), mode)


def defined_names(source: str) -> set[str]:
    """Top-level functions, classes and variables, but not imports. Empty if it is not Python."""
    table = _table(source)
    symbols = table.get_symbols() if table else []
    return {symbol.get_name() for symbol in symbols if symbol.is_assigned()}


def undefined_names(source: str) -> list[str]:
    """The global names that the code reads and never sets, builtins included."""
    if not (top := _table(source)):
        return []
    bound = {s.get_name() for s in top.get_symbols() if s.is_assigned() or s.is_imported()}
    used, tables = [], [top]
    for table in tables:
        used += [s.get_name() for s in table.get_symbols() if s.is_global() and s.is_referenced()]
        tables += table.get_children()
    return [name for name in dict.fromkeys(used) if name not in bound]


def imports_by_name(source: str) -> dict[str, str]:
    """For each name that the top level imports, a statement that imports just that."""
    try:
        statements = parse(source).body
    except UNPARSABLE:
        return {}
    found = {}
    for node in statements:
        if isinstance(node, ast.Import | ast.ImportFrom):
            for alias in list(node.names):
                node.names = [alias]
                found[(alias.asname or alias.name).partition(".")[0]] = ast.unparse(node)
    return found


def _table(source: str) -> symtable.SymbolTable | None:
    try:
        return symtable.symtable(source, quiet_name("code"), "exec")
    except UNPARSABLE:
        return None
