"""Turns traces that were made elsewhere into a run. They skip generation and audits.

An import can be repeated at any point: it reads its source again, and passes over what is stored.
"""

import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tracemill.pipeline.commands.imported_run import ImportedRun, import_config
from tracemill.pipeline.commands.regrade import regrade_stale, regrade_votes
from tracemill.pipeline.config.given import as_sources, named_for_content, out_of_pipe, with_paths
from tracemill.pipeline.grade.judge.rows import GradedRow, RowJudge, row_judge
from tracemill.pipeline.grade.stored import by_rule, storable, ungraded
from tracemill.pipeline.ingest.given_files import GivenFiles
from tracemill.pipeline.ingest.imports.copies import UNKNOWN_MODEL, KnownTraces
from tracemill.pipeline.ingest.imports.findings import Findings, listing
from tracemill.pipeline.ingest.imports.intake import NewTrace, TraceIntake
from tracemill.pipeline.ingest.imports.replies import Openings
from tracemill.pipeline.ingest.imports.tasks import TaskIntake
from tracemill.pipeline.ingest.load import require_sources
from tracemill.pipeline.store.graded_with import Origins
from tracemill.pipeline.store.imports import ImportRecord
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.tasks import StoredTask
from tracemill.pipeline.store.open import open_store
from tracemill.pipeline.store.parts.file import amend_parts
from tracemill.pipeline.store.summary import Summary, summarise
from tracemill.pipeline.terminal import show_messages
from tracemill.pipeline.trace.trace import TraceState
from tracemill.tasks.errors import InputError
from tracemill.tasks.paths import user_path
from tracemill.tasks.sources.find import local_files, read_rows

# What a kill can cost in verdicts, which the next import then makes again.
_BATCH_TRACES, _BATCH_BYTES = 256, 16 * 2**20
_OPENINGS = "models that open their reasoning"


@dataclass(frozen=True, kw_only=True)
class ImportSummary(Summary):
    """The counts of the whole run, and what this import did."""

    added: int
    already_imported: int
    left_out: dict[str, int]
    """By kind, the traces and the unreadable rows."""


