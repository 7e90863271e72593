"""Measures a run that serves a trainer.

python -m benchmarks.rollouts lag        steps an hour at each lag, with paced parts
python -m benchmarks.rollouts cheat      an honest and a 4-bit contributor, as weights change
python -m benchmarks.rollouts versions   patch sizes, and which versions audits tell apart
"""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["lag", "cheat", "versions"])
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--rate", type=float, default=1e-6, help="the learning rate")
    parser.add_argument("--seconds", type=float, default=4, help="of a paced step")
    parser.add_argument("--workers", type=int, default=1, help="paced ones")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        import_module(f"benchmarks.rollouts.{args.part}").main(args, Path(folder))
