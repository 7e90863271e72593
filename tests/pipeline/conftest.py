from functools import cache

import pytest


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
