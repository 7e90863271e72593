"""Finds the Parquet files to check, and what they say about the models behind their rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow.compute as pc
from pydantic import BaseModel, JsonValue, ValidationError, model_validator

from tracemill.pipeline.config.models import ReasoningSettings
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.models.model import ENDPOINT
from tracemill.pipeline.proofs.thresholds import Calibration
from tracemill.pipeline.store.folder import FORMAT, RunFolder, parquet_files
from tracemill.pipeline.store.parts.read import Part, reading
from tracemill.tasks.errors import InputError
from tracemill.tasks.paths import user_path
from tracemill.tasks.sources.find import local_files, missing_file
from tracemill.tasks.task import digest

_NEEDED = (
    *("trace_id", "problem_id", "source", "prompt", "response", "messages", "model"),
    *("model_revision", "sample", "seed", "sampling", "input_ids", "output_ids"),
    *("finish_reason", "proof"),
)
_OPTIONAL = (
    *("worker", "created_at", "reasoning_open", "audit", "segments", "tools", "tool_calls"),
    *("planned", "episode"),
)

ModelName = tuple[str, str]
"""A label and a revision."""


class ModelFacts(BaseModel):
    key: str | None = None
    revision: str | None = None
    trained: bool = False
    """Its rows name versions of a trainer's weights, which replace those of `revision`."""
    label: str | None = None
    template: str | None = None
    own_template: bool = False
    """The run supplied `template`."""
    reasoning: ReasoningSettings | None = None
    vllm: dict[str, JsonValue] = {}
    context: int | None = None
    template_args: dict[str, JsonValue] = {}
    tool_format: str | None = None
    sampling: Sampling | None = None
    calibration: Calibration | None = None

    @model_validator(mode="before")
    @classmethod
    def _no_replay(cls, facts: Any) -> Any:
        """An endpoint's sampling is what it was sent, which need not be a whole `Sampling`."""
        at_endpoint = isinstance(facts, dict) and facts.get("revision") == ENDPOINT
        return facts | {"sampling": None} if at_endpoint else facts


class Metadata(BaseModel):
    """A part's metadata. Tools that rewrite a file often drop it."""

    format: int = FORMAT
    seed: int | None = None
    packages: list[str] | None = None
    models: dict[str, ModelFacts] = {}

    def model_of(self, row: Mapping[str, Any]) -> ModelName:
        """Names the model to load for a row."""
        facts = self.models.get(label := str(row["model"] or ""))
        revision = facts.revision if facts and facts.trained else row["model_revision"]
        return label, str(revision or "")


@dataclass(frozen=True)
class AuditedFile:
    """What an audit knows of a part before it reads the rows."""

    path: Path
    metadata: Metadata
    rows: int
    """How many of its rows are to be checked."""
    longest: dict[ModelName, int]
    """For each model, the most tokens in a prompt and its trace."""

    def facts(self, label: str) -> ModelFacts:
        return self.metadata.models.get(label, ModelFacts())

    def rows_of(self, model: ModelName) -> Iterator[dict[str, Any]]:
        # With no schema, so that a value of the wrong type fails its row and not the file.
        with reading(self.path), Part(self.path, schema=None) as part:
            batches = (
                b for table in part.batches(_NEEDED + _OPTIONAL) for b in table.to_batches(64)
            )
            rows = islice(chain.from_iterable(batch.to_pylist() for batch in batches), self.rows)
            yield from (row for row in rows if self.metadata.model_of(row) == model)


def find_files(source: str) -> list[Path]:
    path = user_path(source)
    if (path / "run.json").is_file():
        RunFolder(path).manifest()
        path = RunFolder(path).traces
    elif (path / "traces").is_dir():
        path = path / "traces"  # a release's other subsets have no token ids
    if not path.is_dir():
        if files := local_files(str(path)):
            return files
        raise missing_file(source)
    if files := parquet_files(path):
        return files
    raise InputError(f"{path} holds no Parquet files. Name a run that has traces, or a part.")


def survey(files: Sequence[Path], limit: int | None) -> list[AuditedFile]:
    """Reads each file's metadata and lengths, so that a bad one is refused before a model loads."""
    parts: list[AuditedFile] = []
    for path in files:
        left = None if limit is None else limit - sum(part.rows for part in parts)
        if left == 0:
            break
        with reading(path), Part(path, schema=None) as part:
            parts.append(_survey(part.require(_NEEDED), left))
    if not any(part.rows for part in parts):
        raise InputError(f"{files[0]} holds no traces. Name a run's part.")
    return parts


def asked_alike(name: ModelName, parts: Sequence[AuditedFile]) -> list[list[AuditedFile]]:
    """Groups the parts by the model's template and arguments, which may differ in a release."""
    groups: dict[str, list[AuditedFile]] = {}
    for part in (part for part in parts if name in part.longest):
        facts = part.facts(name[0])
        loaded = facts.model_dump(exclude={"key", "revision", "sampling", "calibration", "context"})
        groups.setdefault(digest(loaded), []).append(part)
    return list(groups.values())


def _survey(part: Part, limit: int | None) -> AuditedFile:
    path = part.path
    if len(set(part.columns)) < len(part.columns):
        raise InputError(f"{path} has two columns of one name. Remove one.")
    try:
        metadata = Metadata.model_validate_json(part.metadata())
    except ValidationError:
        raise InputError(f"{path} has damaged tracemill metadata. Copy it again.") from None
    if metadata.format > FORMAT:
        raise InputError(f"{path} has format {metadata.format}. Upgrade tracemill.")
    longest: dict[ModelName, int] = {}
    rows = list(islice(_lengths(part, metadata), limit))
    for name, length in rows:
        longest[name] = max(length, longest.get(name, 0))
    return AuditedFile(path, metadata, len(rows), longest)


def _lengths(part: Part, metadata: Metadata) -> Iterator[tuple[ModelName, int]]:
    names, ids = ["model", "model_revision"], ["input_ids", "output_ids"]
    for batch in part.batches(names + ids):
        lengths = pc.add(*(pc.list_value_length(batch[name]).fill_null(0) for name in ids))
        yield from zip(
            map(metadata.model_of, batch.select(names).to_pylist()),
            lengths.to_pylist(),
            strict=True,
        )
