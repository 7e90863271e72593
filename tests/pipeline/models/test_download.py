"""The real Hub client, against a stand-in that fails for a while."""

import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from huggingface_hub import constants, hf_api
from huggingface_hub.utils import _http

from tests.support.hub import Refusal, serving
from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.ranges.weights import range_folder
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.models import download
from tracemill.tasks.errors import InputError

NAME, COMMIT = "lab/large", f"{1:040x}"
INDEX = json.dumps({"weight_map": {"a": "one.safetensors", "b": "two.safetensors"}}).encode()
FILES = {"config.json": b"{}", "model.safetensors.index.json": INDEX}
FILES |= {"one.safetensors": b"1", "two.safetensors": b"2"}


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with serving() as served:
        served.add(NAME, FILES)
        served.pauses = []
        answer = served.answer

        def as_a_model(method, url, *rest):
            url = url.replace("/api/models/", "/api/datasets/")
            return answer(method, url if url.startswith("/api") else f"/datasets{url}", *rest)

        served.answer = as_a_model
        template = served.endpoint + "/{repo_id}/resolve/{revision}/{filename}"
        for name, value in {
            "ENDPOINT": served.endpoint,
            "HUGGINGFACE_CO_URL_TEMPLATE": template,
            "HF_HUB_OFFLINE": False,
            "HF_HUB_CACHE": str(tmp_path),
        }.items():
            monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(hf_api.api, "endpoint", served.endpoint)
        monkeypatch.setattr(download, "time", SimpleNamespace(sleep=served.pauses.append))
        monkeypatch.setattr(_http, "time", SimpleNamespace(sleep=lambda _: None))
        yield served


def refusing(times, status, headers):
    def refuse():
        if left := refuse.left:
            refuse.left = left - 1
            raise Refusal(status, headers)

    refuse.left = times
    return refuse


def weights_in(tmp_path):
    return sorted(path.name for path in tmp_path.glob("*/snapshots/*/*.safetensors"))


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize("route", ["tree", "resolve"])
def test_a_passing_error_is_waited_out(hub, tmp_path, route, status):
    hub.before[route] = refusing(12 if route == "tree" else 60, status, {"Retry-After": "7"})
    download.download_weights(NAME, COMMIT)
    assert weights_in(tmp_path) == ["one.safetensors", "two.safetensors"]
    assert set(hub.pauses) == {7}


@pytest.mark.parametrize(
    ("layers", "tied", "wanted"),
    [
        (range(2), False, "a b"),
        (range(2, 11), False, "c"),
        (range(11, 12), False, "d e"),
        (range(11, 12), True, "a d e"),
    ],
)
def test_a_range_of_layers_fetches_only_its_own_files(hub, tmp_path, layers, tied, wanted):
    places = {"model.embed_tokens": "a", "model.layers.1.mlp": "b", "model.layers.10.mlp": "c"}
    places |= {"model.layers.11.mlp": "d", "model.norm": "e", "model.layers.12.embed_tokens": "f"}
    index = {"weight_map": {f"{name}.weight": f"{f}.safetensors" for name, f in places.items()}}
    files = dict.fromkeys(index["weight_map"].values(), b"1")
    config = {"num_hidden_layers": 12, "tie_word_embeddings": tied}
    files["config.json"] = json.dumps(config).encode()
    files["model.safetensors.index.json"] = json.dumps(index).encode()
    hub.add("lab/deep", files)
    with range_folder(EngineSpec("auto", "lab/deep", "main", (), 64, 1), layers) as folder:
        linked = sorted(path.name for path in Path(folder).glob("*.safetensors") if path.exists())
    assert weights_in(tmp_path) == linked == [f"{each}.safetensors" for each in wanted.split()]


def test_the_small_files_in_a_cache_do_not_pass_for_the_model(hub, tmp_path):
    (folder := tmp_path / "models--lab--large/snapshots" / COMMIT).mkdir(parents=True)
    (folder / "config.json").write_text("{}")
    hub.before["tree"] = refusing(7, 429, {})
    download.download_weights(NAME, COMMIT)
    assert weights_in(tmp_path) == ["one.safetensors", "two.safetensors"]


@pytest.mark.parametrize("status", [401, 403, 404])
def test_a_lasting_error_is_not_tried_again(hub, status):
    hub.before["tree"] = refusing(1000, status, {})
    with pytest.raises(OSError, match=str(status)):
        download.download_weights(NAME, COMMIT)
    assert not hub.pauses


def test_a_model_without_safetensors_is_refused_at_once(hub):
    hub.add(NAME, {"config.json": b"{}", "pytorch_model.bin": b""})
    with pytest.raises(InputError, match="safetensors"):
        download.download_weights(NAME, COMMIT)
    assert not hub.pauses


def test_the_tries_end(hub):
    hub.before["tree"] = refusing(1000, 429, {})
    with pytest.raises(RunFailed, match="20 tries: 429"):
        download.download_weights(NAME, COMMIT)
    assert len(hub.pauses) == 19
