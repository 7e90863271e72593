"""The `multiple_choice` family: one option, named by its letter or by its text."""

import re
from collections import deque
from collections.abc import Iterator
from string import ascii_uppercase
from typing import NamedTuple

from tracemill.tasks.errors import BadTask
from tracemill.tasks.task import Task
from tracemill.verifiers.answers import AnswerVerifier, Candidate, Hedged, final, gold_text, scored
from tracemill.verifiers.response import NoAnswer
from tracemill.verifiers.stance import SETTLES, is_denied, is_disowned, is_only_mentioned
from tracemill.verifiers.verdict import Verdict

_MAX_ANNOUNCEMENTS = 50
_REACH = 600
_MARKUP = re.compile(r"\\(?:text\w*|math\w+|boxed|[()\[\]])|</?answer>|[*`$\"{}]|\\(?= )")
_ANNOUNCEMENT = re.compile(
    r"\b(?:answer|(?:correct|right|best|my) (?:option|choice))[*\"]*+"
    r"(?:(?: to (?:this|the) question)? (?:is|must be|would be|should be)\b[*:]*+|\s?[:：=]|(?=\n))"
    r"|\bI(?:['’]ll| will| would)? (?:choose|pick|select|go with)\b|(?=\\boxed\b|<answer>)"
    r"|(?=\b(?:option |choice )?(?-i:[A-Z])[)*]*+ "
    r"is (?:the )?(?:correct|right|best answer|answer)\b)",
    re.IGNORECASE,
)
_LETTER = re.compile(
    r"(?i:(?:option|choice|letter) )?"
    r"(?:[(\[]?([A-Za-z])[)\]]|([a-z])\.?$|([B-HJ-Z])(?![\w'’]|-\w)"
    r"|([AI])(?![\w'’]|-\w| (?!(?:or|and|is|because|since|as|but)\b)[a-z]))"
)
_NAMED = re.compile(r"(?<![\w'’°])(?:[B-HJ-Z]|[AI](?! (?!is|or|might|could|may)[a-z]))(?![\w'’])")
_LISTED = re.compile(r"[\s.,;/&(\[]*+(?:(?:and|or)\b[\s(\[]*+)?([A-Z])[)\]]?(?:$|[.,;/]| or| and)")
_DOUBT = re.compile(
    r"\b(?:or|maybe|perhaps|possibl[ey]|might|could|alternatively"
    r"|also (?:be )?(?:correct|right))\b",
    re.IGNORECASE,
)
_SECOND_THOUGHT = re.compile(
    r"\b(?i:no|wait|actually|but),? (?:it(?: is|['’]s)|make that) \(?[A-Z]\b"
)
_ASIDE = re.compile(r"\b(?i:option|choice) [A-Z]\b|\b[A-Z]\)|^[^\w\n]*+[A-Z][.:]", re.MULTILINE)
_SENTENCE_END = re.compile(r"[.!?]\**+ (?=[A-Z])")
_DISMISSAL = re.compile(r"\b(?:not|no|neither|never|wrong|incorrect|unlike|rather than)\b|n['’]t")

_ONLY_SEEMS = re.compile(r"\b(?:looks?|seems?|appears?|sounds?|tempting)\b.*\b(?:but|yet)\b")
_NAME_WITH_LETTER = re.compile(
    r"\b(?i:vitamins?|hepatitis|type|group|class|point|vertex|angle|side|set|matrix) [A-Z]\b"
)


class Options(NamedTuple):
    right: str
    letters: str
    texts: dict[str, str]
    """By letter, as `_plain` gives them. Empty if the task lists no choices."""


class MultipleChoice(AnswerVerifier[Options]):
    version = "multiple-choice-2"

    def gold(self, task: Task) -> Options:
        choices = task.verification_info.get("choices") or []
        if not isinstance(choices, list) or len(choices) > len(ascii_uppercase):
            raise BadTask('"choices" is not a list of up to 26 texts. Mend or remove it.')
        texts = dict(zip(ascii_uppercase, (_plain(str(each)) for each in choices), strict=False))
        letters, given = "".join(texts) or ascii_uppercase, gold_text(task)
        if len(letter := given.strip().strip("().").upper()) == 1 and letter in letters:
            return Options(letter, letters, texts)
        if len(named := [each for each in texts if texts[each] == _plain(given)]) == 1:
            return Options(named[0], letters, texts)
        raise BadTask(f'"ground_truth" is no option. Write a letter from A to {letters[-1]}.')

    def grade(self, gold: Options, text: str) -> Verdict:
        found = final(text, _announced(text, gold), _ASIDE) or final(
            text, _bare(text, gold), _ASIDE
        )
        if found is None:
            raise NoAnswer("the response names no option as its answer")
        if _SECOND_THOUGHT.search(text, found.end, found.end + _REACH):
            raise NoAnswer("the response takes its answer back")
        if len(found.text) > 1 or _is_doubted(text, found, gold):
            raise Hedged
        is_right = found.text == gold.right
        reason = f"{found.text} is the gold option" if is_right else f"chose {found.text}"
        return scored(is_right, reason if is_right else f"{reason}, not {gold.right}", found.text)


