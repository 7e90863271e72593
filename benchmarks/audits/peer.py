"""Runs the reference `toploc` package, in a Python of its own since it needs an older torch.

Usage: PYTHON peer.py {verify,build} IN.pickle OUT.pickle
"""

import pickle
import subprocess
import sys
import tempfile
import time
from pathlib import Path

_FORMAT = {"decode_batching_size": 32, "topk": 128, "skip_prefill": True}


def ask_peer(python, action, items):
    """An item is a trace's bf16 rows as int16 bytes, their width, and a proof."""
    with tempfile.TemporaryDirectory() as folder:
        given, wanted = Path(folder, "in"), Path(folder, "out")
        given.write_bytes(pickle.dumps(items))
        subprocess.run([python, "-P", __file__, action, given, wanted], check=True)
        return pickle.loads(wanted.read_bytes())


def _accepts(rows, proof):
    chunks = [proof[at : at + 258] for at in range(0, len(proof), 258)]
    try:
        results = toploc.verify_proofs_bytes(rows, chunks, **_FORMAT)
    except (IndexError, ValueError, RuntimeError):
        return False
    return all(
        each.exp_mismatches <= 38 and each.mant_err_mean <= 10 and each.mant_err_median <= 8
        for each in results
    )


def _build(rows, _):
    started = time.process_time()
    proof = b"".join(toploc.build_proofs_bytes(rows, **_FORMAT))
    return proof, time.process_time() - started


if __name__ == "__main__":
    import toploc
    import torch

    torch.set_num_threads(1)
    action, given, wanted = sys.argv[1:]
    results = []
    for data, width, proof in pickle.loads(Path(given).read_bytes()):
        rows = torch.frombuffer(bytearray(data), dtype=torch.bfloat16).view(-1, width)
        results.append({"verify": _accepts, "build": _build}[action](list(rows), proof))
    Path(wanted).write_bytes(pickle.dumps(results))
