"""The process of a run that `tracemill.rollouts` has started. It ends when its trainer does."""

import os
import signal
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.run import execute
from tracemill.pipeline.terminal import show_messages
from tracemill.tasks.errors import InputError


def main(line: Connection) -> None:
    """Sends back the error that ended the run, or the cap that did."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    config, load = line.recv()
    threading.Thread(target=_interrupt_once_closed, args=[line], daemon=True).start()
    outcome: Exception | str | None
    try:
        with show_messages():
            outcome = execute(config, lambda _: None, load).stopped
    except (InputError, RunFailed) as error:
        kind = InputError if isinstance(error, InputError) else RunFailed
        outcome = kind("\n".join([str(error), *getattr(error, "__notes__", ())]))
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError):
        line.send(outcome)


def _interrupt_once_closed(line: Connection) -> None:
    with suppress(EOFError, OSError):
        line.recv()
    os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    with suppress(KeyboardInterrupt):
        main(Connection(descriptor))
