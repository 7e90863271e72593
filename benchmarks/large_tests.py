"""Peak memory of `run`, `release` and `view` on code tasks that have megabytes of tests each.

python -m benchmarks.large_tests FOLDER --tasks 100

A stand-in endpoint writes a right program for each task. Ray, the sandbox and the store are real.
"""

import argparse
import json
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from urllib.request import HTTPCookieProcessor, build_opener

import psutil
import pyarrow.parquet as pq
import yaml

from tests.support.endpoint import answer, scripted_endpoint

_PROGRAM = "```python\nimport sys\nprint(len(sys.stdin.read().strip()))\n```"
_CASES = 2


def write_tasks(path: Path, count: int, megabytes: float) -> None:
    with path.open("w") as file:
        for number in range(count):
            noise, size = random.Random(number), int(megabytes * 1e6 / _CASES / 2)
            inputs = [noise.randbytes(size).hex() for _ in range(_CASES)]
            cases = [{"input": text, "output": str(len(text))} for text in inputs]
            row = {"problem_id": f"p{number}", "task_type": "prime_rl_code"}
            row["prompt"] = f"Problem {number}. Print the length of the input."
            print(json.dumps(row | {"verification_info": {"test_cases": cases}}), file=file)


def start(*words: object) -> subprocess.Popen[str]:
    command = [sys.executable, "-m", "tracemill", *map(str, words)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def peaks(child: subprocess.Popen[str]) -> dict[str, int]:
    """In MB, by the kernel's high-water marks, until the command ends."""
    command, marks = psutil.Process(child.pid), {}
    while child.poll() is None:
        with suppress(psutil.Error):
            marks |= _marks([command, *command.children(recursive=True)])
        time.sleep(0.1)
    own = marks.pop(child.pid)
    return {"command_mb": own, "largest_child_mb": max(marks.values(), default=0)}


def _marks(processes: list[psutil.Process]) -> Iterator[tuple[int, int]]:
    for process in processes:
        with suppress(OSError, IndexError):
            status = Path(f"/proc/{process.pid}/status").read_text()
            yield process.pid, int(status.split("VmHWM:")[1].split()[0]) // 1024


def finished(*words: object) -> dict[str, int]:
    with start(*words) as child:
        figures = peaks(child)
    assert child.returncode == 0
    return figures


def viewed(run: Path) -> dict[str, int]:
    """The overview, the list, and twenty traces with their tasks."""
    ids = pq.read_table(run / "traces", columns=["trace_id"])[0].to_pylist()
    ids = random.Random(0).sample(ids, min(20, len(ids)))
    pages = ["", "traces", *(f"traces/{each}" for each in ids)]
    pages += [f"tasks/{each.split('-')[0]}" for each in ids]
    with start("view", run, "--port", 0) as child, ThreadPoolExecutor(1) as watcher:
        figures, browser = watcher.submit(peaks, child), build_opener(HTTPCookieProcessor())
        try:
            url = child.stdout.readline().strip()
            for page in [url, *(url.partition("?")[0] + page for page in pages)]:
                browser.open(page).read()
            time.sleep(0.3)
        finally:
            child.terminate()
        return figures.result()


def measure(folder: Path, tasks: int, megabytes: float = 5) -> dict[str, dict[str, int]]:
    source, config, run, release = (folder / n for n in ("tasks.jsonl", "run.yaml", "run", "out"))
    for old in (run, release):
        shutil.rmtree(old, ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    write_tasks(source, tasks, megabytes)
    with scripted_endpoint(lambda _: answer(_PROGRAM)) as server:
        models = [{"name": "stand-in", "endpoint": {"url": server.url}}]
        settings = {"out": str(run), "tasks": {"source": str(source)}, "models": models}
        config.write_text(yaml.safe_dump(settings | {"samples": 1}))
        figures = {"run": finished("run", config)}
    assert pq.read_table(run / "traces", columns=["status"])[0].to_pylist() == ["correct"] * tasks
    return figures | {"release": finished("release", run, "--out", release), "view": viewed(run)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--tasks", type=int, default=100)
    parser.add_argument("--megabytes", type=float, default=5)
    args = parser.parse_args()
    for name, figures in measure(args.folder.resolve(), args.tasks, args.megabytes).items():
        print(name, json.dumps(figures))


if __name__ == "__main__":
    main()
