import itertools
import json
import random
import shutil
from contextlib import contextmanager, suppress

import pytest

from tests.support.cluster import wait_until
from tests.support.harness import Harness
from tests.support.network_disk import silence_writers
from tests.support.resumed import config_of, row_of
from tests.support.runs import all_slots, slots_of, small_config, stored_rows, write_rows
from tests.support.s3 import needs_s3, s3_server
from tests.support.written_parts import contents, trace, write_part
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.store import writer_lease
from tracemill.pipeline.store.folder import RunFolder, open_folder
from tracemill.pipeline.store.mirror import sync as mirror
from tracemill.pipeline.store.mirror.files import UNSURE, Record, Remote
from tracemill.pipeline.store.mirror.sync import mirrored
from tracemill.tasks.errors import InputError

FIRST, SECOND = "traces/part-000000.parquet", "traces/part-000001.parquet"


@pytest.fixture(scope="module")
def s3():
    with s3_server() as address_of:
        yield address_of


@pytest.fixture(params=["drive", pytest.param("s3", marks=needs_s3)])
def address(request, tmp_path):
    if request.param == "s3":
        return request.getfixturevalue("s3")(tmp_path.name)
    return str(tmp_path / "drive")


@pytest.fixture(autouse=True)
def one_last_try(monkeypatch):
    monkeypatch.setattr(mirror, "_LAST_TRIES", 1)


@contextmanager
def mirroring(path, address):
    with open_folder(str(path)) as folder, mirrored(folder, address) as start:
        start()
        yield folder


def restored(path, address):
    with open_folder(str(path)) as folder, mirrored(folder, address):
        return folder.path


def copy_to_another_machine(path, target):
    """From there, the place that the copy came from cannot be seen."""
    shutil.copytree(path, target)
    record = Record.read(RunFolder(target))
    record.place = str(target / "far away")
    record.save(RunFolder(target))


def shown(path):
    return {name: data for name, data in contents(path).items() if name[0] != "."}


def test_a_run_resumes_from_its_mirror_with_its_traces_and_its_spending(tmp_path, address):
    with Harness(small_config(tmp_path)) as harness, mirrored(harness.folder, address) as start:
        start()
        harness.finish()
        harness.folder.status.write_text(json.dumps({"hours": 2, "gpu_hours": 16, "cost": 40}))
        assert "ledger" not in str(Remote(address, harness.folder).listing())
    before = stored_rows(harness.folder.path)
    shutil.rmtree(harness.folder.path)
    restored(harness.folder.path, address)
    with Harness(small_config(tmp_path, samples=3)) as harness:
        summary = harness.finish()
    rows = stored_rows(harness.folder.path)
    assert (rows[:8], slots_of(rows)) == (before, all_slots(4, 3))
    assert summary.cost == 40


def test_the_mirror_follows_parts_that_are_added_replaced_and_deleted(tmp_path, address):
    with mirroring(tmp_path / "run", address) as folder:
        folder.ledger.write_text("the secret")
        write_part(folder.path / FIRST, [trace(1)])
        write_part(folder.path / SECOND, [trace(2), trace(3)])
        wait_until(lambda: {FIRST, SECOND} <= Remote(address, folder).listing().keys())
        write_part(folder.rejected / "part-000002.parquet", [trace(1), trace(2)])
        write_part(folder.path / SECOND, [trace(3)])
        (folder.path / FIRST).unlink()
    folder.ledger.unlink()
    assert shown(restored(tmp_path / "new", address)) == shown(folder.path)
    assert Remote(address, folder).listing().keys() == {*shown(folder.path), "mirror.json"}


def test_a_head_that_comes_back_cannot_write_over_its_successor(tmp_path, address):
    with pytest.raises(RunFailed, match="resumed from it elsewhere"):  # noqa: SIM117
        with mirroring(tmp_path / "old", address) as old:
            with mirroring(tmp_path / "new", address) as new:
                write_part(new.path / FIRST, [trace(1)])
            write_part(old.path / FIRST, [trace(2)])
    with pytest.raises(InputError, match="resumed elsewhere"):
        restored(old.path, address)
    assert stored_rows(restored(tmp_path / "third", address)) == stored_rows(new.path)


