"""Forges a run's own traces and audits them, to show what its audits would make of a cheat."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

from tracemill.pipeline.audit.offline.auditor import AuditOptions, Auditor
from tracemill.pipeline.audit.offline.claims import Claims
from tracemill.pipeline.audit.offline.source import AuditedFile, ModelName, survey
from tracemill.pipeline.config.models import EngineName
from tracemill.pipeline.proofs.check import judge
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.proofs.requests import Prefill
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.results.margins import margins, shares
from tracemill.pipeline.results.selection import Selection
from tracemill.pipeline.results.weights import weights_by_label
from tracemill.pipeline.store.parts.arrays import split_rows
from tracemill.tasks.errors import InputError

MOST_TRACES = 200
_HIDDEN = "You are a careful teacher, who gives the result first and the reasons after it.\n"
_COLUMNS = [name for name in Claims.model_fields if name != "noise"]


def audit_forgeries(selection: Selection, engine: EngineName) -> list[dict[str, Any]]:
    scan = selection.now()
    if len(scan.numbers) > MOST_TRACES:
        raise InputError(
            f"{len(scan.numbers):,} traces are too many to forge. "
            f"Take at most {MOST_TRACES}, as with sample(20)."
        )
    batches = scan.batches([*_COLUMNS, "model"], scan.numbers)
    rows = [row for batch in batches for row in batch.table.to_pylist() if row["proof"]]
    parts = scan.snapshot.parts
    holders = split_rows(scan.numbers, [len(part.outline) for part in parts])
    files = survey([parts[index].path for index, _, _ in holders], None) if rows else []
    names = {file.metadata.model_of(row) for file in files for row in rows}
    if len(names) != 1:
        raise InputError("Choose traces that have proofs, of one model, as with filter(model=...).")
    run = selection.catalog.folder
    forger = _Forger(
        names.pop(), files, AuditOptions(engine, None, None, weights_by_label(run), [run])
    )
    return [finding for row in rows for finding in forger.findings(Claims.model_validate(row))]


class _Forger(Auditor):
    def __init__(
        self, name: ModelName, parts: Sequence[AuditedFile], options: AuditOptions
    ) -> None:
        # The hidden prompt needs room beside the longest trace.
        roomy = [replace(p, longest={n: size + 64 for n, size in p.longest.items()}) for p in parts]
        super().__init__(name, roomy, options)

    def findings(self, row: Claims) -> Iterator[dict[str, Any]]:
        """Each forgery has the best proof that its forger could make."""
        span = row.spans()[0]
        ids, proof = row.output_ids[: span.tokens], span.proof_in(row.proof)
        honest = Prefill("honest", row.input_ids, ids, row.sampling, row.seed)
        hint = self._model.tokenizer.encode(_HIDDEN, add_special_tokens=False)
        told = replace(honest, id="told", input_ids=hint + row.input_ids)
        reseeded = replace(honest, id="reseeded", seed=row.seed ^ 1)
        edited = replace(honest, id="edited", output_ids=self._with_a_changed_token(ids))
        engine = self._engine_for(row)
        done = {each.id: each for each in engine.complete([honest, told, reseeded, edited])}
        fresh = {name: build_proof(each.peaks) for name, each in done.items() if each.peaks}
        thresholds = self._calibration.thresholds()
        for forgery, claim, its_proof in (
            ("honest", honest, proof),
            ("hidden prompt", honest, fresh["told"]),
            ("another seed", reseeded, proof),
            ("one token changed", edited, fresh["edited"]),
        ):
            stopped = claim.output_ids[-1] in self._model.stop_ids
            finding = judge(measure(claim, its_proof, done[claim.id]), thresholds, stopped)
            drift = asdict(finding.drift) if finding.drift else None
            yield {
                "trace_id": row.trace_id,
                "forgery": forgery,
                "passed": finding.passed,
                "tokens": len(ids),
                **shares(margins(drift, thresholds, len(ids))),
            }

    def _with_a_changed_token(self, ids: list[int]) -> list[int]:
        """The last digit, as in a changed answer, or else the token in the middle."""
        tokenizer = self._model.tokenizer
        digits = [tokenizer.encode(str(n), add_special_tokens=False)[-1] for n in range(10)]
        at = max((at for at, token in enumerate(ids) if token in digits), default=len(ids) // 2)
        other = digits[(digits.index(ids[at]) + 3) % 10 if ids[at] in digits else 7]
        return [*ids[:at], other, *ids[at + 1 :]]
