"""One long run, in which anything may be killed, and after which everything is accounted for.

Usage: python -m benchmarks.soak [--minutes 30] [--seed N] [--out DIR]

It needs Linux, the `dev` extra and `python -m tests.support.models`. It exits with 1 and a list of
what went wrong, and the run and its logs stay in DIR. The seed fixes the answers and the dice of
the kills, but whom a kill meets also depends on timing. Only its own descendants are signalled.

The run has every family, tools, environments, two honest contributors, a group and a cheat.
Sandboxes, actors, contributors, stages, the gateway, the relay, nodes and the coordinator are
killed at random. Between resumes, tasks are added, removed and put back, and gold answers change.
It checks that no acknowledged trace is lost or doubled, that verdicts are as scripted, that only
the cheat is banned, and that memory is level. A soak of 3 minutes can fail the memory check, since
the coordinator has not yet warmed up. It runs offline.
"""

import argparse
import os
import secrets
import signal
import sys
import tempfile
from pathlib import Path


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--minutes", type=float, default=30, help="the least that it lasts")
    parser.add_argument("--seed", type=int, default=secrets.randbelow(10**6))
    parser.add_argument("--out", type=Path, help="a new folder for the run and its logs")
    args = parser.parse_args()
    if not 2 <= args.minutes < float("inf"):
        parser.error("--minutes must be at least 2, for every kind of kill to happen.")
    if args.out and args.out.exists() and (args.out.is_file() or any(args.out.iterdir())):
        parser.error(f"{args.out} is in use. Give --out a new or empty folder.")
    # Set before anything imports the libraries that read them.
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    # Ray's nodes get a home folder of their own, where rustup would find no compiler.
    os.environ.setdefault("RUSTUP_HOME", str(Path.home() / ".rustup"))
    os.environ.setdefault("RAY_raylet_start_wait_time_s", "240")  # the machine may be busy
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    from benchmarks.soak.soak import soak

    folder = (args.out or Path(tempfile.mkdtemp(prefix="soak-"))).resolve()
    print(f"Soaking for {args.minutes:g} minutes with --seed {args.seed}, in {folder}", flush=True)
    faults = soak(folder, 60 * args.minutes, args.seed)
    print("\n".join(["\nThe soak failed.", *faults]) if faults else "\nAll is accounted for.")
    return 1 if faults else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit("Stopped.")
