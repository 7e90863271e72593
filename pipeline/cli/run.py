"""`tracemill run`."""

import json
import shlex
import shutil
import sys
from argparse import Namespace
from dataclasses import asdict
from pathlib import Path

from tracemill.pipeline.cli.arguments import add_run_arguments, config_of
from tracemill.pipeline.cli.output import print_measures, print_table
from tracemill.pipeline.config.run import MOST_ATTEMPTS, Config
from tracemill.pipeline.progress import show_progress
from tracemill.pipeline.run import execute
from tracemill.pipeline.store.cut_offs import cut_off_note, loops_note
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.summary import Counts, Summary
from tracemill.pipeline.store.trace_counts import audit_columns
from tracemill.pipeline.terminal import by_cause, dollars, printable

NOTES = """\
The traces go to traces/*.parquet in the run's folder. Stop it at any moment; the
same command resumes. Your own tasks need only a question and an answer column, and
docs/config.md lists the settings.

For a store.mirror on S3, keys come from the environment, ~/.aws or the node's role. For
another S3 server, write s3://bucket/path?endpoint_override=host:9000&scheme=http

--model may be repeated, and replaces a config's models. --url is the server of all, or
of each in turn.

examples:
  tracemill run --model Qwen/Qwen3-0.6B --tasks problems.csv --out my-run
  tracemill run --model my-model --url localhost:8000 --tasks problems.csv --out my-run
  tracemill run quickstart
  tracemill run quickstart --tasks problems.csv --out my-run --set goal.attempts=6"""


add_arguments = add_run_arguments


def main(args: Namespace) -> int:
    config = config_of(args)
    with show_progress() as show:
        summary = execute(config, show)
    if args.json:
        print(json.dumps(asdict(summary), default=str))
    else:
        _print_summary(summary)
        _print_next_steps(summary, args.words, config)
    return 0 if summary.filled else 1


def _print_summary(summary: Summary) -> None:
    rows: dict[str, Counts] = summary.models | ({"all": summary} if len(summary.models) > 1 else {})
    columns = ["generated", *audit_columns(summary), "correct"]
    table = [["model", *columns, "tokens/s"]]
    for label, row in rows.items():
        figures = *(getattr(row, name) for name in columns), row.tokens_per_second
        table.append([label, *(f"{figure:,.0f}" for figure in figures)])
    if summary.questions:
        print()
        for step in summary.questions.steps():
            print(printable(step.line()))
    print()
    print_table(table)
    print_measures(summary.measures)
    print()
    verdicts = ", ".join(f"{count:,} {status}" for status, count in summary.statuses.items())
    print(f"Verdicts: {verdicts or 'none'}")
    print(f"Solved:   {summary.solved:,} of {summary.tasks:,} tasks")
    if summary.cut_off:
        note = cut_off_note(summary.cut_off, summary.kept, summary.cut_off_at)
        print(printable(f"Cut off:  {note}"))
    if summary.looped:
        print(f"Loops:    {loops_note(summary.looped, summary.kept)}")
    used = [f"{summary.gpu_hours:,.2f} GPU-hours"] if summary.gpu_hours else []
    used += [dollars(summary.cost)] if summary.cost else []
    if used:
        print(f"Used:     {', '.join(used)}")
    if summary.retried_faults:
        print(f"Faults retried: {by_cause(summary.retried_faults)}")
    if summary.stopped:
        print(f"Stopped:  at {summary.stopped}. Raise it, and the same command goes on.")
    if summary.set_aside:
        listed = RunFolder(summary.folder).set_aside
        print(printable(f"Slots set aside: {summary.set_aside:,}, listed in {listed}"))
    print(printable(f"Parquet:  {summary.traces}"))


def _print_next_steps(summary: Summary, words: list[str], config: Config) -> None:
    python = _shortest_path(sys.executable)
    read = (
        f"import pandas; print(pandas.read_parquet({json.dumps(str(summary.traces))})"
        '[["prompt", "response", "status"]])'
    )
    change = f"samples={2 * config.fixed_samples}"
    if config.goal:
        change = f"goal.attempts={min(MOST_ATTEMPTS, 2 * config.goal.attempts)}"
    command, folder = [python, "-m", "tracemill"], str(summary.folder)
    steps = {
        "Next, read the traces": [python, "-c", read],
        "Or browse them": [*command, "view", folder],
    }
    if not config.rollouts:
        steps["Or extend the run"] = [*command, *words, "--set", change]
    if summary.correct and not config.release:
        steps["Or make a data set"] = [*command, "release", folder, "--out", f"{folder}-release"]
    if summary.filled:
        print()
        for purpose, step in steps.items():
            print(f"{purpose}:\n  {printable(shlex.join(step))}")


def _shortest_path(program: str) -> str:
    path = Path(program)
    if shutil.which(path.name) == program:
        return path.name
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
