import os
import random
from dataclasses import replace

import pytest

from tests.support.rollouts import patch_at, publish, version_at
from tracemill.pipeline.store import versions
from tracemill.pipeline.store.folder import open_folder
from tracemill.pipeline.store.mirror.files import in_order, local_files
from tracemill.pipeline.store.versions import VersionStore
from tracemill.pipeline.weights.patch import Patch
from tracemill.pipeline.weights.snapshot import BadWeights
from tracemill.pipeline.weights.working_copy import WorkingCopy


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(versions, "CHUNK_BYTES", 300)
    with open_folder(str(tmp_path / "run")) as folder:
        yield folder


def store_with(folder, *lines):
    store = VersionStore(folder)
    for steps in [(), *lines]:
        publish(store, *steps)
    return store


def watched(store, limit=10**6):
    """Returns a worker's copy, and the pieces that it is sent."""
    pieces = []
    return WorkingCopy(lambda fetch: pieces.append(store.piece(fetch)) or pieces[-1], limit), pieces


def test_a_copy_goes_from_any_version_to_any_other_over_forks_and_a_restart(folder):
    lines = [(1,), (1, 2), (1, 2, 3), (1, 4), (1, 4, 5), (6,)]
    store_with(folder, *lines)
    copy, pieces = watched(VersionStore(folder))
    for steps in random.Random(0).choices([(), *lines], k=30):
        assert copy.move_to(version_at(*steps)).version() == version_at(*steps)
    assert sum(len(piece.data) for piece in pieces if piece.is_snapshot) == copy._snapshot.size


def test_going_back_to_a_version_in_use_needs_no_transfer(folder):
    copy, pieces = watched(store_with(folder, (1,), (1, 2)))
    copy.move_to(version_at(1, 2))
    pieces.clear()
    for steps in [(1,), (1, 2), ()]:
        assert copy.move_to(version_at(*steps)).version() == version_at(*steps)
    assert not pieces


def test_a_latecomer_starts_from_a_recent_snapshot_which_is_not_mirrored(folder):
    lines = [tuple(range(1, end)) for end in range(2, 42)]
    copy, pieces = watched(store_with(folder, *lines))
    assert copy.move_to(version_at(*lines[-1])).version() == version_at(*lines[-1])
    assert pieces[0].is_snapshot and pieces[0].version != version_at()
    assert len({piece.version for piece in pieces}) < 20
    assert len(list(folder.weights.glob("*.snapshot.*"))) == 2
    assert sum(name.startswith("weights/") for name in local_files(folder)) == 41


def test_a_download_starts_again_when_a_newer_snapshot_replaces_its_own(folder):
    lines = iter(tuple(range(1, end)) for end in range(2, 99))
    store = store_with(folder)
    while not list(folder.weights.glob(".recent-*")):
        wanted = publish(store, *next(lines))

    def source(fetch):
        while fetch.offset and store._snapshots.get(wanted):
            publish(store, *next(lines))
        return store.piece(fetch)

    assert WorkingCopy(source, 10**6).move_to(wanted).version() == wanted


def test_a_bad_patch_is_refused_and_leaves_the_store_as_it_was(folder):
    store = store_with(folder, (1,))
    good, before = patch_at(1, 2), set(folder.weights.iterdir())
    for patch, message in [
        (patch_at(3, 4), "never published"),
        (replace(good, base=version_at()), "hash to"),
        (Patch.read(good.data[:-9] + bytes(9)), "damaged|hash to"),
    ]:
        with pytest.raises(BadWeights, match=message):
            store.add_patch(patch)
    with pytest.raises(BadWeights, match="hashes to"):
        store.add_snapshot(version_at(5), map(bytes, store.weights(version_at()).chunks()))
    assert set(folder.weights.iterdir()) == before
    assert store.weights(publish(store, 1, 2)).version() == good.version


def test_a_worker_refuses_a_file_over_its_limit_or_with_another_hash(folder):
    store = store_with(folder, (1,))
    with pytest.raises(BadWeights, match="the limit is 1,000"):
        watched(store, limit=1000)[0].move_to(version_at())
    (path,) = folder.weights.glob("*.snapshot.*")
    path.write_bytes(path.read_bytes()[:-1] + b"\0")
    copy, _ = watched(store)
    with pytest.raises(BadWeights, match="hash to"):
        copy.move_to(version_at(1))
    assert copy.version is None
    with pytest.raises(BadWeights, match="weights is damaged"):
        VersionStore(folder).weights(version_at(1))


def patch_file(folder, *steps):
    return folder.weights / f"{version_at(*steps).removeprefix('sha256:')}.patch.safetensors"


def test_a_mirror_gets_each_patch_after_its_base(folder):
    lines = [(1,), (1, 2), (1, 2, 3), (1, 2, 3, 4)]
    store_with(folder, *lines)
    paths = [*folder.weights.glob("*.snapshot.*"), *(patch_file(folder, *each) for each in lines)]
    for second, path in enumerate(paths):
        os.utime(path, (second, second))
    copied = [name for name in in_order(local_files(folder)) if name.startswith("weights/")]
    assert copied == [f"weights/{path.name}" for path in paths]


@pytest.mark.parametrize("sent", ["patch", "snapshot"])
def test_a_version_whose_base_is_lost_is_unknown_until_it_is_published_again(folder, sent):
    lost = store_with(folder, (1,), (1, 2), (1, 2, 3)).weights(version_at(1, 2))
    patch_file(folder, 1).unlink()
    store = VersionStore(folder)
    assert [version_at(*range(1, end)) in store for end in range(1, 5)] == [True] + [False] * 3
    if sent == "patch":
        publish(store, 1)
    else:
        store.add_snapshot(version_at(1, 2), map(bytes, lost.chunks()))
    assert version_at(1, 2, 3) in store
    assert watched(store)[0].move_to(version_at(1, 2, 3)).version() == version_at(1, 2, 3)
