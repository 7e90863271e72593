"""The `multiple_choice` family: one option, named by its letter or by its text."""

import re
from collections import deque
from collections.abc import Iterator
from string import ascii_uppercase

from tracemill.tasks.errors import BadTask
from tracemill.tasks.task import Task
from tracemill.verifiers.answers import AnswerVerifier, Candidate, Hedged, final, gold_text, scored
from tracemill.verifiers.options import (
    DISMISSAL,
    DOUBT,
    Options,
    named_exactly,
    named_first,
    named_in,
    plain,
    rival,
    without_markup,
)
from tracemill.verifiers.response import NoAnswer
from tracemill.verifiers.stance import LEADS_TO_ANSWER, SETTLES, is_unclaimed
from tracemill.verifiers.verdict import Verdict

_MAX_ANNOUNCEMENTS = 50
_REACH = 600
_ANNOUNCEMENT = re.compile(
    r"\b(?:answer(?: choice)?|(?:correct|right|best|closest|selected|final|my|most \w{1,12})"
    rf" (?:option|choice)|correct (?:letter|statement|one)){LEADS_TO_ANSWER}"
    r"|\banswer(?:['’]s| (?:seems|appears) to be)|\bans[.:]|答案[是为]?[:：]?|\n####(?= \w\s*\Z)"
    r"|\bI(?:['’]ll| will| would)? (?:choose|pick|select|go with)\b|(?=\\boxed\b|<answer>)"
    r"|(?=\b(?:option |choice )?(?-i:[A-Z])[)*]*+ "
    r"is (?:the )?(?:correct|right|best answer|answer)\b)",
    re.IGNORECASE,
)
_BULLET = re.compile(r"\A[-•] (?=\(?[A-Z]\b)")
_EXPLANATION = re.compile(r"\n[\W_]{0,9}(?:explanation|reasoning|why not)\b", re.IGNORECASE)
_CONCLUDES = re.compile(
    r"\A(?:so|thus|therefore|hence),? |\b(?:is|are|it['’]s|be|matches|corresponds to):? ", re.I
)
_NOT_ITS_OWN = re.compile(
    r"\b(?:if|whether|unless|although|though|but|however|while|suppose|assume|worst|least|would"
    r"|(?<!I )(?:think|believe|say)s?|common|tempting|distractor|trap|next|first|other)\b|\?",
    re.IGNORECASE,
)
_SECOND_THOUGHT = re.compile(
    r"\b(?i:no|wait|actually|but),? (?:it(?: is|['’]s)|make that) \(?[A-Z]\b"
    r"|\b(?i:no|wait|actually), \(?[A-Z]\)?[.!]?\s*\Z"
)
_TAKEN_BACK = re.compile(r"\b(?:but|though) (?:that|this|it)(?: is|['’]s) (?:wrong|incorrect)")
_ASIDE = re.compile(r"\b(?i:option|choice) [A-Z]\b|\b[A-Z]\)|^[^\w\n]*+[A-Z][.:]", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?]\**+ (?=[A-Z])")


class MultipleChoice(AnswerVerifier[Options]):
    version = "multiple-choice-3"

    def gold(self, task: Task) -> Options:
        choices = task.verification_info.get("choices") or []
        if not isinstance(choices, list) or len(choices) > len(ascii_uppercase):
            raise BadTask('"choices" is not a list of up to 26 texts. Mend or remove it.')
        texts = dict(zip(ascii_uppercase, (plain(str(each)) for each in choices), strict=False))
        letters, given = "".join(texts) or ascii_uppercase, gold_text(task)
        if len(letter := given.strip().strip("().").upper()) == 1 and letter in letters:
            return Options(letter, letters, texts)
        if len(named := [each for each in texts if texts[each] == plain(given)]) == 1:
            return Options(named[0], letters, texts)
        raise BadTask(f'"ground_truth" is no option. Write a letter from A to {letters[-1]}.')

    def grade(self, gold: Options, text: str) -> Verdict:
        readings = (final(text, find(text, gold), _ASIDE) for find in (_announced, _bare, _closing))
        if (found := next(filter(None, readings), None)) is None:
            raise NoAnswer("the response names no option as its answer")
        sentence, after = text[found.start : found.end], text[found.end : found.end + _REACH]
        if _TAKEN_BACK.search(sentence) or _SECOND_THOUGHT.search(after):
            raise NoAnswer("the response takes its answer back")
        if len(found.text) > 1 or _is_doubted(text, found, gold):
            raise Hedged
        is_right = found.text == gold.right
        reason = f"{found.text} is the gold option" if is_right else f"chose {found.text}"
        return scored(is_right, reason if is_right else f"{reason}, not {gold.right}", found.text)


