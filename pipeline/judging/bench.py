"""A judge that this process drives from a thread: an endpoint, or a model loaded here."""

import threading
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from queue import Empty, SimpleQueue
from typing import Protocol

from tracemill.pipeline.engines.chat import Chat, Refusal, Reply
from tracemill.pipeline.engines.endpoint_settings import EndpointSettings
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.judging.docket import Docket
from tracemill.tasks.errors import InputError, first_line

_IDLE_SECONDS, _CLOSING_SECONDS = 0.1, 30


class ChatEngine(Protocol):
    def add(self, chats: Sequence[Chat]) -> None: ...

    def step(self) -> list[Reply | Refusal]: ...

    def close(self) -> None: ...


class Bench:
    """An engine that fails is opened again. One that cannot be opened is an error."""

    def __init__(self, open_engine: Callable[[], ChatEngine], capacity: int) -> None:
        self._open_engine, self.capacity = open_engine, capacity
        self._inbox: SimpleQueue[Chat] = SimpleQueue()
        self._outbox: SimpleQueue[Reply | Refusal | BaseException] = SimpleQueue()
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name="judge", daemon=True)
        self._thread.start()

    def serve(self, docket: Docket, wait: float = 0) -> list[Reply]:
        """Hands out what waits and takes in what has ended. Returns the replies, for their cost."""
        replies = []
        with suppress(Empty):
            while True:
                while docket.asked < self.capacity and (chat := docket.take()):
                    self._inbox.put(chat)
                heard, wait = self._outbox.get(timeout=wait), 0
                docket.hear(heard := _raised(heard))
                replies += [heard] if isinstance(heard, Reply) else []
        return replies

    def ask(self, chat: Chat) -> Reply | Refusal:
        """One chat, while no other is under way."""
        self._inbox.put(chat)
        return _raised(self._outbox.get())

    def close(self) -> None:
        """Waits for the thread: torch aborts a process that exits while a model is being freed."""
        self._closed.set()
        self._thread.join(_CLOSING_SECONDS)

    def _run(self) -> None:
        try:
            while not self._closed.is_set():
                if chats := self._new_chats(_IDLE_SECONDS):
                    with closing(self._open_engine()) as engine:
                        self._work(engine, chats)
        except BaseException as error:  # a library may even call sys.exit
            self._outbox.put(error)

    def _work(self, engine: ChatEngine, chats: list[Chat]) -> None:
        held: set[str] = set()
        try:
            while not self._closed.is_set():
                held.update(chat.id for chat in chats)
                engine.add(chats)
                for ended in engine.step() if held else ():
                    held.remove(ended.id)
                    self._outbox.put(ended)
                chats = self._new_chats(0 if held else _IDLE_SECONDS)
        except Exception as error:
            for name in held:
                self._outbox.put(Refusal(name, first_line(error)))

    def _new_chats(self, wait: float) -> list[Chat]:
        chats: list[Chat] = []
        with suppress(Empty):
            while True:
                chats.append(self._inbox.get(timeout=0 if chats else wait))
        return chats


def endpoint_bench(settings: EndpointSettings, model: str) -> Bench:
    from tracemill.pipeline.engines.endpoint import EndpointEngine
    from tracemill.pipeline.engines.endpoint_key import read_key

    key = read_key(settings)
    return Bench(
        lambda: EndpointEngine(settings, model, key),
        2 * settings.concurrency,
    )


def _raised(heard: Reply | Refusal | BaseException) -> Reply | Refusal:
    if isinstance(heard, InputError | RunFailed):
        raise heard
    if isinstance(heard, BaseException):
        raise RunFailed(f"The judge did not start: {first_line(heard)}.") from heard
    return heard
