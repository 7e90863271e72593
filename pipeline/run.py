"""Runs or resumes: the way from a config to stored traces."""

import logging
import socket
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tracemill.pipeline.cluster.connect import connect
from tracemill.pipeline.commands.questions import open_with_questions
from tracemill.pipeline.commands.regrade import regrade_stale, regrade_votes
from tracemill.pipeline.commands.session import RunSession, open_session
from tracemill.pipeline.config.load import load_config, out_of
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.coordinator.coordinator import Coordinator
from tracemill.pipeline.engines.endpoint.key import read_key
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.garbage import rarer_collections
from tracemill.pipeline.generate.budget import DISK
from tracemill.pipeline.generate.spare_samples import review_spare_samples
from tracemill.pipeline.grade.judge.rows import GradedRow
from tracemill.pipeline.ingest.load import require_sources
from tracemill.pipeline.progress import Show, as_writing, show_progress
from tracemill.pipeline.reporter import Reporter
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.parts.continuation import reopen_cut_off
from tracemill.pipeline.store.summary import Summary, summarise
from tracemill.pipeline.turns.retry import reopen_failed_episodes
from tracemill.pipeline.waits import waiting_for
from tracemill.pipeline.workers.worker import EngineLoader
from tracemill.tasks.errors import InputError
from tracemill.tasks.voting import is_undecided
from tracemill.verifiers.vote.count import FEWEST_VOTES

if TYPE_CHECKING:
    from tracemill.pipeline.contributors.gateway.process import Gateway
    from tracemill.pipeline.trainers.server import TrainerServer

_log = logging.getLogger(__name__)
_MOST_FAULTS = 0.1


