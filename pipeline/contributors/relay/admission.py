"""Accepts the relay's connections, and limits those that have yet to show a ticket."""

import asyncio
import socket
import ssl
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

from aiohttp import web

from tracemill.pipeline.contributors.servers import network_of

_ADMISSION_SECONDS, _RETRY_SECONDS = 15, 0.1
# Each takes about 300 KB for TLS.
_MOST_STRANGERS = 512


class StageConnection(web.RequestHandler):
    """Calls `on_data` for any bytes, since a whole frame may take long on a slow link."""

    def __init__(self, http: web.Server, accepted: socket.socket) -> None:
        super().__init__(http, loop=asyncio.get_running_loop(), access_log=None)  # type: ignore[arg-type]
        self._accepted = accepted
        self.on_data: Callable[[], None] = lambda: None

    def data_received(self, data: bytes) -> None:
        self.on_data()
        super().data_received(data)

    def drop(self) -> None:
        """Ends it at once, even in the middle of its handshake."""
        with suppress(OSError):
            self._accepted.shutdown(socket.SHUT_RDWR)


class Admission:
    """When it is full, the address with the most strangers loses its oldest. None is refused."""

    def __init__(self, http: web.Server, tls: ssl.SSLContext, most: int = _MOST_STRANGERS) -> None:
        self._http, self._tls, self._most = http, tls, most
        self._strangers: dict[StageConnection, str] = {}
        """The address of each connection without a ticket, oldest first."""

    async def serve(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        listener.setblocking(False)
        async with asyncio.TaskGroup() as handshakes:
            while True:
                try:
                    accepted, (host, *_) = await loop.sock_accept(listener)
                except OSError:  # as when no file can be opened
                    await asyncio.sleep(_RETRY_SECONDS)
                    continue
                connection = StageConnection(self._http, accepted)
                self._note(connection, network_of(host))
                loop.call_later(_ADMISSION_SECONDS, self._turn_away, connection)
                handshakes.create_task(self._shake_hands(connection, accepted))
                await asyncio.sleep(0)  # a flood must leave the groups their turn

    def admit(self, connection: StageConnection) -> None:
        self._strangers.pop(connection, None)

    def _note(self, connection: StageConnection, address: str) -> None:
        self._strangers[connection] = address
        if len(self._strangers) > self._most:
            ((busiest, _),) = Counter(self._strangers.values()).most_common(1)
            self._turn_away(next(each for each, at in self._strangers.items() if at == busiest))

    def _turn_away(self, connection: StageConnection) -> None:
        if self._strangers.pop(connection, None) is not None:
            connection.drop()

    async def _shake_hands(self, connection: StageConnection, accepted: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        with suppress(OSError):
            await loop.connect_accepted_socket(lambda: connection, accepted, ssl=self._tls)
