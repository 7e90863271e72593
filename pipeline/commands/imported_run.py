"""The files of a run whose traces are imported: its config, manifest, parts and status."""

import logging
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from tracemill.pipeline.config.given import from_anywhere, with_paths
from tracemill.pipeline.config.load import load_config
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.config.tasks import Reading
from tracemill.pipeline.ingest.resume import require_same_judge
from tracemill.pipeline.models.model import IMPORTED, imported_key
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.graded_with import RULES, rule_settings
from tracemill.pipeline.store.imports import IMPORTS, ImportRecord, imports_in
from tracemill.pipeline.store.ledger.ledger import Ledger
from tracemill.pipeline.store.measures.compute import measure_run
from tracemill.pipeline.store.parts.file import amend_parts
from tracemill.pipeline.store.parts.write import PartWriter
from tracemill.pipeline.store.pass_rates import write_pass_rates
from tracemill.pipeline.store.solved import solved_in
from tracemill.pipeline.store.status import State, Status, find_status
from tracemill.pipeline.store.summary import count_by_label
from tracemill.pipeline.terminal import pacer
from tracemill.pipeline.trace.trace import TraceState
from tracemill.tasks.errors import InputError
from tracemill.tasks.paths import user_path

_log = logging.getLogger(__name__)
_SECTIONS = ("tasks", "verify", "store", "prompt")
_OF_ONE_IMPORT = {*Reading.model_fields, "limit"}


def import_config(
    source: str,
    out: str | Path,
    config: str | Path | Mapping[str, Any] | None,
    overrides: Mapping[str, Any],
) -> Config:
    """Loads an import's settings. Without `config`, those of the run's last import go on."""
    for key in overrides:
        if key.partition(".")[0] not in _SECTIONS:
            raise InputError(
                f"--set {key}: an import generates nothing, and takes only settings under "
                f"{', '.join(_SECTIONS)}."
            )
    folder = RunFolder(user_path(out))
    if config is None and folder.exists() and imports_in(folder.manifest()):
        config = folder.config if folder.config.exists() else None
    fixed = {"tasks.source": source, "out": str(out), "imported": True}
    settings = load_config(config or {}, {**overrides, **fixed}, only_tasks=True)
    if settings.tasks.shuffle:
        raise InputError("An import takes rows in their order. Remove tasks.shuffle.")
    return settings


class ImportedRun:
    """An open run to import into. Creating it stores whatever a killed import had finished."""

    def __init__(self, config: Config, folder: RunFolder, ledger: Ledger) -> None:
        self.config, self.folder, self.ledger = config, folder, ledger
        manifest = folder.manifest()
        self._records = imports_in(manifest)
        if manifest.get("models") and not self._records:
            raise InputError(
                f"{folder.path} is a run that generates its own traces. Import into another "
                "--out, and name both folders to tracemill release."
            )
        require_same_judge(folder, ledger, config)
        self.models: dict[str, str] = {n: imported_key(n) for n in manifest.get("models", ())}
        """Each model's key, by its name."""
        self._started, self._due = time.monotonic(), pacer()
        earlier = find_status(folder)
        self._hours = earlier.hours if earlier else 0.0
        self._cost = earlier.cost if earlier else 0.0
        self._done = self._total = self._errors = 0
        self._first_error = ""
        self.judge_cost = 0.0
        self.parts = PartWriter(folder, ledger, config.store, self._metadata)
        self.parts.upgrade()
        self.parts.flush()
        amend_parts(folder, ledger)

    def _metadata(self) -> dict[str, Any]:
        models = {name: {"key": key, "revision": IMPORTED} for name, key in self.models.items()}
        return {"seed": self.config.seed, "models": models}

    def note_import(self, record: ImportRecord, models: Iterable[str]) -> None:
        """Writes the manifest and the config, before any of the import's traces is stored."""
        self.models |= {name: imported_key(name) for name in models}
        records = {each.source.identity(): each for each in self._records}
        if earlier := records.get(identity := record.source.identity()):
            record.unfiltered |= earlier.unfiltered
        self._records = list((records | {identity: record}).values())
        self.ledger.notes.set(RULES, rule_settings(self.config.verify).model_dump(mode="json"))
        self.folder.write_manifest(
            imported=True,
            models={name: {"revision": IMPORTED} for name in self.models},
            **{IMPORTS: [each.model_dump(mode="json") for each in self._records]},
        )
        self.folder.write_text(self.folder.config, self._config_text())

    def _config_text(self) -> str:
        """It has no `sampling` or the like, since nothing is known of how the traces were made."""
        config = with_paths(self.config, from_anywhere)
        models = {name: {"name": name} for name in self.models}
        if config.judge_model and not (config.verify.judge and config.verify.judge.endpoint):
            judge = config.judge_model
            models[judge.labelled(judge.name)] = judge.model_dump(mode="json")
        values = config.model_dump(mode="json", include={"imported", "out", *_SECTIONS})
        tasks = {key: value for key, value in values["tasks"].items() if key not in _OF_ONE_IMPORT}
        sources = [each.source.model_dump(exclude_defaults=True) for each in self._records]
        values |= {"tasks": tasks | {"source": sources}, "models": list(models.values())}
        return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)

    @contextmanager
    def reporting(self, total: int) -> Iterator[None]:
        """Keeps the status while `total` traces are added, and stores them however that ends."""
        self._total = total
        self._write("running")
        try:
            try:
                yield
            finally:
                self.ledger.rollback()  # an interrupt may have cut a batch in half
                self.ledger.recount()
                self.parts.flush()
                write_pass_rates(self.folder)
        except BaseException as error:
            with suppress(OSError):  # the first failure is the one to report
                is_fault = not isinstance(error, KeyboardInterrupt)
                self._write("failed" if is_fault else "interrupted", str(error) or None)
            raise
        self._write("finished")
        if self._errors:
            _log.warning(
                f'Traces that could not be graded, and have the status "error": {self._errors:,}. '
                f"Fix the cause, and import again. The first is of {self._first_error}"
            )

    def note_verdict(self, problem_id: str, verdict: Mapping[str, Any]) -> None:
        if verdict["status"] == "error":
            self._errors += 1
            self._first_error = self._first_error or f"{problem_id}: {verdict['reason']}"

    def tick(self, added: int) -> None:
        self._done += added
        if self._due():
            self._write("running")
            _log.info(f"{self._done:,} of {self._total:,} traces verified.")

    def _write(self, state: State, reason: str | None = None) -> None:
        ledger = self.ledger
        total, by_model = count_by_label(ledger, self.models)
        self.status = Status(
            state=state,
            reason=reason,
            updated_at=time.time(),
            tasks=ledger.tasks.count() - len(ledger.tasks.withdrawn()),
            solved=solved_in(ledger, self.models.values(), 1),
            progress=self._done / self._total if self._total else 1,
            hours=self._hours + (time.monotonic() - self._started) / 3600,
            gpu_hours=0,
            cost=self._cost + self.judge_cost,
            counts=total,
            models=by_model,
            queues={"flush": ledger.counter.waiting(TraceState.READY)},
            measures=measure_run(self.folder) if state == "finished" else None,
            imported=True,
        )
        self.folder.write_text(self.folder.status, self.status.model_dump_json())
