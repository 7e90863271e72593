"""Shows a run's progress on standard error: a bar on a terminal, else a line now and then."""

import logging
import re
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tracemill.pipeline.status import Status

_LINE_SECONDS = 10
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")

Show = Callable[["Status"], None]


def printable(text: str) -> str:
    """One line in which a task's or a model's text cannot act on the terminal."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def pacer() -> Callable[[], bool]:
    """Gives a function that says yes once each time that another line of progress is due."""
    shown = time.monotonic()

    def due() -> bool:
        nonlocal shown
        if is_due := time.monotonic() - shown >= _LINE_SECONDS:
            shown = time.monotonic()
        return is_due

    return due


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


def duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.{int(seconds < 10 * size)}f} {unit}"
    return f"{seconds:.0f} s"


def by_cause(faults: Mapping[str, int]) -> str:
    causes = ", ".join(f"{count:,} {cause}" for cause, count in faults.items())
    return f"{sum(faults.values()):,} ({causes})"


def describe(status: "Status") -> str:
    counts, loading = status.counts, sum(each.state == "loading" for each in status.workers)
    facts = [f"{status.progress:.0%}", f"{counts.filled:,} traces"]
    if loading < len(status.workers):
        facts += [f"{counts.audited:,} audited", f"{status.solved:,}/{status.tasks:,} solved"]
        facts += [f"{counts.tokens_per_second:,.0f} tokens/s"]
    if counts.rejected:
        facts.append(f"{counts.rejected:,} rejected")
    if errors := counts.statuses.get("error"):
        facts.append(f"{errors:,} verifier errors")
    if counts.set_aside:
        facts.append(f"{counts.set_aside:,} set aside")
    if faults := sum(counts.retried_faults.values()):
        facts.append(f"{faults:,} faults retried")
    if loading:
        facts.append(f"{loading} of {len(status.workers)} workers loading")
    elif not status.workers:
        facts.append("no workers")
    if status.seconds_left:
        facts.append(f"{duration(status.seconds_left)} left")
    return ", ".join(facts)


@contextmanager
def _lines() -> Iterator[Show]:
    started, due = time.monotonic(), pacer()

    def show(status: "Status") -> None:
        if due():
            say(f"[{timedelta(seconds=int(time.monotonic() - started))}] {describe(status)}")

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
        # Never quite full, because a full bar stops its clock while audits may remain.
        yield lambda status: progress.update(
            bar, description=describe(status), total=1.001, completed=status.progress
        )
