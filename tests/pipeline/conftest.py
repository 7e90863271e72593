import os
from functools import cache

import pytest

from tests.support.cluster import ray_cluster


@pytest.fixture(autouse=True, scope="session")
def tokenizers_load_once():
    """Loading takes half a second, and hundreds of runs are opened here."""
    from transformers import AutoTokenizer

    load = cache(AutoTokenizer.from_pretrained)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            AutoTokenizer,
            "from_pretrained",
            lambda folder, **options: (load if "snapshots" in folder.parts else load.__wrapped__)(
                folder, **options
            ),
        )
        yield


@pytest.fixture(scope="session")
def cluster():
    """The environment that reaches one real Ray cluster, which the tests share."""
    with ray_cluster() as reach:
        yield os.environ | reach
