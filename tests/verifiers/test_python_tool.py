import pytest

from tracemill.verifiers.python_tool import STOPPED, PythonTool
from tracemill.verifiers.settings import CodeSettings

TOOL = PythonTool(CodeSettings(cpu_seconds=0.5))


@pytest.mark.parametrize(
    ("code", "result"),
    [
        ("print(6 * 7)", "42"),
        ("x = 6\nx * 7", "42"),
        ("'a' + 'b'", "'ab'"),
        ("```python\nprint(1)\n```", "1"),
        ("    x = 1\n    print(x)", "1"),
        ("x = 1", "[no output]"),
        ("", "[no output]"),
        ("print('é', end='')\nexit()", "é"),
        ("if __name__ == '__main__':\n    print(1)", "1"),
        ("print(1)\n1 / 0", "1\nZeroDivisionError: division by zero (line 2)"),
        ("input()", "EOFError: EOF when reading a line (line 1)"),
    ],
)
def test_a_call_gives_what_a_notebook_would_show(code, result):
    assert TOOL.run(code) == result


def test_code_that_does_not_parse_gives_its_error():
    assert TOOL.run("print(").startswith("SyntaxError: '(' was never closed")


def test_a_call_keeps_nothing_of_the_one_before():
    TOOL.run("x = 1\nopen('kept', 'w').close()")
    assert TOOL.run("import os\n'x' in dir(), os.path.exists('kept')") == "(False, False)"


def test_a_program_that_is_stopped_keeps_what_it_had_printed():
    result = TOOL.run("print(1)\nwhile True: pass")
    assert result == f"1\n{STOPPED}used more than 0.5 s of CPU time]"


def test_long_output_keeps_its_start_and_its_end():
    result = TOOL.run("print('a' * 50_000 + 'z')")
    assert result == "a" * 2000 + "\n[46002 bytes left out]\n" + "a" * 1998 + "z"


def test_random_numbers_are_the_same_when_a_call_is_run_again():
    code = "import random, numpy\nrandom.random(), numpy.random.rand(), {'a', 'b', 'c'}"
    assert TOOL.run(code) == PythonTool().run(code) != "[no output]"
    assert "Error" not in TOOL.run(code)
