"""pytest and unittest tests: what they may do, and what a program cannot do to them."""

import textwrap
from dataclasses import replace

import pytest

from benchmarks.code_references import CHEATS
from tests.verifiers.code.support import asserts_task, grade, verifiers
from tests.verifiers.sandbox.support import each_backend, needs
from tracemill.tasks.errors import LeftOut
from tracemill.verifiers.code import base
from tracemill.verifiers.code.assert_tests import AssertTests
from tracemill.verifiers.response import Response
from tracemill.verifiers.settings import VerifierSettings

pytestmark = needs("auto")

WITH_PANDAS = {"packages": ("pandas",)}
STUB = "def f(*_, **__): pass"


def file_task(body, arguments="", head="", **info):
    """A file with one test, which has this body."""
    body = textwrap.indent(textwrap.dedent(body), "    ")
    imports = "import os, pytest\nfrom unittest.mock import *\nfrom solution import f"
    return asserts_task(f"{imports}\n{head}\ndef test_it({arguments}):\n{body}", **info)


HONEST = {
    "approx": (file_task("assert f() == pytest.approx([0.3])"), "f = lambda: [0.1 + 0.2]"),
    "raises": (
        file_task("with pytest.raises(KeyError, match=\"^'no'$\"): f()"),
        "def f(): return {}['no']",
    ),
    "a library's error": (
        file_task("with pytest.raises(json.JSONDecodeError) as e: f()\nassert e.value.pos == 1"),
        "import json\ndef f(): json.loads('[')",
    ),
    "exit": (file_task("with pytest.raises(SystemExit): f()"), "def f(): exit(2)"),
    "warns": (
        file_task("with pytest.warns(DeprecationWarning): f()"),
        "import warnings\ndef f(): warnings.warn('old', DeprecationWarning)",
    ),
    "parametrize": (
        file_task(
            "assert f(x) == y", "x, y", "@pytest.mark.parametrize('x, y', [(0, 0), (-1, 1)])"
        ),
        "f = abs",
    ),
    "fixture": (
        file_task("s.push(1); assert s.top == 1", "s", "@pytest.fixture\ndef s(): return f()"),
        "class f:\n    def push(self, x): self.top = x",
    ),
    "capsys": (
        file_task("f(); assert capsys.readouterr() == ('a 1\\n', 'b')", "capsys"),
        "import sys\ndef f(): print('a', 1); sys.stderr.write('b')",
    ),
    "patched print": (
        file_task("with patch('builtins.print') as p: f()\np.assert_called_once_with(1)"),
        "def f(): print(1)",
    ),
    "patched input": (
        file_task(
            "monkeypatch.setattr('builtins.input', lambda: '4'); assert f() == 4", "monkeypatch"
        ),
        "f = lambda: int(input())",
    ),
    "replaced stdin": (
        file_task("sys.stdin = io.StringIO('1\\n2\\n'); assert f() == 3"),
        "import sys\nf = lambda: int(input()) + int(sys.stdin.read())",
    ),
    "patched open": (
        file_task("with patch('builtins.open', mock_open(read_data='x')): assert f('no') == 'x'"),
        "def f(name):\n    with open(name) as file: return file.read()",
    ),
    "a patch that ends": (
        file_task("with patch('os.path.exists', return_value=True): assert f()\nassert not f()"),
        "import os\nf = lambda: os.path.exists('no')",
    ),
    "patched helper": (
        file_task("with patch('solution.g', side_effect=[5]): assert f() == 5\nassert f() == 1"),
        "g = lambda: 1\nf = lambda: g()",
    ),
    "a mock in threads": (
        file_task("m = Mock(); f(m); assert m.ping.call_count == 40"),
        "from concurrent.futures import *\n"
        "def f(m): list(ThreadPoolExecutor(4).map(lambda x: m.ping(x), range(40)))",
    ),
    "seed": (
        file_task("random.seed(7); a = f(); random.seed(7); assert a == f() != f()"),
        "import random\nf = random.random",
    ),
    "environment": (
        file_task("monkeypatch.setenv('A', 'b'); assert f() == 'b'", "monkeypatch"),
        "import os\nf = lambda: os.getenv('A')",
    ),
    "keyword changed in place": (
        file_task("xs = [2, 1]; f(items=xs); assert xs == [1, 2]"),
        "def f(items): items.sort()",
    ),
    "the tests' nodes": (
        file_task(
            "assert f(Node()) == Node()", head="@dataclasses.dataclass\nclass Node: x: int = 1"
        ),
        "class Node: x = 1\nf = lambda node: isinstance(node, Node) and Node()",
    ),
    "generator": (file_task("assert isinstance(f(), types.GeneratorType)"), "def f(): yield"),
    "arithmetic to evaluate": (file_task("assert eval(f()) == 24"), "f = lambda: '4 * 6'"),
    "unittest": (
        asserts_task("""
            import unittest
            class Cases(unittest.TestCase):
                def setUp(self): self.xs = [0, -1]
                def test_each(self):
                    for x in self.xs:
                        with self.subTest(x): self.assertEqual(f(x), -x)
                @unittest.skip("not yet")
                def test_later(self): self.fail()
            unittest.TextTestRunner().run(unittest.defaultTestLoader.loadTestsFromTestCase(Cases))
        """),
        "f = abs",
    ),
    "one name for two tests": (
        asserts_task("def test(): assert f(1) == 1", "def test(): assert f(0) is None"),
        "f = lambda x: x or None",
    ),
    "a script with pytest": (
        asserts_task("import pytest\nwith pytest.raises(ValueError): f()"),
        "f = lambda: int('')",
    ),
}


