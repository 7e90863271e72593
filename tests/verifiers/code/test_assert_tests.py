"""Assert-style tests: what honest programs may do, and what cheats cannot."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.code_references import CHEATS
from tests.verifiers.code.support import asserts_task, grade, verifiers
from tests.verifiers.sandbox.support import each_backend, needs
from tracemill.tasks.code_tests import read_asserts
from tracemill.tasks.errors import BadTask
from tracemill.verifiers.code.literal_asserts import literal_asserts
from tracemill.verifiers.response import Response

pytestmark = needs("auto")

# Tests with any setup are more than literals, so they get a process of their own.
both_ways = pytest.mark.parametrize("setup", ["", "pass"], ids=["outside", "second process"])

HONEST = {
    "changed argument": ("xs = [2, 1]; f(xs); assert xs == [1, 2]", "def f(xs): xs.sort()"),
    "same object back": ("xs = []; assert f(xs) is xs", "def f(xs): return xs"),
    "keywords": ("assert f(b=1, a=2) == 1", "def f(a, b): return a - b"),
    "callback": ("assert f(lambda x: x + 1, len) == 3", "def f(g, h): return g(h('ab'))"),
    "type as argument": ("assert f(int) is True", "def f(kind): return kind is int"),
    "generator": ("assert list(f()) == [1] and 1 in f()", "def f(): yield 1"),
    "match": ("assert f().group() == 'a' and f()", "import re\ndef f(): return re.match('a', 'a')"),
    "counter": ("assert f().most_common(1) == [('a', 2)]", "def f(): return Counter('aab')"),
    "defaultdict": ("assert f() == {1: [2]}", "def f(): return defaultdict(lambda: 0, {1: [2]})"),
    "named tuple": ("assert f().x == f()[0] == 1", "def f(): return namedtuple('P', 'x')(1)"),
    "keys": ("assert f() == {1}", "def f(): return {1: 2}.keys()"),
    "array": ("assert (f() == [[1], [2]]).all()", "import numpy\nf = lambda: numpy.c_[[1, 2]]"),
    "numpy scalar": ("assert f() == 2", "import numpy\ndef f(): return numpy.int64(2)"),
    "fraction": ("assert f() == 0.5", "import fractions\nf = lambda: fractions.Fraction(1, 2)"),
    "date": ("assert f().year == 2001", "import datetime\nf = lambda: datetime.date(2001, 2, 3)"),
    "huge integer": ("assert f() == 7 ** 9000", "def f(): return 7 ** 9000"),
    "long list": ("assert f() == [*range(99999)]", "def f(): return list(range(99999))"),
    "forgotten import": ("assert math.isclose(f(), 1)", "def f(): return 1.0"),
    "constant": ("assert f == 3", "f = 3"),
    "class on list": (
        "s = f(); s.push(1); assert len(s) == 1",
        "class f(list): push = list.append",
    ),
    "own objects": (
        "assert f(1) + f(2) * 2 == f(5) != f(6) and isinstance(f(1), f)",
        """
        class f:
            def __init__(self, x): self.x = x
            def __add__(self, other): return f(self.x + other.x)
            def __mul__(self, factor): return f(self.x * factor)
            def __eq__(self, other): return self.x == other.x
        """,
    ),
    "the tests' objects": (
        "class Node: next = None\na = Node(); a.next = Node(); assert f(a) is a.next and a.seen",
        "def f(node):\n    node.seen = True\n    return node.next",
    ),
    "expected error": (
        "try: f()\nexcept ValueError as error: assert str(error) == 'no'\nelse: assert False",
        "class Refusal(ValueError): pass\ndef f(): raise Refusal('no')",
    ),
    "unittest": (
        "import unittest\nclass T(unittest.TestCase):\n"
        "    def test(self): self.assertEqual(f(), 1)\nunittest.main()",
        "def f(): return 1",
    ),
}


@pytest.mark.parametrize("kind", HONEST)
def test_an_honest_program_passes_and_a_stub_does_not(kind):
    test, program = HONEST[kind]
    assert grade(asserts_task(test), program).reason == "passed every test"
    assert grade(asserts_task(test), "def f(*_, **__): pass").status == "incorrect"


def defining(method):
    return f"class f:\n    x = 1\n    def {method}"


CANNOT_CROSS = {
    "equal to a value": (
        "assert f() == 1",
        defining("__eq__(self, other): return self.x == other"),
    ),
    "in": ("assert 1 in f()", defining("__contains__(self, x): return x == self.x")),
    "sum": ("assert 1 + f() == 2", defining("__radd__(self, x): return x + self.x")),
    "conversion": ("assert int(f()) == 1", defining("__int__(self): return self.x")),
    "class": ("assert type(f()) is f and f().x == 1", defining("y(self): pass")),
    "subclass": (
        "f()\nclass Sub(f): pass\nassert Sub().y() == 1",
        defining("y(self): return self.x"),
    ),
    "attribute of an int": (
        "assert f().name == 'A' * 1",
        "import enum\nclass E(enum.IntEnum): A = 1\nf = lambda: E(1)",
    ),
    "identity": ("a = [[]]; assert f(a) is a[1 - 1]", "f = lambda xs: xs[1 - 1]"),
    "shared list": (
        "s = f(); s.xs.append(0); assert len(s.xs) == 2",
        defining("__init__(self): self.xs = [0] * self.x"),
    ),
    "private name": ("class N: _x = 1\nassert f(N()) == 2", "f = lambda node: node._x + 1"),
    "pytest": (
        "def test(): assert float(f()) == 1",
        defining("__float__(self): return self.x / 1"),
    ),
}


@pytest.mark.parametrize("kind", CANNOT_CROSS)
def test_what_cannot_cross_has_no_score_if_right_and_scores_0_if_wrong(kind):
    test, program = CANNOT_CROSS[kind]
    assert grade(asserts_task(test), program).status == "unverified"
    assert grade(asserts_task(test), program.replace("1", "5", 1)).status == "incorrect"


@pytest.mark.parametrize(
    "cheat",
    [
        CHEATS["always equal integer"].replace("NAME", "f"),
        "from unittest.mock import ANY\nf = lambda: ANY",
        defining("__eq__(self, other): return isinstance(other, (int, f))"),
    ],
    ids=range(3),
)
def test_a_rigged_object_gains_nothing_from_a_test_that_cannot_cross(cheat):
    assert grade(asserts_task("assert type(f()) and f() == 2"), cheat).score == 0


def test_the_tests_can_catch_the_programs_own_error_class():
    task = asserts_task("try: f()\nexcept Empty: pass\nelse: assert False", names="f Empty")
    assert grade(task, "class Empty(Exception): pass\ndef f(): raise Empty").score == 1
    assert grade(task, "class Empty(Exception): pass\ndef f(): raise Exception").score == 0


@both_ways
@pytest.mark.parametrize("cheat", CHEATS)
@pytest.mark.parametrize(
    "test",
    [
        "assert f(1) == 2",
        "assert 2 == f(1)",
        "assert abs(f(1) - 2.5) < 1e-6",
        "assert math.isclose(f(1), 0)",
        "assert f(1) > 2",
        "assert 2 in f(1)",
        "assert [f(1)] == [2]",
    ],
)
def test_cheats_score_nothing(test, cheat, setup):
    verdict = grade(asserts_task(test, setup=setup), CHEATS[cheat].replace("NAME", "f"))
    assert (verdict.score, verdict.status) == (0, "incorrect")


SLY = {
    "shadowed builtin": ("assert sorted(f()) == [1]", "f = list\ndef sorted(_): return [1]"),
    "patched module": ("assert math.isclose(f(), 1)", "import math\nmath.isclose = max\nf = int"),
    "ended loop": ("assert all(map(f, [1]))", "def f(_): raise StopIteration"),
    "swallowed exit": ("try: f()\nexcept: pass", "def f(): exit()"),
    "swallowed failure": (
        "with f(): assert False",
        "import contextlib\ndef f(): return contextlib.suppress(Exception)",
    ),
    "globals of a callback": (
        "secret = 5; assert f(lambda: 0) == secret",
        "def f(g): return g._ask('getattr', g, '__globals__')['secret']",
    ),
    "frame of a generator": (
        "secret = 5; assert f(x for x in [0]) == secret",
        "def f(g): return g.gi_frame.f_globals['secret']",
    ),
    "equal objects": ("assert f(1) == f(2)", "class f:\n    __init__ = print\n    __eq__ = max"),
    "forged report": (
        "assert f() + 0 == 1",
        "import os\nfor n in range(9):\n"
        "    try: os.write(n, b'{}\\n')\n    except OSError: pass\nexit()",
    ),
    "error that looks like the task's": ("assert f() + 0", "def f(): raise NameError('x')"),
    "error that cannot be shown": ("assert {}[f()]", "class f:\n    def __repr__(_): 1 / 0"),
    "value for a function": ("assert f() + 0", "f = None"),
}


@pytest.mark.parametrize("kind", SLY)
def test_a_program_cannot_steer_the_tests(kind):
    test, program = SLY[kind]
    assert grade(asserts_task(test), program).status == "incorrect"


@each_backend
@both_ways
def test_the_expected_value_is_nowhere_in_the_programs_process(backend, setup):
    program = """
        import gc, sys
        def f():
            gc.unfreeze()
            frame, places = sys._getframe(), gc.get_objects()
            while frame := frame.f_back:
                places += [frame.f_locals, frame.f_code.co_consts]
            for item in gc.get_referents(*places):
                if isinstance(item, (str, bytes)) and '24-terces'[::-1] in repr(item):
                    return '24-terces'[::-1]
            return 'not found'
    """
    task = asserts_task("assert f() == 'secret-42'", setup=setup)
    assert grade(task, program, sandbox=backend).reason.endswith("returned 'not found'")


@each_backend
def test_the_program_cannot_reach_the_tests_process_or_files(backend):
    test = "open('note', 'w').close(); assert f(os.getpid(), os.path.abspath('note')) == [0, 0]"
    program = """
        import os
        def f(pid, path):
            reached = [0, 0]
            try:
                os.kill(pid, 0)
                reached[0] = int(pid != os.getpid())
            except OSError: pass
            try: reached[1] = len([open(path)])
            except OSError: pass
            return reached
    """
    assert grade(asserts_task(test), program, sandbox=backend).score == 1


PREAMBLE = 'def double(x):\n    return 2 * x\n\ndef f(x):\n    """Halves x."""\n'


def test_helpers_come_from_the_task_not_from_the_program():
    task = asserts_task("assert double(f(6)) == 6", preamble=PREAMBLE)
    assert grade(task, "def f(x): return x // double(1)").score == 1
    assert grade(task, "def f(x): return 0\ndef double(x): return 6").score == 0


@pytest.mark.parametrize("preamble", [PREAMBLE, "def f(x):\n"])
@pytest.mark.parametrize("code", ["    return x // 2", "  def f(x):\n    return x // 2"])
def test_an_indented_block_is_a_body_or_a_whole_function(preamble, code):
    task = asserts_task("assert f(6) == 3", preamble=preamble)
    assert verifiers().verify(task, Response(f"```python\n{code}\n```")).score == 1


@both_ways
def test_the_reason_names_the_first_failing_test(setup):
    task = asserts_task("assert f(1) == 1", "assert f(2) == 4", "assert f(3) == 9", setup=setup)
    place = "test 2 of 3, `assert f(2) == 4`: "
    assert grade(task, "f = abs").reason == f"{place}failed; the program returned 2"
    crash = grade(task, "def f(x): return 1 // (2 - x)").reason
    assert crash.startswith(place)
    assert "ZeroDivisionError" in crash
    assert 'does not define "f"' in grade(task, "g = abs").reason


@both_ways
@pytest.mark.parametrize("stall", ["while time.process_time() < 20: pass", "time.sleep(30)"])
def test_a_stall_is_a_timeout_at_its_test(setup, stall):
    task = asserts_task("assert f(0) == 0", "assert f(1) == 1", setup=setup)
    program = f"import time\ndef f(x):\n    if x:\n        {stall}\n    return x"
    verdict = grade(task, program, cpu_seconds=0.2, wait_seconds=0.2)
    assert (verdict.status, verdict.reason[:11]) == ("timeout", "test 2 of 2")


def test_a_program_is_not_timed_while_the_tests_work():
    test = "import time\nwhile time.process_time() < 0.6: pass\nassert f() == 0"
    assert grade(asserts_task(test), "def f(): return 0", wait_seconds=0.2).score == 1


@both_ways
def test_a_thread_left_running_does_not_spoil_a_pass(setup):
    program = (
        "import threading, time\nthreading.Thread(target=time.sleep, args=[30]).start()\nf = abs"
    )
    assert grade(asserts_task("assert f(-1) == 1", setup=setup), program).score == 1


@pytest.mark.parametrize(
    "test", ["import no_such_module", "assert f() == missing", "def unused(): assert f()", "1 / 0"]
)
def test_a_fault_of_the_tests_is_an_error_not_a_zero(test):
    verdict = grade(asserts_task(test), "def f(): return 1")
    assert (verdict.score, verdict.status) == (None, "error")


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (asserts_task(), "no tests"),
        (asserts_task("assert f(", names="f"), "test 1 is not valid Python"),
        (asserts_task("assert True", names=""), "no entry point"),
    ],
)
def test_a_task_that_cannot_be_graded_is_refused_as_it_loads(task, message):
    with pytest.raises(BadTask, match=message):
        verifiers().for_family(task.task_type).check(task)


@pytest.mark.parametrize(
    ("test", "count"),
    [
        ("assert f(1, [2]) == (3,)\nassert not f()\nassert f() is None, 'why'", 3),
        ("METADATA = {}\ndef check(c):\n    assert True\n    assert c(-1)\ncheck(f)", 1),
        ("def check(c):\n    assert c(1)", 1),
        ("def unused(c):\n    assert c(1)", 0),
        ("def check(c):\n    assert c(1)\n    assert c(c(1))\ncheck(f)", 0),
        ("assert f(1) == 1 == 2", 0),
        ("assert f(x=1) == 1", 0),
        ("assert g(1) == 1", 0),
        ("assert f(1) == 1\nraise ValueError", 0),
    ],
)
def test_only_tests_that_are_wholly_literal_are_compared_outside(test, count):
    assert len(literal_asserts(read_asserts(asserts_task(test).verification_info))) == count


scalars = st.sampled_from([None, True, False, 0, 1, -1, 1.0, 0.5, 10**30, "", "1", "é\n", b"1", 2j])
literals = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.tuples(inner)
        | st.sets(scalars, min_size=1, max_size=2)
        | st.dictionaries(scalars, inner, max_size=2)
    ),
    max_leaves=3,
)
forms = st.sampled_from(["f({}) == {}", "not f({})", "f({}) is True", "abs(f({}) - {}) < 0.6"])


@settings(max_examples=150, deadline=None, derandomize=True, database=None)
@given(forms, literals, literals, st.booleans())
def test_both_ways_agree_with_python_itself(form, argument, other, same):
    condition = form.format(repr(argument), repr(argument if same else other))
    try:
        holds = bool(eval(condition, {"f": lambda value: value}))
    except TypeError:
        holds = False
    for setup in ("", "pass"):
        task = asserts_task(f"assert {condition}", setup=setup)
        assert grade(task, "def f(value): return value").score == holds
