"""`tracemill verify`."""

import multiprocessing
import signal
import sys
from argparse import ArgumentParser, Namespace
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import redirect_stdout
from functools import cache
from itertools import islice

from tracemill.pipeline.cli.arguments import add_columns, add_out_file, add_set, positive
from tracemill.pipeline.cli.output import json_lines, report_counts
from tracemill.pipeline.config import Config, VerifySettings
from tracemill.pipeline.config_file import load_config, parse_assignments
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.judging.rows import Graded, row_judge
from tracemill.pipeline.progress import say
from tracemill.tasks.chat import as_chat
from tracemill.tasks.columns import CHATS, RESPONSES, given_id, with_plain_names
from tracemill.tasks.errors import BadTask, InputError
from tracemill.tasks.fields import Row, first_filled, is_blank, optional_text
from tracemill.tasks.layouts import task_from_row
from tracemill.tasks.rows import PlacedRow, ReadOptions
from tracemill.tasks.sources import local_files, read_rows
from tracemill.verifiers.registry import Verifiers
from tracemill.verifiers.response import Response

_BATCH = 16
_TRIES = 3
_FLAGS = {"true": True, "1": True, "1.0": True, "false": False, "0": False, "0.0": False}


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="rows of task columns plus response")
    parser.add_argument("--workers", metavar="N", type=positive, default=1, help="processes")
    parser.add_argument("--config", metavar="CONFIG", help="a YAML file with a verify section")
    add_set(parser, "verify.judge.model=NAME or verify.pass_marks.git_diff=0.8")
    add_columns(parser)
    add_out_file(parser)


def main(args: Namespace) -> int:
    """A bad row gets an `error` line, so that the output still matches the input line by line."""
    config = load_config(args.config or {}, parse_assignments(args.set), only_grading=True)
    rows = _doubts_told(
        read_rows(args.file, ReadOptions(sheet=args.sheet, columns=dict(args.column)))
    )
    counts, first_problem, unread = Counter(rows=0), None, 0
    with json_lines(args.out, local_files(args.file)) as write, redirect_stdout(sys.stderr):
        for line, problem, _ in _graded(rows, config, args.workers):
            write(line)
            counts.update(["rows", line["status"]])
            first_problem, unread = first_problem or problem, unread + bool(problem)
    if first_problem:
        raise InputError(f'{first_problem} (Rows with status "error" for such a cause: {unread}.)')
    if not counts["rows"]:
        raise InputError(f"{args.file} has no rows. Add some.")
    report_counts(counts, args.json, rows_on_stdout=args.out in (None, "-"))
    return 0


def _doubts_told(rows: Iterable[PlacedRow]) -> Iterator[PlacedRow]:
    for row in rows:
        if row.doubt:
            say(f"flagged {row.place}: {row.doubt}")
        yield row


def _graded(rows: Iterable[PlacedRow], config: Config, workers: int) -> Iterator[Graded]:
    settings = config.verify
    grader = _RowGrader(settings)
    graded = map(grader.grade, rows) if workers == 1 else _in_parallel(rows, settings, workers)
    with row_judge(config) as judge:
        yield from judge(graded)


class _RowGrader:
    def __init__(self, settings: VerifySettings) -> None:
        self._verifiers, self._has_judge = Verifiers(settings), settings.judge is not None
        for task_type in settings.custom:  # a broken one is refused before any row
            self._verifiers.for_family(task_type)

    def grade(self, row: PlacedRow) -> Graded:
        values = with_plain_names(row.values)
        try:
            if row.problem:
                raise BadTask(row.problem)
            task = task_from_row(row.values, needs_prompt=False)
            finish_reason = optional_text(values.get("finish_reason"))
            response = Response(_response(values), finish_reason, _flag(values, "reasoning_open"))
            for _ in range(_TRIES):
                if (verdict := self._verifiers.verify(task, response)).status != "error":
                    break
        except BadTask as error:
            problem = f"{row.place}: {error}"
            line = {"score": None, "status": "error", "reason": problem, "extracted": None}
            return Graded({"problem_id": given_id(row.values), **line}, problem)
        referral = self._verifiers.referral(task, response, verdict) if self._has_judge else None
        return Graded({"problem_id": task.problem_id, **vars(verdict)}, None, referral)


def _response(values: Row) -> str:
    for column in RESPONSES:
        value = values.get(column)
        if isinstance(value, str):
            return value
        if isinstance(value, int | float) and not is_blank(value):
            return str(value)
    if (chat := as_chat(first_filled(values, *CHATS))) and chat.reply is not None:
        return chat.reply
    raise BadTask('no response. Fill the "response" column with text.')


def _flag(values: Row, column: str) -> bool:
    text = (optional_text(values.get(column)) or "false").strip().lower()
    if text not in _FLAGS:
        raise BadTask(f'"{column}" is {text[:40]!r}. Write true or false.')
    return _FLAGS[text]


@cache
def _grader(settings: str) -> _RowGrader:
    return _RowGrader(VerifySettings.model_validate_json(settings))


def _grade_batch(rows: list[PlacedRow], settings: str) -> list[Graded]:
    with redirect_stdout(sys.stderr):  # a user's verifier may print
        return list(map(_grader(settings).grade, rows))


def _in_parallel(
    rows: Iterable[PlacedRow], settings: VerifySettings, workers: int
) -> Iterator[Graded]:
    """Keeps the order, and reads only a little ahead, so that a file of any size fits."""
    remaining, written = iter(rows), settings.model_dump_json()
    pending: deque[Future[list[Graded]]] = deque()
    pool = ProcessPoolExecutor(
        workers,
        multiprocessing.get_context("spawn"),
        initializer=signal.signal,
        initargs=(signal.SIGINT, signal.SIG_IGN),
    )
    try:
        while batch := list(islice(remaining, _BATCH)):
            pending.append(pool.submit(_grade_batch, batch, written))
            if len(pending) > 4 * workers:
                yield from pending.popleft().result()
        while pending:
            yield from pending.popleft().result()
    except BrokenExecutor:
        raise RunFailed("A verifier process was killed. Run again with fewer --workers.") from None
    finally:
        pool.shutdown(cancel_futures=True)
