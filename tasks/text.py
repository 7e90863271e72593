"""Decodes text files as people save them: UTF-8, UTF-16 or Windows-1252."""

import codecs
import io
import re

_WINDOWS_FALLBACK = "tracemill-cp1252"
# Western text has no such run. Cyrillic and East Asian encodings, and binary files, soon do.
_NOT_WESTERN = re.compile(rb"[\x80-\x9f\xa1-\xff]{5}")


def as_text(file: io.BufferedReader) -> io.TextIOWrapper:
    return io.TextIOWrapper(file, _encoding(file.peek(4)), errors=_WINDOWS_FALLBACK)


def first_characters(file: io.BufferedReader) -> str:
    """The start of the text, which is left to be read."""
    head = file.peek(4)[:1024]
    return head.decode(_encoding(head), errors="ignore")


def _encoding(head: bytes) -> str:
    """From a file's first bytes. Text that starts with ASCII shows UTF-16 by its zeros."""
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return "utf-32"
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head[:2]:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        raise error
    if _NOT_WESTERN.match(error.object, error.start):
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error(_WINDOWS_FALLBACK, _as_windows_1252)
