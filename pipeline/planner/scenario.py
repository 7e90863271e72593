"""The fleet and the tasks that a config's `plan` describes, checked against the whole config."""

import random
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from tracemill.pipeline.cluster.placement import require_prices
from tracemill.pipeline.config.models import WorkerGroup
from tracemill.pipeline.config.plan import FleetGroup, PlanSettings
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.generate.routing.estimates import Cohort, Floats
from tracemill.pipeline.workers.specs import Node
from tracemill.tasks.errors import InputError, suggest

_MAX_TASKS, _MAX_TRACES = 10**7, 10**8
_MAX_WORKERS, _MAX_PLACES = 10**5, 2 * 10**6
_BATCH_SIZE = 32
_QUANTILES = 1024


@dataclass(frozen=True)
class Group:
    """Identical workers, with every default filled in. `model` is an index into `models`."""

    model: int
    accelerator: str
    workers: int
    gpus: int
    tokens_per_second: float
    batch_size: int
    audit_load: float
    """Seconds of auditing for each second of generation."""
    price: float | None
    """Of one worker for an hour."""


@dataclass(frozen=True)
class Scenario:
    config: Config
    plan: PlanSettings
    tasks: int
    fleet: list[Group]

    @property
    def shares(self) -> Floats:
        shares = np.array([kind.share for kind in self.plan.kinds], dtype=np.float64)
        return shares / float(shares.sum())

    @property
    def writers(self) -> list[bool]:
        return [model.writes_data for model in self.config.models]

    @property
    def unpriced(self) -> list[str]:
        return sorted({group.accelerator for group in self.fleet if group.price is None})

    @property
    def labels(self) -> list[str]:
        return model_labels(self.config)

    @property
    def max_tokens(self) -> list[int]:
        return [self.config.sampling_for(model).max_tokens for model in self.config.models]


def scenario_of(config: Config) -> Scenario:
    if config.rollouts:
        raise InputError("a plan cannot know what a trainer will ask for. Remove rollouts.")
    if (plan := config.plan) is None:
        hint = f"Add one with your own figures, such as: {_example(config)}"
        raise InputError(f'the config has no "plan". {hint}')
    counts = [count for count in (plan.tasks, config.tasks.limit) if count]
    if not counts:
        raise InputError("the plan has no number of tasks. Set plan.tasks, or pass --limit.")
    scenario = Scenario(config, plan, min(counts), _fleet(config, plan))
    _check_kinds(scenario)
    _check_size(scenario)
    rented = [group for group in scenario.fleet if not config.models[group.model].endpoint]
    require_prices(config, [Node("", 0, group.gpus, group.accelerator) for group in rented])
    return scenario


def model_labels(config: Config) -> list[str]:
    """Returns each model's label. One listed in two quantisations is `name:method`."""
    names = [model.labelled(model.name) for model in config.models]
    return [
        model.labelled(model.quantised(model.name)) if names.count(name) > 1 else name
        for model, name in zip(config.models, names, strict=True)
    ]


