"""Brings a run folder up to date with a config: its tasks, its models and their slots."""

import json
import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tracemill.pipeline.config.given import from_anywhere, with_paths
from tracemill.pipeline.config.load import load_config
from tracemill.pipeline.config.models import ModelSettings
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.config.stored import config_text
from tracemill.pipeline.ingest import resume as pins
from tracemill.pipeline.ingest.admitted import Admitted
from tracemill.pipeline.ingest.bad_rows import UnusableRows
from tracemill.pipeline.ingest.cleaning import Report
from tracemill.pipeline.ingest.corrections import with_gold_of
from tracemill.pipeline.ingest.given_files import GivenFiles
from tracemill.pipeline.ingest.load import clean_tasks, fingerprint
from tracemill.pipeline.ingest.new_questions import NewQuestions, questions_fingerprint
from tracemill.pipeline.ingest.withdrawal import WithdrawalReview
from tracemill.pipeline.models.model import Model
from tracemill.pipeline.models.resolve import resolve_models
from tracemill.pipeline.models.resolve_drafters import with_drafters
from tracemill.pipeline.store.corrections import read_corrections
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.graded_with import RULES, rule_settings
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.ledger.tasks import StoredTask
from tracemill.pipeline.waits import waiting_for
from tracemill.tasks.cleaning.findings import RowFinding
from tracemill.tasks.instructions import user_message

_log = logging.getLogger(__name__)
_YIELD = "question yield"


def add_to_run(config: Config, folder: RunFolder, ledger: Ledger) -> list[Model]:
    """Adds the config's tasks and models, or changes nothing if it contradicts a started run."""
    with GivenFiles(folder) as given:
        config = with_paths(config, given.keep)
        models = _add(config, folder, ledger)
    stored = with_paths(_resolved(config, folder, models), given.stored_name)
    folder.write_text("config.yaml", config_text(stored))
    return models


def _add(config: Config, folder: RunFolder, ledger: Ledger) -> list[Model]:
    started = _has_started(ledger)
    manifest, stored = _require_same_settings(config, folder, ledger)
    anchored = with_paths(config, from_anywhere)  # as a resume from the folder names them
    if config.questions:
        sources = questions_fingerprint(anchored, folder)
    else:
        sources = fingerprint(anchored.tasks, anchored.verify, config.tools.custom)
    unchanged = started and sources is not None and sources == ledger.notes.get("sources")
    skipped = Counter[str](manifest.get("skipped") if unchanged else None)
    with ExitStack() as stack:
        report = None if unchanged else stack.enter_context(_report_files(folder, started, skipped))
        stack.enter_context(ledger.transaction())
        if not started:
            ledger.forget_tasks()
        outcomes = Counter[str]()
        if any(task_type in config.verify.environments for task_type, _ in ledger.tasks.needs()):
            ledger.tasks.note_turns()  # a rebuilt ledger has the tasks, and not the note
        if report:
            with waiting_for("the tasks to be read and cleaned"):
                outcomes = _ingest(config, folder, ledger, report)
            ledger.notes.set("sources", sources)
        with waiting_for("the models' details"):
            models = list(map(with_drafters, resolve_models(config, manifest)))
        model_pins = pins.model_pins(models, ledger.tasks.allow_tools())
        pins.require_same(folder, stored, model_pins)
        for model in (each for each in models if each.label in manifest.get("models", {})):
            pins.require_sound_traces(folder, stored, model)
        folder.write_manifest(
            samples=config.fixed_samples,
            had_goal=bool(config.goal or manifest.get("had_goal")),
            models={
                model.label: {
                    "asked": model.settings.revision,
                    "revision": model.revision,
                    "writes_data": model.settings.writes_data,
                }
                for model in models
            },
            pinned=_settings_pins(config, ledger) | model_pins,
            skipped={kind: count for kind, count in skipped.items() if kind != "filtered"},
        )
        ledger.slots.prepare([model.key for model in models], config.fixed_samples)
        if ledger.slots.follow_withdrawals():
            ledger.recount()
        ledger.notes.set(RULES, rule_settings(config.verify).model_dump(mode="json"))
    ledger.tasks.export(folder)
    if config.questions:
        folder.write_text(folder.questions, json.dumps(ledger.notes.get(_YIELD), indent=2) + "\n")
    else:
        folder.remove(folder.questions)
    _log_counts(outcomes, ledger.tasks.count() - len(ledger.tasks.withdrawn()), started)
    return models


def require_resumable(config: Config, folder: RunFolder, ledger: Ledger) -> None:
    """Refuses the settings and models that `add_to_run` would, without reading a task."""
    manifest, stored = _require_same_settings(config, folder, ledger)
    models = resolve_models(config, manifest)
    pins.require_same(folder, stored, pins.model_pins(models, ledger.tasks.allow_tools()))


def _has_started(ledger: Ledger) -> bool:
    return ledger.has_traces() or ledger.contributions.has_leases() or ledger.turns.any_held()


