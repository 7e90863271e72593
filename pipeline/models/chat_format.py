"""A model's tokenizer and chat template, without torch.

transformers' loader imports torch, which would cost the coordinator 330 MB and five seconds. So it
runs once in a process of its own, and what it makes of the model's files is cached.
"""

import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import copy
from functools import cached_property, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tokenizers import Tokenizer

from tracemill.pipeline.config.models import is_own_template_arg, is_template
from tracemill.pipeline.models import tokenizer
from tracemill.pipeline.models.checkpoint import cache_folder, write_cache
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.paths import user_path
from tracemill.tasks.sources.text import read_text

if TYPE_CHECKING:
    from jinja2 import nodes

SMALL_FILES = ["*.json", "*.jinja", "*.model", "merges.txt"]
_LOADER = Path(tokenizer.__file__)
_MOST_CHARACTERS = 2**20
GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")


class ChatFormat:
    def __init__(self, folder: Path, facts: Mapping[str, Any]) -> None:
        self._folder = folder
        self._token_variables = facts["special_tokens"]
        self.template: str = facts["template"]
        self.response_template: dict[str, Any] | None = facts["response_template"]
        self.end_id: int | None = facts["end_id"]
        self.as_json: str = facts["tokenizer"]
        self.backend = Tokenizer.from_str(self.as_json)

    def with_template(self, template: str) -> "ChatFormat":
        other = copy(self)
        other.template = template
        return other

    @property
    def added_tokens(self) -> list[str]:
        return [token.content for token in self.backend.get_added_tokens_decoder().values()]

    @property
    def special_tokens(self) -> list[str]:
        added = self.backend.get_added_tokens_decoder().values()
        return [token.content for token in added if token.special]

    def render(
        self,
        messages: Sequence[Mapping[str, Any]],
        variables: Mapping[str, Any],
        opening: bool = True,
    ) -> str:
        """Applies the chat template. With `opening`, it adds the generation prompt."""
        from transformers.utils.chat_template_utils import render_jinja_template

        texts, _ = render_jinja_template(
            [messages],
            chat_template=self.template,
            add_generation_prompt=opening,
            **{**self._token_variables, **variables},
        )
        return str(texts[0])

    @cached_property
    def whole(self) -> Any:
        """Loads the full transformers tokenizer, which imports torch."""
        return tokenizer.load_tokenizer(self._folder)


def chat_format(folder: Path) -> ChatFormat:
    """Loads a folder's ChatFormat, cached by content. Raises ValueError if it does not load."""
    content = hashlib.sha256(version("transformers").encode() + _LOADER.read_bytes())
    for path in sorted(path for pattern in SMALL_FILES for path in folder.glob(pattern)):
        content.update(path.name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return _cached(folder, content.hexdigest())


@lru_cache(maxsize=8)
def _cached(folder: Path, content: str) -> ChatFormat:
    path = cache_folder() / f"{content}.json"
    with suppress(OSError, ValueError, KeyError):
        return ChatFormat(folder, json.loads(path.read_bytes()))
    write_cache(path, text := _tokenizer_facts(folder))
    return ChatFormat(folder, json.loads(text))


def _tokenizer_facts(folder: Path) -> str:
    if "torch" in sys.modules:
        return tokenizer.tokenizer_facts(folder)
    done = subprocess.run([sys.executable, "-P", _LOADER, folder], capture_output=True, text=True)
    if done.returncode:
        raise ValueError((done.stderr.strip().splitlines() or ["its process was killed"])[-1])
    return done.stdout.splitlines()[-1]


def supplied_template(setting: str) -> str:
    """Returns the template of a `chat_template` setting, which is its text or a file's name."""
    if is_template(setting):
        return setting
    hint = "Set chat_template to a Jinja file"
    try:
        text = read_text(user_path(setting), _MOST_CHARACTERS)
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", None) or first_line(error)
        raise InputError(f"{setting} cannot be read: {cause}. {hint}.") from None
    if len(text) == _MOST_CHARACTERS or not is_template(text) or text.lstrip().startswith('{\n  "'):
        raise InputError(f"{setting} is no chat template. {hint} of under 1 MB.")
    return text


def unread_variable(template: str, given: Collection[str]) -> str | None:
    """Describes the first given variable that the template would silently ignore, if any."""
    from jinja2 import Environment, meta

    environment = Environment(extensions=["jinja2.ext.loopcontrols"])
    tree = environment.parse(GENERATION_TAG.sub("", template))
    read = meta.find_undeclared_variables(tree)
    if not (unread := sorted(set(given) - read)):
        return None
    # Jinja also counts a name that the template sets itself in some branch.
    first_use: dict[str, str] = {}
    for name in _in_order(tree):
        first_use.setdefault(name.name, name.ctx)
    keys = sorted(n for n in read if first_use[n] == "load" and not is_own_template_arg(n))
    known = f"It reads: {', '.join(keys)}" if keys else "It reads no such variables"
    return f'its chat template never reads "{unread[0]}". {known}'


def _in_order(node: "nodes.Node") -> Iterator["nodes.Name"]:
    """Yields names in the order of evaluation, so an assignment's right side comes first."""
    from jinja2 import nodes

    if isinstance(node, nodes.Name):
        yield node
    children = list(node.iter_child_nodes())
    for child in reversed(children) if isinstance(node, nodes.Assign) else children:
        yield from _in_order(child)
