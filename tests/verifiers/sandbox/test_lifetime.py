"""Sandboxes come and go with their caller, and leave nothing."""

import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from tests.verifiers.code.support import asserts_task, grade, stdio_task
from tests.verifiers.sandbox.support import (
    each_backend,
    eventually,
    named,
    printed,
    process_name,
    take_name,
)
from tracemill.verifiers.code.executor import Executor
from tracemill.verifiers.code.languages import LANGUAGES
from tracemill.verifiers.sandbox import pool
from tracemill.verifiers.sandbox.backends import BACKENDS
from tracemill.verifiers.sandbox.inside.processes import descendants
from tracemill.verifiers.sandbox.sandbox import Sandbox
from tracemill.verifiers.settings import CodeSettings

pytestmark = each_backend

ECHO = stdio_task(("7", "7"))
LINGER = f"""
{take_name("lingerer")}
import os, time
open('note', 'w').close()
os.fork()
time.sleep(60)
"""


@pytest.fixture(autouse=True)
def scratch_parent(tmp_path, monkeypatch):
    pool.close_idle()
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield tmp_path
    pool.close_idle()


def chain_to(pid: int) -> list[int]:
    """The sandbox's processes from the outermost to `pid`."""
    return [above for above in descendants(os.getpid()) if pid in descendants(above)] + [pid]


@pytest.mark.parametrize(
    ("victim", "kill"),
    [
        pytest.param(-1, signal.SIGKILL, id="program"),
        pytest.param(-1, signal.SIGTERM, id="program, politely"),
        pytest.param(-2, signal.SIGKILL, id="fork server"),
        pytest.param(-3, signal.SIGKILL, id="supervisor"),
    ],
)
def test_a_kill_from_outside_is_retried(backend, victim, kill, scratch_parent):
    program = f"{take_name('victim')}\nimport time\ntime.sleep(0.7)\nprint(7)"
    with ThreadPoolExecutor(1) as threads:
        verdict = threads.submit(grade, ECHO, program, sandbox=backend)
        chain = chain_to(eventually(lambda: named("victim"))[0])
        os.kill(chain[victim], kill)
        assert verdict.result().status == "correct"
    eventually(lambda: not any(map(process_name, chain)))
    assert list(scratch_parent.iterdir()) == []


def test_a_sandbox_killed_while_idle_is_replaced(backend):
    before = set(descendants(os.getpid()))
    printed(backend, "pass")
    for pid in set(descendants(os.getpid())) - before:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
    assert grade(ECHO, "print(7)", sandbox=backend).status == "correct"


def test_a_program_that_is_killed_every_time_is_incorrect(backend):
    verdict = grade(
        ECHO, "import os\nprint(7, flush=True)\nos.kill(os.getpid(), 9)", sandbox=backend
    )
    assert (verdict.score, verdict.status) == (0, "incorrect")
    assert "every attempt" in verdict.reason


def test_a_sandbox_that_will_not_start_again_is_an_error_not_a_zero(backend, monkeypatch):
    assert grade(ECHO, "print(7)", sandbox=backend).status == "correct"
    pool.close_idle()
    enclose = BACKENDS[backend].enclose
    monkeypatch.setattr(
        BACKENDS[backend], "enclose", lambda paths: enclose(paths)._replace(wrapper=["false"])
    )
    verdict = grade(ECHO, "print(7)", sandbox=backend)
    assert (verdict.score, verdict.status) == (None, "error")


@pytest.mark.parametrize("language", ["python", "cpp"])
def test_a_kill_during_a_trial_does_not_condemn_the_sandbox(backend, language, monkeypatch):
    if language == "cpp" and not shutil.which("g++"):
        pytest.skip("no g++ here")
    executor, submit = Executor(CodeSettings(sandbox=backend)), Sandbox.submit
    if language != "python":
        executor.backend()

    def kill_and_submit(sandbox, job):
        monkeypatch.setattr(Sandbox, "submit", submit)
        for pid in descendants(sandbox._process.pid):
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        submit(sandbox, job)

    monkeypatch.setattr(Sandbox, "submit", kill_and_submit)
    executor.prepare(LANGUAGES[language])
    assert (Sandbox.submit, executor.backend().name) == (submit, backend)