def _require_same_settings(
    config: Config, folder: RunFolder, ledger: Ledger
) -> tuple[dict[str, Any], pins.Pins]:
    """Returns the manifest and the pins that bind the run. Both are empty until it has started."""
    pins.require_not_imported(folder)
    manifest = folder.manifest() if _has_started(ledger) else {}
    stored = pins.binding_pins(folder, ledger, manifest)
    pins.require_no_less(folder, manifest, config)
    pins.require_same_judge(folder, ledger, config)
    pins.require_same(folder, stored, _settings_pins(config, ledger))
    return manifest, stored


def _settings_pins(config: Config, ledger: Ledger) -> pins.Pins:
    task_types = {task_type for task_type, _ in ledger.tasks.needs()}
    return pins.settings_pins(config, task_types, ledger.tasks.allow_tools())


def _ingest(config: Config, folder: RunFolder, ledger: Ledger, report: Report) -> Counter[str]:
    """Loads the tasks into the ledger. Corrections from `regrade --tasks` override the sources."""
    verifiers, corrections = config.verifiers(), read_corrections(folder)
    outcomes: Counter[str] = Counter()

    def put(admitted: Admitted) -> None:
        task, need = admitted.task, admitted.need
        if corrections and (given := corrections.get(task.key)):
            task = with_gold_of(task, given, verifiers) or task
            need = verifiers.for_family(task.task_type).need(task)
        message = user_message(task, config.prompt.instructions)
        stored = StoredTask(task, admitted.origin, need, message)
        if task.task_type in verifiers.played:
            ledger.tasks.note_turns()
        outcomes[ledger.tasks.put(stored, admitted.source_id)] += 1

    if config.questions:
        questions = NewQuestions(config, folder, ledger.tasks, report)
        for admitted in questions:
            put(admitted)
        questions.withdraw_others()
        ledger.notes.set(_YIELD, vars(questions.counted()))
        return outcomes
    review = WithdrawalReview(config.tasks, verifiers, ledger.tasks)
    for admitted in clean_tasks(config.tasks, verifiers, report, on_removed=review.removed):
        put(admitted)
        review.admitted(admitted.task)
    review.decide(put, config.tasks.confirm_withdrawal)
    return outcomes


@contextmanager
def _report_files(folder: RunFolder, started: bool, skipped: Counter[str]) -> Iterator[Report]:
    """Writes skipped.jsonl and flagged.jsonl. Rows that a `where` leaves out are only counted.

    If the rows stop a run that has started, its files stay, as they tell of the tasks that it has.
    """
    targets = {False: folder.path / "skipped.jsonl", True: folder.path / "flagged.jsonl"}
    counts = {False: skipped, True: Counter[str]()}
    refusal = None
    with ExitStack() as stack:
        files = {
            kept: stack.enter_context(stack.enter_context(folder.replacing(target)).open("w"))
            for kept, target in targets.items()
        }

        def note(finding: RowFinding) -> None:
            counts[finding.kept][finding.kind] += 1
            if finding.kind != "filtered":
                print(json.dumps(vars(finding)), file=files[finding.kept])

        try:
            yield note
        except UnusableRows as error:
            if started:
                raise
            refusal = error
            for finding in error.unreported:
                note(finding)
    if filtered := counts[False].pop("filtered", 0):
        _log.info(f"Rows that the filters leave out: {filtered:,}.")
    for kept, target in targets.items():
        if not (total := counts[kept].total()):
            folder.remove(target)
        elif not refusal:
            what = "Tasks flagged" if kept else "Rows left out"
            kinds = ", ".join(f"{count:,} {kind}" for kind, count in counts[kept].items())
            _log.warning("%s: %s (%s). They are listed in %s.", what, f"{total:,}", kinds, target)
    if refusal:
        if counts[False].total() > 1:
            refusal.add_note(f"These rows are listed in {targets[False]}.")
        raise refusal


def _resolved(config: Config, folder: RunFolder, models: list[Model]) -> Config:
    """Returns the config with each model's revision and template, and the writer, filled in."""
    changes: dict[str, Any] = {"models": list(map(_pinned_settings, models))}
    if config.questions:
        writer = load_config(folder.writer.config)
        chosen = {"model": writer.models[0], "sampling": Sampling(**dict(writer.sampling))}
        changes["questions"] = config.questions.model_copy(update=chosen)
    return config.model_copy(update=changes)


def _pinned_settings(model: Model) -> ModelSettings:
    if model.settings.endpoint:
        return model.settings
    template = model.settings.chat_template and model.template
    return model.settings.model_copy(update={"revision": model.revision, "chat_template": template})


def _log_counts(outcomes: Counter[str], total: int, resumed: bool) -> None:
    _log.info(
        f"Tasks: {total:,}" + (f", of which {outcomes['added']:,} are new." if resumed else ".")
    )
    if corrected := outcomes["corrected"]:
        _log.info(f"Tasks with a changed gold answer: {corrected:,}.")
