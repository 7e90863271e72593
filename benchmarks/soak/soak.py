"""The soak from start to end: it paces the run, lets chaos loose, and then checks what is left."""

import json
import os
import random
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from itertools import chain

from benchmarks.soak import processes
from benchmarks.soak.chaos import CALM_FROM, CALM_SHARE, KILLS, WATCHED, Chaos
from benchmarks.soak.checks import CHEAT, faults_of
from benchmarks.soak.engine import gate_of
from benchmarks.soak.fleet import Fleet
from benchmarks.soak.memory import Memory
from benchmarks.soak.place import Place, lasting_port, missing_kinds
from benchmarks.soak.record import Recorder
from benchmarks.soak.script import CHEATED
from tests.support.endpoint import scripted_endpoint
from tests.support.judged import judging
from tests.support.runs import ROOT, tracemill
from tracemill.pipeline.cli.output import print_table
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.kept_frames import frames_folder
from tracemill.pipeline.store.registry import Registry

_TURN_SECONDS, _LOOK_SECONDS, _SHOW_SECONDS = 0.5, 2, 60
_STALL_SECONDS, _LEAVING_SECONDS, _MOST_FAULTS = 600, 60, 5
# Of each model. Engines finish a few more than they should before they see that a gate is shut.
_SLOTS_HELD_BACK = 80
_BAD_SIGNS = {
    "Traceback (most recent call last)": "has a traceback",
    "The run goes on without it": "tells of a worker that was given up",
}


class Soak:
    def __init__(self, place, record, fleet, seconds, seed):
        self._place, self._fleet, self._seconds = place, fleet, seconds
        self.recorder = Recorder(record, place.notes, place.run / "traces")
        self.chaos = Chaos(fleet, random.Random(seed), seconds, place.logs / "kills.log")
        self.memory, self.elapsed, self.whole = Memory(), 0, 0
        self._slots = len(record.problems) * record.samples

    def run(self):
        """Its clock runs only while the coordinator is up. Says whether the run finished."""
        fleet, closing = self._fleet, False
        began = last = looked = shown = moved = time.monotonic()
        while not fleet.tend(closing):
            now, before = time.monotonic(), len(self.recorder.record.acknowledged)
            self.elapsed += (now - last) * fleet.is_up
            last, self.whole = now, now - began
            self.recorder.read_notes()
            closing = closing or self._has_lasted()
            self._pace(closing)
            if CHEAT not in fleet.contributors and self._is_midway():
                fleet.let_cheat_in()
            if now - looked >= _LOOK_SECONDS:
                looked = now
                self._look(closing)
            if now - shown >= _SHOW_SECONDS:
                shown, kills = now, self.chaos.kills.total()
                print(f"{self.elapsed:.0f} s: {before} traces, {kills} kills", file=sys.stderr)
            moved = now if len(self.recorder.record.acknowledged) > before else moved
            if now - moved > _STALL_SECONDS:
                fleet.faults.append(f"No trace came for {_STALL_SECONDS} s.")
            if now - moved > _STALL_SECONDS or len(fleet.faults) >= _MOST_FAULTS:
                return False
            time.sleep(_TURN_SECONDS)
        self.recorder.read_notes()
        if not closing:
            fleet.faults.append("The run finished before the soak had done all it should.")
        return True

    def _is_midway(self):
        """Shortly before the calm ends, so that its ban may meet a killed coordinator."""
        return self.elapsed >= (CALM_FROM + CALM_SHARE) * self._seconds - 50

    def _has_lasted(self):
        cheated = any(mark.startswith(CHEATED) for mark in self.recorder.record.acknowledged)
        has_done_all = self.chaos.has_done_all and self._place.edits.done and cheated
        return self.elapsed >= self._seconds and has_done_all

    def _pace(self, closing):
        """A model that is ahead of the clock waits. If time is up too soon, it crawls."""
        share = self.elapsed / self._seconds
        held_back = _SLOTS_HELD_BACK / max(1, share)
        allowed = min(1, share) * (self._slots - held_back)
        for model in self.recorder.record.models:
            gate = gate_of(self._place.gates, model)
            if closing or len(self.recorder.filled[model]) <= allowed:
                gate.unlink(missing_ok=True)
            else:
                gate.touch()

    def _look(self, closing):
        fleet = self._fleet
        processes.reap_orphans(fleet.own_pids())
        self.recorder.read_parts()
        found = processes.by_role()
        found["coordinator"] = [fleet.coordinator.process]
        self.memory.sample({role: found[role] for role in WATCHED}, self.chaos.spared)
        if not closing:
            self.chaos.act(self.elapsed, found)


