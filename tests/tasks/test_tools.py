import json

import pytest

from tracemill.tasks.errors import BadTask
from tracemill.tasks.layouts.read import task_from_row
from tracemill.verifiers.python_tool import SCHEMA
from tracemill.verifiers.registry import Verifiers

ROW = {"question": "What is 6 * 7?", "answer": "42"}


@pytest.mark.parametrize(
    "given", ["python", " Python ", ["python"], "['python']", [SCHEMA], json.dumps([SCHEMA])]
)
def test_a_row_allows_python_in_any_usual_form(given):
    task = task_from_row(ROW | {"Tools": given})
    assert task.tools == ["python"]
    assert task_from_row(task.as_row()) == task


@pytest.mark.parametrize("given", [None, "", [], "[]", "none", False, float("nan")])
def test_a_row_without_tools_is_the_task_that_it_was(given):
    assert task_from_row(ROW | {"tools": given}) == task_from_row(ROW)


def test_a_task_with_a_tool_is_another_task():
    assert task_from_row(ROW | {"tools": "python"}).key != task_from_row(ROW).key


def test_a_cell_may_name_several_tools():
    assert task_from_row(ROW | {"tools": "Stock, price;python"}).tools == [
        "price",
        "python",
        "stock",
    ]


def test_an_unknown_tool_is_refused_by_name_unless_the_row_is_only_graded():
    row = ROW | {"tools": [{"type": "function", "function": {"name": "get_weather"}}]}
    with pytest.raises(BadTask, match='no tool "get_weather"'):
        Verifiers().check(task_from_row(row))
    assert task_from_row(row, needs_prompt=False).tools == []
