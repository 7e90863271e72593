"""Grades a response to a math task."""

import re

from tracemill.tasks.task import Task
from tracemill.verifiers.base import Verifier
from tracemill.verifiers.math.budget import Backstop, Budget, TooLarge
from tracemill.verifiers.math.comparison import Comparison
from tracemill.verifiers.math.extraction import Extractor, Found, NoAnswer
from tracemill.verifiers.math.gold import Gold, read_golds, shortened
from tracemill.verifiers.math.nodes import Bracketed, Choice, Collection, Node, Unreadable, is_prose
from tracemill.verifiers.math.reader import read
from tracemill.verifiers.response import Response
from tracemill.verifiers.verdict import Status, Verdict

_MAX_EXTRACTED = 1_000
_TIGHT_COMMA = re.compile(r"\d,\d{3}")


class MathVerifier(Verifier):
    version = "math-1"

    def check(self, task: Task) -> None:
        read_golds(task)

    def verify(self, task: Task, response: Response) -> Verdict:
        try:
            return _grade(task, read_golds(task), response)
        except Backstop:
            return Verdict(None, "error", "the clock ran out before the steps did; grade it again")


def _grade(task: Task, golds: list[Gold], response: Response) -> Verdict:
    budget = Budget()
    wants_words = all(gold.node and is_prose(gold.node) for gold in golds)
    try:
        found = Extractor(task.prompt, wants_words, budget).find(response)
    except NoAnswer as reason:
        return Verdict(0.0, "no_answer", str(reason))
    except TooLarge as limit:
        return Verdict(0.0, "no_answer", f"no final answer can be read: {limit}")
    comparison = Comparison(task.prompt, budget)
    several = len(set(found.final)) > 1
    outcome = "gives several answers, and is not" if several else "differs from"
    note = ""
    for gold in golds:
        try:
            if matched := _matching(gold, found, comparison, budget):
                return _verdict("correct", matched, "equals", [gold])
        except _Repeats:
            outcome = "only repeats the question, and is not"
        except (Unreadable, TooLarge) as obstacle:
            outcome, note = "cannot be compared with", f": {obstacle}"
    return _verdict("incorrect", found.final, outcome, golds, note)


class _Repeats(Exception):
    """The answer has the right value only because it is the question's own formula."""


def _matching(gold: Gold, found: Found, comparison: Comparison, budget: Budget) -> list[str]:
    """The texts that together give the gold answer, or none."""
    final = list(dict.fromkeys(found.final))
    if final == [gold.text]:
        return final
    if gold.node is None:
        return []
    pairs = [_readings(gold.text, gold.node, text, budget) for text in final]
    if all(comparison.same(wanted, given) for wanted, given in pairs):
        if all(comparison.repeats_the_question(wanted, given) for wanted, given in pairs):
            raise _Repeats
        return final
    if len(found.standing) < 2:
        return []
    if len(pairs) == 2 and (choice := _letter_with_value(pairs[0][1], pairs[1][1])):
        return final if not found.hedged and comparison.same(gold.node, choice) else []
    if isinstance(gold.node, Collection | Bracketed):
        # Parts may repeat a value, and a summary may repeat the parts.
        for texts in (final, found.final, list(dict.fromkeys(found.standing))):
            parts = [part for text in texts for part in _parts(read(text, budget))]
            joined = Collection(tuple(parts), "or" if found.hedged else ",")
            if len(texts) > 1 and comparison.same(gold.node, joined):
                return texts
    return []


def _readings(gold_text: str, gold: Node, text: str, budget: Budget) -> tuple[Node, Node]:
    """`1,250` is one number, unless the other side is plainly a list."""
    answer = read(text, budget)
    missing = len(_parts(gold)) - len(_parts(answer))
    if missing > 0 and _TIGHT_COMMA.search(text):
        return gold, read(text, budget, thousands=False)
    # "1,250" may be the roots 1 and 250, but the hedge "1 or 250" is not the number.
    if missing < 0 and _TIGHT_COMMA.search(gold_text) and "or" not in text:
        return read(gold_text, budget, thousands=False), answer
    return gold, answer


def _parts(node: Node) -> tuple[Node, ...]:
    return node.items if isinstance(node, Collection) and node.joint != "set" else (node,)


def _letter_with_value(first: Node, second: Node) -> Choice | None:
    """As in "\\boxed{12}, so the answer is (C)"."""
    for letter, value in ((first, second), (second, first)):
        if isinstance(letter, Choice) and letter.value is None and not isinstance(value, Choice):
            return Choice(letter.letter, value)
    return None


def _verdict(
    status: Status, answers: list[str], outcome: str, golds: list[Gold], note: str = ""
) -> Verdict:
    extracted = ", ".join(text[:_MAX_EXTRACTED] for text in dict.fromkeys(answers))[:_MAX_EXTRACTED]
    wanted = " or ".join(f'"{shortened(gold.text)}"' for gold in golds[:5])
    reason = f'"{shortened(extracted)}" {outcome} the gold answer {wanted}{note}'
    return Verdict(float(status == "correct"), status, _storable(reason), _storable(extracted))


def _storable(text: str) -> str:
    """Half of a surrogate pair cannot be written as UTF-8."""
    return text.encode(errors="replace").decode()
