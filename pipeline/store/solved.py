"""Counts the tasks that are solved."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from tracemill.pipeline.store.ledger.ledger import Ledger


def count_solved(tasks: NDArray[np.integer], correct_to_solve: int) -> int:
    """`tasks` has the task's number for each correct trace."""
    return int((np.bincount(tasks) >= correct_to_solve).sum())


def solved_in(ledger: "Ledger", models: Iterable[str], correct_to_solve: int) -> int:
    """Counts the tasks that these models have solved, and that are not withdrawn."""
    correct = [ledger.counter.attempts(model)["correct"] for model in models]
    tasks = np.concatenate([np.zeros(0, np.int64), *correct])
    withdrawn = [ledger.tasks.number(key) for key in ledger.tasks.withdrawn()]
    return count_solved(tasks[~np.isin(tasks, withdrawn)], correct_to_solve)