@pytest.mark.parametrize("original", ["beside it", "on another machine"])
def test_a_regrade_of_a_copy_leaves_the_mirror_to_the_real_run(tmp_path, original):
    drive, real, copy = tmp_path / "drive", tmp_path / "run", tmp_path / "scratch"
    config = config_of(tmp_path, [row_of(1)], store__mirror=str(drive))
    with Harness(config) as harness, mirrored(harness.folder, str(drive)) as start:
        start()
        harness.finish()
    (shutil.copytree if original == "beside it" else copy_to_another_machine)(real, copy)
    before, fixes = contents(drive), write_rows(tmp_path / "fixes.jsonl", [row_of(1, "7")])
    if original == "beside it":
        with pytest.raises(InputError, match="is a copy of"):
            restored(copy, str(drive))
    assert main(["regrade", str(copy), "--tasks", str(fixes), "--workers", "1"]) == 0
    assert stored_rows(copy) != stored_rows(drive) and contents(drive) == before
    assert main(["regrade", str(real), "--tasks", str(fixes), "--workers", "1"]) == 0
    assert stored_rows(drive) == stored_rows(real) == stored_rows(copy)


def test_a_resume_sends_nothing_again(tmp_path, monkeypatch):
    address = str(tmp_path / "drive")
    with mirroring(tmp_path / "run", address) as folder:
        write_part(folder.path / FIRST, [trace(1)])
    sent = []
    monkeypatch.setattr(Remote, "put", lambda _, name, file: sent.append(name))
    for path in (folder.path, tmp_path / "new"):
        with mirroring(path, address):
            pass
    assert sent == []


@pytest.mark.parametrize("seed", range(10))
def test_wherever_copying_is_cut_no_trace_is_lost_doubled_or_revived(tmp_path, monkeypatch, seed):
    rng, address = random.Random(seed), str(tmp_path / "drive")
    rows = [trace(n) for n in range(6)]
    parts = {FIRST: rows[:3], SECOND: rows[3:]}
    with mirroring(tmp_path / "run", address) as folder:
        for name, part in parts.items():
            write_part(folder.path / name, part)
    revoked = rng.sample(rows, rng.randrange(1, 6))
    write_part(folder.rejected / "part-000002.parquet", revoked)
    for name, part in parts.items():
        (folder.path / name).unlink()
        if kept := [row for row in part if row not in revoked]:
            write_part(folder.path / name, kept)
    again = [trace(row["task"], attempt=1) for row in revoked]
    write_part(folder.traces / "part-000003.parquet", again)

    put, steps = Remote.put, itertools.count()

    def put_until_the_head_is_lost(*given):
        if next(steps) >= seed % 3:
            raise OSError("lost")
        put(*given)

    monkeypatch.setattr(Remote, "put", put_until_the_head_is_lost)
    monkeypatch.setattr(Remote, "delete", put_until_the_head_is_lost)
    with pytest.raises(RunFailed, match="is behind: lost"), mirroring(folder.path, address):
        pass
    new = restored(tmp_path / "new", address)
    kept, rejected = ({r["trace_id"] for r in stored_rows(new, p)} for p in ("traces", "rejected"))
    assert not kept & rejected
    assert kept | rejected >= {row["trace_id"] for row in rows}
    assert len(set(slots := slots_of(stored_rows(new)))) == len(slots)


def test_the_run_goes_on_through_an_outage_and_the_mirror_catches_up(tmp_path, caplog):
    drive = tmp_path / "drive"
    with mirroring(tmp_path / "run", str(drive)) as folder:
        wait_until((drive / "run.json").exists)
        drive.rename(tmp_path / "unmounted")
        write_part(folder.path / FIRST, [trace(1)])
        wait_until(lambda: "The mirror is behind, and the run goes on" in caplog.text)
        (tmp_path / "unmounted").rename(drive)
    assert stored_rows(drive) == stored_rows(folder.path)


