"""The process of a run that `tracemill.rollouts` has started. It ends when its trainer does."""

import os
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection

from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.run import execute
from tracemill.pipeline.terminal import show_messages
from tracemill.tasks.errors import InputError, first_line


def main(line: Connection) -> None:
    """Sends back the error that ended the run, or the cap that did."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    outcome: Exception | str | None
    try:
        config, load = line.recv()
        threading.Thread(target=_interrupt_when_told, args=[line], daemon=True).start()
        with show_messages():
            outcome = execute(config, lambda _: None, load).stopped
    except (InputError, RunFailed) as error:
        kind = InputError if isinstance(error, InputError) else RunFailed
        outcome = kind("\n".join([str(error), *getattr(error, "__notes__", ())]))
    except Exception as error:  # in silence, the trainer would take it for a kill
        traceback.print_exc()
        outcome = RunFailed(f"The run has crashed with {type(error).__name__}: {first_line(error)}")
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    with suppress(OSError):
        line.send(outcome)


def _interrupt_when_told(line: Connection) -> None:
    """Waits for any message from the trainer, or for its end."""
    with suppress(EOFError, OSError):
        line.recv()
    os.kill(os.getpid(), signal.SIGINT)


if __name__ == "__main__":
    os.set_inheritable(descriptor := int(sys.argv[1]), False)
    with suppress(KeyboardInterrupt):
        main(Connection(descriptor))
