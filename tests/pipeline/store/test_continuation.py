import json
from dataclasses import replace

import pytest

from tests.support.harness import Harness
from tests.support.models import engine_spec
from tests.support.runs import all_slots, slots_of, small_config, stored_rows
from tracemill.pipeline.cli.main import main
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.proofs.measure import measure
from tracemill.pipeline.proofs.toploc import build_proof
from tracemill.pipeline.store.ledger.cut_offs import CutOffTraces
from tracemill.pipeline.trace.trace import TraceState
from tracemill.pipeline.workers.protocol import AuditJob, AuditResult, Report, Submission
from tracemill.tasks.errors import InputError


def budget(folder, max_tokens, tasks=10, **more):
    return small_config(folder, tasks, sampling__max_tokens=max_tokens, **more)


def by_slot(run):
    return {(row["problem_id"], row["sample"]): row for row in stored_rows(run)}


@pytest.fixture
def before(tmp_path):
    """A run in which the answers of two digits were cut off before their end token."""
    with Harness(budget(tmp_path, 2)) as harness:
        harness.finish()
    rows = by_slot(tmp_path / "run")
    assert {row["finish_reason"] for row in rows.values()} == {"stop", "length"}
    return rows


def assert_continued(before, run):
    assert slots_of(stored_rows(run)) == all_slots(10)
    for slot, row in by_slot(run).items():
        old = before[slot]
        if old["finish_reason"] == "stop":
            assert row == old
            continue
        assert (row["finish_reason"], row["audit"], row["seed"]) == ("stop", "passed", old["seed"])
        assert row["output_ids"][:2] == old["output_ids"]
        assert row["proof"].startswith(old["proof"])
        assert [(s["start"], s["proof_start"]) for s in row["segments"]] == [(0, 0), (2, 258)]
        assert row["response"] == row["messages"][-1]["content"] == 2 * old["response"]


def test_a_larger_budget_continues_the_traces_that_were_cut_off_and_no_others(tmp_path, before):
    with Harness(budget(tmp_path, 40)) as harness:
        summary = harness.finish()
    assert_continued(before, tmp_path / "run")
    assert summary.generated == 20
    assert summary.tokens == sum(len(row["output_ids"]) for row in stored_rows(tmp_path / "run"))
    (tmp_path / "run" / "ledger.sqlite").unlink()
    with Harness(budget(tmp_path, 80)) as harness:
        assert harness.coordinator.done


def test_a_smaller_budget_is_refused(tmp_path, before):
    with pytest.raises(InputError, match=r"max_tokens of .* is 1 but was 2"):
        Harness(budget(tmp_path, 1))


def crash(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("ledger_is_lost", [False, True])
def test_a_crash_just_after_the_rows_were_replaced_doubles_nothing(
    tmp_path, before, monkeypatch, ledger_is_lost
):
    with monkeypatch.context() as patch, Harness(budget(tmp_path, 40)) as harness:
        patch.setattr(CutOffTraces, "supersede", crash)
        with pytest.raises(KeyboardInterrupt):
            harness.finish()
    if ledger_is_lost:
        (tmp_path / "run" / "ledger.sqlite").unlink()
    with Harness(budget(tmp_path, 40)) as harness:
        assert harness.finish().generated == 20
    assert_continued(before, tmp_path / "run")


@pytest.mark.parametrize("was_cut_off", [False, True])
def test_a_ban_after_a_crash_that_replaced_rows_loses_nothing(
    tmp_path, before, monkeypatch, was_cut_off
):
    with monkeypatch.context() as patch, Harness(budget(tmp_path, 40)) as harness:
        patch.setattr(CutOffTraces, "supersede", crash)
        with pytest.raises(KeyboardInterrupt):
            harness.finish()
        ledger = harness.coordinator.ledger
        entries = (ledger.named(row["trace_id"]) for row in before.values())
        banned = next(each for each in entries if each.continued == was_cut_off)
        assert banned.state is TraceState.STORED
        with ledger.transaction():
            slot = ledger.revoke_all([banned], [], "its worker was banned")[-1].slot
            ledger.slots.move(replace(slot, attempt=slot.attempt + 1), "filled", "open")
    for _ in range(2):  # the second opening checks the ledger against the parts
        with Harness(budget(tmp_path, 40)) as harness:
            harness.finish()
        assert slots_of(stored_rows(tmp_path / "run")) == all_slots(10)
    assert [row["audit"] for row in stored_rows(tmp_path / "run", "rejected")] == ["revoked"]


@pytest.mark.parametrize("ledger_is_lost", [False, True])
def test_a_forged_continuation_is_rejected_and_the_beginning_is_kept(
    tmp_path, before, ledger_is_lost
):
    with Harness(budget(tmp_path, 40)) as harness:
        harness.join("honest")
        harness.join("cheat", audits=False, cheats=True)
        harness.work("cheat")
        if ledger_is_lost:
            harness.leave("cheat")
            harness.answer("honest", harness.coordinator.jobs_for("honest")[:1])
            harness.grade()
            harness.parts.flush()
        else:
            harness.finish()
    if ledger_is_lost:
        (tmp_path / "run" / "ledger.sqlite").unlink()
    with Harness(budget(tmp_path, 40)) as harness:
        harness.finish()
    assert_continued(before, tmp_path / "run")
    assert ledger_is_lost or stored_rows(tmp_path / "run", "rejected")


class RealHarness(Harness):
    def __init__(self, config, engine):
        super().__init__(config)
        self.engine = engine

    def answer(self, name, jobs):
        report = Report()
        requests = [job.prefill if isinstance(job, AuditJob) else job for job in jobs]
        for job, result in zip(jobs, self.engine.complete(requests), strict=True):
            if isinstance(job, AuditJob):
                measures = measure(job.prefill, job.proof, result)
                report.audits.append(AuditResult(job.id, measures, 1))
            else:
                proof = build_proof(result.peaks)
                report.submissions.append(Submission.of(job.id, result.output_ids, proof, 1))
        self.coordinator.receive(name, report)


def test_a_real_model_goes_on_as_if_it_had_never_stopped_and_passes_the_audit(tmp_path, capsys):
    engine, outputs = load_engine(engine_spec()), {}
    for name, budgets in {"twice": [5, 12], "once": [12]}.items():
        (tmp_path / name).mkdir()
        for max_tokens in budgets:
            with RealHarness(budget(tmp_path / name, max_tokens, tasks=1), engine) as harness:
                harness.finish()
        outputs[name] = [
            row["output_ids"] for _, row in sorted(by_slot(harness.folder.path).items())
        ]
    assert outputs["twice"] == outputs["once"]
    assert [len(row["segments"]) for row in stored_rows(tmp_path / "twice" / "run")] == [2, 2]
    assert main(["audit", str(tmp_path / "twice" / "run"), "--engine", "transformers"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [json.loads(line)["audit"] for line in lines] == ["passed"] * 2