@pytest.mark.parametrize("while_it_runs", [False, True])
def test_a_copy_that_is_deleted_or_replaced_behind_the_run_is_sent_again(
    tmp_path, address, monkeypatch, while_it_runs
):
    if while_it_runs:
        monkeypatch.setattr(mirror, "_CHECK_SECONDS", 0)
        monkeypatch.setattr(mirror, "_SCAN_SECONDS", 0)
    with mirroring(tmp_path / "run", address) as folder:
        write_part(folder.path / FIRST, [trace(1)])
        write_part(folder.path / SECOND, [trace(2)])
        wait_until(lambda: Record.read(folder).copied.get(SECOND, UNSURE) != UNSURE)
        whole = (late := Remote(address, folder)).copies()
        late.delete(FIRST)
        with (folder.path / "run.json").open("rb") as other:
            late.put(SECOND, other)
        if while_it_runs:
            wait_until(lambda: late.copies() == whole)
    assert stored_rows(restored(tmp_path / "new", address)) == stored_rows(folder.path)


def test_a_disk_that_is_lost_under_a_run_does_not_empty_the_mirror(tmp_path):
    drive = tmp_path / "drive"
    with pytest.raises(RunFailed, match="folder has gone"):  # noqa: SIM117
        with mirroring(tmp_path / "run", str(drive)) as folder:
            write_part(folder.path / FIRST, [trace(1)])
            wait_until((drive / FIRST).exists)
            folder.path.rename(tmp_path / "lost")
    assert len(stored_rows(drive)) == 1


def test_a_restore_that_meets_a_damaged_part_names_it_and_can_be_taken_up_again(tmp_path):
    drive = tmp_path / "drive"
    with mirroring(tmp_path / "run", str(drive)) as folder:
        write_part(folder.path / FIRST, [trace(1)])
        write_part(folder.path / SECOND, [trace(2)])
    (drive / SECOND).write_bytes(b"PAR1")
    with pytest.raises(InputError, match=f"{SECOND} is damaged"):
        restored(tmp_path / "new", str(drive))
    (drive / SECOND).unlink()
    assert slots_of(stored_rows(restored(tmp_path / "new", str(drive)))) == [("t1", 0)]


@pytest.mark.parametrize(
    ("place", "message"),
    [
        ("{}/run/inside", "overlaps the run"),
        ("{}/mine", "holds other files"),
        ("s3://id:secret@runs/x?endpoint_override=127.0.0.1:1", "holds a key"),
        ("ftp://127.0.0.1/x", "cannot begin with"),
    ],
)
def test_a_place_that_cannot_be_a_mirror_is_refused(tmp_path, place, message):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").touch()
    with pytest.raises(InputError, match=message) as refusal:
        restored(tmp_path / "run", place.format(tmp_path))
    assert "secret" not in str(refusal.value)


