"""A model's tokenizer and chat template, without torch.

transformers' loader imports torch, which would cost the coordinator 330 MB and five seconds. So it
runs once in a process of its own, and what it makes of the model's files is cached.
"""

import hashlib
import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

SMALL_FILES = ["*.json", "*.jinja", "*.model", "merges.txt"]


class ChatFormat:
    def __init__(self, folder: Path, facts: Mapping[str, Any]) -> None:
        self._folder, self._special_tokens = folder, facts["special_tokens"]
        self.template: str = facts["template"]
        self.end_id: int | None = facts["end_id"]
        self.as_json: str = facts["tokenizer"]
        self.backend = Tokenizer.from_str(self.as_json)

    def render(self, messages: Sequence[Mapping[str, Any]], variables: Mapping[str, Any]) -> str:
        from transformers.utils.chat_template_utils import render_jinja_template

        texts, _ = render_jinja_template(
            [messages],
            chat_template=self.template,
            add_generation_prompt=True,
            **{**self._special_tokens, **variables},
        )
        return str(texts[0])

    @cached_property
    def whole(self) -> Any:
        """transformers' own tokenizer."""
        return _load(self._folder)


def chat_format(folder: Path) -> ChatFormat:
    """Raises ValueError if the tokenizer does not load."""
    content = hashlib.sha256(version("transformers").encode())
    for path in sorted(path for pattern in SMALL_FILES for path in folder.glob(pattern)):
        content.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return _cached(folder, content.hexdigest())


@lru_cache(maxsize=8)
def _cached(folder: Path, content: str) -> ChatFormat:
    from huggingface_hub import constants

    path = Path(constants.HF_ASSETS_CACHE, "tracemill", f"{content}.json")
    with suppress(OSError, ValueError, KeyError):
        return ChatFormat(folder, json.loads(path.read_bytes()))
    text = _facts(folder) if "torch" in sys.modules else _facts_from_elsewhere(folder)
    with suppress(OSError):  # the cache may be read-only
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path.with_suffix(f".{os.getpid()}")
        draft.write_text(text)
        draft.replace(path)
    return ChatFormat(folder, json.loads(text))


def _facts_from_elsewhere(folder: Path) -> str:
    done = subprocess.run([sys.executable, "-P", __file__, folder], capture_output=True, text=True)
    if done.returncode:
        raise ValueError((done.stderr.strip().splitlines() or ["its process was killed"])[-1])
    return done.stdout.splitlines()[-1]


def _facts(folder: Path) -> str:
    try:
        tokenizer = _load(folder)
        facts = {
            "tokenizer": tokenizer.backend_tokenizer.to_str(),
            "template": tokenizer.get_chat_template() if tokenizer.chat_template else "",
            "special_tokens": tokenizer.special_tokens_map,
            "end_id": tokenizer.eos_token_id,
        }
    except Exception as error:  # a damaged file may raise anything
        raise ValueError(str(error).strip().partition("\n")[0] or type(error).__name__) from None
    return json.dumps(facts, default=str)


def _load(folder: Path) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    tokenizer.backend_tokenizer.no_truncation()
    tokenizer.backend_tokenizer.no_padding()
    return tokenizer


if __name__ == "__main__":
    try:
        print(_facts(Path(sys.argv[1])))
    except ValueError as failure:
        sys.exit(str(failure))
