"""Turns tensors into a frame's rows, and back."""

import torch

from tracemill.pipeline.trace.packed_ids import unpack


def unpack_tokens(rows: bytes | memoryview) -> torch.Tensor:
    return torch.tensor(unpack(bytes(rows)), dtype=torch.long)


def pack_hidden(hidden: torch.Tensor, dtype: str) -> bytes:
    return hidden.to("cpu", getattr(torch, dtype)).contiguous().view(torch.uint8).numpy().tobytes()


def unpack_hidden(rows: bytes | memoryview, count: int, dtype: str) -> torch.Tensor:
    return torch.frombuffer(bytearray(rows), dtype=getattr(torch, dtype)).view(count, -1)
