import pytest
from huggingface_hub import constants

from tests.support.groups import TINY, cache_tiny_model
from tests.support.visitors import pool_config


@pytest.fixture(scope="session")
def tiny_cache(tmp_path_factory):
    return cache_tiny_model(tmp_path_factory.mktemp("hub"))


@pytest.fixture
def config(tiny_cache, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tiny_cache))
    return pool_config(tmp_path, 150, models=[{"name": TINY}], sampling__max_tokens=12)
