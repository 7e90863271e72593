"""Writes a part, or changes its rows. The new file takes its place by one rename."""

import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.trace.schema import WIDE_SCHEMA, conform, schema_for
from tracemill.pipeline.trace.trace import TraceEntry

_BULKY = {"response", "proof"}


def new_part_names(known: Iterable[str]) -> Iterator[str]:
    last = max((int(Path(name).stem.removeprefix("part-")) for name in known), default=-1)
    return (f"part-{number:06}.parquet" for number in itertools.count(last + 1))


@contextmanager
def writing_part(folder: RunFolder, name: str, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    # For token ids, proofs and long texts, dictionaries and statistics cost both time and room.
    small = [f.name for f in schema if f.name not in _BULKY and not pa.types.is_nested(f.type)]
    options = {"use_dictionary": small, "write_statistics": small, "write_page_index": True}
    with (
        folder.replacing(folder.path / name) as draft,
        pq.ParquetWriter(
            draft, schema, compression="zstd", write_batch_size=2**14, **options
        ) as writer,
    ):
        yield writer


def rewrite_part(
    folder: RunFolder,
    name: str,
    transform: Callable[[pa.Table], pa.Table] = lambda group: group,
    schema: pa.Schema | None = None,
    target: str | None = None,
) -> bool:
    """Writes each row group as `transform` returns it, to `target` or in place.

    Returns False if no row is left. The file is then deleted: `datasets` refuses an empty one.
    """
    target = target or name
    writer = None
    with pq.ParquetFile(folder.path / name) as old, ExitStack() as stack:
        schema = schema or old.schema_arrow
        for group in map(old.read_row_group, range(old.num_row_groups)):
            if rows := transform(conform(group, schema)):
                writer = writer or stack.enter_context(writing_part(folder, target, schema))
                writer.write_table(rows)
    if writer is None:
        folder.remove(folder.path / target)
    return writer is not None


def with_changes(changes: Mapping[str, Mapping[str, Any]], group: pa.Table) -> pa.Table:
    """Sets the columns that `changes` has for each `trace_id`."""
    rows = [changes.get(trace_id, {}) for trace_id in group["trace_id"].to_pylist()]
    for name in {name for row in rows for name in row}.intersection(group.column_names):
        at, olds = group.column_names.index(name), group[name].to_pylist()
        values = [row.get(name, old) for row, old in zip(rows, olds, strict=True)]
        group = group.set_column(at, group.field(at), pa.array(values, group[at].type))
    return group


def by_part(traces: Iterable[TraceEntry]) -> dict[str, list[TraceEntry]]:
    parts = defaultdict(list)
    for trace in traces:
        parts[trace.part].append(trace)
    return parts


def amend_parts(folder: RunFolder, ledger: Ledger) -> None:
    """Writes in the audits and judgements that stored traces have had since."""
    for name, traces in by_part(ledger.amended()).items():
        changes = {trace.trace_id: ledger.changes(trace.number) for trace in traces}
        rewrite_part(folder, name, partial(with_changes, changes))
        with ledger.transaction():
            ledger.parts.finish(name, traces)


def upgrade_parts(folder: RunFolder, schema: pa.Schema | None = None) -> None:
    """Gives earlier parts the present columns, since `datasets` refuses a mixed folder.

    `schema` is that of the parts to come, if there will be any.
    """
    for place in (folder.traces, folder.rejected):
        if not (paths := folder.own_parts(place)):
            continue
        first = pq.read_schema(paths[0])
        if first.equals(WIDE_SCHEMA) or first.equals(wanted := schema or _own_schema(first)):
            continue
        # The first goes last, so that it shows whether an interrupted upgrade has ended.
        for path in reversed(paths):
            new = wanted.with_metadata(pq.read_schema(path).metadata or {})
            rewrite_part(folder, folder.name_of(path), schema=new)


def _own_schema(stored: pa.Schema) -> pa.Schema:
    metadata = json.loads((stored.metadata or {}).get(b"tracemill", "{}"))
    return schema_for(metadata.get("models", {}))
