"""Streams the rows of one JSON lines or Parquet file, each with its place."""

import gzip
import io
import json
import math
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.text import as_text

MAX_LINE_CHARACTERS = 2**27
SPREADSHEETS = (".csv", ".tsv", ".xlsx", ".xls")


@dataclass(frozen=True)
class PlacedRow:
    """`problem` says why there are no `values`. `origin` names the data set, without its path."""

    place: str
    origin: str
    values: dict[str, Any]
    problem: str | None = None


def file_rows(path: Path) -> Iterator[PlacedRow]:
    if path.suffix.lower() in SPREADSHEETS:
        raise InputError(f"{path}: spreadsheets are not read. Save it as JSON lines or Parquet.")
    try:
        with path.open("rb") as file:
            if file.peek(4).startswith(b"PAR1") or path.suffix.lower() == ".parquet":
                yield from _parquet_rows(path)
            elif file.peek(2).startswith(b"\x1f\x8b"):
                yield from _json_rows(path, gzip.GzipFile(fileobj=file))
            else:
                yield from _json_rows(path, file)
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{path} cannot be read: {cause}. Check the file.") from None


def _json_rows(path: Path, file: io.BufferedReader | gzip.GzipFile) -> Iterator[PlacedRow]:
    text = as_text(file)
    origin, started = _origin(path), False
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
        place = f"{path}, line {number}"
        _require_within_limit(line, place)
        # Files that were joined keep a byte-order mark at each seam.
        if not (line := line.strip().lstrip("\ufeff")):
            continue
        if not started and (line == "{" or line.startswith("[")):
            document = line + "\n" + text.read(MAX_LINE_CHARACTERS)
            yield from _document_rows(path, document, number)
            return
        started = True
        try:
            yield _placed(place, origin, _DECODER.decode(line))
        except (ValueError, RecursionError) as error:
            yield PlacedRow(place, origin, {}, _not_json(error))


def _document_rows(path: Path, text: str, first_line_number: int) -> Iterator[PlacedRow]:
    """Rows saved as one JSON array, or as indented objects one after another."""
    _require_within_limit(text, str(path))
    position, count = 0, 0
    while found := _NOT_SPACE.search(text, position):
        try:
            value, position = _DECODER.raw_decode(text, found.start())
        except (ValueError, RecursionError) as error:
            line = first_line_number - 1 + getattr(error, "lineno", 1)
            raise InputError(f"{path}, line {line}: {_not_json(error)}") from None
        for row in value if isinstance(value, list) else [value]:
            count += 1
            yield _placed(f"{path}, row {count}", _origin(path), row)


def _whole_number(digits: str) -> int | str:
    # Python refuses to convert very long numbers; as text, they keep every digit.
    return int(digits) if len(digits) < 4000 else digits


def _fraction(digits: str) -> float | str:
    # So do those that a float cannot hold. 17 digits is how programs print a float.
    number, significant = float(digits), digits.lower().partition("e")[0].strip("-0.")
    fits = math.isfinite(number) and len(significant.replace(".", "")) <= 17
    return number if fits and (number != 0 or not significant) else digits


_DECODER = json.JSONDecoder(parse_int=_whole_number, parse_float=_fraction, strict=False)
_NOT_SPACE = re.compile(r"\S")


def _require_within_limit(text: str, place: str) -> None:
    if len(text) >= MAX_LINE_CHARACTERS:
        raise InputError(
            f"{place}: over the limit of {MAX_LINE_CHARACTERS:,} characters for one JSON value. "
            "Save one row on each line."
        )


def _not_json(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        cure = "Double each backslash." if "escape" in error.msg else "Write one object a line."
        return f"not JSON ({error.msg.removesuffix(' at')} at column {error.colno}). {cure}"
    return "the JSON is nested too deeply. Flatten it."


def _placed(place: str, origin: str, value: object) -> PlacedRow:
    if isinstance(value, dict):
        return PlacedRow(place, origin, value)
    return PlacedRow(place, origin, {}, "not a JSON object. Write each row as {...}.")


def _origin(path: Path) -> str:
    return re.sub(r"(\.(jsonl?|ndjson|parquet|gz))+$", "", path.name, flags=re.IGNORECASE)


def _parquet_rows(path: Path) -> Iterator[PlacedRow]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        batches = pq.ParquetFile(path).iter_batches(batch_size=256)
        rows = (row for batch in batches for row in batch.to_pylist(maps_as_pydicts="lossy"))
        for number, row in enumerate(rows, 1):
            yield PlacedRow(f"{path}, row {number}", _origin(path), row)
    except pa.ArrowException as error:
        raise InputError(
            f"{path} is not whole Parquet: {first_line(error)}. Copy it again."
        ) from None
