"""A whole run on a network file system: killed, frozen, moved, and read while it goes on."""

import itertools
import json
import os
import random
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support.harness import Harness
from tests.support.network_disk import at_each_step, files_of, network_disk, silence_writers
from tests.support.runs import all_slots, slots_of, small_config, stored_rows
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.store import writer_lease
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger import database, journal
from tracemill.pipeline.store.ledger.database import query_readonly
from tracemill.pipeline.store.writer_lease import LeaseLost
from tracemill.tasks.errors import InputError

SOME_OR_ALL = [3, pytest.param(None, marks=pytest.mark.slow)]


@pytest.fixture
def disk(tmp_path, monkeypatch):
    silence_writers(monkeypatch)
    return network_disk(tmp_path, monkeypatch)


@pytest.fixture
def config_at(tmp_path):
    config = small_config(tmp_path, store__part_mb=0.003)
    return lambda out: config.model_copy(update={"out": str(out)})


def first_life(config, acknowledged):
    """Stores some traces, revokes the first of them, and leaves the last in the ledger.

    `acknowledged` gets each trace's id, and the folder that it belongs in, or None if unsure.
    """
    with Harness(config) as harness:
        ledger = harness.ledger
        harness.join("first", capacity=2)
        while len(acknowledged) < 5:
            harness.work("first")
            acknowledged |= {each.trace_id: "traces" for each in ledger.written_by("first")}
            harness.grade()
            harness.parts.flush()
        revoked = ledger.entry(1)
        acknowledged[revoked.trace_id] = None
        with ledger.transaction():
            ledger.revoke(1, "a test")
            ledger.slots.move(replace(revoked.slot, attempt=1), "filled", "open")
        acknowledged[revoked.trace_id] = "rejected"
        harness.parts.flush()


def second_life(config, acknowledged):
    with Harness(config) as harness:
        harness.join("second")
        harness.finish()
    assert slots_of(stored_rows(config.out)) == all_slots(4)
    found = [
        (row["trace_id"], place)
        for place in ("traces", "rejected")
        for row in stored_rows(config.out, place)
        if row["worker"] == "first"
    ]
    assert len(dict(found)) == len(found) and acknowledged.keys() <= dict(found).keys()
    assert all(acknowledged.get(trace) in (place, None) for trace, place in found)


def chosen_steps(config, monkeypatch, most):
    monkeypatch.setattr(journal, "SPARE_BYTES", 0)  # so that the journal also begins anew
    monkeypatch.setattr(database, "_LOG_PAGES", 40)
    counter, acknowledged = itertools.count(), {}
    with monkeypatch.context() as patch:
        at_each_step(patch, lambda: next(counter))
        first_life(config, acknowledged)
    assert list(RunFolder(Path(config.out)).rejected.iterdir())
    # The count differs a little from run to run, with the size of what is compressed.
    steps = range(next(counter))
    return random.Random(0).sample(steps, most) if most else steps


@pytest.mark.parametrize("most", SOME_OR_ALL)
def test_a_power_cut_at_any_step_loses_no_acknowledged_trace(disk, config_at, monkeypatch, most):
    steps = chosen_steps(config_at(disk / "counted"), monkeypatch, most)
    run, rng, counter = RunFolder(disk / "run"), random.Random(1), itertools.count()
    acknowledged, synced, cuts, sync = {}, {}, {}, os.fsync

    def noting_sync(file):
        sync(file)
        synced[os.fstat(file).st_ino] = os.fstat(file).st_size

    def cut():
        if (step := next(counter)) in steps:
            left = RunFolder(shutil.copytree(run.path, disk / f"cut-{step}"))
            if run.journal.exists():
                status = run.journal.stat()
                os.truncate(left.journal, rng.randint(synced[status.st_ino], status.st_size))
            cuts[left.path] = dict(acknowledged)

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", noting_sync)
        at_each_step(patch, cut)
        first_life(config_at(run.path), acknowledged)
    assert len(cuts) >= len(steps) // 2
    for left, known in cuts.items():
        second_life(config_at(left), known)


