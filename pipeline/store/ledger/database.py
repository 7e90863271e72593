"""The ledger's SQLite file: its tables, and how it is opened to write or only to read.

On a local disk it is `ledger.sqlite`. SQLite is unsafe on a network file system, so there it is a
private local copy, made from `ledger.journal` and saved to that at each commit.
"""

import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.store.disks import local_folder, on_network
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.connection import LedgerConnection
from tracemill.pipeline.store.ledger.copies import LedgerCopy, copy_ledger
from tracemill.pipeline.store.ledger.journal import JournalWriter
from tracemill.pipeline.store.ledger.pages import PageReader
from tracemill.pipeline.store.writer_lease import held_lease
from tracemill.tasks.errors import InputError

_VERSION = 1
# Keys are hashes, so a million tasks touch their indexes everywhere.
_CACHE_KB, _LOG_PAGES = 65536, 4096
_SCHEMA = """
CREATE TABLE IF NOT EXISTS notes (name TEXT PRIMARY KEY, value NOT NULL);
CREATE TABLE IF NOT EXISTS tasks (
    key TEXT NOT NULL UNIQUE, origin TEXT NOT NULL, task_type TEXT NOT NULL, need TEXT,
    message TEXT NOT NULL, task TEXT NOT NULL, source TEXT NOT NULL, level);
CREATE INDEX IF NOT EXISTS task_needs ON tasks (task_type, need);
CREATE INDEX IF NOT EXISTS task_cohorts ON tasks (source, level);

-- source: which of the config's sources gave the task. A withdrawn one is in no release.
CREATE TABLE IF NOT EXISTS task_sources (task INTEGER PRIMARY KEY, source TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS withdrawn (task TEXT PRIMARY KEY, reason TEXT NOT NULL);
-- When a task's gold answer or tests last changed.
CREATE TABLE IF NOT EXISTS corrected (task TEXT PRIMARY KEY, at TEXT NOT NULL);

-- state: open, filled, withdrawn, aside (until the next resume), spare (held back from a vote), or
-- dropped (its trainer no longer wants it)
-- reason: why it was set aside. It stays until the slot is filled.
CREATE TABLE IF NOT EXISTS slots (
    task TEXT NOT NULL, model TEXT NOT NULL, sample INTEGER NOT NULL,
    attempt INTEGER NOT NULL DEFAULT 0, state TEXT NOT NULL DEFAULT 'open', reason TEXT,
    UNIQUE (task, model, sample));
CREATE INDEX IF NOT EXISTS open_slots ON slots (model) WHERE state = 'open';
CREATE INDEX IF NOT EXISTS slots_withdrawn ON slots (task) WHERE state = 'withdrawn';
CREATE INDEX IF NOT EXISTS slots_failed ON slots (state) WHERE reason IS NOT NULL;
CREATE INDEX IF NOT EXISTS slots_aside ON slots (model) WHERE state = 'aside';

-- stage: audit, verify, ready, flushing, stored, revoking (stored, and due to move to rejected/)
-- task: its row in tasks. cut_at: the budget, if the trace ran into it.
-- continued: its slot is open again, and the trace that `continues` it will take its place.
CREATE TABLE IF NOT EXISTS traces (
    id INTEGER PRIMARY KEY, trace_id TEXT NOT NULL UNIQUE, task INTEGER NOT NULL,
    model TEXT NOT NULL, worker TEXT NOT NULL, stage TEXT NOT NULL, audit TEXT, status TEXT,
    tokens INTEGER NOT NULL, prompt_tokens INTEGER NOT NULL, cut_at INTEGER,
    continued INTEGER NOT NULL DEFAULT 0, continues INTEGER,
    bytes INTEGER NOT NULL DEFAULT 0, part TEXT);
CREATE INDEX IF NOT EXISTS unstored ON traces (stage) WHERE stage != 'stored';
CREATE INDEX IF NOT EXISTS cut_off ON traces (model, cut_at, prompt_tokens)
    WHERE cut_at IS NOT NULL;
CREATE INDEX IF NOT EXISTS by_contributor ON traces (worker) WHERE instr(worker, '@');
CREATE INDEX IF NOT EXISTS vouched_of_contributors ON traces (id)
    WHERE audit = 'vouched' AND instr(worker, '@') AND NOT instr(worker, '#');

-- The leases that contributors hold, and the vouched traces that are to be audited after all.
CREATE TABLE IF NOT EXISTS leases (
    task TEXT, model TEXT, sample INTEGER, id TEXT UNIQUE, worker TEXT, attempt INTEGER,
    max_tokens INTEGER, trial TEXT, PRIMARY KEY (task, model, sample));
CREATE TABLE IF NOT EXISTS reviews (turn INTEGER PRIMARY KEY, trace INTEGER NOT NULL UNIQUE);

-- Groups' traces whose frames are kept. doubted_tokens: how many are due to be replayed.
CREATE TABLE IF NOT EXISTS group_traces (
    trace INTEGER PRIMARY KEY, model TEXT NOT NULL, worker TEXT NOT NULL, lease TEXT NOT NULL,
    doubted_tokens INTEGER, accuser TEXT);

-- The next two hold a trace's columns until it is flushed: what the worker sent, then each stage's.
CREATE TABLE IF NOT EXISTS payloads (
    trace INTEGER PRIMARY KEY, input_ids BLOB, output_ids BLOB, proof BLOB);
CREATE TABLE IF NOT EXISTS columns (trace INTEGER NOT NULL, json TEXT NOT NULL);
CREATE INDEX IF NOT EXISTS columns_by_trace ON columns (trace);

-- Tool turns that were answered, and contributors' segments that others continued.
-- id: the number it had as a trace. trace: the one that it ended in.
-- doubt: why its worker was removed. A beginning is the text of a slot's turns that have not ended.
CREATE TABLE IF NOT EXISTS turns (
    id INTEGER PRIMARY KEY, task TEXT NOT NULL, model TEXT NOT NULL, sample INTEGER NOT NULL,
    worker TEXT NOT NULL, tokens INTEGER NOT NULL, trace INTEGER, doubt TEXT);
CREATE INDEX IF NOT EXISTS turns_by_trace ON turns (trace, task);
CREATE INDEX IF NOT EXISTS turns_by_worker ON turns (worker);
CREATE TABLE IF NOT EXISTS beginnings (
    task TEXT, model TEXT, sample INTEGER, json TEXT NOT NULL, proof BLOB NOT NULL,
    PRIMARY KEY (task, model, sample));
-- The turns whose calls may be running, if a tool has side effects.
CREATE TABLE IF NOT EXISTS calls (trace INTEGER PRIMARY KEY);

-- state: begun, written, regrading, or stale (it still holds rows that have moved to rejected/)
CREATE TABLE IF NOT EXISTS parts (name TEXT PRIMARY KEY, state TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS speeds (model TEXT PRIMARY KEY, tokens INTEGER, seconds REAL);
"""


