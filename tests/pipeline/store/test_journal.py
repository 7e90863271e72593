import os
import random
import sqlite3
from contextlib import contextmanager, suppress

import pytest

from tests.support.network_disk import network_disk
from tracemill.pipeline.store import disks
from tracemill.pipeline.store.folder import RunFolder, open_folder
from tracemill.pipeline.store.ledger import database as database_module
from tracemill.pipeline.store.ledger import journal
from tracemill.pipeline.store.ledger.database import open_ledger, open_readonly, query_readonly
from tracemill.tasks.errors import InputError


@pytest.fixture
def folder(tmp_path, monkeypatch):
    return RunFolder(network_disk(tmp_path, monkeypatch) / "run")


@contextmanager
def opened(folder):
    with open_folder(str(folder.path)) as held, open_ledger(held) as database:
        yield database


def note(database, name, value="1"):
    with database:
        database.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, value))


def notes(folder):
    return [name for (name,) in query_readonly(folder, "SELECT name FROM notes ORDER BY rowid")]


def change_at_random(database, rng):
    table = f"new_{rng.randrange(3)}"
    database.execute(f"CREATE TABLE IF NOT EXISTS {table} (key TEXT PRIMARY KEY, value)")
    for _ in range(rng.choice([1, 3, 40])):
        value = rng.randbytes(rng.choice([5, 900, 40_000]))
        database.execute(f"REPLACE INTO {table} VALUES (?, ?)", (rng.randrange(60), value))
    database.execute(f"DELETE FROM {table} WHERE rowid % 7 = ?", (rng.randrange(14),))
    if rng.random() < 0.05:
        database.execute(f"DROP TABLE {table}")
    if rng.random() < 0.2:
        raise KeyboardInterrupt


def contents(database):
    names = database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
    rows = (database.execute(f"SELECT rowid, * FROM {name}") for (name,) in names)
    return {name: list(map(tuple, each)) for (name,), each in zip(names, rows, strict=True)}


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 12))]
)
def test_a_reader_finds_all_that_was_committed_to_any_table(folder, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(database_module, "_LOG_PAGES", 30)
    monkeypatch.setattr(database_module, "_CACHE_KB", 100)  # so that rollbacks leave frames behind
    monkeypatch.setattr(journal, "SPARE_BYTES", 2**20)
    monkeypatch.setattr(journal, "_RECORD_PAGES", 16)
    for _ in range(2):
        with opened(folder) as database:
            for _ in range(20):
                unfinished = database.execute("SELECT * FROM sqlite_master")
                if rng.random() < 0.8:
                    unfinished.close()
                with suppress(KeyboardInterrupt, sqlite3.OperationalError), database:
                    change_at_random(database, rng)
                unfinished.close()
                note(database, "last", rng.random())
                if rng.random() < 0.4:
                    with open_readonly(folder) as read:
                        assert contents(read) == contents(database)
            written = contents(database)
        with opened(folder) as database:
            assert contents(database) == written
            assert database.execute("PRAGMA integrity_check").fetchone()[0] == "ok"


def test_the_journal_stays_bounded_and_private(folder, monkeypatch):
    monkeypatch.setattr(journal, "SPARE_BYTES", 200_000)
    rng, sizes = random.Random(0), []
    with opened(folder) as database:
        for _ in range(100):
            note(database, "the same", rng.randbytes(20_000))
            sizes.append(folder.journal.stat().st_size)
    assert 200_000 < max(sizes) < 300_000
    assert folder.journal.stat().st_mode & 0o777 == 0o600


def test_a_torn_tail_costs_only_the_commit_that_never_returned(folder, monkeypatch):
    monkeypatch.setattr(journal, "_RECORD_PAGES", 1)
    rng = random.Random(0)
    with opened(folder) as database:
        note(database, "kept")
        end = folder.journal.stat().st_size
        note(database, "torn", rng.randbytes(40_000))
    whole = folder.journal.read_bytes()
    for cut in [end, end + 1, end + 28, len(whole) - 1, *rng.sample(range(end, len(whole)), 3)]:
        hole = whole[:cut] + bytes(byte ^ 1 for byte in whole[cut : cut + 9]) + whole[cut + 9 :]
        for torn in (whole[:cut], whole[:cut] + bytes(5000), hole):
            folder.journal.write_bytes(torn)
            assert notes(folder) == ["kept"]
        with opened(folder) as database:
            note(database, "later")
        assert notes(folder) == ["kept", "later"]


@pytest.mark.parametrize("where", ["name", "start", "middle"])
def test_damage_to_commits_that_returned_is_refused(folder, where):
    with opened(folder) as database:
        middle = folder.journal.stat().st_size + 40
        note(database, "first")
        note(database, "second")
    data = bytearray(folder.journal.read_bytes())
    data[{"name": 0, "start": 100, "middle": middle}[where]] ^= 1
    folder.journal.write_bytes(data)
    refusal = r"ledger.journal is damaged .* Move ledger.journal"
    with pytest.raises(InputError, match=refusal), opened(folder):
        pass
    assert folder.journal.read_bytes() == data


@pytest.mark.parametrize("filler", [b"\0", b"\xff"])
def test_a_lost_header_does_not_hide_the_commits_after_it(folder, filler):
    with opened(folder) as database:
        header = folder.journal.stat().st_size
        note(database, "first")
        note(database, "second")
    with folder.journal.open("r+b") as file:
        file.seek(header)
        file.write(filler * 32)
    with pytest.raises(InputError, match="later ones follow"), opened(folder):
        pass


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(28, "No space left")])
def test_a_commit_that_could_not_be_saved_is_saved_by_the_next(folder, monkeypatch, failure):
    write = os.pwrite

    def half(file, data, offset):
        write(file, data[: len(data) // 2], offset)
        raise failure

    with opened(folder) as database:
        with monkeypatch.context() as patch, pytest.raises(type(failure)):
            patch.setattr(os, "pwrite", half)
            note(database, "cut")
        assert notes(folder) == []
        database.commit()
        note(database, "next")
    assert notes(folder) == ["cut", "next"]


def test_sqlite_runs_only_in_private_local_folders_which_a_kill_does_not_leak(
    folder, tmp_path, monkeypatch
):
    connect, places = sqlite3.connect, []
    (local := tmp_path / "local").mkdir()
    (left := local / "tracemill-ledger-killed").mkdir()
    (left / "in-use").touch()
    monkeypatch.setattr("tempfile.tempdir", str(local))
    monkeypatch.setattr(sqlite3, "connect", lambda p, **k: places.append(p) or connect(p, **k))
    with opened(folder) as database:
        note(database, "first")
        assert notes(folder) == ["first"]
        assert [each.stat().st_mode & 0o777 for each in local.iterdir()] == [0o700]
    assert len(places) == 2 and all(str(local) in str(place) for place in places)
    assert not list(local.iterdir())
    monkeypatch.setattr("tempfile.tempdir", str(folder.path.parent))
    with disks.local_folder() as place:
        assert not disks.on_network(place)