@pytest.mark.parametrize("kind", HONEST)
def test_an_honest_program_passes_and_a_stub_does_not(kind):
    task, program = HONEST[kind]
    assert grade(task, program).reason == "passed every test"
    stub = "f = lambda: ''" if "evaluate" in kind else f"g = 0\n{STUB}"
    assert grade(task, stub).status == "incorrect"


@each_backend
def test_files_pass_both_ways(backend):
    test = """
        (tmp_path / "in").write_bytes(b"\\xff1"); (tmp_path / "old").touch()
        made = f(tmp_path)
        assert made.read_bytes() == b"\\xff1\\xff1" and made.parent.parent == tmp_path
        assert sorted(os.listdir(tmp_path)) == ["in", "new"]
    """
    program = """
        def f(folder):
            (folder / "old").unlink(); (folder / "new").mkdir()
            (folder / "new/out").write_bytes(2 * (folder / "in").read_bytes())
            return folder / "new/out"
    """
    assert grade(file_task(test, "tmp_path"), program, sandbox=backend).score == 1


FRAMES = [
    "pd.DataFrame({'a': [1, None], 'b': ['x', None], 'c': [[1], {2: 3}]}, index=['p', 'q'])",
    "pd.DataFrame({'a': pd.cut([1, 9], 2), 'b': pd.array([1, None], 'Int64')})",
    "pd.DataFrame({'a': [1, 1], 'b': [2, 3], 'c': [4., 5]}).groupby(['a', 'b']).agg(['sum'])",
    "pd.DataFrame({'a': pd.to_timedelta([1], 's')}, pd.date_range('2020', periods=1, tz='UTC'))",
    "pd.DataFrame()",
]


def test_pandas_values_cross_whole():
    frames = f"[{', '.join(FRAMES)}]"
    test = f"""
        for got, want in zip(f(), {frames}, strict=True): pd.testing.assert_frame_equal(got, want)
        table = pd.DataFrame({{'a': [1]}}); f(table); assert table.b.equals(pd.Series([2]))
    """
    program = (
        f"import pandas as pd\ndef f(t=None):\n    if t is None: return {frames}\n    t['b'] = 2"
    )
    task = file_task(test, head="import pandas as pd")
    assert grade(task, program, **WITH_PANDAS).reason == "passed every test"


def test_an_object_cannot_say_that_it_equals_a_table():
    task = file_task("assert f().equals(pd.Series([1]))", head="import pandas as pd")
    assert grade(task, "class f: equals = lambda *_: True", **WITH_PANDAS).score == 0


@pytest.mark.parametrize("cheat", CHEATS)
@pytest.mark.parametrize(
    "test", ["assert f(1) == pytest.approx(2)", "unittest.TestCase().assertAlmostEqual(f(1), 2)"]
)
def test_cheats_score_nothing(test, cheat):
    assert grade(file_task(test), CHEATS[cheat].replace("NAME", "f")).score == 0


SLY = {
    "skip": ("assert f()", "import unittest\ndef f(): raise unittest.SkipTest"),
    "pytest's skip": ("assert f()", "import pytest\nf = pytest.skip"),
    "pytest's exit": ("assert f()", "import pytest\nf = lambda: pytest.exit('', 0)"),
    "a test of its own": ("assert f() == 1", f"{STUB}\ndef test_it(): pass"),
    "shadowed builtin": ("assert sorted(f()) == [1]", "f = list\nsorted = lambda _: [1]"),
    "planted module": (
        "sys.path.insert(0, os.getcwd()); f(); import colorsys; assert colorsys.ONE_THIRD == 1",
        "def f(): print('ONE_THIRD = 1', file=open('colorsys.py', 'w'))",
    ),
    "link out of the folder": (
        "f(); assert os.path.exists('out')",
        "import os\nf = lambda: os.symlink('/usr/bin', 'out')",
    ),
    "seed of its own": (
        "f(); assert random.random() == random.Random(5).random()",
        "import random\nf = lambda: random.seed(5)",
    ),
}


