import pytest

from tests.support import written_parts
from tests.support.written_parts import task_of, trace, write_run
from tracemill.tasks.instructions import user_message


@pytest.fixture
def sums(tmp_path, monkeypatch):
    """A run of 12 sums, which a model of 135M parameters sometimes gets right."""
    monkeypatch.setattr(written_parts, "message", lambda task: user_message(task, {}))
    pairs = [(a, b) for a in (2, 7, 13, 48) for b in (3, 9, 25)]
    tasks = [
        task_of(at, prompt=f"What is {a} + {b}?", verification_info={"ground_truth": str(a + b)})
        for at, (a, b) in enumerate(pairs)
    ]
    return write_run(tmp_path / "run", [*map(trace, tasks)])