def soak(folder, seconds, seed):
    """Prints its table, and gives the faults."""
    place, port = Place(folder), lasting_port()
    processes.adopt_orphans()
    # The soak's own temporary folders stay where they were: Ray's sockets need short paths.
    tempfile.gettempdir()
    os.environ["TMPDIR"] = str(place.scratch)
    faults = []
    with ExitStack() as stack:
        stack.callback(_end_the_rest, faults)
        judge = stack.enter_context(scripted_endpoint(judging))
        record = place.write_run(seconds, seed, judge.url, port)
        fleet = Fleet(place, f"http://127.0.0.1:{port}", stack)
        going = Soak(place, record, fleet, seconds, seed)
        finished = going.run()
        fleet.end_commands()
        if left := _lasting(lambda: [*chain(*processes.by_role().values())]):
            faults.append(f"Processes that outlived the run: {_named(left)}.")
    faults += fleet.faults + going.memory.faults(WATCHED)
    faults += _log_faults(place)
    if not finished:
        return [*faults, f"The run did not finish. See {place.logs}."]
    summary = json.loads(fleet.coordinator.output.read_text().splitlines()[-1])
    status = json.loads(tracemill("status", place.run, "--json", cwd=ROOT).stdout)
    ending = place.read_ending({"the summary": summary, "the status": status | status["counts"]})
    faults += (
        faults_of(record, ending) + _group_faults(place, ending) + _release_faults(place, ending)
    )
    if left := place.left_over():
        faults.append(f"Scratch files are left: {', '.join(map(str, left[:5]))}.")
    _print_figures(going, record, ending)
    return faults


def _log_faults(place):
    return [
        f"{log} {meaning}."
        for log in place.logs.glob("*.log")
        for words, meaning in _BAD_SIGNS.items()
        if words in log.read_text(errors="replace")
    ]


def _lasting(find):
    """What is still found, after it has had the time to end."""
    until = time.monotonic() + _LEAVING_SECONDS
    while (found := find()) and time.monotonic() < until:
        time.sleep(0.5)
    return found


def _named(found):
    return "; ".join(f"{each.pid} {processes.title(each)[:80]}" for each in found)


def _end_the_rest(faults):
    if left := _lasting(processes.below):
        faults.append(f"Processes that outlived the cluster: {_named(left)}.")
    for process in left:
        processes.kill(process)
    processes.reap_orphans(own=())


def _group_faults(place, ending):
    entries = Registry(RunFolder(place.run)).entries.values()
    faults = [f"The honest stage {each.name} has a strike." for each in entries if each.strikes]
    if not any(row["stages"] for row in ending.traces):
        faults.append("No group wrote a trace.")
    if any(frames_folder(place.run).glob("*")):
        faults.append("Frames are left, though every trace is settled.")
    return faults


def _release_faults(place, ending):
    built = tracemill("release", place.run, "--out", place.release, "--json", cwd=ROOT)
    if built.returncode:
        return [f"The release did not build: {built.stderr.strip()[-500:]}"]
    subsets = json.loads(built.stdout)["subsets"]
    faults = [f"The release's {name} is empty." for name, s in subsets.items() if not s["rows"]]
    if (rows := subsets["traces"]["rows"]) != len(ending.traces):
        faults.append(f"The release has {rows} traces, and the run {len(ending.traces)}.")
    return faults


def _print_figures(going, record, ending):
    print(f"\nIt lasted {going.whole / 60:.1f} minutes, {going.elapsed / 60:.1f} without starts.")
    if missing := missing_kinds():
        print(f"Left out, since this machine lacks their tools: {', '.join(missing)}.")
    statuses = Counter(row["status"] for row in ending.traces)
    counts = {
        "accepted": len(ending.traces),
        "  from contributors": sum("@" in row["worker"] for row in ending.traces),
        "  from groups": sum(bool(row["stages"]) for row in ending.traces),
        "  with tool turns": sum(len(row["segments"]) > 1 for row in ending.traces),
        "  audited": sum(row["audit"] == "passed" for row in ending.traces),
        **{f"  {status}": statuses[status] for status in sorted({*statuses, "error"})},
        "rejected": len(ending.rejected),
    }
    kills = [[kind, f"{going.chaos.kills[kind]:,}"] for kind in KILLS]
    traces = [[name, f"{count:,}"] for name, count in counts.items()]
    levels = [
        [role, *(f"{each:.0f}" for each in (*level, going.memory.peaks[role]))]
        for role, level in going.memory.levels().items()
    ]
    for table in (
        [["killed", "times"], *kills],
        [[f"traces of {len(record.problems):,} tasks", "rows"], *traces],
        [["resident MB", "early", "late", "peak of any"], *levels],
    ):
        print()
        print_table(table)
