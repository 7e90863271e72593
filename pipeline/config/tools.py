"""The `tools` section of a config, which the turns stage reads."""

from collections.abc import Iterable
from typing import Literal

from pydantic import Field, field_validator

from tracemill.pipeline.config.types import Number, Text, Texts, Whole
from tracemill.tasks.tools import NAME, PYTHON
from tracemill.verifiers.settings import Section, require_plugin_names


class ToolSettings(Section):
    custom: dict[str, str] = Field(default_factory=dict)
    """By the tool's name, a function of your own: `shop.py:price`, `module:name`, or itself."""
    side_effects: Texts = Field(default_factory=list)
    """The tools and environments that must never be called twice for one turn."""
    max_turns: Whole = Field(default=8, ge=2, le=1000)
    """The most turns that the model gets. A tool's call in the last one is not run."""
    format: Literal["auto", "native", "plain"] = "auto"
    """`auto` takes the chat template's own form of a call, if it has one. `plain` uses tags.
    `native` also gives the Python tool to an endpoint in its `tools` field."""
    keep_variables: bool = False
    """The Python tool keeps its variables between the calls of a trace."""
    seconds: Number = Field(default=60, gt=0, le=86_400)
    """The time for one call of a custom tool or an environment."""
    result_bytes: Whole = Field(default=16_000, ge=100, le=2**24)
    """A longer result loses its middle."""
    concurrency: Whole = Field(default=256, ge=1, le=4096)
    """The calls that one actor runs at once."""
    max_workers: Whole | None = Field(default=None, ge=1, le=1024)
    """Actors are added while calls wait, up to this many. By default half the cluster's cores."""
    interpreter: Text | None = None
    """The Python that these actors run in, if tools need other packages. It needs tracemill too."""

    @field_validator("custom")
    @classmethod
    def _functions(cls, custom: dict[str, str]) -> dict[str, str]:
        taken = {PYTHON}
        for name in custom:
            if not NAME.fullmatch(name):
                raise ValueError(f'has the name "{name}". Use up to 64 letters, digits, _ and -')
            if name.lower() in taken:
                raise ValueError(f'has the name "{name}", which is taken. Choose another')
            taken.add(name.lower())
        return require_plugin_names(custom, "shop.py")

    def act_in(self, task_type: str, tools: Iterable[str]) -> bool:
        """Whether a task type's environment, or one of these tools, has side effects."""
        acting = set(map(str.lower, self.side_effects))
        return task_type in self.side_effects or not acting.isdisjoint(map(str.lower, tools))

    @property
    def names(self) -> set[str]:
        """Those that a task may name."""
        return {PYTHON, *map(str.lower, self.custom)}
