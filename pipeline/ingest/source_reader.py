"""Reads one source's rows as tasks: by their layout, or through the source's template."""

from collections.abc import Iterator, Set
from dataclasses import replace

from tracemill.pipeline.config.tasks import Source
from tracemill.tasks.errors import InputError
from tracemill.tasks.fields import Row, is_blank
from tracemill.tasks.layouts.columns import column_name, given_id, with_plain_names
from tracemill.tasks.layouts.read import task_from_row
from tracemill.tasks.questions.seeds import seed_task
from tracemill.tasks.questions.template import QUESTION, PromptTemplate
from tracemill.tasks.sources.find import read_rows
from tracemill.tasks.sources.rows import PlacedRow
from tracemill.tasks.sources.tables import NoHeader
from tracemill.tasks.task import Task, digest
from tracemill.verifiers.families.played import played_with


class SourceReader:
    def __init__(self, source: Source, played: Set[str] = frozenset()) -> None:
        """`played` are the task types that have an environment."""
        self._source = source
        self._played = played
        self._template = PromptTemplate(source.template) if source.template else None
        self._mapped = set(map(column_name, source.columns.values()))

    def rows(self) -> Iterator[PlacedRow]:
        named = (
            [name for name in self._template.columns if name != QUESTION] if self._template else []
        )
        try:
            yield from read_rows(self._source.path, self._source.options(), named)
        except NoHeader:
            if not named:
                raise
            raise InputError(
                f'{self._source.path} has no header with the column "{named[0]}" that the '
                "template names. Add a header, or correct the name."
            ) from None

    def typed(self, row: Row) -> Row:
        """Gives a row that names no family the source's."""
        task_type = self._source.task_type
        if task_type and is_blank(with_plain_names(row).get("task_type")):
            return {**row, "task_type": task_type}
        return row

    def task_of(self, row: Row) -> Task:
        """Raises BadTask."""
        if self._template:
            task = seed_task(row, self._template)
        else:
            task = task_from_row(self.typed(row), vote=self._source.answers == "vote")
        if not self._mapped.isdisjoint(task.extra):
            # The row still has its prompt and answer under the source's own names.
            extra = {name: each for name, each in task.extra.items() if name not in self._mapped}
            task = replace(task, extra=extra)
        if task.task_type in self._played:
            # Such rows often share their prompt, and differ in what the model is not told.
            own_id = given_id(row) or digest(task.problem_id, played_with(task))
            return replace(task, problem_id=own_id)
        if not self._source.tools:
            return task
        return replace(task, tools=sorted({*task.tools, *self._source.tools}))

    def require_columns(self) -> None:
        """Raises InputError if no row so far had a column that the template names."""
        if self._template:
            self._template.require_columns(self._source.path)
