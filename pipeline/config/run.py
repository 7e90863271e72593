"""The settings of a run. `docs/config.md` is generated from these models."""

from typing import TYPE_CHECKING, Self

from pydantic import Field, model_validator

from tracemill.pipeline.config.cluster import ClusterSettings
from tracemill.pipeline.config.endpoint import EndpointSettings
from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.config.grading import VerifySettings
from tracemill.pipeline.config.models import ModelSettings
from tracemill.pipeline.config.plan import PlanSettings
from tracemill.pipeline.config.questions import QuestionSettings
from tracemill.pipeline.config.release import ReleaseSettings
from tracemill.pipeline.config.rollouts import RolloutSettings, conflict
from tracemill.pipeline.config.sampling import ADDED_SAMPLING, Sampling
from tracemill.pipeline.config.store import StoreSettings
from tracemill.pipeline.config.tasks import TaskSettings
from tracemill.pipeline.config.tools import ToolSettings
from tracemill.pipeline.config.types import Number, Text, Whole
from tracemill.tasks.errors import InputError, suggest
from tracemill.tasks.questions.seeds import UNCHECKED
from tracemill.tasks.task import Task
from tracemill.tasks.tools import PYTHON
from tracemill.verifiers.settings import Section

if TYPE_CHECKING:
    from tracemill.verifiers.registry import Verifiers

MOST_ATTEMPTS = 250
ENDPOINT_KEYS = {"name", "label", "revision", "reasoning", "sampling", "writes_data", "endpoint"}
"""The keys of a model that also apply if it is on a server."""
IMPORTED_ADVICE = (
    "To add traces or to resume, use tracemill import with the same --out. To generate more, run "
    "a config with your own models into another --out, and name both folders to tracemill release."
)


class PromptSettings(Section):
    system: str | None = None
    """The system prompt. By default none is sent, and the chat template may add its own."""
    instructions: dict[str, str] = Field(default_factory=dict)
    """By task type, the text added after each prompt in place of the default. `""` adds none."""


def _engine_keys(model: ModelSettings) -> list[str]:
    """Returns the keys that are set and that an endpoint would ignore."""
    plain = ModelSettings(name=model.name)
    return [
        key for key, value in model if key not in ENDPOINT_KEYS and value != getattr(plain, key)
    ]


class GoalSettings(Section):
    correct: Whole = Field(default=1, ge=1, le=MOST_ATTEMPTS)
    """Go on with a task until this many of its traces are correct."""
    attempts: Whole = Field(default=8, ge=1, le=MOST_ATTEMPTS)
    """Give it up after this many traces, from all models together."""

    @model_validator(mode="after")
    def _reachable(self) -> Self:
        if self.correct > self.attempts:
            raise ValueError("wants more correct traces than its attempts. Raise goal.attempts")
        return self


class StopSettings(Section):
    correct: Whole | None = Field(default=None, ge=1)
    """Stop at this many correct traces."""
    tokens: Whole | None = Field(default=None, ge=1)
    """Stop at this many generated tokens."""
    hours: Number | None = Field(default=None, gt=0)
    """Stop after this many hours, over every resume."""
    cost: Number | None = Field(default=None, gt=0)
    """Stop at this much money, by `cluster.prices` and the endpoints' prices."""


class AuditSettings(Section):
    proofs: bool = True
    """Without proofs nothing is audited, and traces are `unproven`."""
    rate: Number = Field(default=1.0, ge=0, le=1)
    """The share audited of a worker in good standing, tool use aside. The rest are `vouched`."""
    calibration_traces: Whole | None = Field(default=None, ge=4, le=10_000)
    """Traces that each kind of worker writes to calibrate. By default 64 on a GPU, 24 on a CPU."""
    calibration_tokens: Whole | None = Field(default=None, ge=1)
    """Their budget. By default 1,024 on a GPU and 128 on a CPU, or `max_tokens` if that is less."""

    @property
    def share(self) -> float:
        return self.rate if self.proofs else 0.0


