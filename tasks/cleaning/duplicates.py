"""Finds tasks that repeat earlier ones, in one pass, and with the prompts on disk."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, NamedTuple

from tracemill.tasks.cleaning.disputes import Claim, Disputes, claim_of
from tracemill.tasks.cleaning.findings import Kind, RowFinding
from tracemill.tasks.cleaning.minhash import Neighbours, resemblance, wraps
from tracemill.tasks.cleaning.spool import Spool
from tracemill.tasks.cleaning.words import folded, split_diagrams, whole_prompt, words
from tracemill.tasks.code_tests import PROGRAM_TYPES
from tracemill.tasks.errors import Contradiction
from tracemill.tasks.task import Task, digest

# Also raised and lowered characters, fractions and numerals that are one character.
_DIGITS = re.compile(r"\d+|[²³¹¼½¾\u2070-\u209c\u2150-\u2189\u2460-\u249b]+")
_MATH_LAYOUT = re.compile(r"\\(?:left|right)(?![a-z])|(?<=\\)[dt](?=frac)|\$|(?<!\d)\s|\s(?!\d)")
_COMMON_ANSWER = re.compile(r"\W*(text\W*)?([a-z]|yes|no|true|false|none|proof)?\W*", re.IGNORECASE)
# In the other families, different questions often share their `verification_info`.
_TELLING_FAMILIES = frozenset({*PROGRAM_TYPES, "llm_judgeable_groundtruth_similarity"})
_PADDING = re.compile(r"(?<![\d.])0+(?=\d)|\.0+(?!\d)")
# A prompt's answer is compared with this many others, so that one with thousands stays cheap.
_MOST_ANSWERS = 8

SameAnswer = Callable[[Task, Task], bool]


class _Seen(NamedTuple):
    place: str
    problem_id: str
    source: str | None
    text: str
    gold: int
    math_info: dict[str, Any] | None
    claim: Claim | None

    @property
    def identity(self) -> str:
        return digest(self.source, self.problem_id, self.text, size=24)


class Duplicates:
    """Only tasks with the same family, gold answer, numbers and diagram can be duplicates.

    Most tasks share those with no other, and so never need a MinHash. `same_answer` is asked only
    about two math tasks whose prompts match and whose answers are written differently. With
    `by_numbers`, a prompt's numbers tell it apart as an uncommon answer would.
    """

    def __init__(
        self,
        remove: Literal["near", "exact", "none"],
        similarity: float,
        same_answer: SameAnswer,
        by_numbers: bool = False,
    ) -> None:
        self._remove, self._similarity = remove, similarity
        self._same_answer = same_answer
        self._numbers_tell = by_numbers
        self._seen, self._neighbours = Spool[_Seen](), Neighbours()
        self._by_text: dict[int, int] = {}
        self._by_numbers: dict[int, int] = {}
        self._indexed = set[int]()
        self.disputes = Disputes()
        # Filled only for texts that come more than once.
        self._twins: dict[object, int] = {}
        self._answers: dict[int, list[int]] = {}

    def check(self, task: Task, place: str) -> RowFinding | None:
        """Remembers a task that stays. Raises Contradiction."""
        gold, telling = _gold(task)
        info = task.verification_info if task.task_type == "verifiable_math" else None
        asked, claim = whole_prompt(task), claim_of(task)
        new = _Seen(place, task.problem_id, task.source, asked, hash(gold), info, claim)
        text = folded(new.text)
        first = self._by_text.get(text_hash := hash(text))
        if first is not None and info and (text_hash, new.gold) not in self._twins:
            earlier = map(self._seen.get, self._answers.get(text_hash, [first]))
            if same := next((old for old in earlier if self._agree(task, new, old)), None):
                new = new._replace(gold=same.gold)
        at = self._seen.add(new)
        finding = None if first is None else self._exact(new, first, text_hash)
        if self._remove == "near" and (finding is None or finding.kept):
            # The verifier has the last word on `025` and `25.0`, which meet in one group.
            answer = _PADDING.sub("", gold) if info else gold
            finding = self._near(task, new, at, answer, text, telling) or finding
        if finding is None or finding.kept:
            if first is None:
                self._by_text[text_hash] = at
            else:
                self._note_twin(new, at, text_hash)
                self._note_dispute(new, text_hash)
                if self.disputes.reason(task, place):
                    return None  # the caller removes all sides, once it has read them
        return finding

    def close(self) -> None:
        self._seen.close()
        self._neighbours.close()

    def _agree(self, task: Task, new: _Seen, old: _Seen) -> bool:
        if new.gold == old.gold:
            return True
        if not (new.math_info and old.math_info):
            return False
        return self._same_answer(task, replace(task, verification_info=old.math_info))

    def _exact(self, new: _Seen, first_at: int, text_hash: int) -> RowFinding | None:
        first = self._seen.get(first_at)
        self._note_twin(first, first_at, text_hash)
        if (at := self._twins.get(new.identity)) is not None:
            if (same := self._seen.get(at)).gold != new.gold:
                raise Contradiction(same.place)
            return _finding(new, same, "duplicate", "it repeats an earlier row.")
        if (at := self._twins.get((text_hash, new.gold))) is not None:
            if self._remove == "none":
                return None
            return _finding(new, self._seen.get(at), "duplicate", "it repeats an earlier row.")
        if first.text.split() == new.text.split():
            reason = "an earlier row asks the same, and has another answer or other tests."
            return _finding(new, first, "conflicting_answer", reason, kept=True)
        return None

    def _note_dispute(self, new: _Seen, text_hash: int) -> None:
        for old in map(self._seen.get, self._answers[text_hash]) if new.claim else ():
            if old.gold != new.gold and old.text.split() == new.text.split():
                self.disputes.compare(new.text, (old.place, old.claim), (new.place, new.claim))

    def _note_twin(self, seen: _Seen, at: int, text_hash: int) -> None:
        self._twins.setdefault(seen.identity, at)
        if (text_hash, seen.gold) not in self._twins:
            self._twins[text_hash, seen.gold] = at
            if len(answers := self._answers.setdefault(text_hash, [])) < _MOST_ANSWERS:
                answers.append(at)

    def _near(
        self, task: Task, new: _Seen, at: int, answer: str, text: str, telling: bool
    ) -> RowFinding | None:
        # One changed word in a diagram can make another problem.
        diagram = "".join(split_diagrams(text)[1].split())
        group = hash((answer, diagram, *(numbers := _DIGITS.findall(text))))
        if (first := self._by_numbers.setdefault(group, at)) == at:
            return None
        if group not in self._indexed:
            self._neighbours.add(Neighbours.bands(group, words(self._seen.get(first).text)), first)
            self._indexed.add(group)
        telling |= self._numbers_tell and bool(numbers)
        bands = Neighbours.bands(group, mine := words(new.text))
        for other in map(self._seen.get, self._neighbours.nearest(bands)):
            share = resemblance(mine, words(other.text), may_reword=telling)
            if share >= self._similarity and self._agree(task, new, other):
                reason = f"it is {share:.0%} like an earlier row with its answer and numbers."
                return _finding(new, other, "near_duplicate", reason)
        # A lead-in can outweigh a short problem, whose numbers and answer then speak for it.
        if telling and numbers:
            other = self._seen.get(first)
            if wraps(mine, words(other.text)) and self._agree(task, new, other):
                reason = "it is an earlier row, with text added or left out before or after."
                return _finding(new, other, "near_duplicate", reason)
        self._neighbours.add(bands, at)
        return None


def _finding(new: _Seen, old: _Seen, kind: Kind, reason: str, kept: bool = False) -> RowFinding:
    return RowFinding(new.place, kind, reason, new.problem_id, old.place, old.problem_id, kept)


def _gold(task: Task) -> tuple[str, bool]:
    """What grades the task, and whether two different questions would hardly share it."""
    info = task.verification_info
    if task.task_type == "verifiable_math":
        given = info.get("ground_truth")
        answers = given if isinstance(given, list) else [given]
        gold = _MATH_LAYOUT.sub("", "\0".join(map(str, answers)))
        return gold, not _COMMON_ANSWER.fullmatch(gold)
    reference = task.gold_standard_solution if "judg" in task.task_type else None
    gold = json.dumps([task.task_type, info, reference], sort_keys=True)
    return gold, task.task_type in _TELLING_FAMILIES