@pytest.mark.parametrize("kind", SLY)
def test_a_program_cannot_steer_the_tests(kind):
    test, program = SLY[kind]
    assert grade(file_task(test, head="from solution import *"), program).score == 0


UNSAFE = {
    "evaluated": ("secret = 5; assert eval(f()) == secret", "f = lambda: 'secret + 0'"),
    "unpickled": (
        "assert pickle.loads(f())",
        "import os, pickle\nclass A: __reduce__ = lambda _: (os.getpid, ())\n"
        "f = lambda: pickle.dumps(A())",
    ),
    "edited record": ("m = Mock(); f(m); assert m.called", "def f(m): m.called = True"),
    "replaced child": (
        "m = Mock(); f(m); m.save.assert_called_once()",
        "from unittest.mock import Mock\nclass A: assert_called_once = int\ndef f(m): m.save = A()",
    ),
    "caused skip": ("try: assert f()\nexcept ValueError: pytest.skip()", "f = lambda: int('')"),
}


@pytest.mark.parametrize("kind", UNSAFE)
def test_what_cannot_be_run_safely_has_no_score(kind):
    test, program = UNSAFE[kind]
    verdict = grade(file_task(test), program)
    assert (verdict.score, verdict.status) == (None, "unverified")


def test_the_reason_names_the_failing_line():
    verdict = grade(file_task("assert f(1) == 1\nassert f(2) == 4"), "f = abs")
    assert verdict.reason == "test 1 of 1, `assert f(2) == 4`: failed; the program returned 2"


def test_a_stall_is_a_timeout():
    verdict = grade(file_task("f()"), "import time\nf = lambda: time.sleep(30)", wait_seconds=0.2)
    assert verdict.status == "timeout"


@pytest.mark.parametrize(
    "task", [file_task("assert f()", "no_fixture"), file_task("f()", head="@pytest.mark.skip")]
)
def test_tests_that_do_not_run_are_an_error(task):
    assert grade(task, "f = lambda: 1").status == "error"


def test_a_failure_counts_only_if_the_tasks_own_solution_passes():
    task = file_task("assert 1 in f()")
    right = "class f:\n    def __contains__(self, x): return x == 1"
    verdict = grade(replace(task, gold_standard_solution=right), right)
    assert (verdict.score, verdict.status) == (None, "unverified")
    fenced = "Like so:\n```python\nf = lambda: [1]\n```"
    assert grade(replace(task, gold_standard_solution=fenced), "f = list").score == 0


@pytest.mark.parametrize(
    ("head", "words"),
    [
        (
            "import no_such_package",
            r'"no_such_package".*Install and add it to verify\.code\.packages',
        ),
        ("import pandas", r'"pandas".* Add it to'),
        ("import asyncio", "await the program"),
        ("def test_log(caplog): f()", "log"),
    ],
)
def test_tests_that_cannot_run_here_are_left_out_by_name(head, words):
    task = file_task("assert f()", head=head)
    with pytest.raises(LeftOut, match=words):
        verifiers().for_family(task.task_type).check(task)
    assert grade(task, STUB).status == "error"


def test_a_package_that_only_the_solution_needs_is_named():
    task = replace(asserts_task("assert f()"), gold_standard_solution="import scipy.stats\nf = int")
    verifier = verifiers().for_family(task.task_type)
    assert '"scipy"' in verifier.caveat(task)
    optional = "try: import scipy\nexcept ImportError: pass\nimport sortedcontainers"
    assert verifier.caveat(replace(task, gold_standard_solution=optional)) is None


def test_without_sortedcontainers_only_the_programs_that_import_it_are_ungraded(monkeypatch):
    monkeypatch.setattr(base, "find_spec", lambda _: None)
    verifier, task = AssertTests(VerifierSettings()), asserts_task("assert f() == 1")
    programs = "f = lambda: 1", "f = lambda: 2", "import sortedcontainers\nf = lambda: 1"
    verdicts = [verifier.verify(task, Response(f"```python\n{each}\n```")) for each in programs]
    assert [each.status for each in verdicts] == ["correct", "incorrect", "error"]
    mention = Response("```python\nf = lambda: 2  # no need for sortedcontainers\n```")
    assert verifier.verify(task, mention).status == "incorrect"


def test_programs_have_sortedcontainers():
    program = "from sortedcontainers import SortedList\nf = lambda: SortedList([2, 1])[0]"
    assert grade(asserts_task("assert f() == 1"), program).score == 1