@needs_s3
def test_a_wrong_key_is_found_before_the_run(tmp_path, s3, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(RunFailed, match="its credentials"):
        restored(tmp_path / "run", s3("denied"))


CHANGES = {
    "a new part": lambda run: write_part(run / SECOND, [trace(2)]),
    "a regraded part": lambda run: write_part(run / FIRST, [trace(1, 0, "incorrect")]),
    "a deleted part": lambda run: (run / FIRST).unlink(),
    "a ban": lambda run: (run / "contributors.json").write_text("[]"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_older_copy_of_the_folder_cannot_undo(tmp_path, address, change):
    with mirroring(tmp_path / "run", address) as folder:
        folder.ledger.touch()
        write_part(folder.path / FIRST, [trace(1)])
    shutil.copytree(folder.path, tmp_path / "snapshot")
    with mirroring(folder.path, address):
        CHANGES[change](folder.path)
    for _ in ("with its ledger", "without"):
        with pytest.raises(InputError, match="older copy"):
            restored(tmp_path / "snapshot", address)
        (tmp_path / "snapshot" / "ledger.sqlite").unlink(missing_ok=True)
    folder.ledger.unlink()
    assert shown(restored(tmp_path / "new", address)) == shown(folder.path)


def test_a_copy_that_lacks_only_the_latest_status_may_go_on(tmp_path):
    drive = tmp_path / "drive"
    with mirroring(tmp_path / "run", str(drive)) as folder:
        write_part(folder.path / FIRST, [trace(1)])
    copy_to_another_machine(folder.path, tmp_path / "moved")
    folder.status.write_text("{}")
    with mirroring(folder.path, str(drive)):
        pass
    with mirroring(tmp_path / "moved", str(drive)) as moved:
        write_part(moved.path / SECOND, [trace(2)])
    assert len(stored_rows(drive)) == 2


def test_of_two_copies_that_run_at_once_only_the_first_to_write_has_the_mirror(tmp_path):
    drive = tmp_path / "drive"
    with mirroring(tmp_path / "run", str(drive)) as folder:
        write_part(folder.path / FIRST, [trace(1)])
    copy_to_another_machine(folder.path, tmp_path / "copy")
    with pytest.raises(RunFailed, match="a copy of the run's folder"):  # noqa: SIM117
        with mirroring(folder.path, str(drive)):
            with mirroring(tmp_path / "copy", str(drive)) as copy:
                write_part(copy.path / SECOND, [trace(2)])
            write_part(folder.path / SECOND, [trace(3)])
    assert stored_rows(drive) == stored_rows(copy.path)


def test_a_mirror_of_a_later_format_is_refused(tmp_path):
    drive = tmp_path / "drive"
    with mirroring(tmp_path / "run", str(drive)):
        pass
    (drive / "run.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="Upgrade tracemill"):
        restored(tmp_path / "new", str(drive))


def test_a_part_that_was_sent_just_before_a_crash_may_be_deleted(tmp_path, monkeypatch):
    drive, put, records = tmp_path / "drive", Remote.put, {}
    record = tmp_path / "run" / ".mirrored.json"

    def put_and_keep_the_record(remote, name, file):
        put(remote, name, file)
        records[name] = record.read_bytes()

    monkeypatch.setattr(Remote, "put", put_and_keep_the_record)
    with mirroring(tmp_path / "run", str(drive)) as folder:
        folder.ledger.touch()
        write_part(folder.path / FIRST, [trace(1)])
    record.write_bytes(records[FIRST])
    (folder.path / FIRST).unlink()
    with mirroring(folder.path, str(drive)):
        pass
    assert not (drive / FIRST).exists()


def test_a_mirror_that_was_emptied_but_for_its_hidden_files_is_filled_again(tmp_path):
    drive = tmp_path / "drive"
    with mirroring(tmp_path / "run", str(drive)) as folder:
        write_part(folder.path / FIRST, [trace(1)])
    shutil.rmtree(drive / "traces")
    for path in drive.glob("[!.]*"):
        path.unlink()
    assert list(drive.glob(".mark-*"))
    for _ in range(2):
        with mirroring(folder.path, str(drive)):
            pass
        assert stored_rows(drive) == stored_rows(folder.path)


@pytest.mark.parametrize("moment", ["before", "after"])
@pytest.mark.parametrize("act", ["put", "delete", "set_mark", "append"])
def test_a_writer_frozen_at_its_last_look_at_the_lease_changes_nothing(
    tmp_path, address, monkeypatch, act, moment
):
    if (act, moment) == ("delete", "after") and address.startswith("s3:"):
        pytest.skip("a bucket cannot refuse a late deletion, so the file is sent again")
    silence_writers(monkeypatch)
    check, left = RunFolder.check_lease, []

    def state():
        return shown(old.path), remote.mark("owner"), remote._small_file("note.txt")

    def take_over():
        lease = writer_lease.held_lease(old.path)
        with open_folder(str(old.path)) as new:
            successor = Remote(address, new)
            successor.claim("owner")
            successor.set_mark("owner", "new")
            with new.regraded.open("rb") as file:
                successor.put("note.txt", file)
        writer_lease._held[old.path] = lease  # as the frozen process has it
        left.append(state())

    def freeze(folder):
        monkeypatch.setattr(RunFolder, "check_lease", check)
        if moment == "after":
            check(folder)
        take_over()
        if moment == "before":
            check(folder)

    with suppress(writer_lease.LeaseLost), open_folder(str(tmp_path / "run")) as old:
        old.note_regraded("{}\n")
        remote = Remote(address, old)
        remote.claim("owner")
        monkeypatch.setattr(RunFolder, "check_lease", freeze)
        with (old.path / "run.json").open("rb") as file:
            acts = {
                "put": lambda: remote.put("note.txt", file),
                "delete": lambda: remote.delete("note.txt"),
                "set_mark": lambda: remote.set_mark("owner", "old"),
                "append": lambda: old.note_regraded("late\n"),
            }
            acts[act]()
    assert left == [state()] and left[0][1:] == ("new", "{}\n")
