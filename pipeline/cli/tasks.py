"""`tracemill tasks`."""

from argparse import ArgumentParser, Namespace
from collections import Counter

from tracemill.pipeline.cli.arguments import SOURCE_HELP, add_limit, add_out_file
from tracemill.pipeline.cli.output import json_lines, report_counts
from tracemill.pipeline.intake.task_settings import TaskSettings
from tracemill.pipeline.intake.tasks import admit_tasks
from tracemill.pipeline.progress import say
from tracemill.tasks.errors import InputError
from tracemill.tasks.sources import local_files
from tracemill.verifiers.registry import Verifiers


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help=SOURCE_HELP)
    parser.add_argument("--subset", metavar="NAME", help="the config name of a Hub data set")
    parser.add_argument("--split", metavar="NAME", help="the split of a Hub data set")
    parser.add_argument("--revision", metavar="NAME", help="its branch, tag or commit")
    parser.add_argument("--skip-bad-rows", action="store_true", help="list bad rows and carry on")
    add_limit(parser)
    add_out_file(parser)


def main(args: Namespace) -> int:
    if not args.source:
        raise InputError("SOURCE is empty. Name a file or a Hub data set.")
    settings = TaskSettings(
        source=[args.source],
        subset=args.subset or None,
        split=args.split or None,
        revision=args.revision or None,
        limit=args.limit,
        on_bad_row="skip" if args.skip_bad_rows else "stop",
    )
    counts = Counter(tasks=0, skipped=0)

    def on_skip(place: str, reason: str) -> None:
        counts["skipped"] += 1
        say(f"skipped {place}: {reason}")

    with json_lines(args.out, local_files(args.source)) as write:
        for admitted in admit_tasks(settings, Verifiers(), on_skip, "pass --skip-bad-rows"):
            write(admitted.task.as_row())
            counts.update(["tasks", admitted.task.task_type])
    report_counts(counts, args.json, rows_on_stdout=args.out in (None, "-"))
    return 0
