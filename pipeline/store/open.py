"""Opens a run's folder, mirror and ledger, and brings the ledger into line with the parts."""

import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.store.folder import RunFolder, open_folder
from tracemill.pipeline.store.ledger.database import open_ledger, rebuild_advice
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.mirror.sync import mirrored
from tracemill.pipeline.store.parts.read import Part
from tracemill.tasks.errors import InputError, first_line


class Store(NamedTuple):
    folder: RunFolder
    ledger: Ledger
    start_mirror: Callable[[], None]
    """It takes the mirror over, so it is called once the settings are known to fit the run."""


@contextmanager
def open_store(out: str | Path, mirror: str | None) -> Iterator[Store]:
    with (
        disk_faults(out),
        open_folder(str(out)) as folder,
        mirrored(folder, mirror) as start_mirror,
        open_ledger(folder) as database,
    ):
        ledger = Ledger(database)
        reconcile(folder, ledger)
        yield Store(folder, ledger, start_mirror)


@contextmanager
def disk_faults(out: str | Path) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # whoever reads the command's output has had enough
        raise
    except (OSError, sqlite3.OperationalError) as error:
        raise RunFailed(f"{out}: {error}. Check the disk, then run again to resume.") from error


def reconcile(folder: RunFolder, ledger: Ledger) -> None:
    """Rebuilds a missing ledger from the folder, and refuses one that disagrees with it."""
    found = set(map(folder.name_of, folder.own_parts()))
    if found and not ledger.tasks.count():
        _rebuild(folder, ledger, sorted(found))
    if ledger.notes.get("usage") is None:
        _recall_usage(folder, ledger)
    known, advice = ledger.parts.states(), rebuild_advice(folder.ledger_file)
    if unknown := found - known.keys():
        raise InputError(f"{folder.ledger_file} does not know {min(unknown)}. {advice}")
    for name, state in known.items():
        if state in ("written", "regrading") and name not in found:
            raise InputError(
                f"{folder.path / name} is missing. Put it back. Or, to generate it again: {advice}"
            )
        if state == "regrading":
            with Part(folder.path / name) as part, ledger.transaction():
                for rows in part.batches(["trace_id", "status"]):
                    ledger.regraded(dict(zip(*rows.to_pydict().values(), strict=True)))
                ledger.parts.mark(name, "written")


def _recall_usage(folder: RunFolder, ledger: Ledger) -> None:
    """Restores the hours and cost from `status.json`, so that their caps still hold."""
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        status = json.loads(folder.status.read_bytes())
        usage = {name: float(status[name]) for name in ("hours", "gpu_hours", "cost")}
        with ledger.transaction():
            ledger.notes.set("usage", usage)


def _rebuild(folder: RunFolder, ledger: Ledger, names: Sequence[str]) -> None:
    path = folder.tasks
    try:
        with ledger.transaction():
            ledger.tasks.restore(folder)
            for name in names:
                path = folder.path / name
                ledger.parts.restore(name, _outlines(path))
    except (OSError, pa.ArrowException, sqlite3.IntegrityError) as error:
        raise InputError(
            f"The ledger cannot be rebuilt from {path}: {first_line(error)}. Restore that file."
        ) from None
    ledger.recount()


def _outlines(path: Path) -> Iterator[dict[str, Any]]:
    wanted = ["trace_id", "worker", "audit", "status", "finish_reason", "sampling", "segments"]
    with Part(path, schema=None) as part:
        tables = part.require(wanted).batches([*wanted, "input_ids", "tool_calls", "episode"])
        for batch in (batch for table in tables for batch in table.to_batches(1024)):
            prompts = pc.list_value_length(batch["input_ids"]).fill_null(0).to_pylist()
            for row, prompt_tokens in zip(
                batch.drop_columns("input_ids").to_pylist(), prompts, strict=True
            ):
                yield row | {"prompt_tokens": prompt_tokens}
