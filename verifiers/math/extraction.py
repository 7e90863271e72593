"""Finds the final answer of a response, and every rival to it that the response leaves standing."""

import re
from dataclasses import dataclass
from itertools import pairwise

from tracemill.verifiers.math.boxes import (
    DOUBT,
    MAX_BOXES,
    RETRACTION,
    Box,
    last_boxes,
    standing_boxes,
)
from tracemill.verifiers.math.budget import Budget
from tracemill.verifiers.math.nodes import (
    Node,
    Relation,
    Unreadable,
    is_prose,
)
from tracemill.verifiers.math.prose import first_clause, formulas, is_denied, result_of, sentences
from tracemill.verifiers.math.reader import read
from tracemill.verifiers.math.statements import Statement, last_statements
from tracemill.verifiers.response import Response

_CLOSING = 1_500
_CLOSING_SENTENCES = 3

_OR_AFTER = re.compile(
    r"(?:[\s$,.(]|\\[)\],;]|\\q?quad|\\text\{)*+(?:[Oo]r|[Mm]aybe|[Pp]erhaps|[Pp]ossibly|[Aa]lternatively)\b"
    r"(?:[\s,}]|\\q?quad|\b(?:maybe|perhaps|possibly|it|is|might|could|be|else|even)\b)*+"
)
_OR_BEFORE = re.compile(r",? or (?:maybe |perhaps )?[\s$]*+(?:\\\()?\s*+\Z")
_WITHDRAWAL = re.compile(
    r"(?:\A[\s$\\)\]]*+|\b(?:that|this|which)(?: answer)? ?)(?:['’]s|is|was|seems|must be) "
    r"(?:wrong|incorrect|not (?:right|correct))|\bI made (?:a mistake|an error)",
    re.IGNORECASE,
)
_CALCULATION = re.compile(r"<<[^<>]{0,80}>>")
_END_OF_TURN = re.compile(r"<[|｜][^<>]{1,30}[|｜]>|</s>|</?(?:answer|final_answer)>")
_YES_OR_NO = re.compile(r"\W*+(yes|no|true|false)\b[*]*+[,.!:;]", re.IGNORECASE)
_COPULA = re.compile(r"\b(?:is|are)\b:?")
_BOLD = re.compile(r"\*\*([^*]+)\*\*\.?")
_LETTER = re.compile(r"\b(?:is|option|choice):? \**(\([A-J]\)|[A-J](?=[*.]*\Z))")


class NoAnswer(Exception):
    """The message says why the response has no answer."""


@dataclass(frozen=True)
class Found:
    """`final` holds the answer and its rivals; `standing` also the boxes of earlier parts.

    `hedged` says that they are offered as alternatives, as roots may be but coordinates may not.
    """

    final: list[str]
    standing: list[str]
    hedged: bool = False


