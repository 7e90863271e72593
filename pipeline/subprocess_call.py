"""Makes one call in a subprocess, so that a crash does not end the caller.

Unlike a process of `multiprocessing`, that one does not run a caller's own script again.
"""

import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import TypeVar

_Result = TypeVar("_Result")


def call_in_subprocess(call: Callable[[], _Result], seconds: float | None = None) -> _Result | None:
    """Returns the call's result, or None if its process died or took over `seconds`."""
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-m", __name__],
            input=pickle.dumps(call),
            stdout=subprocess.PIPE,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
            check=False,
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        return None
    return pickle.loads(done.stdout) if done.stdout and not done.returncode else None


if __name__ == "__main__":
    with os.fdopen(os.dup(1), "wb") as out:
        os.dup2(2, 1)  # the call may print
        pickle.dump(pickle.load(sys.stdin.buffer)(), out)
