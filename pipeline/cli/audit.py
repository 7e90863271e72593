"""`tracemill audit`."""

import multiprocessing
from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict

from tracemill.pipeline.audit.offline.auditor import (
    AuditOptions,
    Auditor,
    RowAudit,
    endpoint_outcome,
)
from tracemill.pipeline.audit.offline.source import (
    AuditedFile,
    ModelName,
    asked_alike,
    find_files,
    survey,
)
from tracemill.pipeline.audit.offline.versions import NO_WEIGHTS
from tracemill.pipeline.cli.arguments import add_engine, add_limit, add_out_file, whole
from tracemill.pipeline.cli.output import json_lines, report_counts
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.models.model import ENDPOINT, IMPORTED
from tracemill.pipeline.results.weights import weights_by_label
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.terminal import say, show_messages
from tracemill.tasks.paths import user_path

NOTES = """\
It loads each model and checks that the traces came from it. A line has trace_id,
audit and audit_reason. The exit status is 1 if any trace fails or lacks its trained
weights, or if none has a proof.

It also checks that:

- messages give input_ids through the chat template, and hold the prompt;
- output_ids give the response and the finish_reason;
- trace_id, seed and sampling belong to that task, model and run, and no row is doubled;
- every call of the Python tool gives the same result again, in the sandbox. Programs
  that use chance, the clock or the machine, or hit a limit, cannot be checked so.
  Custom tools and environments are never run. A row's reason counts each kind.

On a setup that the calibration lacks, it warns and does not judge steady drift; it
judges tokens in fp32 and in any precision that the run audited in. Without its
metadata, a file's seeds and sampling cannot be tied to its run.

Unlikely tokens are weighed by their closest rivals. A position without a close rival
says nothing, and one with logits above 32, which bf16 holds more coarsely, says less.

Two CUSUM charts add up a worker's log-odds. One tests all tokens, at the baseline noise
against 1.3 times it. The other tests each trace's first 8, which a hidden prompt moves
most, at 1.1 against 1.5 times the baseline. Above 4, all of the worker's traces are
audited, and at 16 it is charged. One task adds at most 2, and one trace takes back at
most 4.

example:
  tracemill audit my-run --limit 100"""


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "source",
        metavar="RUN_OR_FILE",
        help="a run, a release, a Parquet part or a folder of parts",
    )
    add_engine(parser)
    parser.add_argument(
        "--gpus", metavar="N", type=whole, help="GPUs for the model; by default 1, if there is one"
    )
    parser.add_argument(
        "--model",
        metavar="FOLDER",
        action="append",
        help="the weights, if not on the Hub; of rollouts, their run, once for each",
    )
    parser.add_argument(
        "--calibration",
        metavar="FILE",
        help="thresholds from tracemill calibrate --save, in place of those stored with the traces",
    )
    add_limit(parser, "traces")
    add_out_file(parser)


def main(args: Namespace) -> int:
    files = find_files(args.source)
    parts = survey(files, args.limit)
    if any(part.metadata.seed is None for part in parts):
        say("A file has lost its tracemill metadata, so seeds cannot be tied to their slots.")
    options = _options(args, RunFolder(files[0].absolute().parent.parent))
    counts = Counter(passed=0, failed=0, unproven=0)
    without_weights = 0
    with show_messages(), json_lines(args.out, files) as write:
        for outcome in _outcomes(parts, options):
            counts[outcome.audit] += 1
            without_weights += outcome.audit_reason == NO_WEIGHTS
            write(asdict(outcome))
    report_counts({"traces": counts.total(), **counts}, args.json, args.out in (None, "-"))
    if without_weights:
        raise RunFailed(
            f"Traces that were not audited, for lack of their trained weights: {without_weights:,}."
            " Give --model the folder of each run that wrote them."
        )
    if counts["unproven"] == counts.total():
        raise RunFailed(
            "Nothing was audited: no trace has a proof, so nothing shows which model wrote them. "
            "Only workers make proofs, with audit.proofs: true. To check the verdicts, use "
            "tracemill verify."
        )
    return 1 if counts["failed"] else 0


def _options(args: Namespace, own_run: RunFolder) -> AuditOptions:
    runs, folders = [own_run], weights_by_label(own_run)
    given: dict[str | None, str] = {}
    for name in args.model or ():
        if (run := RunFolder(user_path(name))).exists():
            runs.append(run)
            folders |= weights_by_label(run)
        else:
            given = {None: name}
    return AuditOptions(args.engine, args.gpus, args.calibration, given or folders, runs)


def _outcomes(parts: Sequence[AuditedFile], options: AuditOptions) -> Iterator[RowAudit]:
    names = list(dict.fromkeys(name for part in parts for name in part.longest))
    for name in [name for name in names if not all(name)]:
        names.remove(name)
        for row in (row for part in parts for row in part.rows_of(name)):
            yield RowAudit(str(row["trace_id"]), "failed", "it names no model and revision")
    for name in [name for name in names if name[1] in (ENDPOINT, IMPORTED)]:
        names.remove(name)
        yield from (endpoint_outcome(row, part) for part in parts for row in part.rows_of(name))
    jobs = [(name, alike) for name in names for alike in asked_alike(name, parts)]
    for name, alike in jobs[:-1]:
        # vLLM gives a GPU's memory back only when its process ends.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            yield from fresh.submit(_all_outcomes, name, alike, options).result()
    if jobs:
        yield from Auditor(*jobs[-1], options).outcomes()


def _all_outcomes(
    name: ModelName, parts: Sequence[AuditedFile], options: AuditOptions
) -> list[RowAudit]:
    with show_messages():
        return list(Auditor(name, parts, options).outcomes())
