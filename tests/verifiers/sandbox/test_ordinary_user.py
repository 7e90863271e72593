"""When the tests run as root, those of the guarantees are run again without any privilege."""

import os
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from tests.verifiers.sandbox.support import needs

HERE = Path(__file__).parent
NOBODY = 65534
# Root's own Python is often in a home folder that is closed to others.
PYTHONS = (sys.executable, f"/usr/bin/python{sysconfig.get_python_version()}")


def as_nobody(home: str, python: str, *arguments: str) -> subprocess.CompletedProcess:
    packages = sysconfig.get_path("purelib")
    return subprocess.run(
        [python, "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider", *arguments],
        user=NOBODY,
        group=NOBODY,
        extra_groups=[],
        cwd=HERE.parents[2],
        env={"PATH": "/usr/bin:/bin", "HOME": home, "TMPDIR": home, "PYTHONPATH": packages},
        capture_output=True,
        text=True,
    )


def starts(home: str, python: str) -> bool:
    try:
        return as_nobody(home, python, "--version").returncode == 0
    except OSError:
        return False


@needs("auto")
@pytest.mark.skipif(os.geteuid() != 0, reason="the other tests already run as an ordinary user")
@pytest.mark.parametrize(
    "file",
    [
        "test_isolation.py",
        pytest.param("test_limits.py", marks=pytest.mark.slow),
        pytest.param("test_lifetime.py", marks=pytest.mark.slow),
    ],
)
def test_the_guarantees_hold_for_an_ordinary_user(file):
    with tempfile.TemporaryDirectory() as home:
        os.chown(home, NOBODY, NOBODY)
        python = next((python for python in PYTHONS if starts(home, python)), None)
        if not python:
            pytest.skip("an ordinary user cannot reach a Python with these packages")
        done = as_nobody(home, python, str(HERE / file))
    print(done.stdout)
    assert done.returncode == 0, done.stderr
