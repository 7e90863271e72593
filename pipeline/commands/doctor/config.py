"""Tries a config: its tasks, nodes, verifiers, workers and endpoints."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import islice

from tracemill.pipeline.cluster.connect import connect
from tracemill.pipeline.cluster.placement import Placement, describe
from tracemill.pipeline.commands.doctor.check import Check
from tracemill.pipeline.commands.doctor.speculation import check_speculation
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.config.writer import solvers_on_seeds, writer_config
from tracemill.pipeline.engines.chat import Chat, Refusal, Reply
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.ingest.admitted import Admitted
from tracemill.pipeline.ingest.load import admit_tasks
from tracemill.pipeline.ingest.new_questions import require_gradable
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.models.resolve import resolve_models
from tracemill.pipeline.models.resolve_drafters import with_drafters
from tracemill.pipeline.workers.protocol import Trial
from tracemill.pipeline.workers.specs import endpoint_spec
from tracemill.tasks.errors import InputError

_log = logging.getLogger(__name__)
_TASKS_READ = 1000


def check_config(config: Config) -> list[Check]:
    """Starts the config's own verifiers and workers. Nothing is written to the run's folder."""
    if config.questions:
        require_gradable(config)
        writer = check_config(writer_config(config))
        named = [replace(each, name=f"writer: {each.name}") for each in writer]
        return named + check_config(solvers_on_seeds(config))
    skipped: list[str] = []
    admitted = admit_tasks(config.tasks, config.verifiers(), lambda at, _: skipped.append(at))
    tasks = list(islice(admitted, _TASKS_READ))
    detail = f"read the first {len(tasks)}, and skipped {len(skipped)}"
    checks = [Check("tasks", "note" if skipped else "ok", detail)]
    models = list(map(with_drafters, resolve_models(config, {})))
    checks += [Check(model.label, "ok", f"revision {model.revision}") for model in models]
    with connect(config.cluster):
        from tracemill.pipeline.cluster.capacity import Capacity
        from tracemill.pipeline.commands.doctor.nodes import check_nodes

        local = [model for model in models if not model.settings.endpoint]
        with closing(Capacity(config, local)) as capacity:
            placements = capacity.first_placement([model.key for model in local])
        early = [
            Check(
                f"placement of {each.label}", "ok", describe(each, placements, config.audit.proofs)
            )
            for each in local
        ]
        if local:
            early += check_nodes(capacity.live, placements, config.cluster.start_seconds)
        for check in early:  # now, since the downloads may take hours
            _log.info("%s: %s", check.name, check.detail)
        checks += early
        checks.append(_check_verifiers(config, models, tasks))
        checks += _check_workers(config, models, placements, tasks)
    placed = {placement.spec.model for placement in placements}
    for model in models:
        if model.settings.endpoint:
            checks.append(_endpoint_check(model))
        elif model.key not in placed:
            checks.append(Check(model.label, "note", "not tried: no GPU is left for it"))
    return checks


def _check_verifiers(config: Config, models: Sequence[Model], tasks: Sequence[Admitted]) -> Check:
    from tracemill.pipeline.cluster.graders import GraderPool
    from tracemill.pipeline.cluster.turns import TurnPool

    needs = list({(each.task.task_type, each.need) for each in tasks})
    seconds = config.cluster.start_seconds
    try:
        with closing(GraderPool(config.verify, models)) as graders:
            graders.prepare(needs, seconds)
        if any(config.has_turns(each.task) for each in tasks):
            tool_sets = [each.task.tools for each in tasks]
            with closing(TurnPool(config, models, dict(needs), tool_sets)) as turns:
                turns.prepare(seconds)
    except (InputError, RunFailed) as error:
        return Check("verifiers", "fail", str(error))
    return Check("verifiers", "ok", "ready")


def _check_workers(
    config: Config,
    models: Sequence[Model],
    placements: Sequence[Placement],
    tasks: Sequence[Admitted],
) -> Iterator[Check]:
    from tracemill.pipeline.cluster.trials import try_workers

    _log.info("Workers: %d. Each loads its model and runs a trial.", len(placements))
    tried = try_workers(placements, config.cluster.start_seconds)
    for warning in dict.fromkeys(line for each in tried for line in each.warnings):
        yield Check("vLLM warns", "note", warning)
    for each in tried:
        yield _trial_check(each.placement.spec.name, each.where, each.outcome)
    sound = [each.placement for each in tried if isinstance(each.outcome, Trial)]
    yield from check_speculation(config, models, sound, [each.task for each in tasks])


def _endpoint_check(model: Model) -> Check:
    from tracemill.pipeline.engines.endpoint.engine import EndpointEngine

    try:
        spec = endpoint_spec(model.label, model)
    except InputError as error:
        return Check(model.label, "fail", str(error))
    sampling = model.sampling.model_copy(update={"max_tokens": min(16, model.sampling.max_tokens)})
    # With prices, a failed request would be deferred and not reported.
    settings = spec.settings.model_copy(update={"retries": 0, "input_price": 0, "output_price": 0})
    with closing(EndpointEngine(settings, spec.served_as, spec.key)) as engine:
        engine.add([Chat("trial", model.prompt("What is 1 + 1?").messages, sampling, 0)])
        try:
            while not (ended := engine.step()):
                pass
        except RunFailed as error:
            return Check(model.label, "fail", str(error))
    if isinstance(ended[0], Refusal):
        return Check(model.label, "fail", ended[0].reason)
    assert isinstance(ended[0], Reply)
    return Check(model.label, "ok", f"the endpoint answered with {ended[0].tokens} tokens")


def _trial_check(worker: str, where: str, outcome: Trial | str) -> Check:
    if isinstance(outcome, str):
        return Check(worker, "fail", f"{where}: {outcome}")
    audit = f"audit passed: {outcome.finding.reason}" if outcome.finding else "proofs are off"
    engine = f"{outcome.engine} on {outcome.accelerator}"
    return Check(worker, "ok", f"{where}: {engine}, {outcome.tokens} tokens, {audit}")
