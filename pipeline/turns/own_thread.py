"""Runs a user's code on one thread, with a limit on each call's time."""

import ctypes
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from typing import Any, TypeVar

T = TypeVar("T")


class TooSlow(Exception):
    """A call is past its limit. The thread takes no further one."""


class _Interrupt(BaseException):
    """No Exception, so that the user's handlers let it through."""


class OwnThread:
    """Connections to SQLite or to a browser work only on the thread that made them."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._calls: SimpleQueue[tuple[Callable[[], Any], Future[Any]] | None] = SimpleQueue()
        self._thread = Thread(target=self._serve, daemon=True)
        self._thread.start()

    def submit(self, function: Callable[[], T]) -> Future[T]:
        self._calls.put((function, future := Future[T]()))
        return future

    def call(self, function: Callable[[], T], interrupt: bool = True) -> T:
        """Raises TooSlow. With `interrupt`, Python code that is still running is then stopped."""
        if wait([future := self.submit(function)], self._seconds).done:
            return future.result()
        if interrupt:
            thread = ctypes.c_ulong(self._thread.ident or 0)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(_Interrupt))
        raise TooSlow(f"it took more than {self._seconds:g} s")

    def close(self) -> None:
        """Ends the thread once its calls are done."""
        self._calls.put(None)

    def _serve(self) -> None:
        with suppress(_Interrupt):  # it may come just after the call has ended
            while call := self._calls.get():
                function, future = call
                try:
                    future.set_result(function())
                except BaseException as error:
                    future.set_exception(error)
