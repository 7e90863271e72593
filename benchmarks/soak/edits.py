"""Edits the task file between resumes, and in the end leaves it as the script has it."""

import math
import random

from benchmarks.soak import script
from tests.support.runs import write_rows

_ROWS, _SECONDS_FOR_A_ROUND = 8, 600


class TaskEdits:
    """The file begins with wrong gold answers, and without its last rows.

    One resume then finds those mended, other rows gone and other gold answers wrong. The next finds
    all of it whole, and so on.
    """

    def __init__(self, path, problems, seed, seconds):
        self._path, self._problems, self._rng = path, problems, random.Random(seed)
        self._wanted = 2 * math.ceil(seconds / _SECONDS_FOR_A_ROUND)
        self.count = 0
        self._write(missing=problems[-_ROWS:], spoils=True)

    @property
    def done(self):
        return self.count >= self._wanted

    def edit(self):
        if self.done:
            return
        self.count += 1
        spoils = self.count % 2 == 1
        self._write(self._rng.sample(self._problems, _ROWS) if spoils else (), spoils)

    def _write(self, missing, spoils):
        rows = [script.task_row(each) for each in self._problems if each not in missing]
        of_math = [row for row in rows if row["task_type"] == "verifiable_math"]
        for row in self._rng.sample(of_math, len(of_math) // 2) if spoils else ():
            wrong_answer = int(row["problem_id"].split("-")[1]) + 1
            row["verification_info"] = {"ground_truth": str(wrong_answer)}
        write_rows(self._path, rows)
