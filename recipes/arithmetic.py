"""The recipes' default tasks: sums, differences and products of small numbers."""

import random

TASKS = 600


def terms(plus: str, minus: str, times: str) -> list[tuple[str, int]]:
    """Returns the terms, written with these words or signs, and their values, in a fixed order."""
    # The larger number comes first, so that no held-out sum is a trained one turned round.
    pairs = [(a, b) for a in range(1, 25) for b in range(1, a + 1)]
    every = [(f"{a} {plus} {b}", a + b) for a, b in pairs]
    every += [(f"{a} {minus} {b}", a - b) for a, b in pairs]
    every += [(f"{a} {times} {b}", a * b) for a, b in pairs if a <= 12]
    return random.Random(0).sample(every, TASKS)
