"""The engine for an OpenAI-compatible server. It has no token ids, so it makes no proofs."""

import asyncio
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from tracemill.pipeline.engines.chat import Chat, Refusal, Reply
from tracemill.pipeline.engines.endpoint_client import Client
from tracemill.pipeline.engines.endpoint_retries import Retrier
from tracemill.pipeline.engines.endpoint_settings import EndpointSettings
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.open_files import allow_open_files

_STEP_SECONDS = 0.05


class EndpointEngine:
    """Make it and use it on one thread. Requests advance only during `step`."""

    def __init__(self, settings: EndpointSettings, model: str, key: str | None) -> None:
        async def connect() -> Client:
            return Client(settings, model, key)

        allow_open_files(settings.concurrency)
        self._concurrency = settings.concurrency
        self._loop = asyncio.new_event_loop()
        self._client = self._loop.run_until_complete(connect())
        self._retrier = Retrier(settings, self._client.ask)
        self._waiting: deque[Chat] = deque()
        self._lanes: set[asyncio.Task[None]] = set()
        self._ended: list[Reply | Refusal] = []
        self._crash: BaseException | None = None

    def add(self, chats: Sequence[Chat]) -> None:
        self._waiting.extend(chats)

    def step(self) -> list[Reply | Refusal]:
        """Returns the chats that ended. Raises RunFailed only once all of those are returned."""
        if self._crash:
            raise self._crash
        self._retrier.check()
        for _ in range(min(len(self._waiting), self._concurrency - len(self._lanes))):
            self._lanes.add(self._loop.create_task(self._lane()))
        if self._lanes:
            timer = self._loop.call_later(_STEP_SECONDS, self._loop.stop)
            self._loop.run_forever()
            timer.cancel()
        ended, self._ended = self._ended, []
        return ended

    def close(self) -> None:
        """Drops the open requests, which tells the server to stop working on them."""
        if self._loop.is_closed():
            return
        self._lanes.clear()
        self._ended.clear()
        self._loop.run_until_complete(self._shut_down())
        self._loop.close()

    async def _lane(self) -> None:
        """Takes one chat after another, so that no more are open than there are lanes."""
        try:
            with suppress(RunFailed):  # the retrier raises it again in `step`
                while self._waiting:
                    result = await self._retrier.settle(self._waiting.popleft())
                    self._ended.append(result)
        except Exception as error:
            self._crash = error
        self._lanes.discard(asyncio.current_task())
        # Results are gathered for a whole step, unless the server is running out of work.
        if self._ended and len(self._lanes) <= self._concurrency // 2:
            self._loop.stop()

    async def _shut_down(self) -> None:
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        await self._client.close()
