"""`tracemill verify`."""

import multiprocessing
import signal
from argparse import ArgumentParser, Namespace
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from itertools import islice
from typing import Any

from tracemill.pipeline.cli.arguments import add_out_file, positive
from tracemill.pipeline.cli.output import json_lines, report_counts
from tracemill.pipeline.errors import RunFailed
from tracemill.tasks.errors import BadTask, InputError
from tracemill.tasks.fields import Row, is_blank, optional_text, tidy_columns
from tracemill.tasks.files import PlacedRow
from tracemill.tasks.layouts import task_from_row
from tracemill.tasks.sources import local_files, read_rows
from tracemill.verifiers.registry import verify

_BATCH = 16
_TRIES = 3
_FLAGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}

# A row's output, and what is wrong with the row if it could not be read.
Graded = tuple[dict[str, Any], str | None]


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="rows of task columns plus response")
    parser.add_argument("--workers", metavar="N", type=positive, default=1, help="processes")
    add_out_file(parser)


def main(args: Namespace) -> int:
    """A bad row gets an `error` line, so that the output still matches the input line by line."""
    rows = read_rows(args.file)
    counts, first_problem, unread = Counter(rows=0), None, 0
    with json_lines(args.out, local_files(args.file)) as write:
        graded = map(_grade, rows) if args.workers == 1 else _in_parallel(rows, args.workers)
        for line, problem in graded:
            write(line)
            counts.update(["rows", line["status"]])
            first_problem, unread = first_problem or problem, unread + bool(problem)
    if first_problem:
        raise InputError(f'{first_problem} (Rows with status "error" for such a cause: {unread}.)')
    if not counts["rows"]:
        raise InputError(f"{args.file} has no rows. Add some.")
    report_counts(counts, args.json, rows_on_stdout=args.out in (None, "-"))
    return 0


def _grade(row: PlacedRow) -> Graded:
    values = tidy_columns(row.values)
    try:
        if row.problem:
            raise BadTask(row.problem)
        task = task_from_row(values, needs_prompt=False)
        response, finish_reason = _response(values), optional_text(values.get("finish_reason"))
        opened = _flag(values, "reasoning_open")
        for _ in range(_TRIES):
            verdict = verify(task, response, finish_reason=finish_reason, reasoning_open=opened)
            if verdict.status != "error":
                break
    except BadTask as error:
        problem = f"{row.place}: {error}"
        line = {"score": None, "status": "error", "reason": problem, "extracted": None}
        return {"problem_id": optional_text(values.get("problem_id")), **line}, problem
    return {"problem_id": task.problem_id, **vars(verdict)}, None


def _response(values: Row) -> str:
    for column in ("response", "llm_response"):
        value = values.get(column)
        if isinstance(value, str):
            return value
        if isinstance(value, int | float) and not is_blank(value):
            return str(value)
    raise BadTask('no response. Fill the "response" column with text.')


def _flag(values: Row, column: str) -> bool:
    text = (optional_text(values.get(column)) or "false").strip().lower()
    if text not in _FLAGS:
        raise BadTask(f'"{column}" is {text[:40]!r}. Write true or false.')
    return _FLAGS[text]


def _grade_batch(rows: list[PlacedRow]) -> list[Graded]:
    return [_grade(row) for row in rows]


def _in_parallel(rows: Iterable[PlacedRow], workers: int) -> Iterator[Graded]:
    """Keeps the order, and reads only a little ahead, so that a file of any size fits."""
    remaining = iter(rows)
    pending: deque[Future[list[Graded]]] = deque()
    pool = ProcessPoolExecutor(
        workers,
        multiprocessing.get_context("spawn"),
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )
    try:
        while batch := list(islice(remaining, _BATCH)):
            pending.append(pool.submit(_grade_batch, batch))
            if len(pending) > 4 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except BrokenExecutor:
        raise RunFailed("A verifier process was killed. Run again with fewer --workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)
