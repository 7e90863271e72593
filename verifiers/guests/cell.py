"""Runs the program on standard input as a notebook would: a last expression's value is printed."""

import ast
import os
import sys
import textwrap

# The sandbox reports an error with its line in the file of this name.
_FILE = "solution.py"


def _unfenced(source: str) -> str:
    lines = source.strip("\n").splitlines(keepends=True)
    if len(lines) > 1 and lines[0].lstrip().startswith("```") and lines[-1].strip() == "```":
        return "".join(lines[1:-1])
    return source


def parse_cell(source: str) -> ast.Module:
    source = _unfenced(source)
    try:
        return ast.parse(source, _FILE)
    except IndentationError:
        return ast.parse(textwrap.dedent(source), _FILE)


def new_namespace() -> dict[str, object]:
    if "numpy" in sys.modules:  # an audit runs the call again
        sys.modules["numpy"].random.seed(0)
    # What was printed must outlive a crash or a limit.
    sys.stdout = os.fdopen(1, "w", buffering=1, closefd=False, errors="backslashreplace")
    sys.modules["__main__"] = module = type(sys)("__main__")
    return vars(module)


def run_cell(source: str, namespace: dict[str, object]) -> None:
    tree = parse_cell(source)
    last = tree.body[-1] if tree.body else None
    if not isinstance(last, ast.Expr):
        exec(compile(tree, _FILE, "exec"), namespace)
        return
    exec(compile(ast.Module(tree.body[:-1], []), _FILE, "exec"), namespace)
    if (value := eval(compile(ast.Expression(last.value), _FILE, "eval"), namespace)) is not None:
        print(repr(value))


if __name__ == "__main__":
    try:
        run_cell(sys.stdin.read(), new_namespace())
    finally:
        sys.stdout.flush()