class Extractor:
    """`wants_words` says that the gold answer is text. Nothing else about it is known here."""

    def __init__(self, prompt: str, wants_words: bool, budget: Budget) -> None:
        self._prompt = prompt
        self._wants_words = wants_words
        self._budget = budget

    def find(self, response: Response) -> Found:
        text = response.after_reasoning()
        if text is None:
            raise NoAnswer("the reasoning never ended")
        if response.cut_off and not response.has_reasoning:
            raise NoAnswer("the response was cut off, and nothing shows that its reasoning ended")
        if boxes := last_boxes(text, self._budget):
            return self._boxed(text, boxes)
        if statements := last_statements(text):
            if response.cut_off and not statements[-1].closed:
                raise NoAnswer("the response was cut off in its answer")
            final = self._stated(text, statements)
        elif response.cut_off:
            raise NoAnswer("the response was cut off before its answer")
        else:
            final = self._closing(text)
        if not final:
            raise NoAnswer("no final answer was found")
        return Found(final, final, hedged=len(final) > 1)

    def _boxed(self, text: str, boxes: list[Box]) -> Found:
        last = boxes[-1]
        if not last.content:
            raise NoAnswer(f"the last box is {'never closed' if last.content is None else 'empty'}")
        if is_denied(text[max(last.start - 40, 0) : last.start], bounds=False):
            raise NoAnswer("the last box is given as what the answer is not")
        standing, final = standing_boxes(text, boxes)
        flooded = len(final) >= MAX_BOXES // 2
        if flooded and text.count(text[last.start : last.end]) < text.count("\\boxed"):
            raise NoAnswer("there are too many boxes that differ")
        rivals = self._beside(text, final[0].start, last.end)
        offered = bool(rivals)
        for statement in last_statements(text, last.end):
            value = self._value_in(statement.text, loosely=False)
            if value and RETRACTION.search(
                text, last.end, min(statement.start, last.end + _CLOSING)
            ):
                return Found([value], [value])
            rivals += [value] if value else []
        if not rivals:
            _require_not_withdrawn(text, last.end)
        gaps = (text[a.end : b.start][-60:] for a, b in pairwise(final))
        hedged = offered or any(map(DOUBT.search, gaps))
        return Found(_contents(final, rivals), _contents(standing, rivals), hedged)

    def _beside(self, text: str, start: int, end: int) -> list[str]:
        """The unboxed 3 and 5 of "3 or \\boxed{4}" and "\\boxed{4}, or maybe 5"."""
        rivals = self._offered_after(text[end : end + 200])
        before = text[max(start - 100, 0) : start]
        if joint := _OR_BEFORE.search(before):
            spans = formulas(before[: joint.start()])
            rivals += [span.text for span in spans[-1:] if span.end == joint.start()]
        return [rival for rival in rivals if self._is_value(rival)]

    def _offered_after(self, after: str) -> list[str]:
        joint = _OR_AFTER.match(after)
        if joint is None:
            return []
        rest = after[joint.end() :]
        if letter := re.match(r"\(?[A-J]\b(?! [a-z])", rest):
            return [letter[0].lstrip("(")]
        return [span.text for span in formulas(rest)[:1] if span.start == 0]

    def _stated(self, text: str, statements: list[Statement]) -> list[str]:
        last = statements[-1]
        value = self._value_in(last.text, loosely=True)
        if value is None:
            return []
        end = text.find(last.text, last.start) + len(last.text)
        _require_not_withdrawn(text, end)
        values = [value, *self._offered_after(text[end : end + 200])]
        later = last
        for earlier in reversed(statements[:-1]):
            gap = text[max(earlier.start, later.start - _CLOSING) : later.start]
            lead_in = (sentences(gap[-200:] + "answer") or [""])[-1]
            settled = RETRACTION.search(gap) or (
                "final" in lead_in.lower()
                and "final" not in text[max(earlier.start - 8, 0) : earlier.start].lower()
            )
            if settled and not DOUBT.search(lead_in):
                break
            if rival := self._value_in(earlier.text, loosely=False):
                values.insert(0, rival)
            later = earlier
        return list(dict.fromkeys(values))

    def _closing(self, text: str) -> list[str]:
        tail = _END_OF_TURN.sub("", _CALCULATION.sub("", text[-_CLOSING * 20 :])).strip()
        parts = sentences(tail[-_CLOSING:])
        if len(tail) > _CLOSING:
            parts = parts[1:]  # it may have lost its beginning
        if (
            len(text) < _CLOSING * 20
            and (len(parts) < 2 or "\\\\" in tail)
            and self._is_value(tail)
        ):
            return [tail]
        if self._wants_words and len(tail) < _CLOSING and (verdict := _YES_OR_NO.match(tail)):
            others = re.search(
                r"\b(?:yes|true|false|maybe|or|wait|actually)\b|\bno[,.!]",
                tail[verdict.end() :],
                re.I,
            )
            return [] if others else [verdict[1]]
        for index in range(len(parts) - 1, max(len(parts) - 1 - _CLOSING_SENTENCES, -1), -1):
            sentence = parts[index]
            if value := self._value_in(sentence, loosely=True, announced=False):
                # A column of bare values is a list, and its last line no conclusion.
                listed = value == sentence and index and self._is_bare(parts[index - 1])
                return [", ".join(parts)] if listed else [value]
            if sentence[-1].isalnum() and len(sentence) > 40:  # it breaks off
                break
            if formulas(sentence) or RETRACTION.search(sentence) or DOUBT.match(sentence):
                break
        return []

    def _value_in(self, sentence: str, loosely: bool, announced: bool = True) -> str | None:
        """The answer that a sentence gives: all of it, or `loosely`, a part that it singles out."""
        sentence = _END_OF_TURN.sub("", sentence).strip()
        if bold := _BOLD.fullmatch(sentence):
            sentence = bold[1]
        clause = first_clause(sentence) if announced else sentence
        if self._is_value(clause):
            return clause
        if not loosely:
            return None
        if self._wants_words:
            if verdict := _YES_OR_NO.match(sentence):
                return None if DOUBT.search(sentence) else verdict[1]
            if announced or DOUBT.search(sentence) or not _COPULA.search(sentence):
                return clause
            return _COPULA.split(sentence)[-1] if self._has_subject(sentence) else sentence
        if (letter := _LETTER.search(sentence)) and not DOUBT.search(sentence):
            return sentence[letter.start(1) :]
        spellings = result_of(sentence, self._prompt)
        return next((spelling for spelling in spellings if self._is_value(spelling)), None)

    def _has_subject(self, sentence: str) -> bool:
        return not re.search(r"\b(?:not|never)\b|n't", _COPULA.split(sentence)[0])

    def _node(self, text: str) -> Node | None:
        try:
            return read(text, self._budget)
        except Unreadable:
            return None

    def _is_value(self, text: str) -> bool:
        node = self._node(text)
        return node is not None and not is_prose(node)

    def _is_bare(self, text: str) -> bool:
        node = self._node(text)
        return node is not None and not is_prose(node) and not isinstance(node, Relation)


def _require_not_withdrawn(text: str, end: int) -> None:
    if _WITHDRAWAL.search(text[end : end + 200]):
        raise NoAnswer("the last answer is taken back")


def _contents(boxes: list[Box], rivals: list[str]) -> list[str]:
    return [*(box.content for box in boxes if box.content), *rivals]