def _announced(text: str, options: Options) -> Iterator[Candidate]:
    """A candidate's text is the letters that it names. It ends with its sentence."""
    for match in deque(_ANNOUNCEMENT.finditer(text), _MAX_ANNOUNCEMENTS):
        before = text[max(0, match.start() - 100) : match.start()]
        if is_unclaimed(before, match[0]):
            continue
        end = match.end()
        lines = text[end : end + _REACH].split("\n")
        for number, line in enumerate(lines[:4]):
            if words := _words(line):
                if number and _starts_a_list(lines[number:], options):
                    break
                is_supposed = "would" in match[0] and " if " in words
                if not is_supposed and (letters := named_first(words, options)):
                    stop = _SENTENCE_END.search(line)
                    yield Candidate(
                        match.start(), end + (stop.end() if stop else len(line)), letters
                    )
                break
            end += len(line) + 1


def _words(line: str) -> str:
    return _BULLET.sub("", without_markup(line).lstrip(": "))


def _starts_a_list(lines: list[str], options: Options) -> bool:
    """Under a heading such as "Answer", a response may go through the options one by one."""
    named = [
        named_first(words, options, alone=True)[:1] for line in lines if (words := _words(line))
    ]
    return named[:2] == ["A", "B"]


def _bare(text: str, options: Options) -> Iterator[Candidate]:
    """An option that is the first or the last line, where no line names another."""
    answer = _EXPLANATION.split(text, maxsplit=1)[0].strip()
    lines = [line for line in text.split("\n") if line.strip()]
    if "\n" not in answer and named_first(without_markup(answer[:_REACH]), options, alone=True):
        lines = [answer]
    if len(lines) > 200:
        lines = lines[:100] + lines[-100:]
    named = [named_first(without_markup(line[:_REACH]), options, alone=True) for line in lines]
    if _picks_from_a_list(lines, named):
        named = named[-1:]
    if named[0] or named[-1]:
        line = lines[-1] if named[-1] else lines[0]
        start = text.rindex(line) if named[-1] and len(lines) > 1 else text.index(line)
        yield Candidate(start, start + len(line), "".join(sorted(set("".join(named)))))


def _picks_from_a_list(lines: list[str], named: list[str]) -> bool:
    """Whether the options are gone through in order, and one lone letter then closes the text."""
    listed = "".join(named[:-1])
    lone = [line for line in lines if re.fullmatch(r"\W*[A-Z]\W*", line[:_REACH])]
    in_order = len(listed) > 1 and ascii_uppercase.startswith(listed)
    return in_order and lone == lines[-1:] and named[-1] in listed


def _closing(text: str, options: Options) -> Iterator[Candidate]:
    """A last sentence that plainly arrives at one option, as "So it is B." does."""
    tail = text[-_REACH:].rstrip().rpartition("\n")[2]
    # The full stop of "B. Paris" ends no sentence.
    sentence = re.split(r"(?<!\b[A-Z])[.!?] ", without_markup(tail))[-1].rstrip(".!")
    links = list(_CONCLUDES.finditer(sentence))
    if said := re.fullmatch(r"(.+) is the (?:correct |right |best )?answer", sentence):
        rest, words = "", said[1]
    elif links:
        rest, words = sentence[: links[-1].start()], sentence[links[-1].end() :]
    else:
        return
    if any(pattern.search(rest) for pattern in (DOUBT, DISMISSAL, _NOT_ITS_OWN)):
        return
    if not (letter := named_exactly(words, options)) or named_in(rest, letter, options) - {letter}:
        return
    if words == letter and [letter.lower()] in (
        each.split()[1:] for each in options.texts.values()
    ):
        return  # "The vitamin is C", where another option is "Vitamin C"
    # Among remarks on several options, the last need not be about the chosen one.
    others = (each for name, each in options.texts.items() if name != letter)
    is_settled = (
        said or SETTLES.match(sentence) or re.search(r"\b(?:matches|corresponds)", sentence)
    )
    if is_settled or not any(each in text.casefold() for each in others):
        end = len(text.rstrip())
        yield Candidate(end - len(tail), end, letter)


def _is_doubted(text: str, found: Candidate, options: Options) -> bool:
    """Looks at the sentence that leads up to the answer, and at the lines after it."""
    before = re.split(r"[.!?:]\s|\n", text[max(0, found.start - 100) : found.start])[-1]
    before = SETTLES.split(before)[-1]  # what was weighed before a "so" is settled by it
    after = [line for line in text[found.end : found.end + _REACH].split("\n") if line.strip()][:2]
    alone = (
        named_first(without_markup(line), options, alone=True) for line in after if len(line) < 6
    )
    if set(alone) - {"", found.text}:
        return True
    below = text[found.end : found.end + _REACH].partition("\n")[2].lstrip().partition("\n")[0]
    if named_exactly(_words(below), options) == chr(ord(found.text) + 1):
        return True  # it copies the list of options
    return any(rival(without_markup(words), found.text, options) for words in (before, *after))
