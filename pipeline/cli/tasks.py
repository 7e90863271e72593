"""`tracemill tasks`."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from contextlib import ExitStack
from typing import Any

from tracemill.pipeline.cli.arguments import (
    SOURCE_HELP,
    add_limit,
    add_out_file,
    add_reading,
    add_set,
    reading_settings,
    whole,
)
from tracemill.pipeline.cli.output import json_lines, report_counts
from tracemill.pipeline.config.load import load_config, parse_assignments
from tracemill.pipeline.config.tasks import TaskSettings
from tracemill.pipeline.config.writer import solvers_on_seeds
from tracemill.pipeline.ingest.bad_rows import UnusableRows
from tracemill.pipeline.ingest.load import clean_tasks
from tracemill.pipeline.terminal import say, show_messages
from tracemill.tasks.cleaning.findings import RowFinding
from tracemill.tasks.errors import InputError
from tracemill.tasks.paths import user_path
from tracemill.tasks.sources.find import local_files

NOTES = """\
It shows what a run would ask. Common layouts, such as question and answer columns,
are recognised without settings.

A line of --report has the keys place, kind, reason, problem_id, match, match_id and
kept.

--decontaminate aime24,math500,gpqa reads benchmarks from the Hub by name. The others
are aime25, amc23, gsm8k, hmmt_feb25, minerva, olympiadbench, gpqa_diamond, mmlu,
mmlu_pro, humaneval, mbpp, livecodebench, ifeval and ifbench. A file of that name wins.
GPQA is gated: accept its terms and set HF_TOKEN.

A spreadsheet's header is the first of the top 50 lines that names task columns. Number
formats and superscripts are kept in .xlsx, and lost in .xls and .ods. A date, an error
such as #DIV/0! or a number of over 15 digits is a bad row. So is a line of CSV with a
quote that is never closed.

Near duplicates share 70% of their word pairs, and one only adds text around the other
or, if the answer is not a common one, changes up to three words.

examples:
  tracemill tasks problems.csv --limit 3
  tracemill tasks openai/gsm8k --subset main --split train --out tasks.jsonl"""
_BENCHMARKS_HELP = "remove a benchmark's problems: a source, or names such as aime24,math500,gpqa"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", metavar="SOURCE", nargs="+", help=f"{SOURCE_HELP}; or a config's YAML file")
    add("--subset", metavar="NAME", help="the config name of a Hub data set")
    add("--split", metavar="NAME", help="the split of a Hub data set")
    add("--revision", metavar="NAME", help="its branch, tag or commit")
    add_reading(parser)
    add("--decontaminate", metavar="SOURCE", action="append", help=_BENCHMARKS_HELP)
    add("--check-references", action="store_true", help="remove tasks whose own solution fails")
    add("--shuffle", metavar="SEED", type=whole, help="take the tasks in a random order")
    add_limit(parser)
    add_set(parser, "tasks.where.level.min=4 or tasks.remove_duplicates=exact")
    add_out_file(parser)
    add("--report", metavar="FILE", help="list removals and flags here, not on standard error")


def main(args: Namespace) -> int:
    config = solvers_on_seeds(load_config(*_settings(args), only_tasks=True))
    sources = (*config.tasks.sources(), *config.tasks.benchmarks())
    names = [*args.sources, *(source.path for source in sources)]
    inputs = [file for name in names for file in local_files(name)]
    if args.report and _place(args.report) == _place(args.out):
        raise InputError("--report and the tasks would go to one place. Name two files.")
    totals, kinds, families = Counter(tasks=0, skipped=0), Counter[str](), Counter[str]()
    with show_messages(), json_lines(args.out, inputs) as write, ExitStack() as stack:
        listed = args.report and stack.enter_context(json_lines(args.report, inputs, "--report"))

        def report(finding: RowFinding) -> None:
            if finding.kind != "filtered":
                totals["flagged" if finding.kept else "skipped"] += 1
            kinds[finding.kind] += 1
            if listed:
                listed(vars(finding))
            elif finding.kind != "filtered":
                say(_line(finding))

        verifiers = config.verifiers()
        try:
            for admitted in clean_tasks(config.tasks, verifiers, report):
                write(admitted.task.as_row())
                families[admitted.task.task_type] += 1
        except UnusableRows as error:
            for finding in error.unreported if listed else ():
                report(finding)
            stack.close()  # keeps the report, which is needed most now
            raise
    counts = {**totals, "tasks": families.total(), **kinds, **families}
    report_counts(counts, args.json, rows_on_stdout="-" in (_place(args.out), args.report))
    return 0


def _settings(args: Namespace) -> tuple[str | dict[str, Any], dict[str, Any]]:
    """A config, and what the flags change in it."""
    if not all(args.sources):
        raise InputError("SOURCE is empty. Name a file or a Hub data set.")
    configs = [name for name in args.sources if name.lower().endswith((".yaml", ".yml"))]
    if configs and len(args.sources) > 1:
        raise InputError(f"{configs[0]} is a config, which names its own sources. Give it alone.")
    flags = {
        **{name: getattr(args, name) for name in ("subset", "split", "revision", "limit")},
        "decontaminate": args.decontaminate,
        "bad_references": args.check_references and "remove",
    }
    changes = {f"tasks.{key}": value for key, value in flags.items() if value}
    changes |= reading_settings(args)
    if args.shuffle is not None:
        changes |= {"tasks.shuffle": True, "tasks.seed": args.shuffle}
    for key, value in parse_assignments(args.set).items():
        in_tasks = key.partition(".")[0] in TaskSettings.model_fields
        changes.setdefault(f"tasks.{key}" if in_tasks else key, value)
    return configs[0] if configs else {"tasks": {"source": args.sources}}, changes


def _place(name: str | None) -> str:
    return "-" if name in (None, "-") else str(user_path(str(name)).resolve())


def _line(finding: RowFinding) -> str:
    match = f" See {finding.match}." if finding.match else ""
    return f"{'flagged' if finding.kept else 'skipped'} {finding.place}: {finding.reason}{match}"
