"""Refuses to build from a clone without symlinks, which would give an empty wheel."""

from pathlib import Path

from setuptools import setup

for name in ("tasks", "verifiers", "pipeline", "configs"):
    if not (Path(__file__).parent / "tracemill" / name).is_dir():
        raise SystemExit(
            f"tracemill/{name} must be a symlink to ../{name}. "
            "Clone again with: git clone -c core.symlinks=true URL"
        )

setup()
