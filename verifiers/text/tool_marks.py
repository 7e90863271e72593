"""Keeps a tool's call, and a result that the model made up, from being taken for its answer.

A trainer does not know in which form its model calls a tool, so all the known forms count. A run
applies the same rule, which makes a reward equal to its verdict.
"""

import re
from dataclasses import replace

from tracemill.verifiers.response import NoAnswer, Response

UNANSWERED = "it ended on a tool call that was never answered"
_MADE_UP = "it ends on a tool's result that it made up"

_CALL_TAGS = r"python|(?:\w{1,20}:)?tool_call|function_calls"
_RESULT_TAGS = ("output", "tool_response", "tool_result")
# These have no closing tag of the same name, and end the turn.
_UNCLOSED_CALL = (
    r"<[|｜](?:tool[_▁]call|python_tag|DSML)|<function(?:=| name=)|\[TOOL_CALLS\]"
    r"|\bto=functions\.\w"
)
CALL = re.compile(
    rf"<\s*(?:{_CALL_TAGS})\s*>|{_UNCLOSED_CALL}"
    r'|\{\s*"name"\s*:\s*"python"\s*,\s*"(?:parameters|arguments)"'
)
_FENCE = "```"
_MARK = re.compile(
    rf"{_FENCE}|<(?P<closes>/)?(?P<name>{_CALL_TAGS}|{'|'.join(_RESULT_TAGS)})>|{_UNCLOSED_CALL}"
)
# Every mark but a fence has one of these, which are found many times faster than `_MARK`.
_SIGNS = {"<": r"<[/|｜\w][\w:|｜▁]", "[": r"\[TOOL_CALLS", "=": "=functions"}
_NAMED = re.compile(r" (?:tags?|tokens?|blocks?|elements?)\b")
_QUOTES = ("`", "'", '"')
_TAG = re.compile(r"<\s*([\w:]+)\s*>|\[\w+\]")
_NO_PROGRAM = re.compile(r"\s*(?:and|n?or|\.\.\.|…|/|)\s*")
# How a program, a JSON object or a call in markup begins.
_CODE = re.compile(
    r"\d|\s*(?:[{#]|```|<\w|(?:import|def|class) \w|from [\w.]+ import|[\w.]+[(\[]|\w+\n<\w"
    r"|(?:for|while|if|with) .*:\n|\w+(?:, ?\w+)* ?[-+*/]?=[^=])"
)


def own_words(response: Response, has_tools: bool) -> Response:
    """Without the calls and results after its reasoning. Raises NoAnswer if one is its last word.

    Where the task has a tool, a call must end its turn, so a last turn may hold none at all.
    """
    if (start := response.answer_start) is None:
        return response
    answer = response.text[start:]
    if has_tools and first_call(CALL, answer):
        raise NoAnswer("its last turn calls a tool, and the call was never answered")
    if not any(first in answer and re.search(sign, answer) for first, sign in _SIGNS.items()):
        return response
    kept, done, at, is_result = list[str](), 0, 0, False
    while mark := _MARK.search(answer, at):
        at, name = mark.end(), mark["name"]
        if mark[0] == _FENCE:
            at = max(at, answer.find(_FENCE, at) + len(_FENCE))
        # With no tool and no call before it, <output> is a tag that a prompt may have asked for.
        elif not _is_mention(mark) and (name != "output" or has_tools or done):
            if mark["closes"]:
                kept.clear()
            else:
                kept.append(answer[done : mark.start()])
                end = answer.find(f"</{name}>", at) if name else -1
                at = len(answer) if end < 0 else end + len(f"</{name}>")
            done, is_result = at, name in _RESULT_TAGS
    if not done:
        return response
    if not answer[done:].strip():
        raise NoAnswer(_MADE_UP if is_result else UNANSWERED)
    return replace(response, text=response.text[:start] + "\n".join([*kept, answer[done:]]))


def first_call(mark: re.Pattern[str], text: str, start: int = 0) -> re.Match[str] | None:
    """Finds the first mark that opens a call, and is not just spoken of."""
    return next((found for found in mark.finditer(text, start) if not _is_mention(found)), None)


def _is_mention(mark: re.Match[str]) -> bool:
    """Whether a tag is only spoken of: it is quoted, or no program follows it."""
    text, start, end = mark.string, mark.start(), mark.end()
    before, after = text[start - 1 : start], text[end : end + 1]
    if before == "`" or (before in _QUOTES and after in _QUOTES):
        return True
    if mark[0].startswith("</"):
        _, opened, body = text[max(0, start - 40) : start].rpartition(mark[0].replace("/", ""))
        return bool(_NAMED.match(text, end) or (opened and _NO_PROGRAM.fullmatch(body)))
    if not (tag := _TAG.fullmatch(mark[0])) or tag[1] in _RESULT_TAGS:
        return bool(_NAMED.match(text, end))
    if _CODE.match(text, end):
        return False
    following = tag[1] and re.compile(rf"<\s*(/?)\s*{tag[1]}\s*>").search(text, end)
    if not (following and following[1]):
        return True
    body, rest = text[end : following.start()], text[following.end() :]
    return bool(_NO_PROGRAM.fullmatch(body) or ("\n" not in body and _NAMED.match(body) and rest))
