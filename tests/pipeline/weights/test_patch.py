import hashlib
import random

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

from tests.support.rollouts import patch_at, tensors_at, version_at
from tracemill.pipeline.weights import patch as patches
from tracemill.pipeline.weights.patch import Patch
from tracemill.pipeline.weights.snapshot import BadWeights, Snapshot


def file_of(snapshot):
    return b"".join(snapshot.chunks())


def test_a_snapshot_is_a_safetensors_file_named_by_its_hash():
    snapshot = Snapshot.of(tensors := tensors_at())
    assert snapshot.version() == f"sha256:{hashlib.sha256(file_of(snapshot)).hexdigest()}"
    for read in (safetensors.torch.load(file_of(snapshot)), snapshot.tensors()):
        assert read.keys() == tensors.keys()
        assert all(read[name].equal(tensors[name].bfloat16()) for name in tensors)


def test_the_layout_that_stored_runs_depend_on_stays():
    snapshot = Snapshot.of({"b": torch.tensor([[1.0, -2.0]]), "a": torch.tensor(0.5)})
    header = (
        b'{"a":{"dtype":"BF16","shape":[],"data_offsets":[0,2]},'
        b'"b":{"dtype":"BF16","shape":[1,2],"data_offsets":[2,6]}}  '
    )
    assert file_of(snapshot) == b"p" + bytes(7) + header + bytes.fromhex("003f803f00c0")


@pytest.mark.parametrize("share", [0.001, 0.3, 1])
def test_a_patch_gives_any_bits_and_takes_them_back(share, monkeypatch):
    monkeypatch.setattr(patches, "_BLOCK", 1000)
    old, new, copy = (Snapshot.of(tensors_at()) for _ in range(3))
    rng = np.random.default_rng(0)
    changed = rng.random(len(new.bits)) < share
    new.bits[changed] = rng.integers(0, 2**16, changed.sum())  # NaNs and signed zeros too
    patch = Patch.read(Patch.between(old, new, old.version(), new.version()).data)
    patch.apply(copy)
    assert file_of(copy) == file_of(new) and patch.version == copy.version()
    patch.apply(copy, backwards=True)
    assert file_of(copy) == file_of(old) and patch.base == copy.version()


def test_a_step_at_a_usual_rate_gives_a_patch_fifty_times_smaller_than_the_weights():
    torch.manual_seed(0)
    weights = torch.nn.Parameter(0.02 * torch.randn(500_000))  # as small as a large model's
    optimizer, snapshots = torch.optim.AdamW([weights], lr=1e-6), []
    for step in range(20):
        weights.grad = torch.randn_like(weights)
        optimizer.step()
        snapshots += [Snapshot.of({"w": weights})] if step >= 18 else []
    patch = Patch.between(*snapshots, *(each.version() for each in snapshots))
    assert (snapshots[0].bits != snapshots[1].bits).mean() > 0.005
    assert 50 * len(patch.data) < snapshots[0].size


def test_damage_to_a_patch_is_refused_or_shows_in_the_hash():
    whole, rng = patch_at(1).data, random.Random(0)
    for _ in range(150):
        at, snapshot = rng.randrange(len(whole)), Snapshot.of(tensors_at())
        data = rng.choice([whole[:at], whole[:at] + rng.randbytes(1) + whole[at + 1 :]])
        try:
            Patch.read(data).apply(snapshot)
        except BadWeights:
            continue
        is_right = snapshot.version() == version_at(1)
        assert is_right == snapshot.tensors()["b"].equal(tensors_at(1)["b"].bfloat16())


@pytest.mark.parametrize("block", ["0", "7", "-1", "x"])
def test_a_patch_cannot_unpack_to_more_than_the_weights(block):
    packed = np.frombuffer((2**31).to_bytes(4, "little") + b"small", np.uint8)
    data = safetensors.numpy.save({block: packed}, {"base": version_at(), "version": version_at(1)})
    with pytest.raises(BadWeights, match="damaged"):
        Patch.read(data).apply(Snapshot.of(tensors_at()))


def test_only_a_whole_snapshot_of_bf16_is_taken():
    whole = file_of(Snapshot.of(tensors_at()))
    for data in (b"", b"text", whole[:-2], whole + b"00", safetensors.torch.save(tensors_at())):
        with pytest.raises(BadWeights):
            Snapshot([data])
