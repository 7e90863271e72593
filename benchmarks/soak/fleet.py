"""The nodes, the coordinator and the contributors: started as a user would, and again once dead."""

import os
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import psutil

from benchmarks.soak import processes
from benchmarks.soak.checks import CHEAT
from benchmarks.soak.engine import StandIn
from tests.support.cluster import ray_cluster, ray_node
from tests.support.models import LARGE, SMALL
from tests.support.runs import ROOT
from tracemill.pipeline.store.status import read_status
from tracemill.pipeline.trace.group_names import members_of
from tracemill.tasks.errors import InputError

_NODES = 2
STAGES = "cy", "dee", "fay"
"""Two of them make a group, and the third waits for a place."""
# Enough for it to be trusted, so that some of its cheating goes unaudited at first.
_HONEST_TRACES = 14
_STOPPED = "Stopped. The same command resumes the run."


class Command:
    """One command line, whose every start adds to the same two logs."""

    def __init__(self, place, name, role, loader, words, environment):
        self.name, self.killed_by = name, None
        self.output, self.log = (place.logs / f"{name}.{end}" for end in ("out", "log"))
        (given := place.logs / f"{name}.pickle").write_bytes(pickle.dumps(loader))
        self._line = [sys.executable, "-m", "benchmarks.soak.witness", place.notes, role, given]
        self._line, self._environment = [*self._line, *words, "--json"], environment
        self.start()

    def start(self):
        with self.output.open("a") as output, self.log.open("a") as log:
            self.child = subprocess.Popen(
                self._line, cwd=ROOT, env=self._environment, stdout=output, stderr=log
            )
        self.process = psutil.Process(self.child.pid)
        self.started_at, self.killed_by = time.time(), None

    def kill(self, number=signal.SIGKILL):
        self.killed_by = number
        self.child.send_signal(number)

    def last_words(self):
        return "".join(self.log.read_text().splitlines()[-1:])

    def ending(self):
        return f"{self.name} ended with status {self.child.returncode}: {self.last_words()}"


class Fleet:
    def __init__(self, place, url, stack):
        self._place, self._url = place, url
        self._reach = os.environ | stack.enter_context(ray_cluster())
        self._head = {each.pid for each in psutil.Process().children()}
        self.nodes, self.contributors, self.faults = {}, {}, []
        self._coming = []
        stack.callback(self._end_nodes)
        # The run must be paced while a node starts.
        self._starter = stack.enter_context(ThreadPoolExecutor(1))
        self.nodes = dict(self._start_node() for _ in range(_NODES))
        stack.callback(self.end_commands)
        words = ["run", place.config]
        loader = StandIn(place.gates)
        self.coordinator = Command(place, "coordinator", "driver", loader, words, self._reach)
        self._join("ada", SMALL, loader)
        self._join("bo", LARGE, loader)
        for name in STAGES:
            self._join(name, SMALL, loader, "--memory-gb", "0.4")
        self.is_up = False
        """Whether this start of the coordinator has had all of its workers ready."""

    def _start_node(self):
        stack = ExitStack()
        return stack.enter_context(ray_node(self._reach)), stack

    def _admit_nodes(self):
        while self._coming and self._coming[0].done():
            self.nodes.update([self._coming.pop(0).result()])

    def _end_nodes(self):
        self._admit_nodes()
        for stack in self.nodes.values():
            stack.close()

    def _join(self, name, model, loader, *more):
        words = [self._url, "--name", name, "--home", self._place.folder / "homes" / name]
        words += ["--model", model, "--batch-size", "4", *more]
        self.contributors[name] = Command(
            self._place, name, "contributor", loader, words, os.environ
        )

    def let_cheat_in(self):
        self._join(CHEAT, LARGE, StandIn(self._place.gates, _HONEST_TRACES))

    def stages_in_groups(self):
        with suppress(InputError):
            workers = read_status(self._place.run).workers
            names = (m.contributor for each in workers for m in members_of(each.name))
            return [name.partition("@")[0] for name in names]
        return []

    def own_pids(self):
        commands = self.coordinator, *self.contributors.values()
        return {*self._head, *(n.pid for n in self.nodes), *(c.child.pid for c in commands)}

    def replace_node(self, node):
        """Its sandboxes are not killed with it: they must notice, and end by themselves."""
        found = processes.by_role()
        actors = [*found["verifier"], *found["tools"]]
        boxed = {each for actor in actors for each in processes.below(actor.pid)}
        doomed = set(processes.below(node.pid)) - boxed
        node.kill()
        for process in doomed:
            processes.kill(process)
        self.nodes.pop(node).close()
        self._coming.append(self._starter.submit(self._start_node))

    def tend(self, closing):
        """Starts the dead again. Says whether the run has finished."""
        self._admit_nodes()
        coordinator = self.coordinator
        if coordinator.child.poll() == 0:
            return True
        if coordinator.child.returncode is not None:
            polite = coordinator.killed_by and _STOPPED in coordinator.last_words()
            if not polite and coordinator.killed_by != -coordinator.child.returncode:
                self.faults.append(f"The {coordinator.ending()}")
            if self.is_up:  # or it may not have read the last edit
                self._place.edits.edit()
            coordinator.start()
            self.is_up = False
        self.is_up = self.is_up or self._all_ready()
        for each in list(self.contributors.values()):
            if each.child.poll() is not None and not closing:
                self._tend_contributor(each)
        return False

    def _tend_contributor(self, command):
        if command.name == CHEAT and "is banned" in command.last_words():
            return
        # One that has never reached the gateway gives up soon, as its address may be wrong.
        if not command.killed_by and "does not answer" not in command.last_words():
            self.faults.append(f"The contributor {command.ending()}")
        command.start()

    def _all_ready(self):
        with suppress(InputError):
            status = read_status(self._place.run)
            own = [each.state for each in status.workers if "@" not in each.name]
            is_fresh = status.updated_at > self.coordinator.started_at
            return is_fresh and bool(own) and "loading" not in own
        return False

    def end_commands(self):
        for command in (*self.contributors.values(), self.coordinator):
            command.child.terminate()
            try:
                command.child.wait(60)
            except subprocess.TimeoutExpired:
                self.faults.append(f"{command.name} did not end within a minute of SIGTERM.")
                command.child.kill()
                command.child.wait()
