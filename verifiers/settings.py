"""Settings of the verifiers: the `verify` section of a config."""

import re
from typing import Annotated, Literal, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    field_validator,
)

from tracemill.tasks.errors import suggest
from tracemill.verifiers.families.catalog import family_names

_FUNCTION = re.compile(r"(.+\.py|\w+(\.\w+)*):\w+(\.\w+)*")
_URL = re.compile(r"https?://[^\s/@?#]+(/[^\s?#]*)?")
T = TypeVar("T")


class Section(BaseModel):
    """A section of a config: unknown keys are refused, and each field's docstring is its help."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, use_attribute_docstrings=True, allow_inf_nan=False
    )


class CodeSettings(Section):
    sandbox: Literal["auto", "bubblewrap", "landlock"] = "auto"
    """The sandbox that programs run in. `auto` takes the strongest that works."""
    cpu_seconds: float = Field(default=10, gt=0, le=3600)
    """CPU time for one test. A task's assert-style tests together get twice this."""
    wait_seconds: float = Field(default=10, gt=0, le=3600)
    """Wall time that a test may spend asleep or blocked. Queueing for a CPU does not count."""
    memory_mb: int = Field(default=1024, ge=64, le=1 << 20)
    """Memory in use by all of a program's processes."""
    processes: int = Field(default=64, ge=16)
    """Processes and threads that a program may have at once."""
    output_mb: int = Field(default=64, ge=1, le=1024)
    """Size of a program's output, and of each of its files. All files may take four times this."""
    float_tolerance: float = Field(default=1e-6, ge=0, lt=1)
    """Absolute or relative error forgiven in numbers that are not whole."""
    packages: tuple[str, ...] = ("numpy",)
    """Installed packages that Python programs may import, besides the standard library."""


class OpenEnvSettings(Section):
    url: str
    """The address of an OpenEnv server."""
    reward: Literal["last", "total"] = "last"
    """Which of an episode's rewards gives its score."""
    best_reward: float = Field(default=1, gt=0)
    """The reward that scores 1. One of 0 or less scores 0."""
    must_end: bool = True
    """An episode that the server has not ended scores 0."""

    @field_validator("url")
    @classmethod
    def _http(cls, url: str) -> str:
        if not _URL.fullmatch(url):
            raise ValueError("should be an http or https address, without a user or a query")
        return url.rstrip("/")


def _plugin_or_server(value: object, _: ValidatorFunctionWrapHandler) -> str | OpenEnvSettings:
    # Left to the union, an error would be reported once for each of its sides.
    if isinstance(value, str) and "://" not in value:
        return value
    return OpenEnvSettings.model_validate({"url": value} if isinstance(value, str) else value)


def require_plugin_names(named: dict[str, T], example: str) -> dict[str, T]:
    """Raises ValueError for a text that is not `file.py:name` or `module:name`."""
    for key, where in named.items():
        if isinstance(where, str) and not _FUNCTION.fullmatch(where):
            raise ValueError(
                f'names no function for "{key}". Write {example}:name or package.module:name'
            )
    return named


class VerifierSettings(Section):
    code: CodeSettings = CodeSettings()
    """The sandbox and the limits for programs."""
    custom: dict[str, str] = Field(default_factory=dict)
    """By task type, a function of your own: `checks.py:name`, `package.module:name`, or itself."""
    environments: dict[str, Annotated[str | OpenEnvSettings, WrapValidator(_plugin_or_server)]] = (
        Field(default_factory=dict, exclude_if=lambda named: not named)
    )
    """By task type, what plays and scores its episodes: `game.py:Class`, or an OpenEnv server."""
    pass_marks: dict[str, Annotated[float, Field(gt=0, le=1, strict=True)]] = Field(
        default_factory=dict
    )
    """By task type, the least score that is `correct`: 1, except for judged and similarity ones."""
    second_look: bool = False
    """Have the judge look again at math answers that the rules reject. Those rows are marked."""

    @field_validator("custom")
    @classmethod
    def _functions(cls, custom: dict[str, str]) -> dict[str, str]:
        return require_plugin_names(custom, "checks.py")

    @field_validator("environments")
    @classmethod
    def _own_families(cls, named: dict[str, T], info: ValidationInfo) -> dict[str, T]:
        if taken := named.keys() & family_names(info.data.get("custom", ())):
            raise ValueError(f'has the task type "{min(taken)}", which has a verifier. Rename it')
        return require_plugin_names(named, "game.py")

    @property
    def families(self) -> set[str]:
        return family_names([*self.custom, *self.environments])

    @field_validator("pass_marks")
    @classmethod
    def _known_families(cls, marks: dict[str, float], info: ValidationInfo) -> dict[str, float]:
        known = family_names([*info.data.get("custom", ()), *info.data.get("environments", ())])
        for family in sorted(marks.keys() - known):
            raise ValueError(f'has no task type "{family}". {suggest(family, known)}'.rstrip("."))
        return marks
