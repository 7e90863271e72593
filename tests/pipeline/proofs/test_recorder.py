import numpy as np
import pytest
import torch

from tracemill.pipeline.proofs.recorder import MissingRows, Recorder, top_entries


def assert_peaks_of(peaks, rows):
    chunks = rows.to(torch.bfloat16).split(32)
    assert len(peaks.indices) == len(chunks)
    for chunk, indices, bits in zip(chunks, peaks.indices, peaks.bits, strict=True):
        flat = chunk.flatten()
        assert len(set(indices)) == 128
        assert flat[indices].view(torch.uint16).tolist() == bits.tolist()
        assert sorted(flat[indices].abs().tolist()) == sorted(flat.abs().topk(128).values.tolist())


@pytest.mark.parametrize("seed", range(12))
def test_rows_survive_chunked_prefill_preemption_and_running_ahead(seed):
    rng, recorder = np.random.default_rng(seed), Recorder()
    torch.manual_seed(seed)
    live = {}
    for name in map(str, range(20)):
        prompt, tokens = int(rng.integers(1, 50)), int(rng.choice([1, 31, 32, 33, 64, 81, 150]))
        prefill = rng.random() < 0.3
        end = prompt + tokens - 1 + (0 if prefill else int(rng.integers(3)))
        rows, known = torch.randn(end, 160), end if prefill else prompt
        live[name] = {"rows": rows, "prompt": prompt, "tokens": tokens, "at": 0, "known": known}
        recorder.watch(name, prompt - 1, prefill)
    while live:
        names = [name for name in live if rng.random() < 0.8]
        spans = []
        for each in map(live.get, names):
            if rng.random() < 0.02:
                each["at"] = 0
            length = min(each["known"] - each["at"], int(rng.integers(1, 70)))
            spans.append((each["rows"], each["at"], length))
            each["at"] += length
            each["known"] = min(len(each["rows"]), max(each["known"], each["at"] + 1))
        hidden = torch.cat([*(rows[at : at + n] for rows, at, n in spans), torch.ones(3, 160)])
        recorder.record(hidden, names, [span[1] for span in spans], [span[2] for span in spans])
        hidden.zero_()  # an engine reuses its buffer
        for name in [name for name in names if live[name]["at"] == len(live[name]["rows"])]:
            each = live.pop(name)
            rows = each["rows"][each["prompt"] - 1 :][: each["tokens"]]
            assert_peaks_of(recorder.finish(name, each["tokens"]), rows)


@pytest.mark.parametrize("prefill", [False, True])
def test_a_row_that_was_never_shown_is_an_error(prefill):
    recorder = Recorder()
    recorder.watch("a", 0, prefill)
    for position in (0, 2):
        recorder.record(torch.randn(1, 160), ["a"], [position], [1])
    with pytest.raises(MissingRows, match="saw 1 hidden states for 3 tokens"):
        recorder.finish("a", 3)


def test_the_path_for_gpus_picks_the_same_magnitudes(monkeypatch):
    torch.manual_seed(0)
    bits = torch.randn(3, 32 * 160).to(torch.bfloat16).view(torch.int16)
    on_cpu = top_entries(bits)
    monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    on_gpu = top_entries(bits)
    assert torch.equal((on_cpu[:, 1] & 0x7FFF).sort().values, (on_gpu[:, 1] & 0x7FFF).sort().values)
    assert torch.equal(bits.gather(1, on_gpu[:, 0].long()).int(), on_gpu[:, 1])


@pytest.mark.parametrize(
    "shape", [(3, 128), (2, 577), (40, 32 * 576), (2, 7 * 1000), (3, 32 * 7168)]
)
@pytest.mark.parametrize("kind", ["normal", "negative", "channels", "ties", "zeros"])
def test_top_entries_are_those_of_a_plain_sort(shape, kind):
    values = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    values = {
        "normal": values,
        "negative": -values.abs(),
        "channels": values * (1 + 50 * (torch.arange(shape[1]) % 64 == 3)),
        "ties": values.round(),
        "zeros": values * 0,
    }[kind].bfloat16()
    expected = values.abs().sort(descending=True, stable=True).indices[:, :128]
    assert top_entries(values.view(torch.int16))[:, 0].tolist() == expected.tolist()