def run(
    config: str | Path | Mapping[str, Any],
    *,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Summary:
    """Runs or resumes a config: a YAML file, a shipped config's name, or a mapping.

    `overrides` has dotted keys, as `--set` does. Raises InputError for bad input or settings,
    and RunFailed if the run could not finish.
    """
    changes = {**(overrides or {}), **({"out": str(out)} if out else {})}
    with show_progress() as show:
        return execute(load_config(config, changes), show)


@rarer_collections()
def execute(config: Config, show: Show, load: EngineLoader | None = None) -> Summary:
    out = out_of(config)
    with ExitStack() as stack:
        check_release = stack.enter_context(_releasing(out, config))  # releases on leaving
        _require_inputs(config)
        fill = partial(_fill, load=load, stack=stack)
        if config.questions:
            opening = open_with_questions(config, out, partial(fill, show=as_writing(show)))
        else:
            opening = open_session(config, out)
        session = stack.enter_context(opening)  # ingests the tasks
        listener = stack.enter_context(_listening(config))
        check_release(session.folder)
        return fill(session, show=show, listener=listener)


def _fill(
    session: RunSession,
    show: Show,
    load: EngineLoader | None,
    stack: ExitStack,
    listener: socket.socket | None = None,
) -> Summary:
    """Generates all that the run lacks. If that takes Ray, it stays up until `stack` closes."""
    config, folder, ledger = session.config, session.folder, session.ledger

    def connect_to_ray() -> None:
        with waiting_for("Ray"):
            stack.enter_context(connect(config.cluster))

    reopen_failed_episodes(config, folder, ledger)

    def reopen() -> int:
        # A rollout that was cut off stays so, since other weights would write its end.
        return 0 if config.rollouts else reopen_cut_off(ledger, session.models)

    for_the_judge = regrade_stale(config, folder, ledger)
    reopen()
    review_spare_samples(config, ledger, session.models)
    while True:
        coordinator = session.coordinator()
        coordinator.grading.judge_again(for_the_judge)
        for_the_judge, has_more = {}, False
        with Reporter(folder, coordinator, show) as reporter:
            if coordinator.work.has_anything_to_do:
                with (
                    _gateway(config, coordinator, listener) as gateway,
                    _trainer(config, coordinator, folder) as trainer,
                ):
                    # Generates, audits, grades and stores: see `Coordinator.route`.
                    session.drive(
                        coordinator, reporter.tick, load, gateway, connect_to_ray, trainer
                    )
                if ledger.tasks.have_votes() and coordinator.budget.reached != DISK:
                    for_the_judge, has_more = _count_votes(session, coordinator)
        # A resume may also have finished traces that an earlier budget had cut off.
        if coordinator.budget.reached or not (reopen() or has_more):
            summary = summarise(folder, reporter.status, session.used_elsewhere)
            return require_sound(summary, folder, ledger)


def _count_votes(
    session: RunSession, coordinator: Coordinator
) -> tuple[dict[str, GradedRow], bool]:
    """Grades by the new votes. Returns the rows for the judge, and whether more may be due."""
    config, ledger = session.config, session.ledger
    for_the_judge = regrade_votes(config, session.folder, ledger)
    opened = review_spare_samples(config, ledger, session.models)
    coordinator.note_regrade()
    if undecided := [is_undecided(task) for task in ledger.tasks.voted_on()]:
        _log.info(
            f"Votes that an answer has won: {undecided.count(False):,} of {len(undecided):,}. "
            "A trace that agrees counts as correct, but in no pass rate."
        )
    for_the_goal = config.goal and for_the_judge is not None
    return for_the_judge or {}, bool(for_the_judge or opened or for_the_goal)


def require_sound(summary: Summary, folder: RunFolder, ledger: Ledger) -> Summary:
    """Fails a run with so many faults that what is left is no fair sample to release."""
    withdrawn, aside = ledger.counter.withdrawn_statuses(), len(ledger.slots.aside())
    errors = summary.statuses.get("error", 0) - withdrawn["error"]
    if aside + errors > _MOST_FAULTS * (total := summary.filled - withdrawn.total() + aside):
        faults = [f"{aside:,} were set aside, as {folder.set_aside} lists"] * bool(aside)
        faults += [f'{errors:,} could not be graded, and have the status "error"'] * bool(errors)
        raise RunFailed(
            f"Of {total:,} slots, {', and '.join(faults)}. That is over a tenth. Every trace is "
            "safe. Fix the cause and run again, which tries those slots again."
        )
    return summary


def _require_inputs(config: Config) -> None:
    """Before a folder is made for the run."""
    config.require_models()
    require_sources(config.tasks)
    voters = sum(model.writes_data for model in config.models) or len(config.models)
    votes = any(source.answers == "vote" for source in config.tasks.sources())
    if votes and config.fixed_samples * voters < FEWEST_VOTES:
        raise InputError("tasks.answers: vote needs several samples of a task. Set samples: 8.")
    for model in config.models:
        if model.endpoint:
            read_key(model.endpoint)


# The next four import only what the config has a section for, so that a resume starts sooner.


def _releasing(out: str, config: Config) -> AbstractContextManager[Callable[[RunFolder], None]]:
    if config.release is None:
        return nullcontext(lambda _: None)
    from tracemill.pipeline.commands.release.publish import releasing

    return releasing(out, config.release)


def _listening(config: Config) -> AbstractContextManager[socket.socket | None]:
    if config.gateway is None:
        return nullcontext()
    from tracemill.pipeline.contributors.gateway.process import listening

    return listening(config.gateway)


def _gateway(
    config: Config, coordinator: Coordinator, listener: socket.socket | None
) -> AbstractContextManager["Gateway | None"]:
    if listener is None:
        return nullcontext()
    from tracemill.pipeline.contributors.gateway.process import serving
    from tracemill.pipeline.contributors.gateway.service import GatewayService

    return serving(GatewayService(config, coordinator, time.monotonic), listener)


def _trainer(
    config: Config, coordinator: Coordinator, folder: RunFolder
) -> AbstractContextManager["TrainerServer | None"]:
    if config.rollouts is None:
        return nullcontext()
    from tracemill.pipeline.trainers.server import serving_trainer
    from tracemill.pipeline.trainers.service import TrainerService

    return serving_trainer(TrainerService(config, coordinator), folder)
