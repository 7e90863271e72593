"""Holds the rows that a run ended with against the soak's record. Each fault is one sentence.

Every slot holds one trace, and every acknowledged trace or turn is stored once or rejected with a
cause. Verdicts and tool results are as scripted, with at most one `error` in 1,000. The cheat is
banned and leaves no turn behind, and nobody else loses a trace.
"""

import itertools
from collections import Counter
from dataclasses import dataclass

from benchmarks.soak import script
from benchmarks.soak.record import marks_of, slot_of, turns_of

CHEAT = "eve"
_SHOWN = 3


@dataclass
class Ending:
    """The run's folder, as a plain reader finds it, and the counts that commands printed."""

    problems: list[str]
    traces: list[dict]
    rejected: list[dict]
    removed: list[str]
    summaries: dict[str, dict]


def faults_of(record, ending):
    checks = _places, _losses, _verdicts, _trust, _summaries
    findings = (check(record, ending) for check in checks)
    return [
        f"{title}: {len(found)}, such as {'; '.join(sorted(map(str, found))[:_SHOWN])}."
        for title, found in itertools.chain.from_iterable(findings)
        if found
    ]


def _doubled(values):
    return [value for value, count in Counter(values).items() if count > 1]


def _places(record, ending):
    yield "Tasks that are missing", set(record.problems) - set(ending.problems)
    yield "Tasks that were not asked", set(ending.problems) - set(record.problems)
    yield "Tasks that are there twice", _doubled(ending.problems)
    slots = set(itertools.product(record.problems, record.models, range(record.samples)))
    held, rows = list(map(slot_of, ending.traces)), ending.traces + ending.rejected
    yield "Slots without a trace", slots - set(held)
    yield "Traces without a slot", set(held) - slots
    yield "Slots with several traces", _doubled(held)
    yield "Slots that had several traces for a time", record.seen_doubled
    yield "Trace ids that are stored twice", _doubled(row["trace_id"] for row in rows)
    # The turns before a rejected one stay in use, so its row shares them with the next.
    marks = [mark for row in ending.traces for mark in marks_of(row)]
    yield (
        "Texts that are stored twice",
        _doubled(marks + [marks_of(r)[-1] for r in ending.rejected]),
    )


def _losses(record, ending):
    rows = ending.traces + ending.rejected
    stored = {(row["trace_id"], mark) for row in rows for mark in marks_of(row)}
    lost = record.acknowledged.keys() - {mark for _, mark in stored}
    yield "Acknowledged traces that are lost", [f"{m} by {record.acknowledged[m]}" for m in lost]
    yield "Rows that were in traces/ and are lost", [name for name, _ in record.seen - stored]
    causeless = (
        row["trace_id"]
        for row in ending.rejected
        if row["audit"] not in ("failed", "revoked") or not row["audit_reason"]
    )
    yield "Rejected rows without a cause", list(causeless)


def _is_as_written(row):
    problem_id, marks = row["problem_id"], enumerate(marks_of(row))
    written = [script.turn(problem_id, row["seed"], mark, number) for number, mark in marks]
    if row["finish_reason"] == "length":
        written[-1] = written[-1][: len(row["response"])]
    results = tuple(each["content"] for each in row["messages"][1:] if each["role"] != "assistant")
    return turns_of(row) == written and results == script.case_of(problem_id).results


def _verdicts(record, ending):
    altered, misgraded = [], []
    for row in ending.traces:
        name = f"{row['trace_id']} ({row['problem_id']})"
        if row["status"] != "error" and not _is_as_written(row):
            altered.append(name)
        meant = script.meant_status(row["problem_id"], row["seed"])
        if row["status"] not in (meant, "error"):
            misgraded.append(f"{name} is {row['status']} and not {meant}: {row['reason']}")
    yield "Traces that are not what was written, or printed", altered
    yield "Verdicts that the script did not mean", misgraded
    errors = [f"{r['problem_id']}: {r['reason']}" for r in ending.traces if r["status"] == "error"]
    # A trace is tried three times, so kills alone can make very few.
    yield "Too many verdicts of error", errors if len(errors) > len(ending.traces) / 1000 else []


def _is_cheat(worker):
    return worker.startswith(f"{CHEAT}@")


def _has_cheat(row):
    return any(_is_cheat(segment["worker"]) for segment in row["segments"])


def _trust(record, ending):
    yield "Honest workers that were removed", [w for w in ending.removed if not _is_cheat(w)]
    honest = (row for row in ending.rejected if not _has_cheat(row))
    yield "Honest traces that were rejected", [(r["worker"], r["audit_reason"]) for r in honest]
    yield "Cheats that were not banned", [] if any(map(_is_cheat, ending.removed)) else [CHEAT]
    tainted = (
        row["trace_id"]
        for row in ending.traces
        if _has_cheat(row) or any(m.startswith(script.CHEATED) for m in marks_of(row))
    )
    yield "Traces of the cheat that remain", list(tainted)
    unsound = (row for row in ending.traces if row["audit"] not in ("passed", "vouched"))
    yield "Accepted rows that are neither passed nor vouched", [r["trace_id"] for r in unsound]


def counts_of(traces, rejected, slots):
    statuses, rows = Counter(row["status"] for row in traces), traces + rejected
    turns = (zip(marks_of(row), row["segments"], strict=False) for row in rows)
    tokens = {mark: segment["tokens"] for mark, segment in itertools.chain.from_iterable(turns)}
    return {
        "slots": slots,
        "filled": len(traces),
        "set_aside": 0,
        "generated": len(rows),
        "audited": sum(row["audit"] in ("passed", "failed") for row in rows),
        "rejected": len(rejected),
        "correct": statuses["correct"],
        "statuses": dict(statuses),
        "tokens": sum(tokens.values()),
    }


def _summaries(record, ending):
    for name, summary in ending.summaries.items():
        yield f"Counts of {name} that the rows do not bear out", _differing(record, ending, summary)


def _differing(record, ending, summary):
    slots = len(record.problems) * record.samples
    whole = counts_of(ending.traces, ending.rejected, slots * len(record.models))
    solved = {row["problem_id"] for row in ending.traces if row["status"] == "correct"}
    pairs = {"the run": (summary, whole | {"tasks": len(record.problems), "solved": len(solved)})}
    for model in record.models:
        own = (
            [r for r in rows if r["model"] == model] for rows in (ending.traces, ending.rejected)
        )
        pairs[model] = summary["models"][model], counts_of(*own, slots)
    return [
        f"{name} of {whose} is {said[name]} and not {count}"
        for whose, (said, counted) in pairs.items()
        for name, count in counted.items()
        if said[name] != count
    ]
