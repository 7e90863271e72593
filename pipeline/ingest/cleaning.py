"""The steps between a source's rows and its tasks. Whatever one drops, it reports."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import islice

from tracemill.pipeline.config.tasks import Source, TaskSettings
from tracemill.pipeline.ingest.admitted import Admitted
from tracemill.pipeline.ingest.bad_rows import BadRows
from tracemill.pipeline.ingest.benchmarks import problems_of
from tracemill.pipeline.ingest.references import with_verdicts
from tracemill.pipeline.ingest.same_answer import same_answer
from tracemill.pipeline.ingest.selection import Filter, mixed, shuffled
from tracemill.pipeline.ingest.source_reader import SourceReader
from tracemill.tasks.cleaning.contamination import Benchmarks
from tracemill.tasks.cleaning.duplicates import Duplicates
from tracemill.tasks.cleaning.findings import Kind, RowFinding
from tracemill.tasks.cleaning.proof_questions import PROOF, asks_for_proof, stands_for_a_proof
from tracemill.tasks.cleaning.spool import Spool
from tracemill.tasks.errors import BadTask, Contradiction, LeftOut
from tracemill.tasks.fields import Row
from tracemill.tasks.layouts.columns import given_id, with_plain_names
from tracemill.tasks.layouts.read import asked_in
from tracemill.tasks.sources.rows import PlacedRow
from tracemill.tasks.task import Task
from tracemill.verifiers.families.played import played_with
from tracemill.verifiers.registry import Verifiers

Report = Callable[[RowFinding], None]
OnRemoved = Callable[[Admitted, RowFinding], None]

# When a limit ends the reading, this many more rows may show that the bad ones are few.
_ROWS_AHEAD = 20_000
_PROGRAM_BYTES_AHEAD = 2**30
_READ_AS_ESCAPE = re.compile(r"\frac|\x08(?:oxed|inom|egin|eta)|\t(?:imes|heta|ext\{)\b|\right\b")


class Cleaner:
    """One serves all the sources, since a duplicate may be in another.

    Too many bad rows raise an InputError, whose message ends with `skip`. A caller that stops
    before a source's end must call `settle_bad_rows`.
    """

    def __init__(
        self,
        settings: TaskSettings,
        verifiers: Verifiers,
        report: Report,
        skip: str,
        on_removed: OnRemoved = lambda *_: None,
    ) -> None:
        self._settings, self._verifiers = settings, verifiers
        self._report, self._skip, self._on_removed = report, skip, on_removed
        problems = (each for source in settings.benchmarks() for each in problems_of(source))
        self._benchmarks = (
            Benchmarks(problems, settings.overlap) if settings.decontaminate else None
        )
        self._duplicates = Duplicates(
            settings.remove_duplicates, settings.similarity, partial(same_answer, verifiers)
        )
        self.disputes = self._duplicates.disputes
        self._unsettled: dict[BadRows, Iterator[Admitted | RowFinding]] = {}
        self._readers: dict[BadRows, SourceReader] = {}
        self._contradicted: dict[str, str] = {}

    def tasks_of(self, source: Source) -> Iterator[Admitted]:
        bad = BadRows(allow_few=self._settings.on_bad_row == "skip_few")
        self._unsettled[bad] = rows = self._read(source, bad)
        tasks = self._usable(rows, bad)
        if self._settings.shuffle:
            tasks = shuffled(tasks, self._settings.seed)
        tasks = filter(self._is_fit, tasks)
        if self._settings.bad_references != "ignore":
            tasks = self._with_good_references(tasks)
        tasks = (each for each in tasks if self._is_new(each, bad))
        if not self._interleaved:
            ahead = min(filter(None, (source.limit, self._settings.limit)), default=None)
            tasks = self._uncontradicted(tasks, ahead)
        yield from islice(tasks, source.limit)
        self._settle(bad)

    def mix(self, streams: Sequence[Iterator[Admitted]]) -> Iterator[Admitted]:
        """Joins the streams of `tasks_of`, up to the limit."""
        tasks, limit = mixed(streams, self._settings), self._settings.limit
        if self._interleaved:
            tasks = self._uncontradicted(tasks, limit)
        elif len(streams) > 1:  # a later source may dispute an earlier one's task
            tasks = self._uncontradicted(tasks, None, _PROGRAM_BYTES_AHEAD)
        return islice(tasks, limit)

    @property
    def _interleaved(self) -> bool:
        """Whether only the mix knows how many of a source's tasks it takes."""
        settings, sources = self._settings, self._settings.sources()
        is_mixed = settings.shuffle or any(each.weight for each in sources)
        return len(sources) > 1 and bool(is_mixed or settings.limit)

    def _uncontradicted(
        self, tasks: Iterator[Admitted], ahead: int | None, program_bytes: float = math.inf
    ) -> Iterator[Admitted]:
        """Reads ahead, and drops the tasks that another row contradicts: either may be wrong."""
        with closing(Spool[Admitted]()) as spool:
            held = list[int]()
            for each in islice(tasks, ahead):
                if each.need and not held:  # spare a set of programs the spool: it takes gigabytes
                    yield each
                    continue
                held.append(spool.add(each))
                if each.need and held[-1] > program_bytes:
                    break
            yield from filter(self._stands, map(spool.get, held))
        yield from filter(self._stands, tasks)

    def _stands(self, each: Admitted) -> bool:
        reason = self.disputes.reason(each.task, each.place)
        # Two sets of tests may both be right.
        if not each.need and (later := self._contradicted.get(each.place)):
            reason = f"a later row has this task with another answer ({later})."
        return reason is None or self._note(each, "conflicting_answer", reason, kept=False)

    def settle_bad_rows(self) -> None:
        """Reports the bad rows that are held back. Raises InputError if they are too many."""
        for bad in list(self._unsettled):
            self._settle(bad)

    def refuse_bad_rows(self) -> None:
        """Raises InputError if the rows read so far hold too many bad ones."""
        for bad in self._unsettled:
            if not bad.are_few:
                self._readers[bad].require_columns()  # the plainer cause, if it is one
                raise bad.refusal(self._skip) from None

    def checked(
        self, task: Task, origin: str, place: str, source_id: str | None = None
    ) -> Admitted:
        """Raises BadTask."""
        self._verifiers.check(task)
        verifier = self._verifiers.for_family(task.task_type)
        return Admitted(task, origin, verifier.need(task), place, verifier.caveat(task), source_id)

    def close(self) -> None:
        self._duplicates.close()

    def _settle(self, bad: BadRows) -> None:
        met = list(bad.found)
        ahead = islice(self._unsettled[bad], _ROWS_AHEAD)
        while not (bad.are_few or bad.are_too_many) and (each := next(ahead, None)):
            if isinstance(each, RowFinding) and each.kind == "bad_row":
                bad.add(each)
        if not bad.are_few:
            raise bad.refusal(self._skip)
        del self._unsettled[bad]
        for finding in met:
            self._report(finding)

    def _usable(self, rows: Iterator[Admitted | RowFinding], bad: BadRows) -> Iterator[Admitted]:
        for each in rows:
            if isinstance(each, Admitted):
                yield each
            elif each.kind == "bad_row":
                self._bad_row(each, bad)
            else:
                self._report(each)
            if bad.are_too_many:
                raise bad.refusal(self._skip)

    def _read(self, source: Source, bad: BadRows) -> Iterator[Admitted | RowFinding]:
        """Each row's task, or why it has none."""
        where, identity = Filter(source.where), source.identity()
        self._readers[bad] = reader = SourceReader(source, self._verifiers.played)
        for row in reader.rows():
            bad.rows += 1
            yield self.read(row, reader, where, identity)
        where.require_columns(source.path)
        reader.require_columns()

    def read(
        self, row: PlacedRow, reader: SourceReader, where: Filter, source_id: str
    ) -> Admitted | RowFinding:
        values = reader.typed(row.values)
        try:
            if row.problem:
                raise BadTask(row.problem)
            if not (column := where.rejects_row(values)):
                task = reader.task_of(values)
                if not (column := where.rejects_task(values, task)):
                    admitted = self.checked(task, row.origin, row.place, source_id)
                    return replace(admitted, doubt=row.doubt) if row.doubt else admitted
        except BadTask as error:
            return self._unusable(row, error)
        reason = f'its "{column}" is not one that "where" keeps.'
        return RowFinding(row.place, "filtered", reason, given_id(values))

    def keeps(self, each: Admitted) -> bool:
        """Cleans one task, for a caller that reads the rows itself and skips the bad ones."""
        if not self._is_fit(each):
            return False
        unchecked = self._settings.bad_references == "ignore"
        is_sound = unchecked or bool(list(self._with_good_references([each])))
        return is_sound and self._is_new(each, BadRows(allow_few=True))

    def _unusable(self, row: PlacedRow, error: BadTask) -> RowFinding:
        problem_id, cause = _printable_id(row.values), str(error)
        if isinstance(error, LeftOut):
            return RowFinding(row.place, error.kind, cause, problem_id)
        prompt = asked_in(with_plain_names(row.values), strict=False).prompt
        if "answer" in cause and asks_for_proof(prompt):
            if self._settings.proof_questions == "remove":
                return RowFinding(row.place, "proof_question", PROOF, problem_id)
            cause = f"{PROOF} Give it an answer, or set tasks.proof_questions: remove."
        return RowFinding(row.place, "bad_row", cause, problem_id)

    def _bad_row(self, finding: RowFinding, bad: BadRows) -> None:
        if self._settings.on_bad_row == "skip":
            self._report(finding)
        else:
            bad.add(finding)

    def unfit(self, each: Admitted) -> RowFinding | None:
        """Why the task is removed, whatever the other rows are."""
        if self._benchmarks and (finding := self._benchmarks.check(each.task, each.place)):
            return finding
        # With such a gold answer, every proof would be wrong and only `\boxed{proof}` right.
        is_void = stands_for_a_proof(each.task.verification_info.get("ground_truth"))
        wanted = self._settings.proof_questions
        if (wanted == "remove" or (wanted == "flag" and is_void)) and _is_proof(each):
            return RowFinding(each.place, "proof_question", PROOF, each.task.problem_id)
        return None

    def _is_fit(self, each: Admitted) -> bool:
        return (finding := self.unfit(each)) is None or self._tell(each, finding)

    def _tell(self, each: Admitted, finding: RowFinding) -> bool:
        """Says whether the task is kept."""
        self._report(finding)
        if not finding.kept:
            self._on_removed(each, finding)
        return finding.kept

    def _with_good_references(self, tasks: Iterable[Admitted]) -> Iterator[Admitted]:
        keep = self._settings.bad_references == "flag"
        for each, verdict in with_verdicts(tasks, self._verifiers):
            if verdict and verdict.status in ("incorrect", "timeout"):
                reason = f"its own solution fails: {verdict.reason}"
                if not self._note(each, "bad_reference", reason, keep):
                    continue
            elif verdict and verdict.status in ("no_answer", "error"):
                reason = f"its own solution could not be checked: {verdict.reason}"
                self._note(each, "unchecked_reference", reason, kept=True)
            yield each

    def _is_new(self, each: Admitted, bad: BadRows) -> bool:
        try:
            finding = self._duplicates.check(self._compared(each.task), each.place)
        except Contradiction as error:
            self._contradicted.setdefault(error.earlier, each.place)
            self._bad_row(RowFinding(each.place, "bad_row", str(error), each.task.problem_id), bad)
            return False
        if finding and not self._tell(each, finding):
            return False
        if doubt := each.doubt or _lost_backslash(each.task):
            self._note(each, "doubtful_value", doubt, kept=True)
        if self._settings.proof_questions == "flag" and _is_proof(each):
            self._note(each, "proof_question", PROOF, kept=True)
        return True

    def _compared(self, task: Task) -> Task:
        """An environment's tasks may share a prompt, so only rows with one id are compared."""
        if task.task_type not in self._verifiers.played:
            return task
        info = {"ground_truth": played_with(task)}
        return replace(task, prompt=str(int(task.key, 16)), verification_info=info, history=[])

    def _note(self, each: Admitted, kind: Kind, reason: str, kept: bool) -> bool:
        return self._tell(
            each, RowFinding(each.place, kind, reason, each.task.problem_id, kept=kept)
        )


