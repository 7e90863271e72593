"""The soak's checks notice what they are there to notice, and its script means what it says."""

import itertools

import pytest

from benchmarks.soak import script
from benchmarks.soak.checks import CHEAT, Ending, counts_of, faults_of
from benchmarks.soak.memory import Memory
from benchmarks.soak.place import missing_kinds
from benchmarks.soak.record import Record, marks_of
from tracemill import verify
from tracemill.verifiers.families.catalog import FAMILIES

PROBLEMS, MODELS = ["math-1", "cpp-2", "tool1-3"], ["small", "large"]


def row(problem_id, model, seed, mark, attempt=0, **changes):
    results, messages = script.case_of(problem_id).results, [{"role": "user", "content": "So?"}]
    for number, result in enumerate(results):
        call = script.turn(problem_id, seed, f"{mark[0]}{number + 1}{mark[2:]}", number)
        messages += [{"role": "assistant", "content": call}, {"role": "tool", "content": result}]
    response, worker = script.response(problem_id, seed, mark), changes.get("worker", f"{model}#0")
    return {
        "trace_id": f"{problem_id}-{model}-0-{attempt}",
        "problem_id": problem_id,
        "model": model,
        "sample": 0,
        "seed": seed,
        "response": response,
        "messages": [*messages, {"role": "assistant", "content": response}],
        "finish_reason": "stop",
        "worker": worker,
        "segments": [{"tokens": 10, "worker": worker} for _ in range(len(results) + 1)],
        "audit": "passed",
        "audit_reason": "it agrees",
        "status": script.meant_status(problem_id, seed),
        "reason": "so",
    } | changes


def mark(n, first=script.HONEST):
    return first + str(n).zfill(script.MARK_DIGITS - 1)


def sound_run():
    places = enumerate(itertools.product(PROBLEMS, MODELS))
    traces = [row(*place, seed=n, mark=mark(n), attempt=1) for n, place in places]
    cheat, cheated = f"{CHEAT}@ab", mark(0, script.CHEATED)
    rejected = [row("math-1", "small", 0, cheated, worker=cheat, audit="revoked")]
    seen = {(r["trace_id"], each) for r in traces + rejected for each in marks_of(r)}
    record = Record(PROBLEMS, MODELS, 1, {each: "the gateway" for _, each in seen}, seen)
    solved = {r["problem_id"] for r in traces if r["status"] == "correct"}
    summary = counts_of(traces, rejected, 6) | {"tasks": 3, "solved": len(solved)}
    summary["models"] = {
        model: counts_of(*([r for r in rs if r["model"] == model] for rs in (traces, rejected)), 3)
        for model in MODELS
    }
    return record, Ending(list(PROBLEMS), traces, rejected, [cheat], {"status": summary})


def test_a_sound_run_has_no_fault():
    assert faults_of(*sound_run()) == []


def written_again(ending):
    ending.traces[0] = row("math-1", "small", 0, mark(99), attempt=1)


HARMS = [
    (lambda e: e.problems.pop(), "Tasks that are missing: 1, such as tool1-3."),
    (lambda e: e.traces.pop(), "Slots without a trace: 1"),
    (lambda e: e.rejected.pop(), "Acknowledged traces that are lost: 1"),
    (written_again, "Acknowledged traces that are lost: 1"),
    (written_again, "Rows that were in traces/ and are lost: 1"),
    (lambda e: e.traces.append(e.traces[0]), "Trace ids that are stored twice: 1"),
    (lambda e: e.rejected.append(e.traces[0]), "Trace ids that are stored twice: 1"),
    (lambda e: e.traces.append(row("cpp-2", "small", 2, mark(99))), "Slots with several traces: 1"),
    (lambda e: e.traces[2].update(status="timeout"), "Verdicts that the script did not mean: 1"),
    (lambda e: e.traces[2].update(status="error"), "Too many verdicts of error: 1"),
    (lambda e: e.traces[2].update(response="Hm."), "not what was written, or printed: 1"),
    (lambda e: e.traces[4]["messages"][2].update(content="[stopped]"), "or printed: 1"),
    (lambda e: e.traces[4]["messages"].pop(1), "Acknowledged traces that are lost: 1"),
    (lambda e: e.traces[4]["segments"][0].update(worker="eve@ab"), "the cheat that remain: 1"),
    (lambda e: e.rejected[0].update(audit_reason=None), "Rejected rows without a cause: 1"),
    (lambda e: e.removed.append("ada@cd"), "Honest workers that were removed: 1"),
    (lambda e: e.removed.clear(), "Cheats that were not banned: 1"),
    (lambda e: e.traces.append(e.rejected.pop()), "Traces of the cheat that remain: 1"),
    (lambda e: e.summaries["status"]["models"]["large"].update(tokens=1), "large is 1 and not 40"),
]


@pytest.mark.parametrize(("harm", "fault"), HARMS, ids=[fault for _, fault in HARMS])
def test_a_lost_doubled_or_misgraded_row_is_noticed(harm, fault):
    record, ending = sound_run()
    harm(ending)
    assert fault in "\n".join(faults_of(record, ending))


def test_a_leak_is_noticed_and_a_cache_that_fills_early_is_not():
    memory = Memory()
    memory.samples["coordinator"] = [300 + n for n in range(100)]
    memory.samples["verifier"] = [min(200, 100 + 10 * n) for n in range(100)]
    assert memory.faults(["coordinator", "verifier", "gateway"]) == [
        "The gateway's memory was not measured.",
        "The coordinator's memory grew from 330 MB to 390 MB.",
    ]


def test_the_script_has_every_family():
    used = {script.task_row(f"{kind}-1")["task_type"] for kind in script.KINDS}
    assert used == {*FAMILIES, script.CUSTOM, script.PLAYED}


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [kind for kind in script.KINDS if kind not in ("judged", "custom", "played1", "played3")],
)
def test_the_verifiers_give_the_verdicts_that_the_script_means(kind):
    if kind in missing_kinds():
        pytest.skip("its tool is not installed")
    problem_id = f"{kind}-7"
    seeds = {script.meant_status("math-1", seed): seed for seed in range(100)}
    for meant, seed in seeds.items():
        text = script.response(problem_id, seed, mark(1))
        text = text[:3000] if meant == "no_answer" else text
        verdict = verify(script.task_row(problem_id), text)
        assert verdict.status == script.meant_status(problem_id, seed), verdict.reason