class Config(Section):
    out: Text | None = None
    """The run's folder, on a local or shared disk. Needed unless `--out` gives it."""
    seed: Whole = 0
    """Each trace's seed is a hash of this one and its slot."""
    samples: Whole | None = Field(default=None, ge=1, le=100_000)
    """Traces for each task from each model. By default 1, or none if there is a `goal`."""
    goal: GoalSettings | None = None
    """Sample each task until it is solved, on the model that suits it."""
    stop: StopSettings = StopSettings()
    """When to end early."""
    tasks: TaskSettings
    """What to ask."""
    questions: QuestionSettings | None = None
    """With this section, the rows of `tasks` are seeds, from which a model writes the questions."""
    prompt: PromptSettings = PromptSettings()
    """How it is asked."""
    tools: ToolSettings = ToolSettings()
    """For the tasks that have tools or an environment."""
    models: list[ModelSettings] = Field(min_length=1)
    """Who answers, from the weakest model to the strongest."""
    sampling: Sampling = Sampling()
    """How tokens are drawn."""
    audit: AuditSettings = AuditSettings()
    """Whether traces were honestly generated."""
    verify: VerifySettings = VerifySettings()
    """Whether they are right."""
    cluster: ClusterSettings = ClusterSettings()
    """Where the run happens."""
    store: StoreSettings = StoreSettings()
    """When traces are written."""
    gateway: GatewaySettings | None = None
    """With this section, others can contribute their machines."""
    rollouts: RolloutSettings | None = None
    """With this section, the run serves an RL trainer."""
    release: ReleaseSettings | None = None
    """With this section, the run releases itself when it ends."""
    plan: PlanSettings | None = None
    """The fleet and the tasks that `tracemill plan` assumes. A run does not read it."""
    imported: bool = Field(default=False, exclude_if=lambda imported: not imported)
    """Set by `tracemill import` in its run's config, whose models `tracemill run` cannot ask."""

    @model_validator(mode="after")
    def _check_models(self) -> Self:
        names = [(model.quantised(model.name), model.label) for model in self.models]
        for index, model in enumerate(self.models):
            if names[index] in names[:index]:
                raise ValueError(
                    f"models lists {model.name} twice. Give each entry its own label, "
                    "or one entry two groups of workers"
                )
            sent = model.endpoint.extra_body.keys() & ADDED_SAMPLING if model.endpoint else set()
            if twice := sent & self.sampling_for(model).model_dump().keys():
                raise ValueError(
                    f"models.{index} has {min(twice)} in both sampling and endpoint.extra_body. "
                    "Remove one"
                )
            if model.endpoint and (unused := _engine_keys(model)):
                raise ValueError(
                    f"models.{index} has an endpoint, so its {unused[0]} has no effect. Remove it"
                )
            if self.audit.proofs and not any(group.audits for group in model.workers):
                raise ValueError(
                    f"no worker may audit {model.name}. "
                    f"Set audits: true in models.{index}.workers, or audit.proofs: false"
                )
        if self.gateway and not self.audit.proofs:
            raise ValueError("a gateway's contributors must be audited. Set audit.proofs: true")
        if self.goal and not any(model.writes_data for model in self.models):
            raise ValueError("no model writes data, so no goal can be met. Set writes_data: true")
        return self

    @model_validator(mode="after")
    def _known_families(self) -> Self:
        known = self.verify.families
        if (family := min(self.prompt.instructions.keys() - known, default=None)) is not None:
            hint = suggest(family, known)
            raise ValueError(f'prompt.instructions has no task type "{family}". {hint}')
        return self

    @model_validator(mode="after")
    def _known_tools(self) -> Self:
        known = self.tools.names
        named = {name for source in self.tasks.sources() for name in source.tools or ()}
        if (name := min(named - known, default=None)) is not None:
            hint = f"{suggest(name, known)} Add a function of your own to tools.custom"
            raise ValueError(f'tasks.tools has no tool "{name}". {hint}')
        own = {*self.tools.custom, *self.verify.environments}
        if (name := min(set(self.tools.side_effects) - own, default=None)) is not None:
            raise ValueError(
                f'tools.side_effects has "{name}". Name keys of tools.custom or verify.environments'
            )
        return self

    @model_validator(mode="after")
    def _check_seeds(self) -> Self:
        for source in (each for each in self.tasks.sources() if each.template):
            if self.questions:
                raise ValueError("tasks.template has no effect beside questions. Remove it")
            if source.answers == "vote" or source.task_type not in (None, UNCHECKED):
                raise ValueError(
                    "tasks.template makes tasks without a check. Remove answers and task_type"
                )
        for listed in self.tasks.source if self.questions else ():
            for key in ("answers", "task_type", "tools"):
                if getattr(listed, key, None):
                    raise ValueError(f"new questions share one {key}. Set it as tasks.{key}")
        return self

    @model_validator(mode="after")
    def _check_judge(self) -> Self:
        if (judge := self.verify.judge) is None:
            if self.verify.second_look:
                raise ValueError("verify.second_look needs a judge. Set verify.judge.model")
        elif not self.judge_endpoint:
            if (model := self.judge_model) is None:
                raise ValueError(
                    f"verify.judge.model is {judge.model}, which is not among the models. "
                    "Add it to them, or set verify.judge.endpoint"
                )
            if not any(group.audits for group in model.workers):
                raise ValueError(f"no worker of {model.name} may judge. Give one audits: true")
        return self

    @model_validator(mode="after")
    def _may_stop_early(self) -> Self:
        release = self.release or ReleaseSettings()
        needs = {
            "the goal": self.goal,
            "a model with writes_data: false": not all(m.writes_data for m in self.models),
            "the release's band of agreement": release.has_band,
            "release.rl's band": (release.rl.min_pass_rate, release.rl.max_pass_rate) != (0, 1),
        }
        if self.tasks.stop_early and (need := next(filter(needs.get, needs), None)):
            raise ValueError(f"tasks.stop_early skips samples that {need} needs. Remove one")
        return self

    @model_validator(mode="after")
    def _check_rollouts(self) -> Self:
        if self.rollouts and (found := conflict(self)):
            raise ValueError(found)
        return self

    @property
    def judge_model(self) -> ModelSettings | None:
        """The entry of `models` that the judge names: with its label, or else the first."""
        wanted = self.verify.judge and self.verify.judge.model
        exact = [each for each in self.models if each.labelled(each.name) == wanted]
        return next(iter(exact or (each for each in self.models if each.name == wanted)), None)

    @property
    def judge_endpoint(self) -> EndpointSettings | None:
        """The judge's own endpoint, or that of the model which it names."""
        if (judge := self.verify.judge) is None:
            return None
        return judge.endpoint or (self.judge_model.endpoint if self.judge_model else None)

    @property
    def judge_name(self) -> str:
        """The name under which the judge's endpoint serves it."""
        assert self.verify.judge is not None
        return self.judge_model.name if self.judge_model else self.verify.judge.model

    @property
    def correct_to_solve(self) -> int:
        """How many correct traces make a task solved."""
        return self.goal.correct if self.goal else 1

    @property
    def fixed_samples(self) -> int:
        """Traces that each model writes for each task, whatever their verdicts."""
        return self.samples or (0 if self.goal or self.rollouts else 1)

    def has_turns(self, task: Task) -> bool:
        return bool(task.tools) or task.task_type in self.verify.environments

    def has_episode(self, task: Task) -> bool:
        """Whether its traces need an `episode`, which the Python tool does not by default."""
        is_default = not self.tools.keep_variables and self.tools.format != "native"
        return self.has_turns(task) and not (task.tools == [PYTHON] and is_default)

    def verifiers(self) -> "Verifiers":
        """Returns those that also check which tools a task names."""
        from tracemill.verifiers.registry import Verifiers

        return Verifiers(self.verify, tools=self.tools.names)

    def require_models(self) -> None:
        """Raises InputError if the models are only the names on imported traces."""
        if self.imported:
            raise InputError(f"This config is that of imported traces. {IMPORTED_ADVICE}")

    def audit_for(self, model: ModelSettings) -> AuditSettings:
        return self.audit.model_copy(update={"proofs": False}) if model.endpoint else self.audit

    def sampling_for(self, model: ModelSettings) -> Sampling:
        own = model.sampling.model_dump(exclude_unset=True) if model.sampling else {}
        return self.sampling.model_copy(update=own)
