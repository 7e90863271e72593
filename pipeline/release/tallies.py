"""The counts that the card shows, and each worker's credit."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tracemill.pipeline.release.authors import authors_of
from tracemill.pipeline.release.report import Contributor, ModelTally, SourceReport, Tally
from tracemill.pipeline.release.snapshot import RunSnapshot
from tracemill.pipeline.release.subsets.traces import Facts, audit_metadata
from tracemill.pipeline.release.task_index import TaskIndex
from tracemill.pipeline.store.parts.arrays import Mask
from tracemill.pipeline.trace.worker_names import is_contributor
from tracemill.tasks.questions.provenance import seed_source
from tracemill.tasks.sources.find import OWN_LICENSES

_LICENSE = r'"licen[sc]e": "(?P<name>[^"\\]{1,100})"'


def model_tallies(runs: Sequence[RunSnapshot], facts: Facts) -> list[ModelTally]:
    known = [audit_metadata(run)["models"] for run in runs]
    tallies = []
    for author in authors_of(facts):
        sampling: list[dict[str, Any]] = []
        trained = []
        for run in np.unique(facts.run[author.traces]).tolist():
            model = known[run].get(author.label, {})
            if model.get("trained"):
                trained.append(run)
            own = model.get("sampling")
            if own and (body := model.get("extra_body")):
                own = own | {"extra_body": body}
            sampling += [own] if own and own not in sampling else []
        tally = _tally(author.name, facts, author.traces)
        used = np.unique(facts.budget[author.traces & (facts.budget > 0)], return_counts=True)
        budgets = dict(zip(*(each.tolist() for each in used), strict=True))
        versions = facts.model_revision.codes[author.traces & np.isin(facts.run, trained)]
        tallies.append(
            ModelTally(
                **dict(tally),
                revision=author.revision,
                trained_in=[run + 1 for run in trained],
                versions=len(np.unique(versions)),
                sampling=sampling,
                budgets=budgets,
            )
        )
    return tallies


def family_tallies(facts: Facts) -> list[Tally]:
    return [_tally(name, facts, facts.family.among([name])) for name in facts.family.counts()]


def _tally(name: str, facts: Facts, traces: Mask) -> Tally:
    correct = facts.correct[traces & facts.sampled]
    return Tally(
        name=name,
        tasks=int(np.count_nonzero(np.bincount(facts.task[traces]))),
        traces=int(traces.sum()),
        tokens=int(facts.tokens[traces].sum()),
        pass_rate=float(correct.mean()) if len(correct) else None,
    )


def sources_of(tasks: TaskIndex, licenses: Mapping[str, str]) -> list[SourceReport]:
    """The largest first. One whose tasks state several licences is listed for each."""
    counts = Counter[tuple[str, str | None]]()
    for _, span, table in tasks.read(["source", "origin", "metadata"]):
        table = table.filter(~tasks.left_out[span])
        stated = pc.struct_field(pc.extract_regex(table["metadata"], _LICENSE), "name")
        rows = pa.table({"name": pc.coalesce(table["source"], table["origin"]), "license": stated})
        for row in rows.group_by(["name", "license"]).aggregate([([], "count_all")]).to_pylist():
            name = row["name"]
            given = licenses.get(name) or licenses.get(seed_source(name))
            stated = given or row["license"] or OWN_LICENSES.get(name)
            counts[name, stated] += row["count_all"]
    order = sorted(counts, key=lambda key: (-counts[key], key[0], key[1] or ""))
    return [
        SourceReport(name=name, license=stated, tasks=counts[name, stated])
        for name, stated in order
    ]


CONFIDENCE = 0.95


def credit_table(workers: Sequence[Contributor]) -> dict[str, str]:
    """The contributors' CSV. Their names need no quoting, and cannot start a formula."""
    rows = [f"{w.name},{w.traces},{w.tokens}\n" for w in workers if is_contributor(w.name)]
    return {"about/credit.csv": "".join(["contributor,traces,tokens\n", *rows])} if rows else {}


def could_be_bad(runs: Sequence[RunSnapshot], workers: Sequence[Contributor]) -> int:
    """Bounds the bad vouched traces: with more, an audit would likely have caught one."""
    lowest = min((run.config.get("audit") or {}).get("rate", 1) for run in runs)
    total = 0
    for worker in (each for each in workers if each.vouched):
        # The setting may have been lower before a resume, which the share that passed would show.
        rate = min(lowest, 1 - worker.vouched / worker.traces)
        unseen = math.log(1 - CONFIDENCE) / math.log(1 - rate) if rate else worker.vouched
        total += min(worker.vouched, int(unseen))
    return total
