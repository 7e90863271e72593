"""Reads a prompt that is a list of chat messages, in OpenAI's form or ShareGPT's."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tracemill.tasks.errors import BadTask, LeftOut
from tracemill.tasks.fields import is_blank, structured

Message = dict[str, str]

_ROLES = {"system": "system", "developer": "system", "user": "user", "human": "user"}
_ROLES |= dict.fromkeys(("assistant", "gpt", "model"), "assistant")
_AS_TEXT = re.compile(r"""\s*\[\s*\{\s*["'](role|content|from|value)["']\s*:""")


class ChatPrompt(NamedTuple):
    """`prompt` is the last user message, `history` all before it, and `reply` what follows it."""

    prompt: str
    history: list[Message]
    reply: str | None = None


def as_messages(value: object) -> list[Message] | None:
    """None if the value is no list of messages, nor the text of one."""
    if isinstance(value, str) and _AS_TEXT.match(value):
        value = structured(value)
    if not isinstance(value, list | tuple) or not value:
        return None
    if not all(isinstance(item, Mapping) and item.keys() & {"role", "from"} for item in value):
        return None
    return [_message(item, number) for number, item in enumerate(value, 1)]


def as_history(value: object) -> list[Message]:
    """Messages, or pairs of what was asked and answered, as Alpaca's layout has them."""
    if is_blank(value) or (value := structured(value)) in ([], ()):
        return []
    if messages := as_messages(value):
        return messages
    if not isinstance(value, list | tuple) or not all(
        isinstance(pair, list | tuple) and len(pair) == 2 for pair in value
    ):
        raise BadTask(
            '"history" is no list of messages, nor of [question, answer] pairs. '
            "Write it so, or rename the column."
        )
    turns = (turn for pair in value for turn in zip(("user", "assistant"), pair, strict=True))
    return [_message({"role": role, "content": text}, n) for n, (role, text) in enumerate(turns, 1)]


def as_chat(value: object) -> ChatPrompt | None:
    if (messages := as_messages(value)) is None:
        return None
    asked = [at for at, message in enumerate(messages) if message["role"] == "user"]
    if not asked or is_blank(messages[asked[-1]]["content"]):
        raise BadTask('the messages ask nothing. End them with one whose role is "user".')
    after = messages[asked[-1] + 1 :]
    if [message["role"] for message in after] not in ([], ["assistant"]):
        raise BadTask("messages follow the last user message. Move or remove them.")
    reply = after[0]["content"] if after else None
    return ChatPrompt(messages[asked[-1]]["content"], messages[: asked[-1]], reply)


def conversation(system: str | None, history: Sequence[Message], asked: str) -> list[Message]:
    """What is sent. A task's own system message takes the place of the config's."""
    has_own = bool(history) and history[0]["role"] == "system"
    opening = [{"role": "system", "content": system}] if system and not has_own else []
    return [*opening, *history, {"role": "user", "content": asked}]


def _message(given: Mapping[str, object], number: int) -> Message:
    role = str(given.get("role") or given.get("from")).strip().lower()
    if role not in _ROLES:
        raise BadTask(f'message {number} has the role "{role}". Use system, user or assistant.')
    content = given.get("content", given.get("value"))
    if isinstance(content, list):
        if any(map(_is_picture, content)):
            raise LeftOut(f"message {number} holds a picture.", "needs_picture")
        parts = [part.get("text") if isinstance(part, Mapping) else part for part in content]
        if texts := [part for part in parts if isinstance(part, str)]:
            content = "\n".join(texts) if len(texts) == len(parts) else None
    if not isinstance(content, str):
        raise BadTask(f"message {number} holds something other than text. Write it as text.")
    return {"role": _ROLES[role], "content": content}


def _is_picture(part: object) -> bool:
    if not isinstance(part, Mapping):
        return False
    return "image" in str(part.get("type")) or bool(part.get("image") or part.get("image_url"))


def turns_in(messages: Sequence[Message]) -> list[tuple[str, list[str]]]:
    """Pairs each of the model's messages with the texts that answer it. The first must be its."""
    turns = list[tuple[str, list[str]]]()
    for message in messages:
        if message["role"] == "assistant":
            turns.append((message["content"], []))
        else:
            turns[-1][1].append(message["content"])
    return turns
