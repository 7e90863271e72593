"""The `tasks` section of a config."""

from typing import Literal

from pydantic import Field

from tracemill.pipeline.setting_types import Text, Texts, Whole
from tracemill.verifiers.settings import Section


class TaskSettings(Section):
    source: Texts = Field(min_length=1)
    """One or more of: a JSON lines or Parquet file, a folder, a glob, a Hub data set, `starter`."""
    subset: Text | None = None
    """The config name of a Hub data set that has several."""
    split: Text | None = None
    """The split of a Hub data set. By default `train`, or the only one."""
    revision: Text | None = None
    """The branch, tag or commit of a Hub data set."""
    limit: Whole | None = Field(default=None, ge=1)
    """Take only the first tasks."""
    on_bad_row: Literal["stop", "skip"] = "stop"
    """`skip` lists bad rows in the run's `skipped.jsonl` and carries on."""
