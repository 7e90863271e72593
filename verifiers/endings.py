"""What a server's finish reason means. Each provider has its own words for the same few."""

from typing import Literal

Ending = Literal["stop", "length", "tool_calls"]

_WORDS: dict[Ending, tuple[str, ...]] = {
    "stop": ("stop", "eos", "eos_token", "stop_sequence", "end_turn", "complete", "completed"),
    "length": (
        *("length", "max_tokens", "max_output_tokens", "max_completion_tokens", "max_new_tokens"),
        *("model_length", "model_context_window_exceeded"),
        "repetition",  # vLLM cuts a loop short, which would have run to the budget
    ),
    "tool_calls": ("tool_calls", "tool_call", "tool_use", "function_call"),
}
_ENDINGS = {word: ending for ending, words in _WORDS.items() for word in words}


def ending_of(finish_reason: object) -> Ending | None:
    """None for any other reason, which is a fault of the server's and not the model's doing."""
    return _ENDINGS.get(str(finish_reason).strip().lower())
