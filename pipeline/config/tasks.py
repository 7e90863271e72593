"""The `tasks` section of a config: the sources, how they mix, and how they are cleaned."""

import os
import re
from typing import Annotated, Any, Literal

from pydantic import (
    AfterValidator,
    Field,
    ValidatorFunctionWrapHandler,
    WrapValidator,
)

from tracemill.pipeline.config.condition import Condition
from tracemill.pipeline.config.types import Number, OneOrMore, Text, Whole
from tracemill.tasks.cleaning.known_benchmarks import known_benchmark, listed_names
from tracemill.tasks.layouts.columns import PROMPTS, our_name
from tracemill.tasks.paths import user_path
from tracemill.tasks.questions.template import checked_template
from tracemill.tasks.sources.find import local_files
from tracemill.tasks.sources.rows import ReadOptions
from tracemill.tasks.task import digest
from tracemill.tasks.tools import as_tools
from tracemill.verifiers.settings import Section


def _task_columns(columns: dict[str, str]) -> dict[str, str]:
    return {our_name(ours): theirs for ours, theirs in columns.items()}


def _text_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise ValueError("should name a text encoding, such as windows-1250") from None
    return name


Template = Annotated[Text, AfterValidator(checked_template)]


class Reading(Section):
    subset: Text | None = None
    """The config name of a Hub data set that has several."""
    split: Text | None = None
    """The split of a Hub data set. By default the only one, or `train`; of a benchmark, `test`."""
    revision: Text | None = None
    """The branch, tag or commit of a Hub data set."""
    sheet: Text | None = None
    """The sheet of a workbook. By default every visible one that has a header."""
    encoding: Annotated[Text, AfterValidator(_text_encoding)] | None = None
    """The encoding of text files, as in `windows-1250`. By default it is detected."""
    columns: Annotated[dict[str, Text], AfterValidator(_task_columns)] = Field(default_factory=dict)
    """Our column names, each with the source's, as in `prompt: Frage`. Dots reach into mappings."""
    task_type: Text | None = None
    """The family of rows that name none."""
    answers: Literal["given", "vote"] | None = None
    """With `vote`, a row without an answer gets the one that its samples agree on. By default
    `given`: such a row is an error."""
    tools: Annotated[list[Literal["python"] | str], OneOrMore, AfterValidator(as_tools)] | None = (
        None
    )
    """What the model may call in every task: `python`, or names of `tools.custom`. A row's `tools`
    column adds its own."""
    template: Template | None = None
    """Makes each row a task without a check, whose prompt is this text with each `{{column}}`
    filled in."""
    where: dict[str, Condition] = Field(default_factory=dict)
    """By column, the condition that a row must meet."""


class Source(Reading):
    path: Text
    """A file, a folder, a glob, a Hub data set, `reasoning_gym:NAME` or `starter`."""
    weight: Number | None = Field(default=None, gt=0)
    """Its share of the mix; 1 if only other sources have one. Without any, they come in order."""
    limit: Whole | None = Field(default=None, ge=1)
    """Take at most this many of its tasks."""

    def identity(self) -> str:
        """Returns a hash that stays the same for as long as a config lists this source."""
        path = self.path
        if local_files(path):  # a link is not followed, since it may lead to each version in turn
            path = os.path.abspath(user_path(path))  # noqa: PTH100
        # Each job of `ray job submit` has its own copy of the working directory.
        path = re.sub(r".*/working_dir_files/[^/]+/", "", path)
        return digest(path, self.subset, self.split, self.sheet)

    def options(self, usual_split: str = "train") -> ReadOptions:
        return ReadOptions(
            self.subset,
            self.split,
            self.revision,
            self.sheet,
            self.columns,
            usual_split,
            self.encoding,
        )