def rebuild_advice(path: Path) -> str:
    return f"Move {path.name}* out of the folder; the next run rebuilds it from the parts."


@contextmanager
def open_ledger(folder: RunFolder) -> Iterator[LedgerConnection]:
    """Opens the ledger of a folder that this process holds, in the form that suits its disk."""
    lease = held_lease(folder.path)
    assert lease is not None
    with (_open_in_place if lease.exclusive else _open_journaled)(folder) as database:
        database.lease = lease
        yield database


@contextmanager
def _open_in_place(folder: RunFolder) -> Iterator[LedgerConnection]:
    if folder.journal.exists():
        with local_folder() as place:
            copy = _local_copy(folder, place)
            if copy.source == folder.journal:
                folder.remove_sqlite()
                with folder.replacing(folder.ledger) as draft:
                    draft.touch(mode=0o600)
                    shutil.copyfile(copy.path, draft)
        folder.remove(folder.journal)
    with open_database(folder.ledger) as database:
        yield database


@contextmanager
def _open_journaled(folder: RunFolder) -> Iterator[LedgerConnection]:
    with ExitStack() as stack:
        place = stack.enter_context(local_folder())
        try:
            copy = _local_copy(folder, place)
            database = stack.enter_context(open_database(copy.path, copy.source))
            database.execute("PRAGMA synchronous = OFF")
            database.execute("PRAGMA wal_autocheckpoint = 0")
            reader = stack.enter_context(PageReader(database, copy.path))
            database.journal = JournalWriter(folder, reader, _LOG_PAGES)
            stack.callback(database.journal.close)
            database.commit()
            folder.remove_sqlite()
            yield database
        except sqlite3.OperationalError as error:
            raise RunFailed(
                f"The working copy of the ledger in {place.parent} failed: {error}. Make room "
                "there, or set TMPDIR to a larger local disk, and run again to resume."
            ) from error