def _clean(text: str) -> str:
    return " ".join(_MARKUP.sub("", text).split())


def _plain(text: str) -> str:
    return _clean(text).rstrip(".").casefold()


def _announced(text: str, options: Options) -> Iterator[Candidate]:
    """A candidate's text is the letters that it names. It ends with its sentence."""
    for match in deque(_ANNOUNCEMENT.finditer(text), _MAX_ANNOUNCEMENTS):
        before = text[max(0, match.start() - 100) : match.start()]
        if is_only_mentioned(before, match[0]) or is_denied(before) or is_disowned(before):
            continue
        end = match.end()
        for line in text[end : end + _REACH].split("\n")[:4]:
            if words := _clean(line).lstrip(": "):
                is_supposed = "would" in match[0] and " if " in words
                if not is_supposed and (letters := _read(words, options)):
                    stop = _SENTENCE_END.search(line)
                    yield Candidate(
                        match.start(), end + (stop.end() if stop else len(line)), letters
                    )
                break
            end += len(line) + 1


def _bare(text: str, options: Options) -> Iterator[Candidate]:
    """An option that is the first or the last line, where no line names another."""
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) > 200:
        lines = lines[:100] + lines[-100:]
    named = [_read(_clean(line[:_REACH]), options, alone=True) for line in lines]
    if named[0] or named[-1]:
        line = lines[-1] if named[-1] else lines[0]
        start = text.rindex(line) if named[-1] else text.index(line)
        yield Candidate(start, start + len(line), "".join(sorted(set("".join(named)))))


def _read(words: str, options: Options, alone: bool = False) -> str:
    """The letters of the options that the words start by naming. More than one is a hedge."""
    words = re.sub(r"^(?i:either|clearly|definitely|therefore|probably|most likely),? ", "", words)
    match = _LETTER.match(words)
    letter = "".join(match.groups("")).upper() if match else ""
    by_text = [each for each, text in options.texts.items() if _plain(words) == text]
    if not match or letter not in options.letters or (by_text and len(words.strip("().")) > 1):
        return by_text[0] if len(by_text) == 1 else "" if alone else _by_opening(words, options)
    rest = words[match.end() :]
    if alone and re.match(r" (?!or\b|and\b)\w", rest) and words[match.end() - 1] not in ")]":
        return ""
    label = rest.lstrip(".:,-–— ([")
    if (own := options.texts.get(letter)) and _opens_with(label, own):
        rest = label[len(own) :]
    elif others := [
        each for each, text in options.texts.items() if _plain(label.rstrip(").")) == text
    ]:
        return letter + others[0]
    if (listed := _LISTED.match(rest)) and listed[1] in options.letters.replace(letter, ""):
        return letter + listed[1]
    return letter + _rivals(rest, letter, options)


def _by_opening(words: str, options: Options) -> str:
    """As in "the answer is Paris, because ..."."""
    for letter, text in sorted(options.texts.items(), key=lambda each: -len(each[1])):
        rest = words[len(text) :]
        if _opens_with(words, text) and re.match(r"[.,;] | (?:or|because|since)\b| \(", rest):
            return letter + _rivals(rest, letter, options)
    return ""


def _opens_with(words: str, text: str) -> bool:
    return bool(text and re.match(rf"{re.escape(text)}(?!\w|[.,]\d)", words, re.IGNORECASE))


def _rivals(words: str, letter: str, options: Options) -> str:
    """Another option that a sentence leaves open, as in "but C could be right too"."""
    for clause in re.split(r"[.!?;]\s|\n", words):
        if not (doubt := _DOUBT.search(clause)) or _DISMISSAL.search(clause):
            continue
        if _ONLY_SEEMS.search(clause, doubt.end()):
            continue
        named = _named(clause, letter, options)
        offered = clause[doubt.end() :].strip()
        named |= {each for each, text in options.texts.items() if _opens_with(offered, text)}
        if others := named - {letter}:
            return min(others)
    return ""


def _named(clause: str, letter: str, options: Options) -> set[str]:
    """The C of "vitamin C" is no option's letter, though the two words may be an option's text."""
    names = {name.casefold() for name in _NAME_WITH_LETTER.findall(clause)}
    if " " in (own := options.texts.get(letter, "")):
        clause = re.sub(rf"(?<!\w){re.escape(own)}(?!\w)", "it", clause, flags=re.IGNORECASE)
    letters = set(_NAMED.findall(_NAME_WITH_LETTER.sub("it", clause))) & set(options.letters)
    return letters | {each for each, text in options.texts.items() if text in names}


def _is_doubted(text: str, found: Candidate, options: Options) -> bool:
    """Looks at the sentence that leads up to the answer, and at the lines after it."""
    before = re.split(r"[.!?:]\s|\n", text[max(0, found.start - 100) : found.start])[-1]
    before = SETTLES.split(before)[-1]  # what was weighed before a "so" is settled by it
    after = [line for line in text[found.end : found.end + _REACH].split("\n") if line.strip()][:2]
    alone = (_read(_clean(line), options, alone=True) for line in after if len(line) < 6)
    if set(alone) - {"", found.text}:
        return True
    return any(_rivals(_clean(words), found.text, options) for words in (before, *after))
