"""Checks that the model to be trained would see reasoning and tool calls; counts its tokens."""

import json
import os
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any, NamedTuple

from tracemill.pipeline.models.function_calls import JSON_CALLS
from tracemill.pipeline.models.function_format import PROBE_SCHEMA
from tracemill.pipeline.models.preludes import CALLS_IN_TEXT, IN_PLAIN_TEXT
from tracemill.pipeline.models.tokenizer import load_tokenizer
from tracemill.pipeline.models.tool_calls import calling, result_of, running
from tracemill.pipeline.release.report import Fate, StudentCheck
from tracemill.pipeline.release.subsets.assistant_masks import has_masks, with_masks
from tracemill.pipeline.release.subsets.reasoning_field import TAGS, placed
from tracemill.pipeline.trace.episode import Schema
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.paths import user_path
from tracemill.verifiers.python_tool import SCHEMA
from tracemill.verifiers.reasoning.formats import CLOSE, THINK, ReasoningFormat, Split
from tracemill.verifiers.reasoning.learning import (
    ANSWER,
    ASKED,
    FIELDS,
    THOUGHT,
    ModelFiles,
    UnplacedMarkers,
    learn,
)

_PROBE = [
    ASKED,
    {"role": "assistant", "content": THINK.render(Split(f"\n{THOUGHT}\n", f"\n\n{ANSWER}"))},
]
_CODE, _RESULT = "pow(3, 41)", "36472996377170786403"
_REASONED = THINK.render(Split(f"\n{THOUGHT}\n", ""))
_ITEM = "kettle"


class _Probe(NamedTuple):
    """A first turn with its replies, the tools that it is offered, and what its calls hold."""

    turn: list[dict[str, Any]]
    tools: list[Schema] | None = None
    written: tuple[str, ...] = ()


