import json
import random
import signal
import time
from datetime import UTC
from pathlib import Path

import pytest

from tests.support.doubles import Scripted, smaller_model_unless_auditor
from tests.support.driven import run, saved, start
from tests.support.models import LARGE
from tests.support.runs import all_slots, slots_of, small_config, stored_rows, tracemill


@pytest.mark.parametrize("kills", [1, pytest.param(4, marks=pytest.mark.slow)])
def test_runs_killed_at_random_moments_end_with_exactly_the_expected_rows(tmp_path, cluster, kills):
    rng, acknowledged = random.Random(7), []
    config = small_config(tmp_path, tasks=300, store__part_mb=0.01, models__0__workers__count=2)
    for ending in (*[signal.SIGKILL] * kills, signal.SIGINT, signal.SIGTERM):
        with start(config, Scripted(seconds=0.01), cluster) as process:
            lines = [process.stdout.readline() for _ in range(rng.randrange(1, 40))]
            time.sleep(rng.random() / 4)
            process.send_signal(ending)
            lines += process.stdout.readlines()
            messages = process.stderr.read()
        acknowledged += [line.split()[1:] for line in lines if line.endswith("\n")]
        assert process.returncode == (-9 if ending == signal.SIGKILL else 1), messages
        if ending != signal.SIGKILL:
            assert messages.splitlines()[-1] == "Stopped. The same command resumes the run."
        # Whenever it stopped, the parts are whole and hold no slot twice.
        assert len(set(slots := slots_of(stored_rows(config.out)))) == len(slots)
    summary, _ = run(config, Scripted(), cluster)

    rows = {row["trace_id"]: row for row in stored_rows(config.out)}
    assert slots_of(stored_rows(config.out)) == all_slots(300)
    assert (summary["generated"], summary["audited"], summary["rejected"]) == (600, 600, 0)
    assert kills + 2 <= len(acknowledged) == len(dict(acknowledged)) < 600
    for trace, moment in acknowledged:
        # The very trace that was acknowledged, and not one generated again later.
        created = rows[trace]["created_at"].replace(tzinfo=UTC).timestamp()
        assert created <= float(moment)


@pytest.mark.slow
def test_a_worker_that_runs_a_smaller_model_gets_every_trace_rejected(tmp_path, cluster):
    workers = [{"count": 1, "batch_size": 3}, {"count": 1, "batch_size": 3, "audits": False}]
    config = small_config(
        tmp_path, models__0__name=LARGE, models__0__workers=workers, sampling__max_tokens=12
    )
    summary, messages = run(config, smaller_model_unless_auditor, cluster)
    kept, rejected = stored_rows(config.out), stored_rows(config.out, "rejected")
    assert slots_of(kept) == all_slots(4)
    assert {(row["worker"], row["audit"]) for row in kept} == {(f"{LARGE}#0", "passed")}
    assert {row["worker"] for row in rejected} == {f"{LARGE}#1"}
    drifts = [row["audit_drift"] for row in rejected if row["audit"] == "failed"]
    assert min(drift["chunk_mismatches"] for drift in drifts) > 60
    assert f"{LARGE}#1 was removed for a gross failure" in messages
    assert summary["rejected"] == len(rejected)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        pytest.param("die", "its process ended", marks=pytest.mark.slow),
        ("hang", "no step for"),
        ("raise", "ECC"),
    ],
)
def test_a_failed_worker_is_replaced_and_nothing_is_lost(tmp_path, cluster, fault, cause):
    config = small_config(tmp_path, tasks=6, cluster__lease_seconds=5 if fault == "hang" else 600)
    _, messages = run(config, Scripted(fault=fault, marker=tmp_path / "struck"), cluster)
    assert "is being replaced" in messages
    assert cause in messages
    assert slots_of(stored_rows(config.out)) == all_slots(6)


def test_a_run_whose_workers_cannot_load_ends_with_their_error(tmp_path, cluster):
    _, messages = run(small_config(tmp_path), Scripted(fault="load"), cluster, status=1)
    assert messages.splitlines()[-1].endswith("#0 failed: MemoryError: CUDA out of memory.")


def test_a_model_that_fits_no_node_is_refused_and_does_not_hang(tmp_path, cluster):
    config = small_config(tmp_path, models__0__workers={"gpus": 8, "accelerators": "H200"})
    _, messages = run(config, Scripted(), cluster, status=2)
    assert "needs a node with 8 free H200" in messages


def test_calibrate_writes_thresholds_and_no_trace(tmp_path, cluster):
    config = small_config(tmp_path, audit__calibration_traces=4, audit__calibration_tokens=6)
    result = tracemill("calibrate", saved(config), "--save", tmp_path, "--json", env=cluster)
    assert result.returncode == 0, result.stderr
    (made,) = json.loads(result.stdout)["models"]
    (fit,) = made["fits"]
    assert (fit["author"]["engine"], fit["traces"]) == ("transformers", 4)
    assert fit["thresholds"]["mantissa_mean"] < 0.5
    assert stored_rows(config.out) == []
    stored = Path(config.out, "calibrations", f"{made['key']}.json")
    assert stored.read_text() == Path(made["file"]).read_text()


def test_doctor_runs_and_audits_a_trial_and_writes_nothing(tmp_path, cluster):
    config = small_config(tmp_path)
    result = tracemill("doctor", saved(config), "--json", env=cluster)
    assert result.returncode == 0, result.stderr
    trial = json.loads(result.stdout)["checks"][-1]
    assert trial["state"] == "ok"
    assert "transformers" in trial["detail"]
    assert "audit passed" in trial["detail"]
    assert not Path(config.out).exists()
