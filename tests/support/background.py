"""Serves a run from a thread of its own, as a ledger may be used only where it was opened."""

import threading
from contextlib import contextmanager


@contextmanager
def in_background(serve):
    """Gives what `serve(ready, stop)` passes to `ready`, and raises what it raises."""
    box, started, stop = [], threading.Event(), threading.Event()

    def ready(value):
        box.append(value)
        started.set()

    def run():
        try:
            serve(ready, stop)
        except BaseException as error:
            ready(error)

    thread = threading.Thread(target=run)
    thread.start()
    try:
        started.wait()
        if not isinstance(box[0], BaseException):
            yield box[0]
    finally:
        stop.set()
        thread.join()
    if isinstance(box[-1], BaseException):
        raise box[-1]
