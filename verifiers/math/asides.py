"""Tells a remark in brackets from a factor or a rival: the "(seven)" of "7 (seven)"."""

import re

from tracemill.verifiers.math.budget import Budget, OutOfSteps, TooLarge
from tracemill.verifiers.math.measures import is_rounding, same_measure
from tracemill.verifiers.math.nodes import Expr, Node, Quantity, Unreadable, is_prose, variables
from tracemill.verifiers.math.reader import read
from tracemill.verifiers.math.words import changes_the_value
from tracemill.verifiers.stance import DOUBT

_MAX_CHARACTERS = 400
_ASIDE = re.compile(
    r"(?:\\?[ ~]|\\[,;]|\\quad){1,4}\(([^()]{1,80})\)"
    r"|(?:\\?[ ~]|\\[,;]|\\quad){0,4}\\text\{ ?\(([^()]{1,80})\) ?\}"
)
_THAT_IS = re.compile(r"\A(?:or|i\.e\.,?|that is,?|=) ")


def split_aside(text: str) -> tuple[str, str, str] | None:
    """What stands before, in and after the last brackets that a space sets off."""
    if "(" not in text or len(text) > _MAX_CHARACTERS or not (found := [*_ASIDE.finditer(text)]):
        return None
    last = found[-1]
    return text[: last.start()], last[1] or last[2], text[last.end() :]


def without_aside(text: str, budget: Budget) -> str:
    match split_aside(text):
        case (value, aside, "" | ".") if adds_nothing(value, aside, budget):
            return value
    return text


def adds_nothing(value: str, aside: str, budget: Budget) -> bool:
    """Whether the aside spells the value another way, or tells in words how it came about."""
    if aside == value:  # 2 (2) is a product
        return False
    try:
        stated, remark = read(value, budget), read(_THAT_IS.sub("", aside), budget)
        if is_prose(remark):
            return _constant(stated) is not None and _is_working(aside)
        return restates(stated, remark, budget)
    except OutOfSteps:
        raise
    except (Unreadable, TooLarge):
        return False


def restates(stated: Node, again: Node, budget: Budget) -> bool:
    first, second = _constant(stated), _constant(again)
    if first is None or second is None:
        return False
    return same_measure(first, second, budget) or is_rounding(second, first, budget)


def _constant(node: Node) -> Expr | Quantity | None:
    if isinstance(node, Quantity) or (isinstance(node, Expr) and not variables(node)):
        return node
    return None


def _is_working(aside: str) -> bool:
    """As in "9 eggs at $2 each". One number alone would be a second answer."""
    words = re.findall(r"(?<![\\a-zA-Z])[a-zA-Z]{2,}", aside)
    if not words or DOUBT.search(aside) or any(map(changes_the_value, words)):
        return False
    return len(re.findall(r"\d[\d.,]*", aside)) > 1
