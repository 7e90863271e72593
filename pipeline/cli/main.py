"""Parses the command line, and turns errors into one line and an exit status."""

import argparse
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

import tracemill
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.progress import say
from tracemill.tasks.errors import InputError, suggest

_CONFIG_HELP = "a YAML file, or the name of a shipped config such as quickstart"
_SOURCE_HELP = "a JSON lines or Parquet file, a folder, a glob, a Hub data set, or starter"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See: {self.prog} --help")


def _whole(text: str, least: int = 0) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} should be a whole number from {least}")
    return int(text)


def _positive(text: str) -> int:
    return _whole(text, least=1)


def _parser() -> tuple[argparse.ArgumentParser, list[str]]:
    parser = _Parser(
        prog="tracemill",
        description="Turn verifiable tasks into an audited, verified reasoning data set.",
        epilog="Start with: tracemill run quickstart",
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=tracemill.__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")

    def command(name: str, purpose: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)

    run = command("run", "generate, audit and verify traces; run it again to resume")

    tasks = command("tasks", "read and check tasks, and write them as JSON lines")
    tasks.add_argument("source", metavar="SOURCE", help=_SOURCE_HELP)
    tasks.add_argument("--subset", metavar="NAME", help="the config name of a Hub data set")
    tasks.add_argument("--split", metavar="NAME", help="the split of a Hub data set")
    tasks.add_argument("--skip-bad-rows", action="store_true", help="list bad rows and carry on")

    verify = command("verify", "grade responses, and write one JSON line for each row")
    verify.add_argument("file", metavar="FILE", help="rows of task columns plus response")
    verify.add_argument("--workers", metavar="N", type=_positive, default=1, help="processes")

    audit = command("audit", "check stored traces again, and write one JSON line for each")
    audit.add_argument("source", metavar="RUN_OR_FILE", help="a run, a Parquet part or a folder")
    audit.add_argument("--engine", choices=["auto", "vllm", "transformers"], default="auto")
    audit.add_argument("--gpus", metavar="N", type=_whole, help="by default 1, if there is one")
    audit.add_argument("--model", metavar="FOLDER", help="the weights, if they are not on the Hub")
    audit.add_argument("--calibration", metavar="FILE", help="judge by this, not the file's own")

    calibrate = command("calibrate", "measure honest drift, and write the run's thresholds")
    calibrate.add_argument("--save", metavar="DIR", help="copy the files here, for other runs")

    doctor = command("doctor", "say what works here; with a config, run a trial on each node")
    doctor.add_argument("config", metavar="CONFIG", nargs="?", help=_CONFIG_HELP)

    for each in (run, calibrate):
        each.add_argument("config", metavar="CONFIG", help=_CONFIG_HELP)
        each.add_argument("--out", metavar="DIR", help="the run's folder")
        each.add_argument("--tasks", metavar="SOURCE", help=_SOURCE_HELP)
    for each in (run, calibrate, tasks, audit):
        each.add_argument("--limit", metavar="N", type=_positive, help="take only the first N")
    for each in (tasks, verify, audit):
        each.add_argument("--out", metavar="FILE", help="write here, not to standard output")
    for each in (run, calibrate, doctor):
        each.add_argument(
            "--set",
            metavar="KEY=VALUE",
            action="append",
            default=[],
            help="change a setting, as in sampling.max_tokens=512 or models.0.engine=vllm",
        )
    for each in commands.choices.values():
        each.add_argument("--json", action="store_true", help="print the summary as JSON")
    return parser, list(commands.choices)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    parser, commands = _parser()
    # A shell starts background jobs with SIGINT ignored, so both are set.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.default_int_handler)
    try:
        if not words:
            parser.print_help()
            return 2
        if not words[0].startswith("-") and words[0] not in commands:
            raise InputError(f'no command "{words[0]}". {suggest(words[0], commands)}')
        args = parser.parse_args(words)
        args.words = words
        return int(import_module(f"tracemill.pipeline.cli.{args.command}").main(args))
    except InputError as error:
        say(f"error: {error}")
        return 2
    except RunFailed as error:
        say(f"error: {error}")
    except KeyboardInterrupt:
        say("Stopped. The same command resumes the run." if words[0] == "run" else "Stopped.")
    except BrokenPipeError:
        # The reader has had enough, and Python must not complain as it closes the stream.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 1
