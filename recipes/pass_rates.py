"""The table that expert_iteration.py prints: pass rates on held-out tasks, and how they changed."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

Verdicts = dict[str, str]
"""The status of each held-out task's one trace."""

_Z = 1.96


def wilson(correct: int, total: int) -> tuple[float, float]:
    """The 95% interval of a pass rate."""
    middle = correct + _Z**2 / 2
    reach = _Z * math.sqrt(correct * (total - correct) / total + _Z**2 / 4)
    return max(0, middle - reach) / (total + _Z**2), (middle + reach) / (total + _Z**2)


def paired_interval(gained: int, lost: int, total: int) -> tuple[float, float]:
    """The 95% interval of a change on paired tasks: Wald's, with half a task more in each cell."""
    change, size = gained - lost, total + 2
    reach = _Z * math.sqrt(gained + lost + 1 - change**2 / size)
    return max(-1, (change - reach) / size), min(1, (change + reach) / size)


def report(rounds: Sequence[Verdicts]) -> Iterator[str]:
    yield "round  correct  incorrect  no_answer  pass rate  95% interval"
    for number, verdicts in enumerate(rounds):
        counts, total = Counter(verdicts.values()), len(verdicts)
        correct, unanswered = counts["correct"], counts["no_answer"]
        low, high = wilson(correct, total)
        yield (
            f"{number:5}  {correct:7}  {total - correct - unanswered:9}  {unanswered:9}  "
            f"{correct / total:9.1%}  {low:.1%} to {high:.1%}"
        )
    first, last = rounds[0], rounds[-1]
    pairs = [(first[task], last[task]) for task in first.keys() & last.keys()]
    yield ""
    yield _change("All tasks", pairs)
    # What is gained elsewhere may only be that an answer is now given in a form that can be read.
    yield _change("Answered both times", [pair for pair in pairs if "no_answer" not in pair])


def _change(title: str, pairs: Sequence[tuple[str, str]]) -> str:
    if not pairs:
        return f"{title}: none"
    gained = sum(before != "correct" == after for before, after in pairs)
    lost = sum(before == "correct" != after for before, after in pairs)
    low, high = paired_interval(gained, lost, len(pairs))
    return (
        f"{title}: of {len(pairs)}, {gained} gained and {lost} lost, "
        f"{100 * (gained - lost) / len(pairs):+.1f} points ({100 * low:+.1f} to {100 * high:+.1f})"
    )
