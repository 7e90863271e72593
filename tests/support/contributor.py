"""`tracemill join` with another engine loader, which is given as a pickle.

Usage: python -m tests.support.contributor LOADER.pickle ARGUMENTS...
"""

import pickle
import subprocess
import sys
from functools import partial
from pathlib import Path

from tests.support.runs import ROOT


def start_contributor(folder, name, url, loader, *words, prefix=()):
    given = folder / f"{name}.pickle"
    given.write_bytes(pickle.dumps(loader))
    command = [*prefix, sys.executable, "-m", "tests.support.contributor", given, url, "--json"]
    command += ["--name", name, "--home", folder / name, *words]
    return subprocess.Popen(
        command, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )


if __name__ == "__main__":
    from tracemill.pipeline.cli import join
    from tracemill.pipeline.cli.main import main

    sys.modules["ray"] = None  # it must do without
    join.main = partial(join.main, load=pickle.loads(Path(sys.argv[1]).read_bytes()))
    sys.exit(main(["join", *sys.argv[2:]]))
