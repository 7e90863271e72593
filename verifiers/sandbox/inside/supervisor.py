"""Takes jobs from the caller, has the fork server run them, and clears up after each.

It runs no code of a task or a model. When the caller goes, for any reason, it ends everything.
"""

import contextlib
import fcntl
import os
import resource
import select
import signal
import socket
import time
from pathlib import Path
from typing import Any

from . import kernel, landlock, scratch, seccomp, wire
from .watch import Limits, Watch

_F_SETSIG = 10


def main(descriptor: int) -> None:
    caller = socket.socket(fileno=descriptor)
    caller.set_inheritable(False)
    plan, _ = wire.receive(caller)
    if not Path("/proc/thread-self/children").exists():
        raise OSError("the kernel does not list a process's children in /proc")
    kernel.prctl(kernel.PR_SET_DUMPABLE, 0)
    kernel.prctl(kernel.PR_SET_CHILD_SUBREAPER, 1)
    os.umask(0o077)
    supervisor = Supervisor(caller, plan)
    try:
        with contextlib.suppress(EOFError, ConnectionError):
            supervisor.serve()
    finally:
        supervisor.close()


class Supervisor:
    def __init__(self, caller: socket.socket, plan: dict[str, Any]) -> None:
        self._caller = caller
        self._folder: str = plan["scratch"]
        self._closed: list[str] = plan["closed"]
        self._rules = landlock.Rules(*plan["landlock"]) if plan["landlock"] else None
        self._server, self._server_pid = _start_server(plan)
        self._listener = seccomp.Listener(wire.receive(self._server)[1][0])
        self._next_fork: seccomp.Request | None = None
        self._events = select.poll()
        for source in (caller, self._server, self._listener.descriptor):
            self._events.register(source, select.POLLIN)

    def serve(self) -> None:
        self._allow_next_fork()
        self._report("ready")
        while True:
            if self._caller.fileno() not in dict(self._events.poll()):
                raise EOFError("the fork server or its waiting copy was killed")
            message, descriptors = wire.receive(self._caller)
            # A stop may cross the report that its job has ended.
            if message != wire.STOP:
                self._run(Limits(*message), descriptors)
                self._allow_next_fork()

    def close(self) -> None:
        os.killpg(self._server_pid, signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.wait()
        if self._rules:
            scratch.remove(self._folder)

    def _run(self, limits: Limits, descriptors: list[int]) -> None:
        if self._rules:
            os.mkdir(self._folder)  # noqa: PTH102 - once a job, so pathlib's cost shows
        descriptors.append(os.open(self._folder, os.O_DIRECTORY))
        if self._rules:
            descriptors.append(self._rules.with_scratch(self._folder))
        wire.send(self._server, (limits.rlimits(), bool(self._rules)), descriptors)
        for descriptor in descriptors:
            os.close(descriptor)
        watch = Watch(limits, self._server_pid, self._folder, self._closed)
        status, cpu, peak = self._follow(watch)
        ending = watch.breach(cpu, peak) or watch.ending or "exited"
        if self._rules:
            scratch.remove(self._folder)
        else:
            if os.listdir(self._folder):  # noqa: PTH208 - as above
                scratch.empty(self._folder)
            os.utime(self._folder, (0, 0))
        self._report(ending, status, cpu, watch.denied)

    def _follow(self, watch: Watch) -> tuple[int, float, int]:
        """Returns the wait status, CPU seconds and peak memory, once no process is left."""
        next_look = time.monotonic() + wire.TICK_SECONDS
        while True:
            ready = dict(self._events.poll(max(0.0, next_look - time.monotonic()) * 1000))
            if self._server.fileno() in ready:
                if not (message := self._server.recv(wire.ENDING.size)):
                    raise EOFError("the fork server was killed")
                all_gone, status, cpu, peak = wire.ENDING.unpack(message)
                if all_gone:
                    return status, cpu, peak
                watch.end("exited")
            if self._caller.fileno() in ready:
                wire.receive(self._caller)
                watch.end("stopped")
            if request := self._request(ready):
                if request.pid == self._server_pid:
                    self._next_fork = request
                else:
                    self._listener.answer(request, watch.rule_on(request))
            if time.monotonic() >= next_look:
                self._report("busy" if watch.look() else "waiting")
                next_look = time.monotonic() + wire.TICK_SECONDS

    def _allow_next_fork(self) -> None:
        """The next copy is made only now, so that clearing up after a job can never hit it."""
        request, self._next_fork = self._next_fork, None
        while not request:
            server = self._server.fileno()
            if server in select.select([server, self._listener.descriptor], [], [])[0]:
                raise EOFError("the fork server was killed")
            request = self._listener.receive()
        self._listener.answer(request)

    def _request(self, ready: dict[int, int]) -> seccomp.Request | None:
        waiting = ready.get(self._listener.descriptor, 0) & select.POLLIN
        return self._listener.receive() if waiting else None

    def _report(self, event: str, status: int = 0, cpu: float = 0.0, denied: bool = False) -> None:
        report = wire.REPORT.pack(wire.EVENTS.index(event), status, cpu, denied)
        # A caller that is not reading must not stop the looks, so ticks may be dropped.
        flags = socket.MSG_DONTWAIT if event in ("busy", "waiting") else 0
        with contextlib.suppress(BlockingIOError):
            self._caller.send(report, flags)


def _start_server(plan: dict[str, Any]) -> tuple[socket.socket, int]:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    theirs.set_inheritable(True)
    # The room for the main stack is laid out at exec. Deep recursion is bound by memory alone.
    _, most = resource.getrlimit(resource.RLIMIT_STACK)
    resource.setrlimit(resource.RLIMIT_STACK, (most, most))
    command = [*plan["server"], str(theirs.fileno())]
    signals = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
    pid = os.posix_spawn(
        command[0], command, os.environ, setpgroup=0, setsigmask=(), setsigdef=signals
    )
    theirs.close()
    program = seccomp.build_filter(os.uname().machine, bool(plan["closed"]))
    wire.send(ours, (program, *plan["runner"]), [_lifeline(pid)])
    return ours, pid


def _lifeline(group: int) -> int:
    """A pipe by which the kernel kills the group when this process dies, even by SIGKILL."""
    read_end, _held_until_death = os.pipe()
    fcntl.fcntl(read_end, fcntl.F_SETOWN, -group)
    fcntl.fcntl(read_end, _F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(read_end, fcntl.F_SETFL, os.O_ASYNC)
    return read_end