@pytest.mark.parametrize("most", SOME_OR_ALL)
@pytest.mark.parametrize("kind", ["network", "local"])
def test_a_writer_frozen_at_any_step_changes_nothing_when_it_wakes(
    tmp_path, disk, config_at, monkeypatch, kind, most
):
    def freeze_at(step, config):
        counter, acknowledged, left = itertools.count(), {}, []

        def freeze():
            if next(counter) == step and (lease := writer_lease.held_lease(Path(config.out))):
                second_life(config, acknowledged)
                writer_lease._held[Path(config.out)] = lease  # as the frozen process has it
                left.append(files_of(config.out))

        with monkeypatch.context() as patch, suppress(LeaseLost):
            at_each_step(patch, freeze)
            first_life(config, acknowledged)
        if left:
            assert files_of(config.out) == left[0], step
            second_life(config, acknowledged)
        return bool(left)

    place = disk if kind == "network" else tmp_path
    steps = chosen_steps(config_at(place / "counted"), monkeypatch, most)
    frozen = [freeze_at(step, config_at(place / f"run-{step}")) for step in steps]
    assert sum(frozen) >= len(steps) // 2


def begun(config, name="first"):
    """Returns an open run with two more traces, which are only in its ledger."""
    harness = Harness(config)
    harness.join(name, capacity=1)
    while len(harness.ledger.written_by(name)) < 2:
        harness.work(name)
    harness.written = {each.trace_id for each in harness.ledger.written_by(name)}
    return harness


def held(out):
    return {row[0] for row in query_readonly(RunFolder(out), "SELECT trace_id FROM traces")}


def test_a_killed_run_moves_to_a_network_disk_and_back_over_its_old_self(tmp_path, disk, config_at):
    local, remote = RunFolder(tmp_path / "run"), RunFolder(disk / "run")
    with begun(config_at(local.path)) as first:
        secret = first.ledger.audit_secret()
        shutil.copytree(local.path, remote.path)
    assert held(remote.path) == first.written and remote.ledgers() == [remote.ledger]
    with begun(config_at(remote.path), "away") as away:
        assert [path.name for path in remote.path.glob("ledger*")] == ["ledger.journal"]
    shutil.copytree(remote.path, local.path, dirs_exist_ok=True)
    with begun(config_at(local.path), "back") as back:
        assert back.ledger.audit_secret() == secret
    assert local.ledgers() == [local.ledger] and local.ledger.stat().st_mode & 0o777 == 0o600
    shutil.copytree(local.path, remote.path, dirs_exist_ok=True)
    assert held(remote.path) == first.written | away.written | back.written
    second_life(config_at(remote.path), dict.fromkeys(first.written, "traces"))
    assert {"away", "back"} <= {row["worker"] for row in stored_rows(remote.path)}


def test_a_lost_journal_is_rebuilt_from_the_parts_and_an_old_one_refused(disk, config_at):
    run = RunFolder(disk / "run")
    with begun(config_at(run.path)) as first:
        old = run.journal.read_bytes()
        first.finish()
    run.journal.write_bytes(old)
    with pytest.raises(InputError, match=r"ledger.journal does not know.*Move ledger.journal"):
        Harness(config_at(run.path))
    run.journal.unlink()
    second_life(config_at(run.path), dict.fromkeys(first.written, "traces"))


def test_a_release_of_a_live_run_has_the_traces_that_are_only_in_its_journal(
    tmp_path, disk, config_at, capsys
):
    with begun(config_at(disk / "run")) as live:
        live.work("first")
        live.grade()
        ready = live.ledger.counter.waiting("ready")
        before = files_of(disk / "run")
        assert main(["release", str(disk / "run"), "--out", str(tmp_path / "out"), "--json"]) == 0
        assert files_of(disk / "run") == before
    assert json.loads(capsys.readouterr().out)
    assert len(stored_rows(tmp_path / "out")) == ready > 0
