"""Loads one model, and audits its rows in batches."""

import logging
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

from pydantic import ValidationError

from tracemill.pipeline.audit.offline.claims import Claims, contradiction
from tracemill.pipeline.audit.offline.reruns import reruns_with
from tracemill.pipeline.audit.offline.source import AuditedFile, ModelName
from tracemill.pipeline.audit.offline.turns import Conversation, in_conversation
from tracemill.pipeline.audit.offline.versions import NO_WEIGHTS, TrainedWeights
from tracemill.pipeline.audit.offline.workers import WorkerRecords
from tracemill.pipeline.config.models import EngineName, is_template, quantisation_in
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.config.vllm import described, numerics
from tracemill.pipeline.engines.base import Engine, EngineSpec
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.models.checkpoint import PREFIX, require_weights
from tracemill.pipeline.models.function_format import ToolFormats
from tracemill.pipeline.models.model import IMPORTED, Model, endpoint_key, imported_key
from tracemill.pipeline.models.resolve import resolve_model
from tracemill.pipeline.proofs.check import Finding, judge
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.proofs.requests import Finished, Prefill
from tracemill.pipeline.proofs.thresholds import (
    Calibration,
    Setup,
    Thresholds,
    read_calibration,
    shipped_calibration,
)
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.trace.trace import Segment
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.paths import user_path

_log = logging.getLogger(__name__)
_BATCH = 32
_LINE_SECONDS = 10


@dataclass(frozen=True)
class AuditOptions:
    engine: EngineName
    gpus: int | None
    calibration: str | None
    folders: Mapping[str | None, str]
    """Where local weights are, by label. The entry under None serves any other label."""
    runs: Sequence[RunFolder] = ()
    """The runs that have the versions of a trainer's weights."""


@dataclass(frozen=True)
class RowAudit:
    trace_id: str | None
    audit: Literal["passed", "failed", "unproven"]
    audit_reason: str


def endpoint_outcome(row: Mapping[str, Any], part: AuditedFile) -> RowAudit:
    """Checks an endpoint's or an imported row, which has no proof. Others must not pose as one."""
    is_imported = row["model_revision"] == IMPORTED
    key = (imported_key if is_imported else endpoint_key)(str(row["model"]))
    maker = "an import" if is_imported else "an endpoint"
    name, facts = str(row["trace_id"]), part.facts(str(row["model"]))
    proven = facts.calibration and facts.calibration.fits
    if proven or f"-{key}-" not in name:
        return RowAudit(name, "failed", f"its trace_id or its run is not that of {maker}")
    if row["proof"] is not None or row.get("audit") not in (None, "unproven"):
        return RowAudit(name, "failed", f"it claims an audit, which {maker}'s trace cannot have")
    try:
        said = Conversation.model_validate(row)
    except ValidationError as error:
        return _malformed(name, error)
    tool_format = ToolFormats().of(said.as_row["episode"])
    if found := in_conversation(said, tool_format, opened=False):
        return RowAudit(name, "failed", found)
    checked = reruns_with(part.metadata.packages).check(said.as_row, tool_format)
    if checked.forged:
        return RowAudit(name, "failed", checked.forged)
    return RowAudit(name, "unproven", f"{maker} makes no proofs{checked.remark}")


def _malformed(name: str | None, error: ValidationError) -> RowAudit:
    return RowAudit(name, "failed", f"its {error.errors()[0]['loc'][0]} is missing or malformed")