def _example(config: Config) -> str:
    group = '{{model: "{}", accelerator: H100, workers: 8, tokens_per_second: 1200}}'
    fleet = ", ".join(map(group.format, model_labels(config)))
    tokens = max(1, min(config.sampling_for(model).max_tokens for model in config.models) // 2)
    kind = f"{{name: all, share: 1, tokens: {tokens}, solves: {[0.5] * len(config.models)}}}"
    return f"plan: {{tasks: 100000, fleet: [{fleet}], kinds: [{kind}]}}"


def _fleet(config: Config, plan: PlanSettings) -> list[Group]:
    labels = model_labels(config)
    for index, group in enumerate(plan.fleet):
        if group.model not in labels:
            hint = suggest(group.model, labels)
            raise InputError(f'plan.fleet.{index}.model: "{group.model}" is not in models. {hint}')
    fleet = [_group(config, plan, labels.index(g.model), g) for g in plan.fleet if g.workers]
    staffed = {group.model for group in fleet}
    for model, label in enumerate(labels):
        # A goal goes on without a model that has no workers, but its fixed samples cannot.
        if model not in staffed and config.fixed_samples:
            raise InputError(f"plan.fleet has no workers for {label}. Add some, or drop the model.")
    if config.goal and not any(config.models[model].writes_data for model in staffed):
        raise InputError("plan.fleet has no workers for a model that writes data. Add some.")
    return fleet


def _group(config: Config, plan: PlanSettings, model: int, group: FleetGroup) -> Group:
    settings, kind = config.models[model], group.accelerator.lower()
    fitting = (
        own for own in settings.workers if kind in map(str.lower, own.accelerators or [kind])
    )
    own = next(fitting, WorkerGroup())
    gpus = group.gpus or (own.gpus or 1) * (own.nodes or 1)
    batch_size = settings.endpoint.concurrency if settings.endpoint else own.batch_size
    price = config.cluster.lowercase_prices.get(kind)
    return Group(
        model=model,
        accelerator=group.accelerator,
        workers=group.workers,
        gpus=gpus,
        tokens_per_second=group.tokens_per_second,
        batch_size=group.batch_size or batch_size or _BATCH_SIZE,
        audit_load=config.audit_for(settings).share * plan.audit_cost,
        price=0 if settings.endpoint else price and price * gpus,
    )


def _check_kinds(scenario: Scenario) -> None:
    models = len(scenario.config.models)
    budget = min(scenario.max_tokens)
    for index, kind in enumerate(scenario.plan.kinds):
        if len(kind.solves) != models:
            raise InputError(
                f"plan.kinds.{index}.solves has {len(kind.solves)} rates, and models has "
                f"{models} entries. Give a rate for each model, in order."
            )
        if kind.tokens > budget:
            raise InputError(
                f"plan.kinds.{index}.tokens is {kind.tokens:,}, but max_tokens ends a trace at "
                f"{budget:,}. Give the mean length, and the rates, that this budget leaves."
            )


def _check_size(scenario: Scenario) -> None:
    config = scenario.config
    each = config.fixed_samples * len(config.models) + (config.goal.attempts if config.goal else 0)
    if scenario.tasks > (most := min(_MAX_TASKS, _MAX_TRACES // each)):
        raise InputError(
            f"{scenario.tasks:,} tasks of up to {each:,} traces are too many to simulate. "
            f"Pass --limit {most} or less, and scale the time and the cost."
        )
    workers = sum(group.workers for group in scenario.fleet)
    places = sum(group.workers * group.batch_size for group in scenario.fleet)
    if workers > _MAX_WORKERS or places > _MAX_PLACES:
        raise InputError(
            f"plan.fleet has over {_MAX_WORKERS:,} workers or {_MAX_PLACES:,} traces at once, too "
            "many to simulate. Divide the workers and the tasks by the same number."
        )


class SimTasks:
    """Simulated tasks, numbered from 1, whose true difficulty and lengths a router cannot see.

    Attempts are independent, given a task's kind.
    """

    def __init__(self, scenario: Scenario) -> None:
        plan, count = scenario.plan, len(scenario.plan.kinds)
        draws = random.Random(f"world {scenario.config.seed}")
        rng = np.random.default_rng(draws.getrandbits(64))
        edges = (scenario.shares.cumsum() * scenario.tasks).round().astype(int)
        kinds = rng.permutation(np.repeat(np.arange(count), np.diff(edges, prepend=0)))
        wrong = rng.random(len(kinds)) < plan.wrong_labels
        stated = (kinds + wrong * rng.integers(1, max(count, 2), len(kinds))) % count
        self.cohorts = [
            Cohort("plan", (level + 0.5) / count, 1 + np.flatnonzero(stated == level))
            for level in range(count)
        ]
        self.kind_of = b"\0" + kinds.astype(np.uint8).tobytes()
        normal = np.array([NormalDist().inv_cdf((n + 0.5) / _QUANTILES) for n in range(_QUANTILES)])
        shape = np.exp(plan.spread * normal)
        budgets = scenario.max_tokens
        self._lengths = [
            [_lengths(shape, kind.tokens, budget) for budget in budgets] for kind in plan.kinds
        ]
        self._solves = [kind.solves for kind in plan.kinds]
        self._draw = draws.random

    def length(self, task: int, model: int) -> int:
        return self._lengths[self.kind_of[task]][model][int(self._draw() * _QUANTILES)]

    def verdict(self, task: int, model: int) -> bool:
        return self._draw() < self._solves[self.kind_of[task]][model]


def _lengths(shape: Floats, mean: int, budget: int) -> list[int]:
    """Returns equally likely lengths, scaled to keep their mean once the budget cuts them."""
    low, high = 0.0, budget / shape[0]
    for _ in range(60):
        scale = (low + high) / 2
        low, high = (scale, high) if (shape * scale).clip(1, budget).mean() < mean else (low, scale)
    return list(map(int, (shape * high).clip(1, budget).round()))
