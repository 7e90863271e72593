"""Times `tracemill view` on a large run, beside DuckDB on the same files, and beside a live run.

python -m benchmarks.viewer FOLDER [--traces 1000000] [--part-rows 14000] [--live]

FOLDER is filled if it does not exist. A full part holds 14,000 such traces; a run that writes
5,000 tokens/s and flushes every minute leaves 600 in each.
"""

import argparse
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote
from urllib.request import urlopen

import duckdb

from benchmarks.viewer_data import RARE, write_run

_FROM = "FROM read_parquet($files)"
_LIST = f"SELECT trace_id, problem_id, prompt, model, status, extracted {_FROM}"
_COUNT = f"SELECT count(*) {_FROM}"
_NARROW = "WHERE status = 'incorrect' AND worker = 'worker-7' AND source = 'source-3'"
_HARD = (
    f"WHERE left(trace_id, 24) IN (SELECT left(trace_id, 24) {_FROM} "
    "WHERE planned AND score IS NOT NULL GROUP BY 1 HAVING avg((status = 'correct')::INT) = 0)"
)
# Each question, with its page and the plain SQL that gives the same facts.
_QUESTIONS = {
    "overview": (
        "",
        [
            "SELECT model, task_type, source, worker, status, audit, finish_reason, count(*), "
            f"sum(segments[1].tokens) {_FROM} GROUP BY ALL"
        ],
    ),
    "a page by verdict, worker and source": (
        "traces?status=incorrect&worker=worker-7&source=source-3",
        [f"{_COUNT} {_NARROW}", f"{_LIST} {_NARROW} LIMIT 50"],
    ),
    "a page by pass rate": (
        "traces?pass_rate=0",
        [f"{_COUNT} {_HARD}", f"{_LIST} {_HARD} LIMIT 50"],
    ),
}


@contextmanager
def serving(folder: Path) -> Iterator[tuple[str, int]]:
    command = [sys.executable, "-m", "tracemill", "view", str(folder), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield server.stdout.readline().strip(), server.pid
        finally:
            server.terminate()


def get(url: str, until: bytes | None = None) -> bytes:
    body = b""
    with urlopen(url) as answer:
        while not (until and until in body) and (chunk := answer.read1()):
            body += chunk
    return body


def seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def report(name: str, ours: Callable[[], object], peer: Callable[[], object] | None) -> None:
    times = [seconds(ours) for _ in range(5)]
    line = f"{name}: first {times[0]:.2f} s, median {statistics.median(times):.2f} s"
    if peer:
        theirs = statistics.median(seconds(peer) for _ in range(3))
        line += f"; DuckDB {theirs:.2f} s, {theirs / statistics.median(times):.1f} times as long"
    print(line, flush=True)


def after_a_new_part(folder: Path, url: str) -> None:
    """As on a live run, where each flush makes the server count again."""
    new = folder / "traces" / "new.parquet"
    shutil.copy(max(new.parent.iterdir()), new)
    try:
        get(url)
    finally:
        new.unlink()


def measure_pages(folder: Path) -> None:
    def ask(*queries: str) -> None:
        for query in queries:
            duckdb.execute(query, {"files": f"{folder}/traces/*.parquet"}).fetchall()

    started = time.perf_counter()
    with serving(folder) as (url, pid):
        print(f"start-up: {time.perf_counter() - started:.1f} s")
        for name, (page, queries) in _QUESTIONS.items():
            report(name, partial(get, url + page), partial(ask, *queries))
        last = re.findall(rb'href="/(traces/[^"]+)"', get(f"{url}traces?before={10**12}"))[-1]
        report("the last trace", partial(get, url + last.decode()), None)
        report(
            "the first hit of a search",
            partial(get, f"{url}traces?text={quote(RARE)}", b"<mark>"),
            partial(ask, f"{_LIST} WHERE response ILIKE '%{RARE}%' LIMIT 1"),
        )
        for name in ("overview", "a page by pass rate"):
            page = url + _QUESTIONS[name][0]
            report(f"{name}, just after a new part", partial(after_a_new_part, folder, page), None)
        print(f"a search with no hit: {seconds(partial(get, f'{url}traces?text=zzz')):.1f} s")
        peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]
        print(f"the server's peak memory: {int(peak) / 1024:.0f} MB")


def measure_live(big: Path, rounds: int = 6) -> None:
    """A real coordinator writes into a folder that also holds the large run's parts."""
    times: dict[bool, list[float]] = {False: [], True: []}
    for read in [False, True] * rounds:
        with tempfile.TemporaryDirectory(dir=big.parent) as folder:
            times[read].append(_live_run(Path(folder), big, read))
    alone, beside = (statistics.median(times[read]) for read in (False, True))
    print(f"a live run: {alone:.2f} s alone, {beside:.2f} s while read; ratio {beside / alone:.2f}")


def _live_run(folder: Path, big: Path, read: bool) -> float:
    from tests.support.bench import Bench
    from tests.support.runs import small_config

    with Bench(small_config(folder, tasks=200, store__part_mb=0.05)) as bench:
        if not read:
            return seconds(bench.finish)
        for part in (big / "traces").iterdir():
            (bench.folder.traces / part.name).hardlink_to(part)
        with serving(bench.folder.path) as (url, _):
            for page in ("", "traces?text=zzz"):
                threading.Thread(target=_keep_reading, args=[url + page], daemon=True).start()
            return seconds(bench.finish)


def _keep_reading(url: str) -> None:
    with suppress(Exception):  # until the server stops
        while True:
            get(url)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--traces", type=int, default=1_000_000)
    parser.add_argument("--part-rows", type=int, default=14_000)
    parser.add_argument("--live", action="store_true", help="time a live run, and not the pages")
    args = parser.parse_args()
    if not args.folder.exists():
        try:
            write_run(args.folder, args.traces, args.part_rows)
        except BaseException:
            shutil.rmtree(args.folder)
            raise
    (measure_live if args.live else measure_pages)(args.folder.absolute())
