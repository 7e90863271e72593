"""Honest traces, across engines, precisions, batch sizes and lengths."""

from dataclasses import dataclass

from benchmarks.audits.stages import engine_for, generate, requests_for
from tests.support.models import LARGE, SMALL


@dataclass(frozen=True)
class Group:
    engine: str
    dtype: str
    counts: dict[int, int]
    """For each batch size, how many traces."""
    budgets: tuple[int, int] = (20, 128)
    model: str = SMALL
    endless: bool = False
    """The test models seldom write 2,000 tokens, so these carry on past their end token."""


GROUPS = {
    "transformers fp32": Group("transformers", "float32", {1: 10, 8: 40, 32: 128}),
    "vLLM fp32": Group("vllm", "float32", {1: 10, 8: 40, 32: 160}),
    "transformers bf16": Group("transformers", "bfloat16", {1: 4, 8: 16, 32: 64}),
    "360M transformers fp32": Group("transformers", "float32", {32: 24}, model=LARGE),
    "long vLLM fp32": Group("vllm", "float32", {5: 5}, (2050, 2200), endless=True),
}


def honest_cases(sources, name):
    group = GROUPS[name]
    changes = {"stop_ids": ()} if group.endless else {}
    engine = engine_for(group.model, engine=group.engine, dtype=group.dtype, **changes)
    cases = []
    for batch, count in group.counts.items():
        requests = requests_for(sources, f"{name} {batch}", count, group.budgets)
        cases += generate(engine, requests, group.model, batch)
    return cases
