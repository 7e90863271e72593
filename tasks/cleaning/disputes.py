"""Keeps the questions to which two rows give answers that cannot both be right."""

import json
from typing import NamedTuple

from tracemill.tasks.cleaning.words import whole_prompt
from tracemill.tasks.task import Task

# Two sets of tests, or two references for a judge, may both be right.
_ONE_ANSWER = frozenset(
    {
        *("verifiable_math", "multiple_choice", "complex_json_output", "code_output_prediction"),
        *("verifiable_code_understanding", "unscramble_sentence", "ascii_tree_formatting"),
        *("formatask", "reverse_text"),
    }
)


class Claim(NamedTuple):
    """Hashes of what a task asks besides its prompt, and of the answers that it accepts."""

    form: int
    answers: frozenset[int]


def claim_of(task: Task) -> Claim | None:
    info = task.verification_info
    gold = info.get("ground_truth", info.get("code_output"))
    if task.task_type not in _ONE_ANSWER or gold is None:
        return None
    options = info.get("choices") or []
    if task.task_type == "multiple_choice":
        letters = {str(text).strip(): chr(ord("A") + at) for at, text in enumerate(options)}
        gold = str(gold).strip()
        gold = letters.get(gold, gold) if len(gold) > 1 else gold
        gold = gold.strip("().").upper()
    answers = gold if task.task_type == "verifiable_math" and isinstance(gold, list) else [gold]
    return Claim(hash((task.task_type, str(options))), frozenset(map(_unspaced, answers)))


def _unspaced(answer: object) -> int:
    text = json.dumps(answer, sort_keys=True) if isinstance(answer, dict | list) else str(answer)
    return hash(tuple(text.split()))


class Disputes:
    def __init__(self) -> None:
        self._places: dict[tuple[str, int], tuple[str, str]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    def compare(
        self, prompt: str, one: tuple[str, Claim | None], other: tuple[str, Claim | None]
    ) -> None:
        """Takes the places and claims of two rows with this prompt."""
        (place, claim), (other_place, rival) = one, other
        if claim and rival and claim.form == rival.form and not claim.answers & rival.answers:
            self._places.setdefault((" ".join(prompt.split()), claim.form), (place, other_place))

    def reason(self, task: Task, place: str) -> str | None:
        """Returns why the task is to be left out, if its question is disputed."""
        if not self._places or not (claim := claim_of(task)):
            return None
        if not (rows := self._places.get((" ".join(whole_prompt(task).split()), claim.form))):
            return None
        others = " and ".join(each for each in rows if each != place)
        return f"rows that ask this give different answers. See {others}."
