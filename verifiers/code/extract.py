"""Finds the program in a response."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracemill.tasks.code_tests import language_key
from tracemill.verifiers.code.languages import Language

# Models also open a fence at the end of a sentence, and close one at the end of a line of code.
_OPENING = re.compile(r"(?:([ \t]*)(~{3,}+)|([^`]*)(`{3,}+))[ \t]*+([^\s`]*+)([^`]*+)")


class Block(NamedTuple):
    label: str
    code: str
    closed: bool


def find_program(
    text: str, language: Language, *, cut_off: bool = False, defines: Sequence[str] = ()
) -> str | None:
    """The last block in the language, or failing that the last unlabelled one that looks like it.

    A block that defines one of `defines` is preferred to later ones, which only show its use.
    """
    blocks = [
        block for block in _blocks(text) if block.code.strip() or (cut_off and not block.closed)
    ]
    candidates = [block for block in blocks if language_key(block.label) == language.key] or [
        block for block in blocks if not block.label and re.search(language.sign, block.code)
    ]
    if not candidates or (cut_off and not candidates[-1].closed):
        return None
    if defines:
        names = "|".join(map(re.escape, defines))
        definition = re.compile(rf"\b(?:def|class)[ \t]+(?:{names})\b|^(?:{names})[ \t]*=", re.M)
        candidates = [block for block in candidates if definition.search(block.code)] or candidates
    return candidates[-1].code


def _blocks(text: str) -> Iterator[Block]:
    lines = iter(text.replace("\r\n", "\n").split("\n"))
    for line in lines:
        if not (opening := _OPENING.fullmatch(line)):
            continue
        lead, fence = opening[1] or opening[3] or "", opening[2] or opening[4]
        if lead.strip() and opening[6].strip():  # a sentence about fences
            continue
        indent = len(lead) - len(lead.lstrip())
        if re.fullmatch(r"[ \t]*(?:[-*]|\d+\.)[ \t]+", lead):
            indent = len(lead)
        body, closed = _body(lines, fence, indent)
        yield Block(opening[5].partition(":")[0].strip("{}."), _outdent(body, indent), closed)


def _body(lines: Iterator[str], fence: str, indent: int) -> tuple[list[str], bool]:
    body: list[str] = []
    for line in lines:
        ending = line.rstrip()
        before = ending.rstrip(fence[0])
        # A fence that is indented further is part of the code, such as an example in a docstring.
        nested = not before.strip() and len(before) > indent + 3
        if ending.endswith(fence) and not nested and "#" not in before:
            return [*body, before] if before.strip() else body, True
        body.append(line)
    return body, False


def _outdent(lines: list[str], indent: int) -> str:
    """Takes off the fence's own indentation, if the code shares it."""
    shared = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    return "".join(f"{line[min(indent, shared) :]}\n" for line in lines)
