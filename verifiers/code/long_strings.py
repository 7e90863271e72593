"""Follows the string literals that go on over several lines, where a fence closes no block."""

import re

_SHORT = r""""(?:[^"\\]|\\.)*"?|'(?:[^'\\]|\\.)*'?"""
# The group is what opens a long string. The rest is what may hold such signs and open none.
# JavaScript is absent because a fence would end its long strings.
_TOKENS = {
    "python": re.compile(rf"#.*|(\"{{3}}|'{{3}})|{_SHORT}"),
    "cpp": re.compile(rf"//.*|(R\"\w{{0,16}}\()|{_SHORT}"),
    "rust": re.compile(r"//.*|'\\?.'|(\br#{0,16}\"|\")"),
}


def open_after(line: str, opener: str, language: str) -> str:
    """What opened the string that goes on after this line, or "". `opener` is that before it."""
    if language not in _TOKENS or not ('"' in line or "'" in line):
        return opener
    at = 0
    while True:
        if opener:
            if (at := _end_of(opener, line, at)) < 0:
                return opener
            opener = ""
        elif token := _TOKENS[language].search(line, at):
            opener, at = token[1] or "", token.end()
        else:
            return ""


def _end_of(opener: str, line: str, start: int) -> int:
    if opener[0] == "R":
        pattern = rf'(\){opener[2:-1]}")'
    elif opener[0] == "r":
        pattern = f'("{opener[1:-1]})'
    else:
        pattern = rf"\\.|({opener})"
    return next((end.end() for end in re.compile(pattern).finditer(line, start) if end[1]), -1)
