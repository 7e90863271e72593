"""Finds the model's own last word in what a trainer calls a completion."""

import re
from collections.abc import Mapping

from tracemill.tasks.errors import InputError
from tracemill.verifiers.response import Response

TOOL_RESULT = re.compile(r"^<tool_response>", re.MULTILINE)

# Without its special tokens, the header of the next turn is a bare word.
_AFTER_RESULT = re.compile(r"(?s).*</tool_response>\s*(?:assistant\n)?")
_REASONING = ("reasoning_content", "reasoning", "thinking")


def response_of(completion: object, finish_reason: str | None, reasoning_open: bool) -> Response:
    """A completion that ends with a tool's call or result has not answered."""
    if isinstance(completion, str):
        return Response(_after_tools(completion), finish_reason, reasoning_open)
    messages = [completion] if isinstance(completion, Mapping) else completion
    if not isinstance(messages, list) or not all(isinstance(each, Mapping) for each in messages):
        raise InputError(
            f"a completion is {completion!r:.60}. Pass it as text or as a list of messages."
        )
    last = messages[-1] if messages else {}
    if last.get("role", "assistant") != "assistant" or last.get("tool_calls"):
        return Response("", "tool_calls")
    text = _text(last.get("content"))
    if any(last.get(name) for name in _REASONING):
        # A parser has set the reasoning aside. Had it never ended, there would be no content.
        return Response(f"</think>{text}", finish_reason)
    return Response(text, finish_reason, reasoning_open)


def opens_reasoning(prompt: object) -> bool:
    """Whether a prompt, as text or with the start of the model's message, ends inside `<think>`."""
    if isinstance(prompt, list) and prompt and isinstance(last := prompt[-1], Mapping):
        prompt = last.get("content") if last.get("role") == "assistant" else None
    return isinstance(prompt, str) and prompt.rstrip().endswith("<think>")


def _after_tools(text: str) -> str:
    if not TOOL_RESULT.search(text):
        return text
    results = _AFTER_RESULT.match(text)
    rest = text[results.end() :] if results else text
    return "" if TOOL_RESULT.search(rest) else rest


def _text(content: object) -> str:
    if isinstance(content, list):
        parts = (part.get("text") if isinstance(part, Mapping) else part for part in content)
        return "".join(part for part in parts if isinstance(part, str))
    if not isinstance(content, str | None):
        raise InputError(f"a message's content is {content!r:.60}. Pass it as text.")
    return content or ""
