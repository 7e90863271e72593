"""Holds one job to its limits, counted over all of its processes."""

import errno
import resource
from typing import NamedTuple

from . import denials, processes, scratch
from .seccomp import CLONE_THREAD, CLONE_VFORK, Request
from .syscalls import CREATING

# A process that lives between two looks is never measured, so there may be only so many.
_MAX_FORKS = 1000
# Thread stacks and runtimes reserve far more addresses than they fill.
_SPARE_ADDRESSES = 2 << 30


class Limits(NamedTuple):
    cpu_seconds: float
    wait_seconds: float
    memory_bytes: int
    processes: int
    file_bytes: int
    scratch_bytes: int

    def rlimits(self) -> list[tuple[int, int]]:
        """What the kernel holds each process to, between the supervisor's looks."""
        wanted = {
            resource.RLIMIT_CPU: int(self.cpu_seconds) + 2,
            resource.RLIMIT_AS: 2 * self.memory_bytes + _SPARE_ADDRESSES,
            # One byte more, so that output which was cut short can be told from output that fits.
            resource.RLIMIT_FSIZE: self.file_bytes + 1,
        }
        hard = {kind: resource.getrlimit(kind)[1] for kind in wanted}
        return [(kind, value) for kind, value in wanted.items() if not 0 <= hard[kind] < value]


class Watch:
    """`ending` is set once the job must end. From then on it may start nothing."""

    def __init__(self, limits: Limits, server: int, folder: str, closed: list[str]) -> None:
        self.ending: str | None = None
        self.denied = False
        self._closed = closed
        self._limits = limits
        self._server = server
        self._folder = folder
        self._cpu: dict[int, float] = {}
        self._forks = 0
        self._threads_at_most = 1
        self._vforkers: set[int] = set()
        self._shared_bytes = 0

    def end(self, ending: str) -> None:
        self.ending = self.ending or ending
        processes.kill_descendants(self._server)

    def rule_on(self, request: Request) -> int:
        """0 to let a call go ahead, or the error to fail it with."""
        if request.call in CREATING:
            self.denied = self.denied or denials.is_denied(request, self._closed, self._folder)
            return 0
        if request.call in ("kill", "tgkill"):
            return 0 if request.argument in processes.descendants(self._server) else errno.EPERM
        return self._admit_mapping(request) if request.call == "mmap" else self._admit_task(request)

    def _admit_mapping(self, request: Request) -> int:
        """Shared pages outlast their mapping, where no look finds them, so they count as made."""
        if self._shared_bytes + request.length > self._limits.memory_bytes:
            return errno.ENOMEM
        self._shared_bytes += request.length
        return 0

    def _admit_task(self, request: Request) -> int:
        if self._threads_at_most >= self._limits.processes:
            self._threads_at_most = sum(map(len, processes.descendants(self._server).values()))
        is_fork = request.call != "clone" or not request.argument & CLONE_THREAD
        full = self._threads_at_most >= self._limits.processes
        if self.ending or full or (is_fork and self._forks >= _MAX_FORKS):
            return errno.EAGAIN
        self._threads_at_most += 1
        self._forks += is_fork
        if request.call == "vfork" or (request.call == "clone" and request.argument & CLONE_VFORK):
            self._vforkers.add(request.pid)
        return 0

    def look(self) -> bool:
        """Ends the job if it is over a limit. Returns whether it is using a CPU, or wants one."""
        family = processes.descendants(self._server)
        usages = {pid: processes.usage(family[pid], pid, self._vforkers) for pid in family}
        cpu_before = sum(self._cpu.values())
        for pid, usage in usages.items():
            self._cpu[pid] = max(self._cpu.get(pid, 0.0), usage.cpu_seconds)
        memory = sum(usage.resident_bytes for usage in usages.values())
        if memory > self._limits.memory_bytes and len(usages) > 1:
            memory = sum(
                processes.proportional_bytes(pid) or usage.resident_bytes
                for pid, usage in usages.items()
            )
        deleted: dict[int, int] = {}
        for pid in family:
            deleted |= processes.deleted_files(pid)
        cpu = sum(self._cpu.values())
        if ending := self.ending or self.breach(cpu, memory, sum(deleted.values())):
            self.end(ending)
        elif scratch.own_disk_bytes(self._folder) > self._limits.scratch_bytes:
            self.end("scratch")
        return cpu > cpu_before or any(usage.runnable for usage in usages.values())

    def breach(self, cpu_seconds: float, memory_bytes: int, deleted_bytes: int = 0) -> str | None:
        if memory_bytes > self._limits.memory_bytes:
            return "memory"
        if cpu_seconds > self._limits.cpu_seconds:
            return "cpu"
        if scratch.exceeds(self._folder, self._limits.scratch_bytes - deleted_bytes):
            return "scratch"
        return None
