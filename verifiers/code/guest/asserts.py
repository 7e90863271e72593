"""The program's side of assert-style tests: it answers what the tests ask."""

import marshal
from typing import Any

from . import prelude, programs, values
from .link import Broken, Link


def answer_calls(
    preamble: bytes, source: str, entry_points: tuple[str, ...], calls: list[tuple[str, list[Any]]]
) -> None:
    """Writes each result on a line as it comes, so that a later hang does not hide it."""
    answer = programs.take_stdout()
    names = load(preamble, source)
    functions = {name: programs.look_up(names, name) for name in entry_points}
    for name, arguments in calls:
        result = values.encode(functions[name](*arguments), _opaque)
        programs.write_all(answer, f"{values.to_json(result)}\n".encode(errors="surrogatepass"))


def _opaque(value: object) -> list[str]:
    return ["object"]


def load(preamble: bytes, source: str) -> dict[str, Any]:
    program = compile(source, programs.FILE, "exec", dont_inherit=True)
    return programs.load([marshal.loads(preamble), program], prelude.TYPES)


def serve(preamble: bytes, source: str, shares: bool) -> None:
    programs.take_stdout()
    link = Link(load(preamble, source))
    if shares:
        from .surroundings import ProgramSide

        link.surroundings = ProgramSide()
    try:  # noqa: SIM105 - contextlib would slow each job
        link.serve()
    except Broken:
        pass
