"""A right program is never wrong because of the sandbox that it happens to run in."""

import pytest

from tests.verifiers.code.support import asserts_task, call_task, grade, skip_without, stdio_task
from tests.verifiers.sandbox.support import each_backend, executor, needs
from tracemill.tasks.errors import InputError
from tracemill.verifiers.code.languages import PYTHON
from tracemill.verifiers.python_tool import PythonTool
from tracemill.verifiers.sandbox import view
from tracemill.verifiers.settings import CodeSettings

PRINTS_SIX = stdio_task(("", "6"))
TASKS = [call_task(([], 6)), asserts_task("assert f() == 6"), asserts_task("x = f()\nassert x > 5")]
SHARING = {
    "pool": """
        from multiprocessing import Pool
        with Pool(2) as pool:
            print(sum(pool.map(abs, [-1, 2, -3])))
    """,
    "futures": """
        from concurrent.futures import ProcessPoolExecutor
        with ProcessPoolExecutor(2) as pool:
            print(sum(pool.map(abs, [-1, 2, -3])))
    """,
    "a lock that holds": """
        import multiprocessing as mp, time
        total, gate = mp.Value("i"), mp.Barrier(3)
        def add():
            gate.wait()
            with total.get_lock():
                before = total.value
                time.sleep(0.02)
                total.value = before + 2
        workers = [mp.Process(target=add) for _ in range(3)]
        [each.start() for each in workers], [each.join() for each in workers]
        print(total.value)
    """,
    "tempfile": """
        import os, tempfile
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as file:
            open(os.path.join(folder, "a"), "w").close()
            print(file.write(b"sixsix"))
    """,
}
NAMING_IT = [
    "open('/tmp/tracemill-test', 'w')",
    "import os; os.makedirs('/tmp/tracemill-test/inner')",
    "import os; os.chdir('/tmp'); open('tracemill-test', 'w')",
    "import os; open('a', 'w'); os.rename('a', '/tmp/tracemill-test')",
    "import tempfile; tempfile.TemporaryFile(dir='/tmp')",
]


def with_the_systems_folder(backend):
    """Bubblewrap has a /tmp of its own, unless something that it must show is there."""
    shown = view.readable([(profile := executor(backend).profile(PYTHON)).runner, *profile.paths])
    is_own = backend == "bubblewrap" and not any(path.startswith("/tmp/") for path in shown)
    return "correct" if is_own else "error"


@each_backend
@pytest.mark.parametrize("name", SHARING)
def test_processes_and_temporary_files_work_and_a_wrong_result_is_wrong(backend, name):
    assert grade(PRINTS_SIX, SHARING[name], sandbox=backend).status == "correct"
    assert grade(stdio_task(("", "7")), SHARING[name], sandbox=backend).status == "incorrect"


@each_backend
@pytest.mark.parametrize("task", TASKS)
def test_a_function_may_use_a_pool(backend, task):
    program = "from multiprocessing import Pool\ndef f(): return sum(Pool(2).map(abs, [-2, 4]))"
    assert grade(task, program, sandbox=backend).status == "correct"


@each_backend
@pytest.mark.parametrize("use", NAMING_IT)
def test_a_program_that_names_the_systems_folder_is_never_marked_wrong_for_it(backend, use):
    hides_the_cause = f"try:\n    {use}\n    print(6)\nexcept OSError:\n    print(0)"
    verdict = grade(PRINTS_SIX, hides_the_cause, sandbox=backend)
    assert verdict.status == with_the_systems_folder(backend)
    does_without = hides_the_cause.replace("print(0)", "print(6)")
    assert grade(PRINTS_SIX, does_without, sandbox=backend).status == "correct"


@each_backend
@pytest.mark.parametrize("task", TASKS)
def test_nor_is_a_function(backend, task):
    verdict = grade(task, f"def f():\n    {NAMING_IT[0]}\n    return 6", sandbox=backend)
    assert verdict.status == with_the_systems_folder(backend)


@each_backend
def test_nor_is_a_compiled_program(backend):
    skip_without("cpp")
    program = '#include <cstdio>\nint main() { std::printf("%d", std::tmpfile() ? 6 : 0); }'
    verdict = grade(stdio_task(("", "6"), language="cpp"), program, sandbox=backend)
    assert verdict.status == with_the_systems_folder(backend)


@each_backend
@pytest.mark.parametrize("use", ["open('/proc/self/status')", "open('/dev/shm/tracemill', 'w')"])
def test_what_only_bubblewrap_can_show_is_an_error_on_landlock(backend, use):
    verdict = grade(PRINTS_SIX, f"{use}\nprint(6)", sandbox=backend)
    assert verdict.score == {"bubblewrap": 1, "landlock": None}[backend]


@each_backend
def test_what_no_sandbox_allows_is_the_programs_fault(backend):
    assert grade(PRINTS_SIX, "open('/usr/tracemill', 'w')", sandbox=backend).status == "incorrect"


@needs("landlock")
def test_a_hindered_tool_call_is_no_result():
    with pytest.raises(InputError, match="the landlock sandbox cannot allow"):
        PythonTool(CodeSettings(sandbox="landlock")).run(NAMING_IT[0])