_PYTHON_PROBE = _Probe(
    [running(THOUGHT, [_CODE, _CODE], 0), *map(result_of, [_RESULT] * 2, (0, 1))],
    [SCHEMA],
    (_CODE,),
)
_FUNCTION = PROBE_SCHEMA["function"]["name"]
_EPISODE_PROBES = (
    _Probe(
        [
            calling(_REASONED, [(_FUNCTION, {"k1_item": _ITEM})], 0),
            result_of(_RESULT, 0, _FUNCTION),
        ],
        [PROBE_SCHEMA],
        (_ITEM,),
    ),
    # Many templates drop the reasoning of every turn before the user's last message.
    _Probe([_PROBE[1], {"role": "user", "content": _RESULT}]),
)
# Templates find the reasoning by its tags. So these are disguised while the student's own template
# runs, and all else that it does stays as it is, but for empty tags that it puts before them.
# U+FDD0 and U+FDD1 are reserved for such use.
_OPEN, _CLOSE = "\ufdd0", "\ufdd1"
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
"""
_AFTER = "{% endfilter %}"


class Student:
    def __init__(self, name: str) -> None:
        folder = user_path(name)
        if name.startswith(("/", ".", "~")) and not folder.is_dir():
            raise InputError(f"The student {name} is no folder. Name a model's folder or Hub id.")
        self._tokenizer = _load(str(folder) if folder.is_dir() else name)
        self._files = ModelFiles.of(self._tokenizer)
        try:
            self._files.render([ASKED], True)
            self._form = learn(self._files) or THINK
        except UnplacedMarkers as markers:
            raise InputError(
                f"The student {name} seems to mark its reasoning with {markers}, but its files do "
                "not show how. Name a copy whose chat template writes reasoning_content."
            ) from None
        except Exception as error:  # a template may raise anything
            raise InputError(
                f"The chat template of {name} failed: {first_line(error)}. Name another student."
            ) from None
        place = next((each for each in (TAGS, *FIELDS) if self._fate(each) == "keeps"), TAGS)
        self.check = StudentCheck(
            name=folder.resolve().name if folder.is_dir() else name,
            template=self._fate(place),
            reasoning_in=place,
        )
        self.fixed_template: str | None = None
        """A chat template that keeps all, if its own does not and could be fixed."""
        if self.check.template != "keeps":
            fixed = _fixed(self._files.template, self._form)
            self.fixed_template = fixed if self._fate(TAGS, fixed) == "keeps" else None

    def _fate(self, place: str, template: str | None = None) -> Fate:
        """What a template does with reasoning that a message holds in this place."""
        files = ModelFiles.of(self._tokenizer, template)
        turn, form = files.after_question(placed(_PROBE[1], place)), self._form
        before, thought, after = turn.partition(THOUGHT)
        if not thought:
            return "drops"
        kinds = [marker.lastgroup for marker in form.markers.finditer(before)]
        if not form.opened_by(before) or ANSWER not in (form.split(after, True).answer or ""):
            return "misplaces"
        return "keeps" if kinds == ["open"] else "doubles"

    def check_turns(self, has_episodes: bool) -> None:
        """Finds a template that shows every turn, call and result, and marks the model's tokens."""
        probes = [_PYTHON_PROBE, *(_EPISODE_PROBES if has_episodes else ())]
        present = self.fixed_template or self._files.template
        reasons = self.fixed_template or self.check.template == "keeps"
        bases = [present] if self.fixed_template else [present, _fixed(present, self._form)]
        tried = [before + base for before in ("", CALLS_IN_TEXT, IN_PLAIN_TEXT) for base in bases]
        if JSON_CALLS.opening.strip() not in present:  # it would teach a form that it never offers
            tried = [each for each in tried if not each.startswith(CALLS_IN_TEXT)]
        found = next((t for t in tried if all(self._shows(probe, t) for probe in probes)), None)
        self.check.drops_tools = found != present
        if found is None or not reasons:
            self.fixed_template = None if self.check.drops_tools else self.fixed_template
            return
        # Ours come first, since a template's own marks would teach a task's history too.
        candidates = with_masks(found, self._end_token(found)), found
        masking = next((t for t in candidates if all(self._masks(p, t) for p in probes)), None)
        self.check.masks = bool(masking)
        chosen = masking or found
        self.fixed_template = None if chosen == self._files.template else chosen

    def _shows(self, probe: _Probe, template: str) -> bool:
        try:
            text = self._render(self._placed(probe), template, probe.tools)
        except Exception:
            return False
        offered = (each["function"]["description"] for each in probe.tools or ())
        shown = all(each in text for each in (*offered, *probe.written, _RESULT))
        return shown and text.count(THOUGHT) == 2

    def _masks(self, probe: _Probe, template: str) -> bool:
        """Whether the template marks all that the model wrote, and nothing that it was told."""
        try:
            encoded = self._tokenizer.apply_chat_template(
                self._placed(probe),
                probe.tools,
                chat_template=template,
                return_dict=True,
                return_assistant_tokens_mask=has_masks(template),
            )
            marked = compress(encoded["input_ids"], encoded["assistant_masks"])
        except Exception:
            return False
        own = self._tokenizer.decode(list(marked))
        has_all = all(each in own for each in (*probe.written, ANSWER)) and own.count(THOUGHT) == 2
        return has_all and _RESULT not in own and ASKED["content"] not in own

    def _placed(self, probe: _Probe) -> list[dict[str, Any]]:
        return [placed(each, self.check.reasoning_in) for each in (ASKED, *probe.turn, _PROBE[1])]

    def _end_token(self, template: str) -> str:
        text = self._render([ASKED, {"role": "assistant", "content": ANSWER}], template)
        return text.rpartition(ANSWER)[2].strip() or str(self._tokenizer.eos_token)

    def tokens(self, row: Mapping[str, Any]) -> int:
        """Of a row of `sft`."""
        messages = [json.loads(each) if isinstance(each, str) else each for each in row["messages"]]
        try:
            text = self._render(
                messages, self.fixed_template, json.loads(row.get("tools") or "null")
            )
        except Exception as error:
            raise InputError(
                f"The chat template of {self.check.name} refuses these conversations: "
                f"{first_line(error)}. Name another student."
            ) from None
        if self.check.template == "drops" and not self.fixed_template:
            text += messages[-1]["content"].rpartition(CLOSE)[0]
        return len(self._tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _render(
        self, messages: Sequence[Mapping[str, Any]], template: str | None, tools: Any = None
    ) -> str:
        options = {"tools": tools, "chat_template": template, "tokenize": False}
        return str(self._tokenizer.apply_chat_template(messages, **options))


def _fixed(template: str, form: ReasoningFormat) -> str:
    """The disguised tags become the student's own markers, in place of any that it adds itself."""
    changes = [
        *((added + _OPEN, _OPEN) for added in (form.render(Split("\n\n", "\n\n")), form.close)),
        *((added + _OPEN, _OPEN) for added in (form.open + "\n", form.open)),
        (_OPEN + "\n" * form.open.endswith("\n"), form.open),
        (_CLOSE, form.close + form.answer_open),
    ]
    filters = " | ".join(f"replace({json.dumps(old)}, {json.dumps(new)})" for old, new in changes)
    return f"{_BEFORE}{{%- filter {filters} %}}\n" + template.removesuffix("\n") + _AFTER


def _load(name: str) -> Any:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    try:
        tokenizer = load_tokenizer(name)
    except Exception as error:  # transformers and its HTTP client share no base class
        raise InputError(
            f"The tokenizer of the student {name} did not load: {first_line(error)}. "
            "Check the name, the network, and HF_TOKEN if it is gated."
        ) from None
    if not tokenizer.chat_template:
        raise InputError(f"The student {name} has no chat template. Name its instruct version.")
    return tokenizer
