"""Checks that the model to be trained would see reasoning and tool calls; counts its tokens."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from tracemill.pipeline.release.report import StudentCheck
from tracemill.pipeline.tools.plain import PRELUDE
from tracemill.pipeline.tools.trainer_format import calling, result_of
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.paths import user_path
from tracemill.verifiers.python_tool import SCHEMA

_THOUGHT = "One and one make two."
_PROBE = [
    {"role": "user", "content": "What is 1 + 1?"},
    {"role": "assistant", "content": f"<think>\n{_THOUGHT}\n</think>\n\nIt is 2."},
]
_CODE, _RESULT = "pow(3, 41)", "36472996377170786403"
_TOOL_PROBE = [
    _PROBE[0],
    calling(_THOUGHT, [_CODE, _CODE], 0),
    *map(result_of, [_RESULT] * 2, (0, 1)),
]
# Templates find the reasoning by its tags. So these are disguised while the student's own template
# runs, and all else that it does stays as it is, but for empty tags that it puts before them.
# U+FDD0 and U+FDD1 are reserved for such use.
_BEFORE = """\
{%- set kept = namespace(messages=[]) -%}
{%- for message in messages -%}
{%- if message['role'] == 'assistant' and message['content'] is string -%}
{%- set text = message['content'].replace('<think>', '\\ufdd0').replace('</think>', '\\ufdd1') -%}
{%- set kept.messages = kept.messages + [dict(message, content=text)] -%}
{%- else -%}
{%- set kept.messages = kept.messages + [message] -%}
{%- endif -%}
{%- endfor -%}
{%- set messages = kept.messages -%}
{%- filter replace('<think>\\n\\n</think>\\n\\n\\ufdd0', '\\ufdd0')
    | replace('</think>\\ufdd0', '\\ufdd0') | replace('<think>\\ufdd0', '\\ufdd0')
    | replace('\\ufdd0', '<think>') | replace('\\ufdd1', '</think>') %}
"""
_AFTER = "{% endfilter %}"


class Student:
    def __init__(self, name: str) -> None:
        folder = user_path(name)
        if name.startswith(("/", ".", "~")) and not folder.is_dir():
            raise InputError(f"The student {name} is no folder. Name a model's folder or Hub id.")
        self._tokenizer = _load(str(folder) if folder.is_dir() else name)
        own = self._tokenizer.get_chat_template()
        try:
            before, thought, _ = self._answer().partition(_THOUGHT)
        except Exception as error:  # a template may raise anything
            raise InputError(
                f"The chat template of {name} failed: {first_line(error)}. Name another student."
            ) from None
        self.check = StudentCheck(
            name=folder.resolve().name if folder.is_dir() else name,
            template="drops" if not thought else "doubles" if "</think>" in before else "keeps",
        )
        self.cure: str | None = None
        """A chat template that keeps all, if its own does not and could be mended."""
        if self.check.template != "keeps":
            self.cure = self._if_sound(_BEFORE + own.removesuffix("\n") + _AFTER)

    def check_tools(self) -> None:
        if not self._shows_tools(self.cure):
            self.check.drops_tools = True
            mended = PRELUDE + (self.cure or self._tokenizer.get_chat_template())
            reasons = self.cure or self.check.template == "keeps"
            self.cure = mended if reasons and self._shows_tools(mended) else None

    def _shows_tools(self, template: str | None) -> bool:
        try:
            text = self._render([*_TOOL_PROBE, _PROBE[1]], template, [SCHEMA])
        except Exception:
            return False
        shown = SCHEMA["function"]["description"], _CODE, _RESULT
        return all(each in text for each in shown) and text.count(_THOUGHT) == 2

    def tokens(self, row: Mapping[str, Any]) -> int:
        """Of a row of `sft`."""
        messages = [json.loads(each) if isinstance(each, str) else each for each in row["messages"]]
        try:
            text = self._render(messages, self.cure, json.loads(row.get("tools") or "null"))
        except Exception as error:
            raise InputError(
                f"The chat template of {self.check.name} refuses these conversations: "
                f"{first_line(error)}. Name another student."
            ) from None
        if self.check.template == "drops" and not self.cure:
            text += messages[-1]["content"].rpartition("</think>")[0]
        return len(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _if_sound(self, template: str) -> str | None:
        try:
            answer = self._answer(template)
        except Exception:
            return None
        found = re.findall(f"</?think>|{_THOUGHT}", answer)
        return template if found == ["<think>", _THOUGHT, "</think>"] else None

    def _answer(self, template: str | None = None) -> str:
        return self._render(_PROBE, template).rpartition(_PROBE[0]["content"])[2]

    def _render(
        self, messages: Sequence[Mapping[str, Any]], template: str | None, tools: Any = None
    ) -> str:
        options = {"tools": tools, "chat_template": template, "tokenize": False}
        return str(self._tokenizer.apply_chat_template(messages, **options))


def _load(name: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(user_path(name), trust_remote_code=False)
    except Exception as error:  # transformers and its HTTP client share no base class
        raise InputError(
            f"The tokenizer of the student {name} did not load: {first_line(error)}. "
            "Check the name, the network, and HF_TOKEN if it is gated."
        ) from None
    if not tokenizer.chat_template:
        raise InputError(f"The student {name} has no chat template. Name its instruct version.")
    return tokenizer
