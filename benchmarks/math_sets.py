"""Reads the labelled math data sets as rows of a gold answer, a response and a label."""

import gzip
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Row:
    gold: str
    response: str
    correct: bool
    source: str
    prompt: str = ""
    bare: bool = False  # the response is only a final answer
    reasoning_open: bool = False

    @property
    def held_out(self) -> bool:
        """Splits by gold answer, so that no problem lies in both halves."""
        return bool(hashlib.sha256(self.gold.encode()).digest()[0] % 2)


def answers(folder: Path) -> list[Row]:
    return [
        Row(
            row["gold"],
            row["response"],
            row["correct"],
            row["source"],
            bare=row["form"] == "answer",
        )
        for row in _records(folder / "answers.jsonl.gz")
    ]


def traces(folder: Path) -> list[Row]:
    """The templates of all these models open the reasoning, or the models do so at once."""
    aime = [
        Row(
            str(row["answer"]),
            row["completion"],
            bool(row["is_correct"]),
            "aime25",
            row["instruction"],
            reasoning_open=True,
        )
        for row in _records(folder / "traces_aime25.jsonl.gz")
    ]
    math = [
        Row(
            row["answer"],
            row.get("model_answer") or row["deepseek-reasoner (question)"],
            row["eval_result"] == 1,
            "math",
            row.get("question", ""),
            reasoning_open=True,
        )
        for row in _records(folder / "traces_math.jsonl.gz")
    ]
    return aime + math


def references(folder: Path) -> list[Row]:
    """Each reference solution against its own gold answer, and against another problem's."""
    gsm8k = [
        (row["answer"].rpartition("####")[2].strip(), row["answer"], row["question"])
        for row in _records(folder / "gsm8k_test.jsonl")
    ]
    math500 = [
        (row["answer"], row["solution"], row["problem"])
        for row in _records(folder / "math500.jsonl")
    ]
    rows = []
    for source, problems in (("gsm8k", gsm8k), ("math500", math500)):
        golds = [gold for gold, _, _ in problems]
        for index, (gold, solution, prompt) in enumerate(problems):
            later = golds[index + 1 :] + golds[:index]
            other = next(other for other in later if _digits(other) != _digits(gold))
            rows.append(Row(gold, solution, True, source, prompt))
            rows.append(Row(other, solution, False, source, prompt))
    return rows


def _digits(gold: str) -> str:
    """Keeps `90` from counting as different from `90^\\circ`, without asking a verifier."""
    return "".join(filter(str.isdigit, gold))


def _records(path: Path) -> Iterator[dict[str, Any]]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8") as lines:
        yield from map(json.loads, lines)
