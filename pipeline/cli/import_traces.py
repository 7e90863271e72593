"""`tracemill import`."""

import json
import shlex
from argparse import ArgumentParser, Namespace
from dataclasses import asdict
from typing import Any

from tracemill.pipeline.cli.arguments import add_columns, add_limit, add_set, positive
from tracemill.pipeline.cli.output import print_measures, print_table
from tracemill.pipeline.commands.import_traces import ImportSummary, import_traces
from tracemill.pipeline.config.load import parse_assignments
from tracemill.pipeline.terminal import printable

NOTES = """\
It needs no GPU and no server. A row has a task, and a response, a list of them, or
messages that end with the assistant's. Rows that are left out are listed in the run's
skipped.jsonl. Importing again into the same run adds only what is new.

- Rows that ask the same, with the same answer, are samples of one task. So is a
  reworded row with its id. A near duplicate or a benchmark's problem goes with all its
  traces. Tasks that ask the same and disagree on the answer are withdrawn.
- Exact copies of a trace are left out, except with --unfiltered, or if they vote and
  have at most 1,000 characters. A text that an earlier import stored is not added
  again, so import the files of one sampling together, as a folder or a glob.
- What a pipe gives is kept in the run, as a source of its own.
- Reasoning is stored in think tags. If a tenth of a model's traces have only the
  closing tag, those without any count as unfinished reasoning. A reasoning_open column
  overrides that.
- The finish reason length marks a trace as cut off, as does unfinished reasoning with
  no finish reason. Failed or filtered requests, refusals and tool calls are left out,
  and never score 0. Bad rows never stop an import.
- Tokens are the source's count, or else a third of the bytes. Length filters use them,
  and the viewer and the card mark them as estimates.
- Importing again takes answers that were corrected in the same file. After a kill, the
  same command resumes. The run's disk needs room for the new traces, uncompressed.

examples:
  tracemill import examples/traces.jsonl --out my-import
  tracemill import open-r1/OpenR1-Math-220k --model DeepSeek-R1 --limit 1000 --out r1
  tracemill import output.jsonl --tasks requests.jsonl --answers vote --out batch"""
_ANSWERS = {
    "vote": {"tasks.answers": "vote"},
    "none": {"tasks.task_type": "no_verification"},
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", metavar="FILE_OR_HUB_SET", help="the traces; a folder or a glob will do too")
    add("--out", metavar="RUN", required=True, help="the run's folder")
    add("--model", metavar="NAME", help="who wrote them; by default each row's model column")
    add(
        "--tasks",
        metavar="SOURCE",
        action="append",
        default=[],
        help="prompts or answers to join by custom_id or id, such as a batch's input; repeatable",
    )
    add(
        "--answers",
        choices=list(_ANSWERS),
        help="for rows without gold answers: vote on them, or keep the traces unchecked",
    )
    add(
        "--unfiltered",
        action="store_true",
        help="declare that no trace was dropped for being wrong, so that pass rates count them",
    )
    add("--subset", metavar="NAME", help="the config of a Hub data set")
    add("--split", metavar="NAME", help="the split of a Hub data set")
    add_columns(parser)
    add_limit(parser, "rows")
    add("--workers", metavar="N", type=positive, help="verify in N processes, not 1")
    add("--config", metavar="CONFIG", help="a YAML file with tasks and verify sections")
    add_set(parser, "tasks.decontaminate=aime25 or verify.judge.model=NAME")


def main(args: Namespace) -> int:
    summary = import_traces(
        args.source,
        out=args.out,
        model=args.model,
        tasks=args.tasks,
        unfiltered=args.unfiltered,
        config=args.config,
        overrides=parse_assignments(args.set) | _settings(args),
    )
    if args.json:
        print(json.dumps(asdict(summary), default=str))
    else:
        _print_summary(summary, args.out)
    return 0


def _settings(args: Namespace) -> dict[str, Any]:
    flags = {f"tasks.{name}": vars(args)[name] for name in ("subset", "split", "sheet", "limit")}
    flags |= {f"tasks.columns.{ours}": theirs for ours, theirs in args.column}
    flags |= {"verify.workers": args.workers, **_ANSWERS.get(args.answers, {})}
    return {key: value for key, value in flags.items() if value}


def _print_summary(summary: ImportSummary, out: str) -> None:
    rows = [[name, f"{n.generated:,}", f"{n.correct:,}"] for name, n in summary.models.items()]
    print_table([["model", "traces", "correct"], *rows])
    print_measures(summary.measures)
    verdicts = ", ".join(f"{count:,} {status}" for status, count in summary.statuses.items())
    print(
        f"\nImported: {summary.added:,} new, {summary.already_imported:,} already there, "
        f"{sum(summary.left_out.values()):,} left out"
    )
    print(f"Verdicts: {verdicts}")
    print(f"Solved:   {summary.solved:,} of {summary.tasks:,} tasks")
    release = f"{summary.folder}-release"
    steps = {
        "Next, read them": ["view", out],
        "Or make a data set": ["release", out, "--out", release],
    }
    print()
    for purpose, words in steps.items():
        print(f"{purpose}:\n  tracemill {printable(shlex.join(words))}")
