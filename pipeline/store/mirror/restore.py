"""Fills a run's folder from its mirror, unless that could lose traces at either end."""

import logging
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.mirror.files import (
    MARKER,
    Record,
    Remote,
    is_part,
    local_files,
)
from tracemill.pipeline.store.parts.file import rewrite_part
from tracemill.pipeline.store.parts.read import Part, column_of
from tracemill.tasks.errors import InputError

_log = logging.getLogger(__name__)
_DOWNLOADS = 8


def restore(folder: RunFolder, remote: Remote) -> Record:
    """Fetches what the folder lacks, and gives the record of what both ends now share."""
    record, owner = Record.read(folder), remote.owner()
    if owner is None:
        if remote.listing():
            raise InputError(
                f"{remote.name} holds other files and no {MARKER}. "
                "Give store.mirror a new or empty place."
            )
        return Record()  # a new owner, since emptying the place may leave the old one's hidden mark
    copies, local = remote.copies(), local_files(folder)
    parts, has_ledger = set(filter(is_part, local)), bool(folder.ledgers())
    fresh = not parts and not has_ledger
    if owner == record.owner and not fresh:
        if not record.knows(remote.mark(owner)):
            raise InputError(
                f"{folder.path} is an older copy of the run, or has had another mirror since: "
                f"{remote.name} has changes that it does not know. To resume from the mirror, give "
                "--out an empty folder. To go on with this copy, give store.mirror a new place."
            )
        if original := record.original(folder):
            raise InputError(
                f"{folder.path} is a copy of {original}, whose mirror is {remote.name}. Give "
                "store.mirror a new place, or null. If the copy is to take over, remove the other."
            )
        record.keep_only(copies)
        # Only the ledger can tell a part that was deleted from one that was lost.
        if not has_ledger and (lost := sorted(copies.keys() - local.keys())):
            _fetch(folder, remote, lost, record)
        return record
    if not fresh and not (record.restoring and parts <= copies.keys()):
        raise InputError(
            f"{remote.name} mirrors another run, or this one as it was resumed elsewhere. To "
            f"resume from it, give --out an empty folder. To go on with {folder.path}, give "
            "store.mirror a new place."
        )
    record = Record(restoring=True)
    record.save(folder)
    folder.remove_sqlite()
    folder.remove(folder.journal)
    record.copied = {name: local[name] for name in parts if local[name][0] == copies[name]}
    _fetch(folder, remote, sorted(copies.keys() - record.copied.keys()), record)
    return record


def _fetch(folder: RunFolder, remote: Remote, names: list[str], record: Record) -> None:
    _log.info("Restoring %d files from %s.", len(names), remote.name)
    pool = ThreadPoolExecutor(_DOWNLOADS)
    try:
        list(pool.map(partial(_download, folder, remote), names))
    finally:
        pool.shutdown(cancel_futures=True)
    local = local_files(folder)
    record.copied |= {name: local[name] for name in names}
    record.save(folder)
    folder.manifest()  # the mirror may be of a later format
    _finish_revoking(folder, remote)


def _download(folder: RunFolder, remote: Remote, name: str) -> None:
    with folder.replacing(folder.path / name) as draft:
        remote.get(name, draft)


def _finish_revoking(folder: RunFolder, remote: Remote) -> None:
    """Removes from `traces/` the rows that are also in `rejected/`, as a crash may leave them."""
    moved = [_ids(folder, path, remote) for path in folder.own_parts(folder.rejected)]
    rejected = pa.concat_arrays([pa.array([], pa.string()), *moved])
    stays = ~pc.field("trace_id").isin(rejected)
    for path in folder.own_parts(folder.traces):
        if pc.any(pc.is_in(_ids(folder, path, remote), rejected)).as_py():
            rewrite_part(folder, folder.name_of(path), lambda group: group.filter(stays))


def _ids(folder: RunFolder, path: Path, remote: Remote) -> pa.Array:
    try:
        with Part(path) as part:
            return column_of([part.require(["trace_id"])], "trace_id")
    except InputError:
        folder.remove(path)
        raise InputError(
            f"{remote.name}/{path.parent.name}/{path.name} is damaged. "
            "Delete it there, and its traces are generated again."
        ) from None
