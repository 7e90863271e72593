"""Takes off what surrounds an answer: punctuation, labels, a choice letter, ranges of letters."""

import re

from tracemill.verifiers.math.tokens import Tokens, split
from tracemill.verifiers.math.vocabulary import vocabulary
from tracemill.verifiers.math.words import CHANGES_THE_VALUE, is_word

_HEDGELESS = frozenset({"approximately", "approx", "about", "exactly", "roughly", "either"})
_CHOICE = re.compile(r"\(([A-J])\)|\(([a-e])\)|\[([A-J])\]|([A-J])[).:]")
_PART = re.compile(r"\((?:[a-h]|i{1,3}|iv|\d)\)")
_CONTINUES_A_FORMULA = frozenset({"+", "*", "/", "^", "_", "=", "<", ">", "<=", ">=", "!", "'"})

_ARITHMETIC = vocabulary(r"+ - * / ^ \frac \sqrt")

_QUANTIFIERS = frozenset({"for", "where", "with", r"\forall", ",", ";", "("})
_DOMAINS = {
    r"\mathbbZ": "Z", "Z": "Z", "integer": "Z", "integers": "Z", r"\mathbbN": "N", "natural": "N",
    r"\mathbbR": "R", "R": "R", "real": "R", "reals": "R", r"\mathbbQ": "Q", "rational": "Q",
    "positive": "+", "+": "+", "*": "+", "constant": "", "constants": "", "all": "",
    r"\forall": "", "any": "", "every": "",
}  # fmt: skip
_CLAUSE_GRAMMAR = _QUANTIFIERS | vocabulary(
    r"\in ^ { } ) in is are an and some arbitrary number numbers"
)


def without_punctuation(tokens: Tokens) -> Tokens:
    end = len(tokens)
    while end and tokens[end - 1].text in (".", ",", ";"):
        end -= 1
    return tokens[:end]


def without_label(tokens: Tokens, among_others: bool) -> Tokens:
    """Drops `Paolo:`, `about`, and in a list `(a)`. A label that carries doubt stays."""
    if len(tokens) < 2:
        return tokens
    if tokens[0].text.lower() in _HEDGELESS:
        return tokens[1:]
    if (
        among_others
        and len(tokens) > 3
        and tokens[3].spaced
        and _PART.fullmatch(_joined(tokens[:3]))
    ):
        return (
            tokens
            if tokens[3].text in _CONTINUES_A_FORMULA | {"-"} and not _is_sign(tokens)
            else tokens[3:]
        )
    if tokens[0].kind == "letters" and is_word(tokens[0].text):
        parts, colons = split(tokens, (":",))
        label = parts[0]
        plain = all(t.kind != "mark" and t.text.lower() not in CHANGES_THE_VALUE for t in label)
        if colons and parts[1] and plain and len(label) < 6:
            return tokens[len(label) + 1 :]
    return tokens


def _is_sign(tokens: Tokens) -> bool:
    return tokens[3].text == "-" and len(tokens) > 4 and not tokens[4].spaced


def is_label(tokens: Tokens) -> bool:
    """Whether this left side names the thing asked for, as `\\angle ABC` or `Area of ABC` do."""
    if not 0 < len(tokens) < 12 or tokens[0].kind == "number":
        return False
    texts = {token.text.lower() for token in tokens}
    return texts.isdisjoint(CHANGES_THE_VALUE) and texts.isdisjoint(_ARITHMETIC)


def split_choice(tokens: Tokens) -> tuple[str, Tokens] | None:
    """The letter of `(C)`, `C. 12`, `option C` or `12 (C)`, and the tokens of its value."""
    if len(tokens) > 1 and tokens[0].text.lower() in ("option", "choice"):
        tokens = tokens[1:]
    if len(tokens) == 1:
        return (tokens[0].text, []) if _CHOICE.fullmatch(f"{tokens[0].text})") else None
    for length in (3, 2):
        if len(tokens) >= length and (match := _CHOICE.fullmatch(_joined(tokens[:length]))):
            rest = tokens[length:]
            if rest and rest[0].text in (":", "."):
                rest = rest[1:]
            letter = match[match.lastindex or 0]
            is_ratio = (
                match[0].endswith(":")
                and bool(rest)
                and rest[0].kind == "letters"
                and len(rest[0].text) == 1
            )
            return None if is_ratio or not _is_option_value(rest) else (letter.upper(), rest)
    first, second = tokens[0], tokens[1]
    if first.upright and _CHOICE.fullmatch(f"{first.text})") and second.kind == "number":
        return first.text, tokens[1:]
    if len(tokens) > 3 and tokens[-3].spaced and re.fullmatch(r"\([A-E]\)", _joined(tokens[-3:])):
        value = tokens[:-3]
        if value[0].kind == "number" and _is_option_value(value) and value[-1].kind == "number":
            return tokens[-2].text, value
    return None


def _is_option_value(tokens: Tokens) -> bool:
    """False if the tokens go on with a formula, a doubt or another choice."""
    if not tokens:
        return True
    if tokens[0].text in _CONTINUES_A_FORMULA | {",", ";", "or", "and"}:
        return False
    text = " ".join(token.text for token in tokens)
    return not re.search(
        r"\( [A-Ja-e] \)|(?:^|(?:,|\bor|\band|maybe|\() )[A-J](?: [).:,]|$| or)", text
    )


def split_domains(tokens: Tokens, only_reals: bool = False) -> tuple[Tokens, frozenset[str] | None]:
    """Takes off a closing `for all real x` or `, k in Z`, and gives the sets that it names."""
    start = len(tokens)
    while start > 1 and _fits_a_clause(tokens[start - 1].text):
        start -= 1
    for index in range(start, len(tokens)):
        texts = [token.text for token in tokens[index:]]
        if texts[0] not in _QUANTIFIERS or texts.count("(") != texts.count(")"):
            continue
        declares = r"\in" in texts or any(len(text) > 1 and text in _DOMAINS for text in texts)
        if texts[0] in (",", ";", "(") and not {r"\in", "for", "where", "is"} & set(texts):
            continue
        domains = frozenset(_DOMAINS[text] for text in texts if text in _DOMAINS) - {""}
        # x > 0, x in Z is another set than x > 0.
        narrows = domains - {"R"} and any(t.text in ("<", ">", "<=", ">=", "!=") for t in tokens)
        if declares and not narrows and not (only_reals and domains != {"R"}):
            return tokens[:index], domains
    return tokens, None


def _fits_a_clause(text: str) -> bool:
    return text in _CLAUSE_GRAMMAR or text in _DOMAINS or (len(text) == 1 and text.isalpha())


def _joined(tokens: Tokens) -> str:
    return "".join(token.text for token in tokens)
