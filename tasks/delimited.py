"""Reads CSV and TSV. The separator is the one under which a header appears."""

import csv
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import TextIO

from tracemill.tasks import rows
from tracemill.tasks.errors import InputError
from tracemill.tasks.rows import PlacedRow
from tracemill.tasks.tables import HEADER_WITHIN, Line, Table, find_header, no_header

_SEPARATORS = ",\t;|"


def delimited_rows(
    name: str, origin: str, text: TextIO, mapped: Mapping[str, str]
) -> Iterator[PlacedRow]:
    csv.field_size_limit(max(csv.field_size_limit(), rows.MAX_VALUE_CHARACTERS))
    lines = _text_lines(name, text)
    top = list(islice(lines, HEADER_WITHIN))
    if not any(map(str.strip, top)):
        return
    # The last may be cut short, if a cell goes on below the lines that were read.
    readings = {
        each: [line for line in _records(top, each) if not line.problem] for each in _SEPARATORS
    }
    headers = {each: found for each in readings if (found := find_header(readings[each], mapped))}
    if not headers:
        raise no_header(name, [line for reading in readings.values() for line in reading[:5]])
    separator = max(headers, key=lambda each: (headers[each].known, len(headers[each].names)))
    if len(headers[separator].names) == 1:
        separator = "\t"  # a list of prompts, whose commas are their own
    table = Table(f"{name}, line", origin, headers.get(separator) or headers[","], mapped)
    yield from table.rows(_records(chain(top, lines), separator), decimal_commas=separator == ";")


def _text_lines(name: str, text: TextIO) -> Iterator[str]:
    limit = rows.MAX_VALUE_CHARACTERS
    for number, line in enumerate(iter(lambda: text.readline(limit), ""), 1):
        if len(line) >= limit:
            raise InputError(
                f"{name}, line {number}: over the limit of {limit:,} characters. Check the file."
            )
        yield line.removeprefix("\ufeff")


def _records(lines: Iterable[str], separator: str) -> Iterator[Line]:
    """A stray quote costs its own line, and never swallows those after it."""
    fresh, again, taken = iter(lines), deque[str](), list[str]()

    def next_line() -> str | None:
        line = again.popleft() if again else next(fresh, None)
        if line is not None:
            taken.append(line)
        return line

    number = 1
    while True:
        reader = csv.reader(
            iter(next_line, None), delimiter=separator, skipinitialspace=True, strict=True
        )
        try:
            for cells in reader:
                yield Line(number, cells)
                number += len(taken)
                taken.clear()
            return
        except csv.Error:
            yield _with_loose_quotes(number, taken[0], separator)
            again.extendleft(reversed(taken[1:]))
            number += 1
            taken.clear()


def _with_loose_quotes(number: int, line: str, separator: str) -> Line:
    """Text that was never quoted may still start with a quotation."""
    cells = [cell.strip(" ") for cell in line.rstrip("\n").split(separator)]
    if any(cell.count('"') % 2 for cell in cells):
        return Line(number, [], "a quote is not closed. Write a quote inside a cell as two.")
    quoted = [cell.count('"') == 2 and cell[0] == cell[-1] == '"' for cell in cells]
    return Line(number, [c[1:-1] if whole else c for c, whole in zip(cells, quoted, strict=True)])
