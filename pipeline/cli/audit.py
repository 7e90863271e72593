"""`tracemill audit`."""

import multiprocessing
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tracemill.pipeline.cli.arguments import add_limit, add_out_file, whole
from tracemill.pipeline.cli.output import json_lines, report_counts
from tracemill.pipeline.config_file import load_config
from tracemill.pipeline.intake.models import ENDPOINT, model_label
from tracemill.pipeline.progress import say, show_messages
from tracemill.pipeline.recheck.auditor import Auditor, Options, Outcome, endpoint_outcome
from tracemill.pipeline.recheck.source import ModelName, Part, asked_alike, find_files, survey
from tracemill.tasks.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="RUN_OR_FILE", help="a run, a Parquet part or a folder")
    parser.add_argument("--engine", choices=["auto", "vllm", "transformers"], default="auto")
    parser.add_argument("--gpus", metavar="N", type=whole, help="by default 1, if there is one")
    parser.add_argument("--model", metavar="FOLDER", help="the weights, if they are not on the Hub")
    parser.add_argument("--calibration", metavar="FILE", help="judge by this, not the file's own")
    add_limit(parser)
    add_out_file(parser)


def main(args: Namespace) -> int:
    files = find_files(args.source)
    parts = survey(files, args.limit)
    if any(part.metadata.seed is None for part in parts):
        say("A file has lost its tracemill metadata, so seeds cannot be tied to their slots.")
    folders = _folders_in_run(files[0])
    if args.model:
        folders = {None: args.model}
    options = Options(args.engine, args.gpus, args.calibration, folders)
    counts = Counter(passed=0, failed=0, unproven=0)
    with show_messages(), json_lines(args.out, files) as write:
        for outcome in _outcomes(parts, options):
            counts[outcome.audit] += 1
            write(asdict(outcome))
    report_counts({"traces": counts.total(), **counts}, args.json, args.out in (None, "-"))
    return 1 if counts["failed"] else 0


def _folders_in_run(part: Path) -> dict[str | None, str]:
    """Rows hold no paths, but the config of the run around a part does."""
    with suppress(InputError):
        models = load_config(part.absolute().parent.parent / "config.yaml").models
        return {model_label(model): model.name for model in models}
    return {}


def _outcomes(parts: Sequence[Part], options: Options) -> Iterator[Outcome]:
    names = list(dict.fromkeys(name for part in parts for name in part.longest))
    for name in [name for name in names if not all(name)]:
        names.remove(name)
        for row in (row for part in parts for row in part.rows_of(name)):
            yield Outcome(str(row["trace_id"]), "failed", "it names no model and revision")
    for name in [name for name in names if name[1] == ENDPOINT]:
        names.remove(name)
        yield from (endpoint_outcome(row, part) for part in parts for row in part.rows_of(name))
    jobs = [(name, alike) for name in names for alike in asked_alike(name, parts)]
    for name, alike in jobs[:-1]:
        # vLLM gives a GPU's memory back only when its process ends.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            yield from fresh.submit(_all_outcomes, name, alike, options).result()
    if jobs:
        yield from Auditor(*jobs[-1], options).outcomes()


def _all_outcomes(name: ModelName, parts: Sequence[Part], options: Options) -> list[Outcome]:
    with show_messages():
        return list(Auditor(name, parts, options).outcomes())