class Auditor:
    def __init__(
        self, name: ModelName, parts: Sequence[AuditedFile], options: AuditOptions
    ) -> None:
        self._name, self._options = name, options
        self._parts = [part for part in parts if name in part.longest]
        self._longest = max(part.longest[name] for part in self._parts)
        is_trained = self._parts[0].facts(name[0]).trained
        self._trained = TrainedWeights(name[0], options.runs) if is_trained else None
        self._model = self._resolve()
        self._calibration = self._choose_calibration()
        self._engine: Engine | None = None
        self._workers: WorkerRecords | None = None
        self._remarks, self._seen = dict[str, str](), set[str]()

    def outcomes(self) -> Iterator[RowAudit]:
        """Yields the rows' outcomes once all are checked, since a bad worker's all fail."""
        checked = list(self._checked())
        charges = self._workers.charges if self._workers else {}
        for outcome, workers in checked:
            charge = next((charges[worker] for worker in workers if worker in charges), None)
            if charge and outcome.audit == "passed":
                outcome = RowAudit(outcome.trace_id, "failed", charge)
            yield outcome

    def _checked(self) -> Iterator[tuple[RowAudit, list[str]]]:
        """Each row's own outcome, and the workers that wrote it."""
        count, shown = 0, time.monotonic()
        thresholds = self._calibration.thresholds()
        for part, rows in self._rows():
            while batch := [self._read(row, part) for row in islice(rows, _BATCH)]:
                for row, outcome in zip(batch, self._audit(batch, thresholds), strict=True):
                    spans = row.spans() if isinstance(row, Claims) else ()
                    yield outcome, [span.worker for span in spans]
                count += len(batch)
                if time.monotonic() - shown >= _LINE_SECONDS:
                    shown = time.monotonic()
                    _log.info("%s: %d traces checked.", self._name[0], count)

    def _rows(self) -> Iterator[tuple[AuditedFile, Iterator[dict[str, Any]]]]:
        """Yields each part's rows, in groups that the same weights wrote."""
        for part in self._parts:
            rows = part.rows_of(self._name)
            for alike in self._trained.by_version(rows) if self._trained else [rows]:
                yield part, alike

    def _resolve(self) -> Model:
        (label, revision), folders = self._name, self._options.folders
        facts = self._parts[0].facts(label)
        # A folder's own name may hold an @ too, so only a file without metadata is left to this.
        suffix = facts.label if facts.key else label.partition("@")[2]
        named = quantisation_in(label.removesuffix(f"@{suffix}"))
        folder = folders.get(label) or folders.get(None)
        if revision.startswith(PREFIX):
            require_weights(label, revision, folder)
        settings = {
            **named,
            "name": folder or named["name"],
            "revision": revision,
            "label": suffix or None,
            "template_args": facts.template_args,
            "chat_template": facts.template
            if facts.own_template and is_template(facts.template or "")
            else None,
            "reasoning": facts.reasoning,
            "context": max(part.facts(label).context or 0 for part in self._parts) or None,
            "workers": {"vllm": numerics(facts.vllm)},
            "sampling": {"max_tokens": min(max(1, self._longest), 2**23)},
        }
        try:
            config = Config.model_validate({"tasks": {"source": "starter"}, "models": [settings]})
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Value error, ")
            raise InputError(f"{self._parts[0].path}: its model's metadata {cause}.") from None
        if template_args := config.models[0].template_args:
            _log.warning("The prompts of %s were also given %s.", label, template_args)
        if facts.own_template:
            _log.warning("The prompts of %s were built by the file's own chat template.", label)
        if changed := described(facts.vllm):
            _log.warning("%s was run with %s.", label, changed)
        plain = facts.tool_format == "plain"
        model = replace(resolve_model(config, config.models[0]), plain_tools=plain)
        if model.revision == revision:
            return model
        # A folder does not know its commit. Other weights would fail every proof.
        return replace(model, revision=revision)

    def _choose_calibration(self) -> Calibration:
        label, key = self._name[0], self._model.key
        if self._options.calibration:
            return read_calibration(user_path(self._options.calibration), key)
        stored = (part.facts(label).calibration for part in self._parts)
        fits = [fit for each in stored if each for fit in each.fits]
        empty = Calibration(model=label, key=key)
        return empty.with_fits(fits) if fits else shipped_calibration(key) or empty

    def _read(self, row: dict[str, Any], part: AuditedFile) -> Claims | RowAudit:
        name = None if row["trace_id"] is None else str(row["trace_id"])
        try:
            claims = Claims.model_validate(row)
        except ValidationError as error:
            return _malformed(name, error)
        facts = part.facts(self._name[0])
        if found := contradiction(claims, self._model, facts, part.metadata.seed):
            return RowAudit(name, "failed", found)
        if claims.trace_id in self._seen:
            return RowAudit(name, "failed", "it repeats an earlier row")
        self._seen.add(claims.trace_id)
        if claims.offered:
            tool_format = self._model.tool_formats.of(claims.as_row["episode"])
            checked = reruns_with(part.metadata.packages).check(claims.as_row, tool_format)
            if checked.forged:
                return RowAudit(name, "failed", checked.forged)
            self._remarks[claims.trace_id] = checked.remark
        if claims.proof is not None:
            if self._trained and not self._trained.has(row):
                return RowAudit(name, "unproven", NO_WEIGHTS)
            return claims
        if claims.audit not in (None, "unproven") or (facts.calibration and facts.calibration.fits):
            return RowAudit(name, "failed", "it has no proof, although its run made proofs")
        return RowAudit(
            name,
            "unproven",
            f"it has no proof; its text matches its token ids{self._remark(claims)}",
        )

    def _remark(self, row: Claims) -> str:
        return self._remarks.pop(row.trace_id, "")

    def _audit(self, batch: list[Claims | RowAudit], thresholds: Thresholds) -> Iterator[RowAudit]:
        prefills = [
            Prefill(
                f"{at}-{span.start}",
                *span.split(row.input_ids, row.output_ids),
                row.sampling,
                row.seed,
            )
            for at, row in enumerate(batch)
            if isinstance(row, Claims)
            for span in row.spans()
        ]
        first = next((row for row in batch if isinstance(row, Claims)), None)
        recomputed = self._engine_for(first).complete(prefills) if first else []
        results = zip(prefills, recomputed, strict=True)
        for row in batch:
            if isinstance(row, RowAudit):
                yield row
                continue
            findings = [self._judge(row, span, *next(results), thresholds) for span in row.spans()]
            worst = next((each for each in findings if not each.passed), findings[-1])
            reason = worst.reason + self._remark(row)
            yield RowAudit(row.trace_id, "passed" if worst.passed else "failed", reason)

    def _judge(
        self,
        row: Claims,
        span: Segment,
        prefill: Prefill,
        again: Finished,
        thresholds: Thresholds,
    ) -> Finding:
        proof = span.proof_in(row.proof)
        stopped = prefill.output_ids[-1] in self._model.stop_ids
        finding = judge(measure(prefill, proof, again), thresholds, stopped)
        assert self._workers is not None
        self._workers.weigh(span.worker, row.prompt, span.tokens, finding)
        return finding

    def _engine_for(self, row: Claims) -> Engine:
        engine = self._loaded()
        if self._trained:
            self._trained.load(engine, row.model_revision)
        return engine

    def _loaded(self) -> Engine:
        if self._engine is None:
            spec = self._spec()
            _log.info("Loading %s.", self._name[0])
            try:
                self._engine = load_engine(spec)
            except InputError:
                raise
            except Exception as error:  # an engine may raise anything
                raise RunFailed(
                    f"{self._name[0]} did not load: {first_line(error)}. Check --engine and --gpus."
                ) from None
            engine = self._engine
            setup = Setup.of(engine.name, engine.dtype, engine.accelerator, engine.numerics)
            if (ceiling := self._calibration.ceiling) > 1:
                _log.warning("The calibration allows %g times the usual most drift.", ceiling)
            # With a calibration of the user's own, the publisher's workers are not trusted either.
            self._workers = WorkerRecords(self._calibration, setup, not self._options.calibration)
            if not self._calibration.fits:
                _log.warning("No calibration is at hand, so only gross cheats can fail.")
            elif setup not in self._calibration.setups():
                _log.warning(
                    "The calibration lacks %s, so a marginal failure may be honest.", setup
                )
        return self._engine

    def _spec(self) -> EngineSpec:
        import torch

        model, options, setups = self._model, self._options, self._calibration.setups()
        gpus = min(1, torch.cuda.device_count()) if options.gpus is None else options.gpus
        # Thresholds from fp32 engines alone are too tight for bf16.
        only_fp32 = {setup.dtype for setup in setups} == {"float32"}
        # A run that chose bf16 on a CPU may have had no room for more.
        only_bf16 = {(setup.dtype, setup.accelerator) for setup in setups} == {("bfloat16", "CPU")}
        embedded = {setup.engine for setup in setups} == {"transformers"} and gpus < 2
        return EngineSpec(
            engine="transformers" if options.engine == "auto" and embedded else options.engine,
            name=model.location,
            revision=model.revision,
            stop_ids=model.stop_ids,
            context=min(model.context, max(256, self._longest + 1)),
            batch_size=_BATCH,
            gpus=gpus,
            shards=max(1, gpus),
            threads=torch.get_num_threads(),
            dtype="float32" if only_fp32 else "bfloat16" if only_bf16 else "auto",
            quantization=model.settings.quantization,
            kv_cache_dtype=model.settings.kv_cache_dtype,
            vllm_args=model.settings.auditor_args,
        )
