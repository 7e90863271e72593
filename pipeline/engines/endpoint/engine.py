"""The engine for an OpenAI-compatible server. It has no token ids, so it makes no proofs."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress

from tracemill.pipeline.config.endpoint import EndpointSettings
from tracemill.pipeline.engines.chat import Chat, Ended, Overhead, Reply
from tracemill.pipeline.engines.endpoint.client import EndpointClient
from tracemill.pipeline.engines.endpoint.reasoning import Opening, says_nothing
from tracemill.pipeline.engines.endpoint.retries import Retrier
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.http_client import client_session
from tracemill.pipeline.open_files import allow_open_files
from tracemill.verifiers.reasoning.formats import ReasoningFormat

_STEP_SECONDS = 0.05


class EndpointEngine:
    """Runs chats on an endpoint. Use it on one thread; requests advance only during `step`.

    `note` is told of each fault that is retried, and of all that is billed beside the replies.
    """

    def __init__(
        self,
        settings: EndpointSettings,
        model: str,
        key: str | None,
        form: ReasoningFormat | None = None,
        note: Callable[[Overhead], None] = lambda _: None,
    ) -> None:
        allow_open_files(settings.concurrency)
        self._concurrency = settings.concurrency
        self._loop = asyncio.new_event_loop()
        self._session = self._loop.run_until_complete(client_session(settings.url))
        client = EndpointClient(self._session, settings, model, key, form)
        self._retrier = Retrier(settings, client.ask, note)
        self._waiting: deque[Chat] = deque()
        self._lanes: set[asyncio.Task[None]] = set()
        self._ended: list[Ended] = []
        self._crash: BaseException | None = None
        self._opening = Opening()
        self._probed = self._closing = False
        self._unclear: list[tuple[Chat, Reply]] = []

    def add(self, chats: Sequence[Chat]) -> None:
        self._waiting.extend(chats)

    def step(self) -> list[Ended]:
        """Returns the chats that ended. Raises RunFailed only once all of those are returned."""
        try:
            if self._crash:
                raise self._crash
            self._retrier.check()
        except RunFailed:
            if not self._unclear:
                raise
            self._probed = True
            self._release_unclear()
        for _ in range(min(len(self._waiting), self._concurrency - len(self._lanes))):
            self._lanes.add(self._loop.create_task(self._lane()))
        if self._lanes:
            timer = self._loop.call_later(_STEP_SECONDS, self._loop.stop)
            self._loop.run_forever()
            timer.cancel()
        if self._unclear and (self._probed or not self._opening.unknown):
            self._release_unclear()
        ended, self._ended = self._ended, []
        return ended

    def close(self) -> None:
        """Drops the open requests, which tells the server to stop working on them."""
        if self._loop.is_closed():
            return
        self._closing = True
        self._waiting.clear()
        self._lanes.clear()
        self._ended.clear()
        self._loop.run_until_complete(self._shut_down())
        self._loop.close()

    async def _lane(self) -> None:
        """Takes one chat after another, so that no more are open than there are lanes."""
        try:
            with suppress(RunFailed):  # the retrier raises it again in `step`
                while self._waiting:
                    chat = self._waiting.popleft()
                    self._take(chat, await self._retrier.settle(chat))
                if self._unclear and len(self._lanes) == 1:
                    await self._probe_opening()
        except Exception as error:
            self._crash = error
        if self._closing:
            return
        self._lanes.discard(asyncio.current_task())
        # Results are gathered for a whole step, unless the server is running out of work.
        if (self._ended or self._unclear) and len(self._lanes) <= self._concurrency // 2:
            self._loop.stop()

    def _take(self, chat: Chat, result: Ended) -> None:
        """Collects a result. A reply that may be reasoning or an answer is held back."""
        if not isinstance(result, Reply):
            self._ended.append(result)
        elif says_nothing(result):
            self._unclear.append((chat, result))
        else:
            self._ended.append(self._opening.applied(result))
            self._opening.learn(result)

    async def _probe_opening(self) -> None:
        """Probes once whether the template opens the reasoning, if no reply has shown it."""
        if self._opening.unknown and not self._probed:
            heard = await self._retrier.probe(self._unclear[0][0])
            if isinstance(heard, Reply):
                self._opening.learn(heard)
            self._probed = True

    def _release_unclear(self) -> None:
        self._ended += [self._opening.applied(reply) for _, reply in self._unclear]
        self._unclear.clear()

    async def _shut_down(self) -> None:
        # A request may swallow its cancellation, and its lane would then go on.
        while others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.sleep(0)
        await self._session.close()
