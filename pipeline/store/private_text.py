"""Recognises keys, machine paths, network addresses and personal data in a text."""

import re
from contextlib import suppress
from ipaddress import ip_address

_KEY_OR_PERSON = re.compile(
    r"[\w.+-]@[\w-]+\.[a-z]{2}"  # a mail address
    r"|\b(?:sk-|hf_|gsk_|ghp_|github_pat_|xox[a-z]-|nvapi-|xai-|AIza|AKIA|Bearer |eyJ)[\w-]{16}"
    r"|://[^/\s]*@|[?&](?:[\w-]*(?:token|key|secret|signature)|sig)="  # credentials in a URL
    r"|^\+\d[\d ()-]{7,}\d$|\(?\b\d{3}\)?[ .-]\d{3}-\d{4}\b|\b\d{3}-\d\d-\d{4}\b"  # phone, SSN
)
_GIVEN_PASSWORD = re.compile(
    r"""(?<![a-z])(?:pass(?:word|wd|phrase|code)|pwd?|secret|api[ _-]?key)["']?\s*[:=]\s*\S"""
    r"|--pass(?:word|wd)?[ =]\S|\bpassword is \S",
    re.IGNORECASE,
)
_NO_LATEX = (
    r"(?![A-Za-z]+[{^]|(?:alpha|beta|gamma|delta|theta|lambda|mu|pi|sigma|phi|[Oo]mega|q?quad|left"
    r"|d?frac|sqrt|sum|int?|to|sin|cos|tan|log|ln|[lc]dots?|times|[lg]eq?|neg|forall|exists|n)\b)"
)
_PATH = re.compile(
    r"""(?<![^\s"'`=(\[,;:])(?:"""
    r"/[A-Za-z][\w.-]+/[\w.]|(?<!:)//[A-Za-z][\w.-]+/\w"
    r"|(?:~|\$HOME|%[A-Z]+%)[/\\][\w.]|~[a-z]{3,}/\w"
    rf"|[A-Za-z]:(?:/|\\\\?{_NO_LATEX})[\w -]{{2,}}(?:[/\\]|\.[a-z])"  # on a Windows drive
    rf"|\\\\{_NO_LATEX}[\w.-]{{2,}}\\{_NO_LATEX}\w"  # UNC
    r")|\b(?:file:/|(?:s3a?|gs|hdfs|smb|nfs|ssh|sftp)://)"
)
_IP = re.compile(
    # Four single digits are more often a section or a version, and `a::b` is code.
    r"(?<![\w.])(?!\d\.\d\.\d\.\d\b)\d{1,3}(?:\.\d{1,3}){3}(?!\.?\w)"
    r"|(?<![\w:])[\da-f]{4}(?::[\da-f]{0,4}){2,7}(?![\w:])",
    re.IGNORECASE,
)
_HASH = re.compile(
    r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|(?<![a-z\d])(?:0x)?[\da-f]{8,}(?![a-z\d])",
    re.IGNORECASE,
)
_LONG_WORD = re.compile(r"[\w+/-]{20,}", re.ASCII)
_UNBROKEN = re.compile(r"[A-Za-z\d]{12}")
_SWITCH = re.compile(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])")
_FEWEST_LETTERS, _FEWEST_SWITCHES = 12, 0.22
_GROUPED = re.compile(
    r"\b(?:[A-Z\d]{4,5}-){3,}[A-Z\d]{4,5}\b|\b\d{4}(?: \d{4}){3}\b"  # a licence key, a card
    r"|\b(?i:[\da-f]{2}(?::[\da-f]{2}){5}|[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12})"  # MAC, UUID
)
_LONG_RUN = re.compile(r"[A-Za-z\d]{16,}", re.ASCII)
_HEX = re.compile(r"[\da-f]{16}", re.IGNORECASE)
_PIECE = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+")
# What a form for passwords asks for: one word with a digit, and a symbol or many changes of case.
_PASSWORD = re.compile(r"(?=.*\d)(?=.*[a-z])(?=(?:.*[A-Za-z]){4})[A-Za-z\d!@#$%&*?]{8,32}")
_SYMBOL = re.compile(r"[!@#%&?]|^[^$]*\$[^$]*$")
_CONSONANTS = re.compile(r"[^aeiouy\d]{6}", re.IGNORECASE)


def looks_private(text: str) -> bool:
    if any(form.search(text) for form in (_KEY_OR_PERSON, _GIVEN_PASSWORD, _PATH)):
        return True
    if any(map(_is_ip, _IP.findall(text))):
        return True
    # Hashes and UUIDs may name rows, so they are left to `has_opaque_token`.
    return any(_is_random(_HASH.sub("", word)) for word in _LONG_WORD.findall(text))


def has_opaque_token(text: str) -> bool:
    """Whether a run of characters is neither words nor a number, and so may be a key."""
    if _GROUPED.search(text) or _is_password(text.strip()):
        return True
    return not all(map(_is_readable, _LONG_RUN.findall(text)))


def _is_password(value: str) -> bool:
    if len(value) > 32 or not _PASSWORD.fullmatch(value):
        return False
    # A short hash has no capitals, and names a commit more often than it is a password.
    is_jumbled = not value.islower() and len(value) < 2.7 * len(_PIECE.findall(value))
    return is_jumbled or bool(_SYMBOL.search(value))


def _is_readable(run: str) -> bool:
    if run.isdigit() or len(set(run)) <= 4:  # a number, or a pattern such as DNA
        return True
    pieces = _PIECE.findall(run)
    is_words = len(run) >= 3.5 * len(pieces) and not any(map(_CONSONANTS.search, pieces))
    has_few_numbers = sum(map(str.isdigit, pieces[:-1])) <= 1
    return is_words and has_few_numbers and not _HEX.search(run)


def _is_ip(text: str) -> bool:
    with suppress(ValueError):
        return bool(ip_address(text))
    return False


def _is_random(word: str) -> bool:
    """A token switches between digits, small letters and capitals far more often than a name."""
    if len(set(word)) < _FEWEST_LETTERS or not _UNBROKEN.search(word):
        return False
    return len(_SWITCH.findall(word)) >= _FEWEST_SWITCHES * len(word)
