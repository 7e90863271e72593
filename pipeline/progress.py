"""Shows a run's progress on standard error: a bar on a terminal, else a line now and then."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracemill.pipeline.summary import Summary

_LINE_SECONDS = 10
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")

Show = Callable[["Summary", tuple[int, int]], None]


def printable(text: str) -> str:
    """One line in which a task's or a model's text cannot act on the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage())


@contextmanager
def show_messages() -> Iterator[None]:
    logger, handler = logging.getLogger("tracemill"), _Messages()
    level, propagate = logger.level, logger.propagate
    logger.addHandler(handler)
    logger.setLevel(level or logging.INFO)
    logger.propagate = False
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)
        logger.propagate = propagate


@contextmanager
def show_progress() -> Iterator[Show]:
    with show_messages(), (_bar if sys.stderr.isatty() else _lines)() as show:
        yield show


def describe(summary: "Summary", workers: tuple[int, int]) -> str:
    ready, total = workers
    facts = [f"{summary.filled:,}/{summary.slots:,} traces"]
    if ready:
        facts += [f"{summary.audited:,} audited", f"{summary.correct:,} correct"]
        facts += [f"{summary.tokens_per_second:,.0f} tokens/s"]
    if summary.rejected:
        facts.append(f"{summary.rejected:,} rejected")
    if errors := summary.statuses.get("error"):
        facts.append(f"{errors:,} verifier errors")
    if ready < total:
        facts.append(f"{total - ready} of {total} workers loading")
    return ", ".join(facts)


@contextmanager
def _lines() -> Iterator[Show]:
    started = shown = time.monotonic()

    def show(summary: "Summary", workers: tuple[int, int]) -> None:
        nonlocal shown
        if time.monotonic() - shown >= _LINE_SECONDS:
            shown = time.monotonic()
            say(f"[{timedelta(seconds=int(shown - started))}] {describe(summary, workers)}")

    yield show


@contextmanager
def _bar() -> Iterator[Show]:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TimeElapsedColumn(), BarColumn(16), TextColumn("{task.description}", markup=False)
    with Progress(
        *columns,
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        refresh_per_second=4,
        redirect_stdout=False,
    ) as progress:
        bar = progress.add_task("starting", total=None)
        yield lambda summary, workers: progress.update(
            bar,
            description=describe(summary, workers),
            # One short of full, because a full bar stops its clock while audits may remain.
            total=summary.slots + 1,
            completed=summary.filled + summary.set_aside,
        )
