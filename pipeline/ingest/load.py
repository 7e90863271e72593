"""Reads a config's tasks: its sources, mixed and cleaned, as a verifier can grade them."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import closing

from tracemill.pipeline.config.tasks import TaskSettings
from tracemill.pipeline.ingest.admitted import Admitted
from tracemill.pipeline.ingest.bad_rows import UnusableRows
from tracemill.pipeline.ingest.cleaning import Cleaner, OnRemoved, Report
from tracemill.tasks.cleaning.findings import RowFinding
from tracemill.tasks.errors import InputError
from tracemill.tasks.sources.find import local_files, read_rows, source_version
from tracemill.tasks.task import digest
from tracemill.verifiers.registry import Verifiers
from tracemill.verifiers.settings import VerifierSettings
from tracemill.version import __version__

# Raised when an intake records more, so that a resume reads the sources again.
_INTAKE = 5
_EXAMPLES = 20
_SKIP = "pass --skip-bad-rows (tasks.on_bad_row: skip)"


def require_sources(settings: TaskSettings) -> None:
    """Refuses a missing file without reading a row, so before a run folder is made."""
    for source in (*settings.sources(), *settings.benchmarks()):
        read_rows(source.path)


def fingerprint(
    settings: TaskSettings, verify: VerifierSettings, custom_tools: Collection[str] = ()
) -> str | None:
    """While this stays the same, reading the sources again would give the same tasks."""
    sources = (*settings.sources(), *settings.benchmarks())
    versions = [source_version(source.path, source.revision) for source in sources]
    if None in versions:
        return None
    # A user's verifier decides which references pass.
    files = [name.rpartition(":")[0] for name in verify.custom.values() if ".py:" in name]
    versions += [source_version(file, None) for file in files if local_files(file)]
    grading = verify.model_dump(mode="json", include=set(VerifierSettings.model_fields))
    read = settings.model_dump(mode="json"), grading, versions, *sorted(custom_tools)
    return digest(__version__, _INTAKE, *read)


def clean_tasks(
    settings: TaskSettings,
    verifiers: Verifiers,
    report: Report,
    skip_setting: str = _SKIP,
    on_removed: OnRemoved = lambda *_: None,
) -> Iterator[Admitted]:
    """`report` hears of each row that is left out or flagged."""
    require_sources(settings)
    removed, count = Counter[str](), 0
    examples: list[RowFinding] = []

    def counted(finding: RowFinding) -> None:
        if not finding.kept:
            removed[finding.kind] += 1
            if removed[finding.kind] <= _EXAMPLES:
                examples.append(finding)
        report(finding)

    with closing(Cleaner(settings, verifiers, counted, skip_setting, on_removed)) as cleaner:
        streams = [cleaner.tasks_of(each) for each in settings.sources()]
        try:
            for admitted in cleaner.mix(streams):
                count += 1
                yield admitted
        except InputError:
            cleaner.refuse_bad_rows()  # the error may only have come of a bad row
            raise
        cleaner.settle_bad_rows()
    if not count:
        raise _no_task(settings, removed, examples)


def _no_task(
    settings: TaskSettings, removed: Counter[str], examples: list[RowFinding]
) -> UnusableRows:
    names = ", ".join(source.path for source in settings.sources())
    if not examples:
        return UnusableRows(f"{names} holds no usable task. Add some.")
    causes = ", ".join(f"{kind}: {number:,}" for kind, number in removed.items())
    # A row that the filter wants tells more than one that it does not.
    first, *others = sorted(examples, key=lambda each: each.kind == "filtered")
    error = UnusableRows(f"{names} holds no usable task ({causes}). {first.place}: {first.reason}")
    error.note_others(first, others)
    return error


def admit_tasks(
    settings: TaskSettings,
    verifiers: Verifiers,
    on_skip: Callable[[str, str], None],
    skip_setting: str = _SKIP,
) -> Iterator[Admitted]:
    """The same tasks. `on_skip` gets only the place and cause of each row that cleaning removes."""

    def report(finding: RowFinding) -> None:
        if not finding.kept and finding.kind != "filtered":
            on_skip(finding.place, finding.reason)

    return clean_tasks(settings, verifiers, report, skip_setting)
