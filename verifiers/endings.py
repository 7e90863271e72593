"""What servers' words for the end of a response mean."""

STOPPED = frozenset({"stop", "eos", "eos_token", "stop_sequence", "end_turn"})
CUT_OFF = frozenset({"length", "max_tokens", "max_output_tokens", "model_length", "repetition"})
CALLS_TOOL = frozenset({"tool_calls", "tool_use", "function_call"})
FAULT = "fault"

_AS_STORED = {
    **dict.fromkeys(STOPPED, "stop"),
    **dict.fromkeys(CUT_OFF, "length"),
    **dict.fromkeys(CALLS_TOOL, "tool_calls"),
}


def as_stored(word: str | None) -> str | None:
    """The `finish_reason` that a run would store, or FAULT where it would ask again."""
    return _AS_STORED.get(str(word).strip().lower(), FAULT) if word else None
