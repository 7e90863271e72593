"""Chooses which of the tasks' other columns a release publishes, and adds them to its subsets."""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

from tracemill.pipeline.config.endpoint import HIDDEN
from tracemill.pipeline.config.release import ALL, ReleaseSettings
from tracemill.pipeline.store.parts.arrays import Rows
from tracemill.pipeline.store.private_columns import (
    OPAQUE,
    PERSONAL,
    PRIVATE_VALUE,
    SECRET,
    private_in,
)
from tracemill.pipeline.store.task_columns import TaskColumns
from tracemill.tasks.errors import InputError, suggest
from tracemill.tasks.layouts.columns import column_name

_log = logging.getLogger(__name__)


class PublishedColumns:
    """`names` are the columns that are published, under the names that they get."""

    def __init__(self, columns: TaskColumns, settings: ReleaseSettings) -> None:
        withheld, asked = named_columns(columns, settings)
        risks = dict.fromkeys(columns.opaque, OPAQUE) | columns.risks
        usual = set() if ALL in settings.withhold else columns.own_names.keys() - risks.keys()
        self.names = [n for n in columns.own_names if n in {*usual, *asked} - withheld]
        private = {
            n for n, why in risks.items() if why in (SECRET, PERSONAL, PRIVATE_VALUE, OPAQUE)
        }
        hidden = {*columns.own_names} if ALL in settings.withhold else withheld | private
        self._hidden = {own for n in hidden - {*self.names} for own in (n, columns.own_names[n])}
        self._published = {columns.own_names[n] for n in self.names}
        self._withheld = {
            own for n, own in columns.own_names.items() if n in withheld or ALL in settings.withhold
        }
        self._values = columns.values(self.names)
        if ALL not in settings.withhold:
            _log_risks({n: why for n, why in risks.items() if n not in asked | withheld})

    def kept_from_verifier(self, name: str, value: object) -> str | None:
        """Returns why even `rl`, which has the gold answers, may not hold this `Task.extra`."""
        if name in self._published:
            return None
        return "withheld" if name in self._withheld else private_in(name, value)

    def public_where(self, where: Mapping[str, Any]) -> dict[str, Any]:
        """Hides the conditions on withheld columns, which would show their values."""
        return {
            name: HIDDEN if column_name(name).partition(".")[0] in self._hidden else condition
            for name, condition in where.items()
        }

    def of(self, tasks: Rows) -> dict[str, pa.Array]:
        """Returns the columns for rows of the tasks with these numbers."""
        return {name: each.take(tasks).combine_chunks() for name, each in self._values.items()}

    def added_to(self, table: pa.Table, tasks: Rows) -> pa.Table:
        for name, values in self.of(tasks).items():
            table = table.append_column(name, values)
        return table


def named_columns(columns: TaskColumns, settings: ReleaseSettings) -> tuple[set[str], set[str]]:
    """Returns those of `withhold` and `also_publish`. Refuses a typo, which would publish one."""
    return {*_names(columns, settings, "withhold")}, {*_names(columns, settings, "also_publish")}


def _names(columns: TaskColumns, settings: ReleaseSettings, key: str) -> Iterable[str]:
    for given in getattr(settings, key):
        if name := columns.name_here(given):
            yield name
        elif (key, given) != ("withhold", ALL):
            hint = suggest(given, columns.own_names) if columns.own_names else "Remove it."
            raise InputError(
                f'release.{key}: "{given}" is none of the tasks\' other columns. {hint}'
            )


def _log_risks(risks: dict[str, str]) -> None:
    if risks:
        listed = ", ".join(f"{name} ({risk})" for name, risk in risks.items())
        _log.info("Task columns left out: %s. To publish one: --set also_publish=NAME.", listed)


def log_published(names: list[str]) -> None:
    if names:
        _log.info(
            "Task columns published: %s. To leave one out: --set withhold=NAME, or withhold=all.",
            ", ".join(names),
        )
