"""The columns of a trace. `docs/traces.md` says what each means."""

from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from tracemill.pipeline.config.sampling import ADDED_SAMPLING

_TEXT, _IDS = pa.string(), pa.list_(pa.int32())

_MESSAGE = pa.struct({"role": _TEXT, "content": _TEXT})
_CALL = pa.struct({"message": pa.int32(), "start": pa.int32(), "name": _TEXT, "code": _TEXT})
_EPISODE = pa.struct(
    {
        "first_message": pa.int32(),
        "tools": _TEXT,
        "native": pa.bool_(),
        "environment": _TEXT,
        "task": _TEXT,
        "score": pa.float64(),
    }
)
_SAMPLING = pa.struct(
    {
        "temperature": pa.float64(),
        "top_p": pa.float64(),
        "top_k": pa.int64(),
        "max_tokens": pa.int32(),
        "noise": _TEXT,
    }
)
_SEGMENT = pa.struct(
    {
        "start": pa.int32(),
        "tokens": pa.int32(),
        "worker": _TEXT,
        "proof_start": pa.int32(),
        "proof_bytes": pa.int32(),
    }
)
_STAGE = pa.struct({"contributor": _TEXT, "first_layer": pa.int32(), "last_layer": pa.int32()})
_DRIFT = pa.struct(
    dict.fromkeys(
        ["chunk_mismatches", "chunk_mantissa", "trace_mantissa", "token_gap", "trace_gap"],
        pa.float64(),
    )
)

TRACE_SCHEMA = pa.schema(
    {
        "trace_id": _TEXT,
        "problem_id": _TEXT,
        "task_type": _TEXT,
        "source": _TEXT,
        "prompt": _TEXT,
        "response": _TEXT,
        "messages": pa.list_(_MESSAGE),
        "tools": pa.list_(_TEXT),
        "tool_calls": pa.list_(_CALL),
        "reasoning_open": pa.bool_(),
        "model": _TEXT,
        "model_revision": _TEXT,
        "sample": pa.int32(),
        "planned": pa.bool_(),
        "seed": pa.int64(),
        "sampling": _SAMPLING,
        "input_ids": _IDS,
        "output_ids": _IDS,
        "finish_reason": _TEXT,
        "proof": pa.binary(),
        "worker": _TEXT,
        "accelerator": _TEXT,
        "engine": _TEXT,
        "segments": pa.list_(_SEGMENT),
        "audit": _TEXT,
        "audit_reason": _TEXT,
        "audit_drift": _DRIFT,
        "auditor": _TEXT,
        "score": pa.float64(),
        "status": _TEXT,
        "reason": _TEXT,
        "extracted": _TEXT,
        "verifier_version": _TEXT,
        "created_at": pa.timestamp("ms"),
        "generation_seconds": pa.float64(),
        "audit_seconds": pa.float64(),
        "verify_seconds": pa.float64(),
        "server_finish_reason": _TEXT,
        "extra_body": _TEXT,
        "graded_with": _TEXT,
        "episode": _EPISODE,
        "stages": pa.list_(_STAGE),
    }
)


WIDE_SCHEMA = TRACE_SCHEMA.set(
    TRACE_SCHEMA.get_field_index("sampling"),
    pa.field("sampling", pa.struct([*_SAMPLING, *((key, pa.float64()) for key in ADDED_SAMPLING)])),
)
"""That of a run in which a model sets `min_p` or a penalty."""


def schema_for(models: Mapping[str, Mapping[str, Any]]) -> pa.Schema:
    """`models` is from a part's metadata."""
    keys = {key for model in models.values() for key in model.get("sampling") or ()}
    return WIDE_SCHEMA if keys & ADDED_SAMPLING.keys() else TRACE_SCHEMA


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """A column that an older file lacks is null."""
    names = set(table.column_names)
    columns = [
        table[field.name] if field.name in names else pa.nulls(len(table), field.type)
        for field in schema
    ]
    return pa.Table.from_arrays(columns, schema=schema)
