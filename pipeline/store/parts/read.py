"""Reads a part, or any other Parquet file of a run or a release."""

import errno
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Self

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from tracemill.pipeline.store.folder import Stamp, stamp_of
from tracemill.pipeline.store.parts.arrays import Rows, split_rows
from tracemill.pipeline.trace.schema import WIDE_SCHEMA, conform
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.sources.batches import STREAMING, small_batches

_BATCH_BYTES = 32 * 2**20
# Columns of traces and of tasks that the first release did not write.
_ADDED_COLUMNS = frozenset(
    {
        *("server_finish_reason", "extra_body", "graded_with", "episode"),
        "stages",
        *("source_id", "withdrawn", "corrected_at", "extra"),
    }
)
_HINT = "Restore it, or move it away if it does not belong there."


class MissingPart(InputError):
    """The file is gone. A live run deletes a part once all of its rows are revoked."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns a failure to read the file into an InputError that names it."""
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError:
        raise MissingPart(f"{path} is missing. Restore it.") from None
    except (OSError, ValueError, OverflowError, pa.ArrowException) as error:
        hint = "Raise `ulimit -n`." if getattr(error, "errno", None) == errno.EMFILE else _HINT
        raise InputError(f"{path} cannot be read: {first_line(error)}. {hint}") from None


class Part:
    """An open Parquet file. It stays readable when its run replaces or deletes it.

    Columns are conformed to `schema`: they get its types, and one that the file lacks is null.
    With no schema they come as they are stored. `source` is read in place of `path`.
    """

    def __init__(
        self, path: Path, schema: pa.Schema | None = WIDE_SCHEMA, source: IO[bytes] | None = None
    ) -> None:
        self.path = path
        self._schema = schema
        with reading(path):
            self._source = source or pa.OSFile(os.fsencode(path))
        with self.parquet() as file:
            self.rows: int = file.metadata.num_rows
            self.columns: list[str] = file.schema_arrow.names

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    @contextmanager
    def parquet(self, as_dictionary: Sequence[str] = ()) -> Iterator[pq.ParquetFile]:
        """Opens it with pyarrow. No footer is kept, since a release holds thousands of parts."""
        with reading(self.path):
            yield pq.ParquetFile(self._source, read_dictionary=as_dictionary, **STREAMING)

    def stamp(self) -> Stamp:
        return stamp_of(os.fstat(self._source.fileno()))

    def metadata(self) -> bytes:
        """The JSON under `tracemill`. Other tools often drop it, and then it is `{}`."""
        with self.parquet() as file:
            return bytes((file.metadata.metadata or {}).get(b"tracemill", b"{}"))

    def require(self, columns: Iterable[str]) -> Self:
        """Refuses a file that lacks any of these columns, except those that old runs lack."""
        present = _ADDED_COLUMNS.union(self.columns)
        if missing := [name for name in columns if name not in present]:
            raise InputError(f"{self.path} lacks the columns {', '.join(missing)}. {_HINT}")
        return self

    def batches(self, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Yields all rows, in tables of bounded size."""
        with self.parquet() as file:
            yield from self._batches(file, columns, range(file.num_row_groups))

    def take(
        self, rows: Rows, columns: Sequence[str], backwards: bool = False
    ) -> Iterator[tuple[Rows, pa.Table]]:
        """Yields the ascending `rows` in batches, with their numbers. It skips other row groups."""
        with self.parquet() as file:
            sizes = [file.metadata.row_group(at).num_rows for at in range(file.num_row_groups)]
            for group, start, wanted in split_rows(rows, sizes, backwards):
                found = _picked(self._batches(file, columns, [group]), start, wanted)
                if backwards:
                    found = reversed([(numbers[::-1], table[::-1]) for numbers, table in found])
                yield from found

    def groups_with(self, column: str, value: str, columns: Sequence[str]) -> Iterator[pa.Table]:
        """Yields in batches the whole of each row group in which `column` has that value."""
        with self.parquet() as file:
            for group in range(file.num_row_groups):
                if pc.index(file.read_row_group(group, [column])[column], value).as_py() >= 0:
                    yield from self._batches(file, columns, [group])

    def _batches(
        self, file: pq.ParquetFile, columns: Sequence[str], groups: Sequence[int]
    ) -> Iterator[pa.Table]:
        present = [name for name in columns if name in self.columns]
        schema = pa.schema(map(self._schema.field, columns)) if self._schema else None
        for batch in small_batches(file, present, groups, _BATCH_BYTES):
            yield conform(batch, schema) if schema else pa.table(batch)


def _picked(tables: Iterable[pa.Table], start: int, rows: Rows) -> Iterator[tuple[Rows, pa.Table]]:
    for table in tables:
        own = rows[rows.searchsorted(start) : rows.searchsorted(start + len(table))]
        if len(own):
            yield own, table if len(own) == len(table) else table.take(own - start)
        start += len(table)


def batches_of(parts: Iterable[Part], columns: Sequence[str]) -> Iterator[pa.Table]:
    return (table for part in parts for table in part.batches(columns))


def column_of(parts: Iterable[Part], name: str) -> pa.Array:
    """A whole column of text."""
    chunks = [table[name].chunk(0) for table in batches_of(parts, [name])]
    return pa.chunked_array(chunks, pa.string()).combine_chunks()
