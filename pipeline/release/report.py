"""`release.json`: what a release holds. The card is written from it alone."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, ValidationError

from tracemill.pipeline.store.measures.estimate import Estimate
from tracemill.pipeline.store.question_yield import QuestionYield
from tracemill.tasks.errors import InputError

REPORT, CARD, TEMPLATE = "release.json", "README.md", "about/chat_template.jinja"
SUBSETS = ("traces", "sft", "sft_unverified", "preference", "rl")
REJECTED_TRACES = "failed an audit, or was revoked"
SET_ASIDE = "never written, since its slot was set aside"

_SHARD = rf"({'|'.join(SUBSETS)})/(train|test)-[0-9]{{5,}}-[0-9a-f]{{12}}\.parquet"
_ABOUT = r"about/(pass-rates\.svg|lengths\.svg|chat_template\.jinja|credit\.csv|run-[0-9]+\.yaml)"


def is_ours(path: str) -> bool:
    """Whether a release could have written it. No other file is ever deleted."""
    return re.fullmatch(f"{_SHARD}|{_ABOUT}", path) is not None


class Shard(BaseModel):
    path: str
    rows: int
    size: int
    sha256: str


class SplitReport(BaseModel):
    pattern: str
    """It matches these shards, and none of another release."""
    shards: list[Shard]


class Subset(BaseModel):
    splits: dict[str, SplitReport]
    left_out: dict[str, int]
    """By the first reason that applied."""
    max_length: int | None = None
    columns: dict[str, str] = {}
    """Each one's kind, by its name."""

    def rows(self, *splits: str) -> int:
        chosen = (split for name, split in self.splits.items() if name in splits or not splits)
        return sum(shard.rows for split in chosen for shard in split.shards)


class Tally(BaseModel):
    name: str
    tasks: int
    traces: int
    tokens: int
    pass_rate: float | None
    """The share correct of the planned samples that have a score."""


class ModelTally(Tally):
    revision: str
    trained_in: list[int] = Field(default=[], exclude_if=lambda runs: not runs)
    """The numbers of the runs in which a trainer changed its weights."""
    versions: int = Field(default=0, exclude_if=lambda versions: not versions)
    """How many versions of those weights wrote its traces."""
    sampling: list[dict[str, Any]]
    budgets: dict[int, int] = {}
    """For each `max_tokens`, how many traces were written under it."""


class ReleaseTotals(BaseModel):
    tasks: int
    """Also those that have no trace."""
    solved: int
    correct_to_solve: int
    failed: int
    """Of the runs' rejected traces, those that failed an audit. The rest were revoked."""
    cut_off: int
    cut_off_at: list[str]
    """The limits that cut them off, in words."""
    looped: int = 0
    """Those that were ended as loops, here or by the server that wrote them."""


class CleaningReport(BaseModel):
    remove_duplicates: str
    similarity: float
    benchmarks: list[str]
    overlap: float
    removed: dict[str, int]
    """The sources' rows that did not become tasks, by kind."""


class ExampleRow(BaseModel):
    subset: str
    row: dict[str, Any]


class VoteTally(BaseModel):
    by_agreement: dict[str, int]
    """The tasks whose gold answer is a vote."""
    undecided: int
    incomplete: int
    """Votes that were won with samples missing."""
    correct: int
    """The traces that agree with a vote."""


class SourceReport(BaseModel):
    name: str
    tasks: int
    license: str | None


class ImportReport(BaseModel):
    run: int
    """Counted from 1."""
    name: str
    """A Hub id, or a file's name."""
    unfiltered: bool
    left_out: dict[str, int]
    arguments: list[str]
    """Those of `tracemill import` that say how to read it."""


class Contributor(BaseModel):
    name: str
    traces: int
    tokens: int
    vouched: int


Fate = Literal["keeps", "drops", "doubles", "misplaces"]
"""What a chat template does with reasoning: `doubles` puts an empty one first, and `misplaces`
leaves it outside the model's own markers."""


class StudentCheck(BaseModel):
    name: str
    template: Fate
    reasoning_in: str = "tags"
    """Or the field of each message that holds it."""
    drops_tools: bool = False
    """The release has several turns, and its chat template would not show them whole."""
    masks: bool = False
    """Its template, or the release's if there is one, marks the model's tokens in those turns."""

    @property
    def sound(self) -> bool:
        return self.template == "keeps" and not self.drops_tools


class ReleaseReport(BaseModel):
    format: Literal[1] = 1
    tracemill: str
    repository: str | None = None
    settings: dict[str, Any]
    """Those that shape the content and are not at their defaults, with dotted keys."""
    runs: int
    subsets: dict[str, Subset]
    about: list[Annotated[str, Field(pattern=f"^{_ABOUT}$")]]
    renumbered: int
    statuses: dict[str, int]
    audits: dict[str, int]
    judges: dict[str, int] = {}
    """How many traces each gave a score."""
    with_tools: int = 0
    """The traces whose task has tools or an environment."""
    episodes: int = 0
    """Those of them that had more than the plain Python tool."""
    votes: VoteTally | None = None
    unverified_in_sft: int = 0
    could_be_bad: int
    """Of the vouched traces."""
    models: list[ModelTally]
    families: list[Tally]
    measures: list[Estimate] | None = None
    """pass@k and maj@k. An older release has none."""
    sources: list[SourceReport]
    questions: list[QuestionYield] = []
    """For each run whose tasks a model wrote."""
    contributors: list[Contributor]
    imports: list[ImportReport] = []
    student: StudentCheck | None
    origins: list[list[str]] = []
    """For each run, marks of its first traces, by which a later release knows it again."""
    totals: ReleaseTotals | None = None
    cleaning: list[CleaningReport] = []
    """For each run."""
    example: ExampleRow | None = None
    task_columns: list[str] = []
    """The other columns of the tasks, which every subset has."""
    card: str | None = None
    """As it was written from the other fields. Whatever the file has instead is the user's edit."""

    @property
    def predates_totals(self) -> bool:
        """Such a report must give the card that it gave then, or its edits cannot be found."""
        return self.totals is None

    def shards(self) -> list[Shard]:
        splits = (split for subset in self.subsets.values() for split in subset.splits.values())
        return [shard for split in splits for shard in split.shards]

    def small_files(self) -> list[str]:
        return [*self.about, REPORT, CARD]


def read_report(folder: Path) -> ReleaseReport:
    try:
        report = ReleaseReport.model_validate_json((folder / REPORT).read_bytes())
        if all(is_ours(shard.path) for shard in report.shards()):
            return report
    except (OSError, ValidationError):
        pass
    raise InputError(
        f"{folder / REPORT} is damaged, or from a later tracemill. Release the runs again."
    )