def _local_copy(folder: RunFolder, place: Path) -> LedgerCopy:
    with _refusing_damage(folder.ledger_file):
        copy = copy_ledger(folder, place, live=False)
    return copy or LedgerCopy(folder.journal, place / folder.ledger.name)


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError:
        raise
    except sqlite3.DatabaseError as error:
        raise InputError(f"{path} is damaged ({error}). {rebuild_advice(path)}") from None


@contextmanager
def open_database(path: Path, source: Path | None = None) -> Iterator[LedgerConnection]:
    """Opens an SQLite file on a local disk. If it is a copy, errors name its `source`."""
    source = source or path
    # It holds the secret that audits are drawn from, so only its owner may read it.
    path.touch(mode=0o600)
    with closing(sqlite3.connect(path, factory=LedgerConnection)) as database:
        database.row_factory = sqlite3.Row
        with _refusing_damage(source):
            # A long trace's ids and proof fill many pages, and each takes its own writes.
            database.execute("PRAGMA page_size = 16384")
            database.execute("PRAGMA journal_mode = WAL")
            database.execute("PRAGMA synchronous = FULL")
            # Some builds would write each flushed payload once more, as zeros.
            database.execute("PRAGMA secure_delete = OFF")
            database.execute(f"PRAGMA wal_autocheckpoint = {_LOG_PAGES}")
            database.execute(f"PRAGMA cache_size = -{_CACHE_KB}")
            version, tables = database.execute(
                "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
            ).fetchone()
            if tables and version != _VERSION:
                raise InputError(f"{source} is from another tracemill. {rebuild_advice(source)}")
            database.executescript(f"BEGIN; {_SCHEMA} PRAGMA user_version = {_VERSION}; COMMIT;")
        yield database


LedgerError = sqlite3.Error


@contextmanager
def open_readonly(folder: RunFolder) -> Iterator[sqlite3.Connection]:
    """Opens a ledger that a run may be writing, with no lock and no new file in its folder.

    On a network file system each call copies the whole ledger. Raises LedgerError if it is missing
    or cannot be read.
    """
    with ExitStack() as stack:
        if on_network(folder.path) or folder.journal.exists():
            address = f"{_readers_copy(folder, stack).as_uri()}?mode=ro"
        else:
            # Without a log nobody is writing, and an ordinary reader would make one.
            mode = "mode=ro" if Path(f"{folder.ledger}-wal").exists() else "immutable=1"
            address = f"{folder.ledger.absolute().as_uri()}?{mode}"
        ledger = stack.enter_context(closing(sqlite3.connect(address, uri=True)))
        ledger.row_factory = sqlite3.Row
        yield ledger


def _readers_copy(folder: RunFolder, stack: ExitStack) -> Path:
    try:
        copy = copy_ledger(folder, stack.enter_context(local_folder()), live=True)
    except OSError as error:
        raise sqlite3.OperationalError(error.strerror) from error
    if copy is None:
        raise sqlite3.OperationalError("it is missing")
    return copy.path


def query_readonly(folder: RunFolder, query: str) -> list[Any]:
    with open_readonly(folder) as ledger:
        return list(map(tuple, ledger.execute(query)))