def all_of(source: Source) -> Iterator[tuple[PlacedRow, Task]]:
    """Every row that is a task, with no filter, cleaning or limit, and unseen by its verifier."""
    return ((row, read) for row, read in every_row(source) if isinstance(read, Task))


def every_row(
    source: Source, played: Set[str] = frozenset()
) -> Iterator[tuple[PlacedRow, Task | BadTask]]:
    """Each row with its task, or with why it has none."""
    reader = SourceReader(source, played)
    for row in reader.rows():
        try:
            yield row, BadTask(row.problem) if row.problem else reader.task_of(row.values)
        except BadTask as error:
            yield row, error


def _printable_id(row: Row) -> str | None:
    return (given := given_id(row)) and given.encode(errors="replace").decode()


def _lost_backslash(task: Task) -> str | None:
    gold = task.verification_info.get("ground_truth")
    if _READ_AS_ESCAPE.search(f"{task.prompt} {gold}" if isinstance(gold, str) else task.prompt):
        return "a LaTeX command was read as an escape, as \\f is in \\frac. Double each backslash."
    return None


def _is_proof(each: Admitted) -> bool:
    task = each.task
    gold = task.verification_info.get("ground_truth")
    return task.task_type == "verifiable_math" and asks_for_proof(task.prompt, gold)
