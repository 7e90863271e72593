"""Finds the program in a response."""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tracemill.tasks.code_tests import LANGUAGE_NAMES, language_key
from tracemill.verifiers.code.languages import Language

# Models also open a fence at the end of a sentence, and close one at the end of a line of code.
# Groups are atomic rather than possessive, which Python gets wrong before 3.11.5.
_OPENING = re.compile(
    r"(?:([ \t]*+)(~{3,}+)|((?>(?:[^`]++|`[^`]++`)*))(`{3,}+))[ \t]*+([^\s`]*+)([^`]*+)"
)
_QUOTED = re.compile(r"[ \t]*+(?:>[ \t]?)+")
_CLOSING_TAG = re.compile(r"</\w+>\Z")


class Block(NamedTuple):
    label: str
    code: str
    closed: bool


def find_program(
    text: str, language: Language, *, cut_off: bool = False, defines: Sequence[str] = ()
) -> str | None:
    """The last block in the language, or failing that the last unlabelled one that looks like it.

    A block that defines one of `defines`, or else holds a function's body, is preferred to later
    ones, which only show its use.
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
        candidates = (
            [block for block in candidates if definition.search(block.code)]
            or [block for block in candidates if starts_indented(block.code)]
            or candidates
        )
    return candidates[-1].code


def starts_indented(source: str) -> bool:
    """Whether the first line of Python that is more than a comment is indented."""
    first = re.search(r"^([ \t]*+)[^\s#]", source, re.MULTILINE)
    return bool(first and first[1])


def _blocks(text: str) -> Iterator[Block]:
    lines = deque(text.replace("\r\n", "\n").split("\n"))
    while lines:
        if not (opening := _OPENING.fullmatch(lines.popleft())):
            continue
        lead, fence = opening[1] or opening[3] or "", opening[2] or opening[4]
        quote = lead if _QUOTED.fullmatch(lead) else ""
        lead = lead.removeprefix(quote)
        if lead.strip() and opening[6].strip():  # a sentence about fences
            continue
        indent = len(lead) - len(lead.lstrip())
        if re.fullmatch(r"[ \t]*(?:[-*]|\d+\.)[ \t]+", lead):
            indent = len(lead)
        body, closed = _body(lines, fence, indent, quote)
        label = re.split("[:,]", opening[5])[0].strip("{}.")
        yield Block(label, _outdent(body, indent), closed)


def _body(lines: deque[str], fence: str, indent: int, quote: str) -> tuple[list[str], bool]:
    """Takes a block's lines from `lines`, and says whether it was closed."""
    body: list[str] = []
    # A fence that ends a comment closes the block only if no other does.
    up_to_comment: list[str] = []
    while lines:
        line = lines.popleft()
        line = "" if line == quote.rstrip() else line.removeprefix(quote)
        content = line.lstrip()
        # A fence that is indented further is part of the code, such as an example in a docstring.
        if content.startswith(fence) and len(line) - len(content) <= indent + 3:
            if language_key(content.lstrip(fence[0])) in LANGUAGE_NAMES:  # it starts over
                lines.appendleft(quote + line)
            return body, True
        ending = _CLOSING_TAG.sub("", line.rstrip())
        if ending.endswith(fence) and (before := ending.rstrip(fence[0])).strip():
            if "#" not in before:
                return [*body, before], True
            up_to_comment = up_to_comment or [*body, before]
        body.append(line)
    return up_to_comment or body, bool(up_to_comment)


def _outdent(lines: list[str], indent: int) -> str:
    """Takes off the fence's own indentation, if the code shares it."""
    shared = min((len(line) - len(line.lstrip()) for line in lines if line.strip()), default=0)
    return "".join(f"{line[min(indent, shared) :]}\n" for line in lines)