@pytest.mark.parametrize("sigchld", ["SIG_DFL", "SIG_IGN"])
def test_killing_the_caller_leaves_nothing(backend, sigchld, scratch_parent):
    script = (
        f"import signal; from tests.verifiers.sandbox.support import run; "
        f"signal.signal(signal.SIGCHLD, signal.{sigchld}); run({backend!r}, {LINGER!r})"
    )
    with subprocess.Popen([sys.executable, "-c", script], cwd=Path(__file__).parents[3]) as caller:
        try:
            eventually(lambda: len(named("lingerer", caller.pid)) == 2)
            family = list(descendants(caller.pid))
        finally:
            caller.kill()
    eventually(lambda: not any(map(process_name, family)), seconds=30)
    assert list(scratch_parent.iterdir()) == []


def test_killing_the_supervisor_kills_every_process_of_the_program(backend):
    with ThreadPoolExecutor(1) as threads:
        verdict = threads.submit(grade, ECHO, LINGER, sandbox=backend, wait_seconds=1)
        program = eventually(lambda: len(found := named("lingerer")) == 2 and found)
        os.kill(chain_to(program[0])[-3], signal.SIGKILL)
        eventually(lambda: not any(map(process_name, program)), seconds=30)
        assert verdict.result().status == "timeout"


def test_a_sandbox_outlives_the_thread_that_started_it(backend):
    address = "import math; print(id(math))"  # the same only among copies of one fork server
    with ThreadPoolExecutor(1) as threads:
        first = threads.submit(printed, backend, address).result()
    assert printed(backend, address) == first


def square(backend: str, number: int) -> str:
    return printed(backend, f"print({number} ** 2)")


def test_threads_each_get_their_own_answer(backend):
    with ThreadPoolExecutor(3) as threads:
        answers = list(threads.map(square, [backend] * 60, range(60)))
    assert answers == [str(number**2) for number in range(60)]


@pytest.mark.filterwarnings("ignore:.*multi-threaded.*:DeprecationWarning")
def test_forked_callers_do_not_share_the_parents_sandbox(backend):
    assert square(backend, 2) == "4"
    with ProcessPoolExecutor(2, multiprocessing.get_context("fork")) as workers:
        answers = list(workers.map(square, [backend] * 40, range(40)))
    assert answers == [str(number**2) for number in range(40)]
    assert square(backend, 3) == "9"


def test_an_old_scratch_folder_is_swept_and_a_recent_one_is_not(backend, scratch_parent):
    if backend != "landlock":
        pytest.skip("only Landlock keeps scratch folders on the machine")
    old, recent = (scratch_parent / f"tracemill-scratch-{age}" for age in ("old", "recent"))
    (old / "inner").mkdir(parents=True)
    recent.mkdir()
    os.utime(old, (0, 0))
    printed(backend, "pass")
    assert list(scratch_parent.iterdir()) == [recent]


TROUBLE = [
    ("import time\nwhile time.process_time() < 20: pass", "timeout"),
    ("hog = b'x' * (200 << 20)", "incorrect"),
    ("import time; time.sleep(30)", "timeout"),
    ("import os, time\nif not os.fork(): time.sleep(30)\nprint(7)", "correct"),
    ("import os\nos.makedirs('a/b'); open('a/b/c', 'w'); print(7)", "correct"),
    ("print('7' * (3 << 20))", "incorrect"),
    ("import ctypes; ctypes.string_at(0)", "incorrect"),
    ("import os; os.kill(os.getpid(), 9)", "incorrect"),
]


@pytest.mark.parametrize(
    ("count", "trouble_every"), [(48, 6), pytest.param(10_000, 100, marks=pytest.mark.slow)]
)
def test_many_programs_leave_no_process_file_or_descriptor(
    backend, count, trouble_every, scratch_parent
):
    def descriptors(pid: int) -> int:
        return len(list(Path(f"/proc/{pid}/fd").iterdir()))

    settings = {"cpu_seconds": 0.5, "wait_seconds": 0.5, "memory_mb": 64, "output_mb": 1}
    linked = asserts_task("assert f() + 1 == 8")
    others, held = set(descendants(os.getpid())), descriptors(os.getpid())
    for number in range(count):
        task, program, status = (ECHO, "print(7)", "correct")
        if number % trouble_every == 0:
            program, status = TROUBLE[number // trouble_every % len(TROUBLE)]
        elif number % 2:
            task, program = linked, "def f(): return 7"
        assert grade(task, program, sandbox=backend, **settings).status == status, program
    # Two warm sandboxes: at most a wrapper, a supervisor, a fork server and its waiting copy each.
    family = set(descendants(os.getpid())) - others
    assert len(family) <= 8
    if os.geteuid() == 0:  # others may not look into a supervisor
        assert max(map(descriptors, family)) < 40
    assert list(scratch_parent.iterdir()) == []
    pool.close_idle()
    assert not any(map(process_name, family))
    assert descriptors(os.getpid()) == held
