"""How a part is named and written."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tracemill.pipeline.store.folder import RunFolder


def new_part_names(known: Iterable[str]) -> Iterator[str]:
    last = max((int(Path(name).stem.removeprefix("part-")) for name in known), default=-1)
    return (f"part-{number:06}.parquet" for number in itertools.count(last + 1))


@contextmanager
def writing_part(folder: RunFolder, name: str, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    with (
        folder.replacing(folder.path / name) as draft,
        pq.ParquetWriter(draft, schema, compression="zstd", write_page_index=True) as writer,
    ):
        yield writer
