"""C++, Rust and JavaScript, and what is said when something is missing."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.verifiers.code.support import grade, skip_without, stdio_task
from tests.verifiers.sandbox.support import each_backend, eventually, is_present, named, needs
from tracemill.tasks.errors import InputError
from tracemill.verifiers.code.executor import Executor
from tracemill.verifiers.code.io_tests import ShareOfTests
from tracemill.verifiers.code.languages import LANGUAGES, find_tool
from tracemill.verifiers.code.survey import survey
from tracemill.verifiers.response import Response
from tracemill.verifiers.sandbox import pool
from tracemill.verifiers.sandbox.inside import landlock
from tracemill.verifiers.settings import CodeSettings, VerifierSettings

DEEP_RECURSION = {
    "cpp": """
        #include <cstdio>
        #include <thread>
        long depth(long n) {
            volatile long pad[16] = {n};
            return n ? depth(n - 1) + pad[0] / n : 0;
        }
        int main() {
            long n;
            std::thread([&] { scanf("%ld", &n); }).join();
            printf("%ld", depth(n));
        }
    """,
    "rust": """
        fn depth(n: u64) -> u64 { if n == 0 { 0 } else { std::hint::black_box(depth(n - 1)) + 1 } }
        fn main() {
            let n = std::io::read_to_string(std::io::stdin()).unwrap().trim().parse().unwrap();
            let thread = std::thread::Builder::new().stack_size(1 << 28);
            println!("{}", thread.spawn(move || depth(n)).unwrap().join().unwrap());
        }
    """,
    "javascript": """
        const depth = n => n && depth(n - 1) + 1;
        console.log(depth(Number(require('fs').readFileSync('/dev/stdin', 'utf8'))));
    """,
}
CRASHES = {
    "cpp": ("#include <cstdlib>\nint main() { abort(); }", "crashed (Aborted)"),
    "rust": ('fn main() { panic!("no") }', "panicked at"),
    "javascript": ("null.x", "TypeError"),
}


@each_backend
@pytest.mark.parametrize("language", DEEP_RECURSION)
def test_each_language_reads_input_and_recurses_deeply(backend, language):
    skip_without(language)
    task = stdio_task(("3\n", "3"), ("200000\n", "200000"), language=language)
    assert grade(task, DEEP_RECURSION[language], sandbox=backend).reason == "passed 2 of 2 tests"


@needs("auto")
@pytest.mark.parametrize("language", CRASHES)
def test_a_crash_is_named(language):
    skip_without(language)
    program, reason = CRASHES[language]
    verdict = grade(stdio_task(("", ""), language=language), program)
    assert verdict.status == "incorrect"
    assert reason in verdict.reason


@each_backend
def test_javascript_may_be_a_module_and_read_lines(backend):
    skip_without("javascript")
    program = """
        import readline from 'node:readline';
        const lines = readline.createInterface({input: process.stdin});
        for await (const line of lines) console.log(line);
    """
    task = stdio_task(("a\nb\n", "a b"), language="javascript")
    assert grade(task, program, sandbox=backend).score == 1


@needs("auto")
@pytest.mark.parametrize(
    "program",
    [
        "let important;\nimportant = require('util').format(5);\nconsole.log(important)",
        "const x = await Promise.resolve(5);\nconsole.log(x)",
        "async function f() {\nawait 0; console.log(require('util').format(5))\n}\nf()",
        "// await it\nx = 5;\n(async () => console.log(await x))()",
        "if (import.meta.url) console.log(5)",
    ],
)
def test_a_javascript_module_is_told_from_a_script(program):
    skip_without("javascript")
    assert grade(stdio_task(("", "5"), language="javascript"), program).score == 1


@each_backend
def test_the_compiler_is_in_the_sandbox_too(backend, tmp_path):
    skip_without("cpp")
    (tmp_path / "answer.h").write_text('#include <cstdio>\nint main() { puts("7"); }')
    task = stdio_task(("", "7"), language="cpp")
    verdict = grade(task, f'#include "{tmp_path}/answer.h"', sandbox=backend)
    assert "does not compile" in verdict.reason


@needs("auto")
def test_a_program_is_compiled_once_for_all_tests(monkeypatch):
    skip_without("cpp")
    task = stdio_task(*[("", "")] * 3, language="cpp")
    grade(task, "int main() {}")
    kinds, run = [], pool.run
    monkeypatch.setattr(
        pool, "run", lambda *given: kinds.append(given[2].request[0]) or run(*given)
    )
    assert grade(task, "int main() {}").score == 1
    assert kinds == ["build", "execute", "execute", "execute"]


@needs("auto")
def test_a_compiler_that_is_killed_from_outside_is_run_again():
    skip_without("cpp")
    task = stdio_task(("", "7"), language="cpp")
    grade(task, "int main() {}")
    with ThreadPoolExecutor(1) as threads:
        verdict = threads.submit(grade, task, "#include <iostream>\nint main() { std::cout << 7; }")
        os.kill(eventually(lambda: named("cc1plus"))[0], signal.SIGKILL)
        assert verdict.result().status == "correct"


@pytest.fixture
def empty_path(tmp_path, monkeypatch):
    pool.close_idle()
    find_tool.cache_clear()
    monkeypatch.setenv("PATH", str(tmp_path))
    yield tmp_path
    find_tool.cache_clear()


@needs("landlock")
def test_without_bubblewrap_landlock_is_used(empty_path):
    assert Executor(CodeSettings()).backend().name == "landlock"


@needs("bubblewrap")
def test_bubblewrap_is_preferred():
    assert Executor(CodeSettings()).backend().name == "bubblewrap"


@needs("landlock")
def test_a_missing_compiler_is_named_at_start_up(empty_path):
    verifier = ShareOfTests(VerifierSettings())
    with pytest.raises(InputError, match=r'"rustc", which is not on the PATH\. Install Rust'):
        verifier.prepare(verifier.need(stdio_task(("", ""), language="Rust")))


@needs("landlock")
def test_a_compiler_that_does_not_work_is_named_at_start_up(empty_path):
    (empty_path / "g++").write_text("#!/bin/sh\necho 'error: no cc1plus' >&2\nexit 1")
    (empty_path / "g++").chmod(0o755)
    with pytest.raises(InputError, match=r"C\+\+ does not work in the sandbox.*no cc1plus"):
        ShareOfTests(VerifierSettings()).prepare("cpp")


def test_without_any_sandbox_nothing_is_run(empty_path, monkeypatch):
    def absent() -> int:
        raise OSError("Function not implemented")

    monkeypatch.setattr(landlock, "version", absent)
    verifier, trace = ShareOfTests(VerifierSettings()), empty_path / "ran"
    with pytest.raises(InputError, match=r"none works here.*apt install bubblewrap.*Linux 5\.13"):
        verifier.prepare("python")
    with pytest.raises(InputError):
        verifier.verify(stdio_task(("", "")), Response(f"```python\nopen('{trace}', 'w')\n```"))
    assert not trace.exists()
    assert not any(works for _, works, _ in survey())


def test_a_package_that_is_not_installed_is_named():
    with pytest.raises(InputError, match='"no_such_package", which is not installed'):
        Executor(CodeSettings(packages=("no_such_package",))).backend()


@needs("auto")
def test_the_survey_covers_each_back_end_and_language():
    rows = {name: works for name, works, detail in survey() if detail}
    assert list(rows) == ["bubblewrap", "landlock", *(each.name for each in LANGUAGES.values())]
    assert rows["bubblewrap"] == is_present("bubblewrap")
    assert rows["landlock"] == is_present("landlock")
    assert rows["Python"]
