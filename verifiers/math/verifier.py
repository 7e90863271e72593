"""Grades a response to a math task."""

import re
from fractions import Fraction

from tracemill.tasks.errors import BadTask
from tracemill.tasks.task import Task
from tracemill.verifiers.base import Verifier
from tracemill.verifiers.response import Response
from tracemill.verifiers.verdict import Verdict

_BOX = re.compile(r"\\boxed\{((?:[^{}]|\{[^{}]*\})*)\}")
_NUMBER = re.compile(r"(?<![\d.])-?\d{1,99}(?:,\d{3}){0,9}(?:[./]\d{1,99})?")


class MathVerifier(Verifier):
    version = "math-0"

    def check(self, task: Task) -> None:
        _golds(task)

    def verify(self, task: Task, response: Response) -> Verdict:
        golds = _golds(task)
        text = response.after_reasoning()
        if text is None:
            return Verdict(0.0, "no_answer", "the reasoning never ended")
        text = text[-4000:]
        found = _BOX.findall(text) or ([] if response.cut_off else _NUMBER.findall(text))
        if not found:
            return Verdict(0.0, "no_answer", "no final answer was found")
        answer = found[-1]
        if any(_value(answer) == _value(gold) for gold in golds):
            return Verdict(1.0, "correct", f"{answer} equals {golds[0]}", answer)
        return Verdict(0.0, "incorrect", f"{answer} differs from {golds[0]}", answer)


def _golds(task: Task) -> list[str]:
    gold = task.verification_info.get("ground_truth")
    if gold is None or gold == [] or not str(gold).strip():
        raise BadTask('no gold answer. Fill "ground_truth" in "verification_info".')
    return [str(one) for one in (gold if isinstance(gold, list) else [gold])]


def _value(text: str) -> Fraction | str:
    text = "".join(text.strip("$ ").split())
    try:
        return Fraction(text.replace(",", "")) if _NUMBER.fullmatch(text) else text
    except ZeroDivisionError:
        return text