def import_traces(
    source: str | Path | Iterable[Any],
    *,
    out: str | Path,
    model: str | None = None,
    tasks: str | Path | Iterable[Any] = (),
    unfiltered: bool = False,
    config: str | Path | Mapping[str, Any] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> ImportSummary:
    """Cleans, verifies and stores the traces of a file or a Hub data set, as a run in `out`.

    The arguments are those of `tracemill import`, and `overrides` has dotted keys, as `--set`
    does. `source` and `tasks` may also be rows, a DataFrame or a Dataset. Raises InputError for bad
    settings, or if nothing can be imported.
    """
    sources = _paths(source, "imported-rows", "source")
    if len(sources) != 1:
        raise InputError("source should be one file, data set or table, with at least one row.")
    source = sources[0]
    settings = import_config(_anchored(source), out, config, overrides or {})
    record = ImportRecord(
        source=settings.tasks.sources()[0].model_copy(update={"limit": settings.tasks.limit}),
        name=_public_name(source),
        tasks=[_anchored(each) for each in _paths(tasks, "task-rows", "tasks")],
        model=(model or "").strip() or None,
        unfiltered=unfiltered,
    )
    for path in (str(source), *record.tasks):
        read_rows(path)  # refuses a missing file before a folder is made
    require_sources(settings.tasks)
    with (
        show_messages(),
        open_store(out, settings.store.mirror) as store,
        tempfile.TemporaryFile(buffering=2**20, dir=store.folder.path) as spool,
        row_judge(settings) as judge,
        GivenFiles(store.folder) as given,
    ):
        settings = with_paths(settings, given.keep)
        record.source = record.source.model_copy(update={"path": given.keep(record.source.path)})
        record.tasks = list(map(given.keep, record.tasks))
        run = ImportedRun(settings, store.folder, store.ledger)
        known = KnownTraces(run.folder, run.models, with_ids=unfiltered)
        intake = TraceIntake(record, known, Openings(run.ledger.notes.get(_OPENINGS, ())), spool)
        _read(run, record, intake)
        store.start_mirror()
        with run.reporting(intake.new):
            if run.ledger.has_traces():  # this import may have corrected their tasks
                _judge_stored(run, regrade_stale(settings, run.folder, run.ledger), judge)
                _amend(run, {trace_id: {"planned": True} for trace_id in intake.now_planned})
            _add(run, record, intake.new_traces(), judge)
            if run.ledger.tasks.have_votes():
                _judge_stored(run, regrade_votes(settings, run.folder, run.ledger) or {}, judge)
            if intake.broken:
                intake.broken.add_note(f"Traces imported from the rows before: {intake.new:,}.")
                raise intake.broken
    return ImportSummary(
        **vars(summarise(run.folder, run.status)),
        added=intake.new,
        already_imported=intake.already_imported,
        left_out=record.left_out,
    )


def _read(run: ImportedRun, record: ImportRecord, intake: TraceIntake) -> None:
    """Takes in the source's tasks, or changes none if it has no trace to give."""
    folder, ledger = run.folder, run.ledger
    with ledger.transaction():
        with listing(folder, record.source.identity()) as findings:
            tasks = TaskIntake(run.config, record.source, folder, ledger.tasks, findings.flag)
            with closing(tasks):
                intake.read(tasks, findings)
                tasks.withdraw()
        if not (intake.new or intake.already_imported or tasks.newly_withdrawn):
            raise intake.broken or _nothing_usable(record, findings)
        ledger.notes.set(_OPENINGS, [m for m in intake.openings.models() if m != UNKNOWN_MODEL])
        record.left_out = dict(findings.left_out)
        run.note_import(record, intake.models)
    ledger.tasks.export(folder)


def _judge_stored(run: ImportedRun, rows: Mapping[str, GradedRow], judge: RowJudge) -> None:
    verdicts = (storable(row.line) for row in judge(rows.values()))
    _amend(run, dict(zip(rows, verdicts, strict=True)))
    run.judge_cost = judge.cost


def _amend(run: ImportedRun, changes: Mapping[str, Mapping[str, Any]]) -> None:
    """Sets columns of stored traces, which are named by `trace_id`."""
    ledger = run.ledger
    with ledger.transaction():
        for trace_id, columns in changes.items():
            if entry := ledger.named(trace_id):
                ledger.update(entry.number, columns)
    amend_parts(run.folder, ledger)


def _add(
    run: ImportedRun, record: ImportRecord, traces: Iterable[NewTrace], judge: RowJudge
) -> None:
    """Grades and stores traces. Each batch is in the ledger whole, or not at all."""
    ledger, verify = run.ledger, run.config.verify
    workers = verify.workers if verify.workers > 1 else None
    tasks: dict[str, StoredTask] = {}
    with by_rule(Origins(verify), tasks.__getitem__, workers=workers) as grade:
        for batch in _batches(traces, ledger, tasks):
            with ledger.transaction():
                made = [each.in_new_slot(ledger, tasks[each.task], record) for each in batch]
                verdicts = judge(grade(list(map(ungraded, made))))
                for trace, verdict in zip(made, verdicts, strict=True):
                    columns = storable(verdict.line) | {"audit": "unproven"}
                    ledger.update(ledger.add(trace, None), columns, TraceState.READY)
                    run.note_verdict(trace.problem_id, columns)
            run.parts.flush_if_due(time.monotonic())
            run.judge_cost = judge.cost
            run.tick(len(batch))
    run.parts.flush()


def _batches(
    traces: Iterable[NewTrace], ledger: Ledger, tasks: dict[str, StoredTask]
) -> Iterator[list[NewTrace]]:
    """Keeps each batch's tasks in `tasks`. Their tests can be megabytes, so they count too."""
    batch, size = list[NewTrace](), 0
    for trace in traces:
        batch.append(trace)
        size += len(trace.reply.text)
        if trace.task not in tasks:
            tasks[trace.task] = ledger.tasks.get(trace.task)
            size += tasks[trace.task].size
        if len(batch) == _BATCH_TRACES or size >= _BATCH_BYTES:
            yield batch
            tasks.clear()
            batch, size = [], 0
    if batch:
        yield batch


def _nothing_usable(record: ImportRecord, findings: Findings) -> InputError:
    if (first := next(iter(findings.faults), findings.first)) is None:
        return InputError(f"{record.source.path} has no rows. Add some.")
    error = InputError(f"No trace could be imported. {first.place}: {first.reason}")
    if "answer" in first.reason or "ground_truth" in first.reason:
        error.add_note("For rows without answers, pass --answers vote, --answers none or --tasks.")
    return error


def _paths(given: object, stem: str, name: str) -> list[str]:
    found = as_sources(given, stem, name)
    paths = found if isinstance(found, list) else [found]
    if not all(isinstance(each, str) for each in paths):
        raise InputError(f'{name} should be a path or rows. Rename any column "path" in the rows.')
    # A source is known by its path, and two tables or pipes are two sources.
    return [named_for_content(out_of_pipe(path)) for path in paths]


def _anchored(source: str | Path) -> str:
    """Makes a path absolute, since `regrade` reads it again from any directory."""
    return str(user_path(source).absolute()) if local_files(str(source)) else str(source)


def _public_name(source: str | Path) -> str:
    name = Path(_anchored(source)).name if local_files(str(source)) else str(source)
    return name.encode(errors="replace").decode()
