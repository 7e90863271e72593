"""Every hog here stops by itself, so that a broken guard cannot harm the machine."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.verifiers.sandbox.support import each_backend, eventually, named, printed, run, take_name
from tracemill.verifiers.sandbox import pool
from tracemill.verifiers.sandbox.inside import processes

pytestmark = each_backend

SPIN = "while time.process_time() < {}: pass"


def test_cpu_time_is_limited(backend):
    outcome = run(backend, "import time\n" + SPIN.format(20), cpu_seconds=0.2)
    assert (outcome.ending, outcome.timed_out) == ("cpu", True)
    assert outcome.describe() == "used more than 0.2 s of CPU time"


def test_cpu_time_counts_children_that_nobody_waits_for(backend):
    source = f"""
        import os, signal, time
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        for _ in range(40):
            if not os.fork():
                {SPIN.format(0.15)}
                os._exit(0)
            try:
                os.wait()
            except ChildProcessError:
                pass
    """
    assert run(backend, source, cpu_seconds=0.2).ending == "cpu"


def test_sleeping_is_limited(backend):
    outcome = run(backend, "import time; time.sleep(60)", wait_seconds=0.2)
    assert (outcome.ending, outcome.timed_out) == ("wait", True)


def test_waiting_in_vfork_is_not_taken_for_waiting_on_the_disk(backend):
    source = "import ctypes\nlibc = ctypes.CDLL(None)\nif not libc.vfork(): libc.sleep(20)"
    assert run(backend, source, wait_seconds=0.2).ending == "wait"


def test_wall_time_ends_even_for_a_program_that_always_wants_a_cpu(backend, monkeypatch):
    monkeypatch.setattr(pool, "_WORST_SLOWDOWN", 0.01)
    assert run(backend, "import time\n" + SPIN.format(9), wait_seconds=0.2).ending == "wait"


def test_time_spent_queueing_for_a_cpu_is_not_held_against_a_program(backend):
    """Five programs share one core, so each takes longer than both of its limits together."""
    cores = os.sched_getaffinity(0)
    source = "import time\n" + SPIN.format(0.25)
    pool.close_idle()
    os.sched_setaffinity(0, {min(cores)})
    try:
        with ThreadPoolExecutor(5) as threads:
            outcomes = threads.map(
                lambda _: run(backend, source, cpu_seconds=0.45, wait_seconds=0.2), range(5)
            )
            assert [outcome.ok for outcome in outcomes] == [True] * 5
    finally:
        os.sched_setaffinity(0, cores)
        pool.close_idle()


def test_a_frozen_sandbox_does_not_run_out_the_clock(backend):
    source = f"{take_name('frozen')}\nimport time\n" + SPIN.format(0.5)
    with ThreadPoolExecutor(1) as threads:
        result = threads.submit(run, backend, source, wait_seconds=0.5)
        eventually(lambda: named("frozen") or result.done())
        family = list(processes.descendants(os.getpid()))
        ours = [pid for pid in family if named("frozen", pid)] + named("frozen")
        for pid in ours:
            os.kill(pid, signal.SIGSTOP)
        time.sleep(1)
        for pid in reversed(ours):
            os.kill(pid, signal.SIGCONT)
        assert result.result().ok


def test_memory_is_limited(backend):
    assert run(backend, "hog = b'x' * (200 << 20)", memory_mb=100).ending == "memory"
    assert run(backend, "fits = b'x' * (50 << 20)", memory_mb=100).ok


def test_an_absurd_allocation_fails_at_once(backend):
    assert "Cannot allocate" in run(backend, "import mmap; mmap.mmap(-1, 8 << 30)").stderr


def test_memory_is_counted_over_all_processes(backend):
    source = """
        import os, time
        os.fork(), os.fork()
        hog = b'x' * (50 << 20)
        time.sleep(9)
    """
    assert run(backend, source, memory_mb=100).ending == "memory"


def test_memory_that_processes_share_is_counted_once(backend):
    source = """
        import os, time
        shared = b'x' * (50 << 20)
        os.fork(), os.fork()
        time.sleep(0.3)
    """
    assert run(backend, source, memory_mb=150).ok


def test_shared_memory_counts_after_it_is_out_of_sight(backend):
    source = """
        import mmap
        for _ in range(3):
            print((hidden := mmap.mmap(-1, 40 << 20)).write(b'x'), flush=True)
            hidden.madvise(mmap.MADV_DONTNEED)
    """
    outcome = run(backend, source, memory_mb=100)
    assert outcome.stdout.split() == [b"1", b"1"]
    assert "Cannot allocate" in outcome.stderr


def test_a_large_thread_stack_is_not_memory_in_use(backend):
    source = """
        import threading
        threading.stack_size(1 << 30)
        threading.Thread(target=print, args=['ran']).start()
    """
    assert printed(backend, source, memory_mb=100) == "ran"


def test_processes_are_limited(backend):
    source = """
        import os, time
        for started in range(60):
            try:
                if not os.fork():
                    time.sleep(30)
                    os._exit(0)
            except BlockingIOError:
                break
        print(started)
    """
    assert printed(backend, source, processes=16) == "15"


def test_threads_are_limited_but_ended_ones_make_room(backend):
    source = """
        import threading, time
        for _ in range(40):
            thread = threading.Thread(target=int)
            thread.start(), thread.join(), time.sleep(0.002)
        for started in range(40):
            try:
                threading.Thread(target=time.sleep, args=[30], daemon=True).start()
            except RuntimeError:
                break
        print(started)
    """
    assert 10 <= int(printed(backend, source, processes=16)) <= 15


def test_a_branching_fork_is_held_to_the_limit_and_cleared_away(backend):
    source = f"""
        {take_name("brancher")}
        import os, time
        first = os.getpid()
        for _ in range(7):
            try:
                os.setsid(), os.fork()
            except OSError:
                pass
        os.write(1, b'x')
        time.sleep(0.3 if os.getpid() == first else 30)
    """
    assert 1 < len(printed(backend, source, processes=16)) <= 32
    assert named("brancher") == []


def test_output_is_limited(backend):
    assert run(backend, "print('x' * (3 << 20))", output_mb=1).ending == "output"
    assert len(run(backend, "print(end='x' * (1 << 20))", output_mb=1).stdout) == 1 << 20


def test_output_that_was_cut_short_is_never_taken_as_whole(backend):
    assert run(backend, "import os; os.write(1, b'x' * (3 << 20))", output_mb=1).ending == "output"


def test_file_size_is_limited(backend):
    assert run(backend, "open('f', 'w').write('x' * (3 << 20))", output_mb=1).ending == "output"


def test_all_files_together_are_limited(backend):
    source = "for n in range(9): open(str(n), 'w').write('x' * (1 << 20))"
    assert run(backend, source, output_mb=1).ending == "scratch"


def test_deleted_files_that_are_still_open_count(backend):
    source = """
        import tempfile, time
        files = [tempfile.TemporaryFile() for _ in range(9)]
        for file in files:
            file.write(b'x' * (1 << 20))
        time.sleep(9)
    """
    assert run(backend, source, output_mb=1).ending == "scratch"


def test_deleted_files_that_only_a_socket_holds_count(backend):
    if backend != "bubblewrap":
        pytest.skip("only bubblewrap gives the scratch folder a file system of its own")
    source = """
        import socket, tempfile, time
        ends = socket.socketpair()
        for _ in range(9):
            with tempfile.TemporaryFile() as file:
                file.write(b'x' * (1 << 20))
                socket.send_fds(ends[0], [b'x'], [file.fileno()])
        time.sleep(9)
    """
    assert run(backend, source, output_mb=1).ending == "scratch"
