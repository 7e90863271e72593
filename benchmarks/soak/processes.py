"""Finds the soak's own descendants by role. No other process is ever looked at, or signalled."""

import os
import signal
from collections import defaultdict
from contextlib import suppress

import psutil

from tracemill.verifiers.sandbox.inside import kernel
from tracemill.verifiers.sandbox.inside.processes import descendants

_SIGNS = {
    "ray::WorkerActor": "worker",
    "ray::Grader": "verifier",
    "ray::TurnActor": "tools",
    "tracemill.pipeline.contributors.gateway.server": "gateway",
    "tracemill.pipeline.contributors.relay.server": "relay",
    "inside.supervisor": "sandbox",
    "benchmarks.soak.witness": "command",
}


def adopt_orphans():
    """Then whatever a killed process leaves behind is still a descendant, and is found."""
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)


def reap_orphans(own):
    """`own` are the children whose exit status someone waits for."""
    for child in psutil.Process().children():
        with suppress(psutil.Error, ChildProcessError):
            if child.pid not in own and child.status() == psutil.STATUS_ZOMBIE:
                os.waitpid(child.pid, os.WNOHANG)


def below(pid=None):
    found = []
    for each in descendants(pid or os.getpid()):
        with suppress(psutil.Error):
            if (process := psutil.Process(each)).status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def title(process):
    with suppress(psutil.Error):
        return " ".join(process.cmdline())
    return ""


def by_role():
    """A sandbox is listed by its supervisor, and by the wrapper around that."""
    found = defaultdict(list)
    for process in below():
        words = title(process)
        if role := next((role for sign, role in _SIGNS.items() if sign in words), None):
            found[role].append(process)
    return found


def kill(process, number=signal.SIGKILL):
    """Says whether it was there. psutil sends nothing to a pid that another has taken over."""
    with suppress(psutil.NoSuchProcess):
        process.send_signal(number)
        return True
    return False
