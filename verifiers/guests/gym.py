"""Scores answers with reasoning_gym, and closes the holes in its scorers.

A scorer that evaluates its input could be made to print its own verdict, even in a sandbox. So
those get only plain arithmetic, or are not called at all.
"""

import ast
import json
import math
import re
from collections.abc import Callable
from copy import deepcopy
from fractions import Fraction
from typing import Any

from reasoning_gym.factory import DATASETS

Entry = dict[str, Any]
Check = Callable[[str, Entry], bool]

_FUNCTIONS = "a?(?:sin|cos|tan|cot|sec|csc)h?|exp|log|ln|sqrt|Abs|pi"
_FORMULA = re.compile(
    rf"(?>(?:[-+*/() ]|(?>\d+(?:\.\d+)?)|(?:{_FUNCTIONS}|[A-Za-z])(?!\w))+)", re.A
)
_ARITHMETIC = re.compile(r"(?>(?:[-+() 0-9]|\*(?!\*)|/(?!/))+)")


def main(name: str, entry: Entry, spellings: list[str]) -> bool:
    """Whether a spelling of the answer is right. Raises if the entry is at fault."""
    scorer = _OWN.get(name) or _library(name)
    if name in ("arc_agi", "rearc"):  # JSON has no tuples
        entry["metadata"]["output"] = tuple(map(tuple, entry["metadata"]["output"]))
    if (known := _known_answer(entry)) is not None and not scorer(known, deepcopy(entry)):
        raise ValueError("its own answer does not score 1")
    return any(_passes(scorer, spelling, entry) for spelling in spellings)


def _known_answer(entry: Entry) -> str | None:
    if entry.get("answer") is not None:
        return str(entry["answer"])
    if (colouring := entry["metadata"].get("possible_answer")) is not None:
        return json.dumps(colouring)
    return entry["metadata"].get("example_correct_answer")  # type: ignore[no-any-return]


def _passes(scorer: Check, answer: str, entry: Entry) -> bool:
    try:
        return scorer(answer, deepcopy(entry))
    except Exception:  # many scorers raise on an answer in another form
        return False


def _library(name: str) -> Check:
    kind, config = DATASETS[name]
    if name in ("arc_agi", "group_anagrams"):  # each would load a corpus that scoring does not use
        dataset = kind.__new__(kind)
        dataset.board_format_opts = getattr(config(), "board_format_opts", None)
    else:
        dataset = kind(config=config())
    gate = _GATES.get(name, lambda answer, entry: True)
    return lambda answer, entry: (
        gate(answer, entry) and bool(dataset.score_answer(answer, entry) == 1)
    )


def _rows(text: str) -> list[list[str]]:
    return [line.split() for line in text.strip().split("\n")]


def _same_rows(answer: str, entry: Entry) -> bool:
    return _rows(answer) == _rows(entry["answer"])


def _same_word(answer: str, entry: Entry) -> bool:
    return bool(answer.replace(" ", "").lower() == entry["answer"].lower())


def _number(text: str) -> float:
    text = text.replace(",", "").strip("$% ")
    return float(Fraction(text) if "/" in text else text)


def _same_number(answer: str, entry: Entry) -> bool:
    return math.isclose(_number(answer), _number(entry["answer"]), rel_tol=1e-12, abs_tol=1e-6)


def _only_number(answer: str, entry: Entry) -> bool:
    (found,) = re.findall(r"-?\d[\d,]*(?:\.\d+)?", answer)
    return _same_number(found, entry)


def _same_numbers(answer: str, entry: Entry) -> bool:
    given, wanted = (ast.literal_eval(text) for text in (answer, entry["answer"]))
    return list(map(float, given)) == list(map(float, wanted))


def _reaches(answer: str, numbers: list[int], target: int) -> bool:
    """Exactly, and with each number once."""
    if not _ARITHMETIC.fullmatch(answer):
        return False
    if sorted(map(int, re.findall(r"\d+", answer))) != sorted(numbers):
        return False
    return bool(eval(re.sub(r"\d+", r"F(\g<0>)", answer), {"F": Fraction}) == target)


def _is_formula(answer: str, entry: Entry) -> bool:
    return bool(_FORMULA.fullmatch(answer))


def _is_no_premise(answer: str, entry: Entry) -> bool:
    bare = [re.sub(r"[\s()]", "", each) for each in (answer, *entry["metadata"]["premises"])]
    return bare[0] not in bare[1:]


_OWN: dict[str, Check] = {
    # The library evaluates the answer.
    "binary_matrix": _same_rows,
    "spiral_matrix": _same_rows,
    "string_insertion": _same_rows,
    "n_queens": lambda answer, entry: (
        _rows(answer) in map(_rows, entry["metadata"]["valid_answers"])
    ),
    "countdown": lambda answer, entry: _reaches(
        answer, entry["metadata"]["numbers"], entry["metadata"]["target"]
    ),
    "puzzle24": lambda answer, entry: _reaches(answer, entry["metadata"]["numbers"], 24),
    # The library gives full marks to some wrong answers.
    "coin_flip": _same_number,
    "figlet_font": _same_word,
    "game_of_life": lambda answer, entry: json.loads(answer) == json.loads(entry["answer"]),
    "game_of_life_halting": _same_word,
    "gsm_symbolic": _only_number,
    "number_format": _same_number,
    "number_sorting": _same_numbers,
}

_GATES: dict[str, Check] = {
    "intermediate_integration": _is_formula,
    "polynomial_multiplication": _is_formula,
    "simple_integration": _is_formula,
    "propositional_logic": _is_no_premise,
}
