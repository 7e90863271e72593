"""`python -m tracemill`, which also works where the script is not on the PATH."""

from tracemill.pipeline.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
