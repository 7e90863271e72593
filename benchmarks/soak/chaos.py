"""Decides who is killed, and when."""

import signal
import time
from collections import Counter
from contextlib import suppress

import psutil

from benchmarks.soak import processes
from benchmarks.soak.checks import CHEAT
from benchmarks.soak.fleet import STAGES

MEAN_SECONDS = {
    "sandbox process": 8,
    "worker actor": 35,
    "verifier actor": 45,
    "tools actor": 60,
    "gateway": 80,
    "stage of a group": 90,
    "relay": 150,
    "contributor": 120,
    "node": 170,
    "coordinator (SIGKILL)": 170,
    "coordinator (SIGTERM)": 230,
}
EARLY = "one of these, during a resume"
KILLS = *MEAN_SECONDS, EARLY
_NOT_THERE_EARLY = "sandbox process", "contributor", "stage of a group", "relay"
_EARLY_KINDS = [kind for kind in MEAN_SECONDS if kind not in _NOT_THERE_EARLY]
_EARLY_SECONDS = 1, 8
WATCHED = "coordinator", "gateway", "verifier", "tools", "worker"
CALM_FROM, CALM_SHARE = 0.1, 0.4
_STALKING_SECONDS = 1


class Chaos:
    """For one calm stretch it spares a process of each watched role, so that a leak can show."""

    def __init__(self, fleet, rng, seconds, log):
        self._fleet, self._rng, self._seconds, self._log = fleet, rng, seconds, log
        self._due = {kind: self._pause(kind) for kind in MEAN_SECONDS}
        self._calm_until = self._early = None
        self.kills, self.spared = Counter(), {}

    def _pause(self, kind):
        return min(MEAN_SECONDS[kind], self._seconds / 2) * self._rng.uniform(0.6, 1.4)

    @property
    def has_done_all(self):
        return len(self.kills) == len(KILLS) and self._calm_until and not self.spared

    def act(self, now, found):
        """Makes one kill at most. `now` stands still while the coordinator starts."""
        if self._fleet.coordinator.killed_by:
            return
        if not self._fleet.is_up:
            self._strike_early(found)
            return
        self._early = None
        self._keep_calm(now, found)
        for kind in sorted(self._due, key=self._due.get):
            if self._due[kind] <= now and (victim := self._strike(kind, found)):
                self._note(kind, victim)
                self._due[kind] = now + self._pause(kind)
                if kind.startswith("coordinator"):
                    self._early = self._rng.choice(_EARLY_KINDS), self._rng.uniform(*_EARLY_SECONDS)
                return

    def _strike_early(self, found):
        """Once in each resume, or on a slow machine none would ever get through."""
        if not self._early:
            return
        kind, delay = self._early
        is_due = time.time() >= self._fleet.coordinator.started_at + delay
        if is_due and (victim := self._strike(kind, found)):
            self._note(EARLY, f"{kind} {victim}")
            self._early = None

    def _note(self, kind, victim):
        self.kills[kind] += 1
        with self._log.open("a") as log:
            print(f"{time.time():.1f} {kind}: {victim}".rstrip(), file=log)

    def _keep_calm(self, now, found):
        if self._calm_until is None and now >= CALM_FROM * self._seconds:
            if not all(found[role] for role in WATCHED):
                return
            away = {each for node in self._fleet.nodes for each in processes.below(node.pid)}
            self.spared = {
                role: min(found[role], key=lambda each: (each in away, each.create_time()))
                for role in WATCHED
            }
            self._calm_until = now + CALM_SHARE * self._seconds
        elif self.spared and now >= self._calm_until:
            self.spared = {}

    def _strike(self, kind, found):
        """Says who was hit, if anyone could be."""
        fleet, spared = self._fleet, set(self.spared.values())
        if kind == "sandbox process":
            return self._kill_one(self._sandboxed([*found["verifier"], *found["tools"]]))
        if kind in ("gateway", "relay", "worker actor", "verifier actor", "tools actor"):
            return self._kill_one(set(found[kind.removesuffix(" actor")]) - spared)
        if kind == "contributor":
            return self._kill_contributor(sorted(fleet.contributors.keys() - {CHEAT, *STAGES}))
        if kind == "stage of a group":
            return self._kill_contributor(fleet.stages_in_groups())
        if kind == "node":
            free = [node for node in fleet.nodes if spared.isdisjoint(processes.below(node.pid))]
            if not free:
                return None
            fleet.replace_node(node := self._rng.choice(free))
            return node.pid
        if spared:
            return None
        fleet.coordinator.kill(signal.SIGKILL if "SIGKILL" in kind else signal.SIGTERM)
        return fleet.coordinator.child.pid

    def _kill_contributor(self, names):
        if not names:
            return None
        self._fleet.contributors[name := self._rng.choice(names)].kill()
        return name

    def _sandboxed(self, verifiers):
        """Most of them idle, so it waits a moment for one that runs a program or a compiler."""
        until = time.monotonic() + self._rng.choice([0, _STALKING_SECONDS, _STALKING_SECONDS])
        while True:
            inside = [each for verifier in verifiers for each in processes.below(verifier.pid)]
            if time.monotonic() > until:
                return inside
            with suppress(psutil.Error):
                if busy := [each for each in inside if each.status() == psutil.STATUS_RUNNING]:
                    return busy
            time.sleep(0.03)

    def _kill_one(self, candidates):
        if not candidates:
            return None
        victim = self._rng.choice(sorted(candidates, key=lambda each: each.pid))
        words = processes.title(victim)
        return processes.kill(victim) and f"{victim.pid} {words[:40]} {words[40:][-60:]}"
