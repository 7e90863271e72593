"""Decodes text files as people save them: UTF-8, UTF-16 or Windows-1252."""

import codecs
import gzip
import io

_WINDOWS_FALLBACK = "tracemill-cp1252"


def as_text(file: io.BufferedReader | gzip.GzipFile) -> io.TextIOWrapper:
    return io.TextIOWrapper(file, _encoding(file.peek(2)), errors=_WINDOWS_FALLBACK)


def _encoding(head: bytes) -> str:
    """From a file's first bytes. Text that starts with ASCII shows UTF-16 by its zeros."""
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if b"\0" in head[:2]:
        return "utf-16-be" if head[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    if not isinstance(error, UnicodeDecodeError) or error.encoding != "utf-8":
        raise error
    return error.object[error.start : error.end].decode("cp1252"), error.end


codecs.register_error(_WINDOWS_FALLBACK, _as_windows_1252)
