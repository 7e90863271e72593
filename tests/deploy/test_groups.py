"""Contributors on hosts of their own share a real model that none of them may hold."""

import json
import pickle
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from importlib.util import find_spec

import pytest
import yaml

from tests.deploy.hosts import ROOT, network
from tests.support.auditing_owner import AuditsOnly
from tests.support.cluster import wait_until
from tests.support.models import SMALL
from tests.support.runs import all_slots, slots_of, stored_rows, tracemill, write_tasks
from tracemill.pipeline.store.status import read_status
from tracemill.pipeline.trace.group_names import members_of
from tracemill.tasks.errors import InputError

pytestmark = pytest.mark.slow
TASKS = 14
ENVIRONMENT = {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}


class Pool(ExitStack):
    def __init__(self, folder, engine):
        super().__init__()
        self.shared, self.engine, self.processes = folder / "shared", engine, {}
        self.shared.mkdir()
        self.run, self.gate = self.shared / "run", self.shared / "gate"
        names = "owner", "ada", "bo", "cy", "dee", "eve"
        hosts = self.enter_context(network(folder / "disks", *names, shared=[self.shared]))
        self.hosts = dict(zip(names, hosts, strict=True))

    def start(self, name, *words):
        with (self.shared / f"{name}.log").open("a") as log:
            self.processes[name] = self.hosts[name].start(
                *(sys.executable, "-m", *words),
                env=ENVIRONMENT,
                stdout=log,
                stderr=subprocess.STDOUT,
            )

    def start_run(self):
        config = {
            "out": str(self.run),
            "tasks": {"source": str(write_tasks(self.shared / "tasks.jsonl", TASKS))},
            "models": [{"name": SMALL, "engine": "transformers", "workers": {"batch_size": 4}}],
            "samples": 2,
            "sampling": {"max_tokens": 36},
            # All hosts share a few cores.
            "gateway": {"host": "0.0.0.0", "relay_port": 8751, "stage_seconds": 40},
        }
        (self.shared / "config.yaml").write_text(yaml.safe_dump(config))
        (loader := self.shared / "loader").write_bytes(pickle.dumps(AuditsOnly(self.gate)))
        self.gate.touch()
        self.start("owner", "tests.support.driver", loader, "run", self.shared / "config.yaml")
        self.wait_for(lambda: "is ready" in self.log("owner"))
        self.invitation = (self.run / "gateway" / "invitations.txt").read_text().strip()

    def join(self, name, gb, command=("tracemill", "join")):
        words = ["--name", name, "--invitation", self.invitation, "--engine", self.engine]
        self.start(name, *command, "https://owner:8750", *words, "--memory-gb", gb)

    def log(self, name):
        return (self.shared / f"{name}.log").read_text()

    def wait_for(self, condition):
        def holds():
            for name, process in self.processes.items():
                assert process.poll() is None or condition(), self.log(name)
            return condition() or time.sleep(0.3)

        wait_until(holds, 900)

    def traces_of_group_with(self, name):
        with suppress(InputError):
            workers = read_status(self.run).workers
            return sum(w.traces for w in workers if members_of(w.name) and f"{name}@" in w.name)
        return 0


@pytest.mark.parametrize("engine", ["transformers", "vllm"])
def test_groups_of_three_and_two_pass_the_audit_and_outlast_a_cheat_and_a_kill(tmp_path, engine):
    if not find_spec(engine):
        pytest.skip("vLLM is not installed")
    with Pool(tmp_path, engine) as pool:
        pool.start_run()
        pool.join("ada", 0.29)  # the smallest is in the middle, so a pair makes it load anew
        pool.join("bo", 0.3)
        if engine == "transformers":
            pool.join("eve", 0.3, ["tests.support.cheating_stages"])
            pool.wait_for(lambda: pool.processes["eve"].poll() is not None)
            assert pool.processes.pop("eve").returncode
            assert "banned for a failed replay." in pool.log("eve")
        pool.join("cy", 0.3)
        pool.wait_for(lambda: pool.traces_of_group_with("cy") >= 2)
        dissolved = pool.log("owner").count("is dissolved")
        for name in ("cy", "bo"):
            pool.processes.pop(name)
            pool.hosts[name].kill()
        pool.wait_for(lambda: pool.log("owner").count("is dissolved") > dissolved)
        pool.join("dee", 0.4)
        pool.wait_for(lambda: pool.traces_of_group_with("dee") >= 2)
        pool.gate.unlink()
        for name, process in pool.processes.items():
            assert process.wait(900) == 0, pool.log(name)
            assert "Traceback" not in pool.log(name)
            assert name == "owner" or "10.77." not in pool.log(name)

    rows, rejected = stored_rows(pool.run), stored_rows(pool.run, "rejected")
    assert slots_of(rows) == all_slots(TASKS)
    shared = [row for row in rows if row["stages"]]
    assert {len(row["stages"]) for row in shared} == {2, 3}
    assert {(row["audit"], row["engine"].split()[0]) for row in shared} == {("passed", engine)}
    assert all("eve@" in row["worker"] for row in rejected)
    assert not any("eve@" in row["worker"] for row in rows)
    assert not list(pool.run.glob("gateway/frames/*"))
    listed = json.loads(tracemill("contributors", pool.run, "--json").stdout)["contributors"]
    assert {row["name"] for row in listed if row["banned"] or row["strikes"]} <= {"eve"}
    assert sum(row["tokens"] for row in listed) == sum(len(row["output_ids"]) for row in shared)
    audit = tracemill("audit", pool.run, "--engine", "transformers")
    assert audit.returncode == 0, audit.stdout + audit.stderr
