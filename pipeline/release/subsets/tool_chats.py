"""Conversations with tool calls, in the form that TRL reads.

Each message is a JSON value. In a struct, every message would have a `tool_calls` key, and some
chat templates take that for a call.
"""

import json
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tracemill.pipeline.models.tool_messages import offered_in, with_calls
from tracemill.pipeline.trace.episode import first_turn
from tracemill.verifiers.reasoning.formats import CLOSE, OPEN

COLUMNS = ["tools", "tool_calls", "episode"]
MESSAGES = pa.list_(pa.json_())


def tool_chats(traces: pa.Table, opened: pa.ListArray) -> dict[str, pa.Array]:
    """Takes the last messages from `opened`. `answer` counts those from the model's first on."""
    rows = traces.select(["messages", *COLUMNS]).to_pylist()
    chats = map(_for_trainers, rows, (each[-1]["content"] for each in opened.to_pylist()))
    texts = [[json.dumps(each, ensure_ascii=False) for each in chat] for chat in chats]
    offered = map(offered_in, rows)
    return {
        "messages": pa.array(texts, pa.list_(pa.string())).cast(MESSAGES),
        "tools": pa.array([json.dumps(each) if each else None for each in offered], pa.string()),
        "answer": pa.array([len(row["messages"]) - first_turn(row) for row in rows], pa.int32()),
    }


def _for_trainers(row: Mapping[str, Any], response: str) -> list[dict[str, Any]]:
    messages = with_calls(row["messages"], row["tool_calls"] or (), row["episode"])
    if "tool_calls" not in messages[-1]:
        messages[-1]["content"] = response
    for message in messages[: first_turn(row)]:
        if message["role"] == "assistant":
            message["weight"] = 0  # the usual mark of a turn that is not to be learnt
    for message in messages[first_turn(row) :]:
        text = message["content"]
        if message["role"] == "assistant" and CLOSE in text and OPEN not in text:
            message["content"] = f"{OPEN}\n" + text.removeprefix("\n")  # the prompt had opened it
    return messages


def all_turns(traces: pa.Table) -> pa.Array:
    """All that the model wrote in each trace."""
    turns = (row["messages"][first_turn(row) :] for row in traces.to_pylist())
    texts = ("\n".join(m["content"] for m in each if m["role"] == "assistant") for each in turns)
    return pa.array(texts, pa.string())