def _path_or_source(value: object, _: ValidatorFunctionWrapHandler) -> str | Source:
    # Left to the union, an error would be reported once for each of its sides.
    if isinstance(value, dict) and not value.keys().isdisjoint(PROMPTS):
        raise ValueError(
            'is a row, in a list that also holds a source or a "path". Rename that column, or give '
            "the rows as a list of their own"
        )
    if isinstance(value, dict | Source):
        return Source.model_validate(value)
    if not isinstance(value, str) or not value:
        raise ValueError('should name a file or a Hub data set, or be a mapping with a "path"')
    return value


_Sources = Annotated[list[Annotated[str | Source, WrapValidator(_path_or_source)]], OneOrMore]


def _split_lists(sources: list[str | Source]) -> list[str | Source]:
    return [
        name
        for each in sources
        for name in (listed_names(each) if isinstance(each, str) else [each])
    ]


class TaskSettings(Reading):
    source: _Sources = Field(min_length=1)
    """One or more paths, or mappings with a `path`, whose keys go before those above. Or the rows
    themselves."""
    limit: Whole | None = Field(default=None, ge=1)
    """Take only the first tasks that are left after cleaning."""
    shuffle: bool = False
    """Take the tasks in a seeded random order, so that a `limit` is a sample."""
    seed: Whole = 0
    """Seeds the shuffle."""
    on_bad_row: Literal["stop", "skip_few", "skip"] = "skip_few"
    """`skip` lists bad rows in the run's `skipped.jsonl` and carries on. `skip_few` does so if they
    are under 2% of a source of at least 200 rows, and else stops."""
    remove_duplicates: Literal["near", "exact", "none"] = "near"
    """Which repeats of an earlier task, with the same answer and numbers, are removed."""
    similarity: Number = Field(default=0.7, ge=0.5, le=1)
    """The share of word pairs that near duplicates have in common."""
    decontaminate: Annotated[_Sources, AfterValidator(_split_lists)] = Field(default_factory=list)
    """Benchmarks, by a name such as `aime24` or written as sources are. Tasks that hold one of
    their problems are removed."""
    overlap: Number = Field(default=0.6, gt=0, le=1)
    """The share of a benchmark problem's 8-grams that a task must hold to be removed."""
    bad_references: Literal["ignore", "flag", "remove"] = "ignore"
    """Tasks whose own solution fails their verifier. With `ignore`, solutions are not run."""
    proof_questions: Literal["ignore", "flag", "remove"] = "flag"
    """Math tasks that ask for a proof, which no rule can grade. `flag` still removes those whose
    gold answer is only a word such as `proof`."""
    min_agreement: Number | None = Field(default=None, gt=0, le=1)
    """The least share of a task's samples that wins its vote. By default more than half."""
    stop_early: bool = False
    """Skip the samples of a task that can no longer change its vote."""
    confirm_withdrawal: bool = Field(default=False, exclude=True)
    """Let this resume withdraw over a tenth of the run's tasks. It is not stored with the run."""

    def sources(self) -> list[Source]:
        """Returns the sources, each with the settings that it inherits from this section."""
        shared = {name: getattr(self, name) for name in Reading.model_fields}
        return [_filled_in(_as_source(source), shared) for source in self.source]

    def benchmarks(self) -> list[Source]:
        """Each with a benchmark's name replaced by its Hub data set."""
        return [_by_name(_as_source(source)) for source in self.decontaminate]


def _as_source(source: str | Source) -> Source:
    return Source(path=source) if isinstance(source, str) else source


def _by_name(source: Source) -> Source:
    if not (known := known_benchmark(source.path)):
        return source
    declared = {"subset": known.subset, "split": known.split, "columns": {"prompt": known.column}}
    return _filled_in(source, declared).model_copy(update={"path": known.path})


def _filled_in(source: Source, shared: dict[str, Any]) -> Source:
    own = {name: getattr(source, name) for name in shared}
    merged = {
        name: value | own[name] if isinstance(value, dict) else value
        for name, value in shared.items()
        if isinstance(value, dict) or own[name] is None
    }
    return source.model_copy(update=merged)
