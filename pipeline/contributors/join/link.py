"""A stage's link to the relay. A thread of its own moves frames while the stage computes."""

import asyncio
import logging
import threading
from contextlib import suppress
from queue import SimpleQueue
from urllib.parse import urlsplit

import aiohttp
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tracemill.pipeline.contributors.join.client import exempting_proxy, pinned_context
from tracemill.pipeline.contributors.protocol import Seat
from tracemill.pipeline.contributors.relay.ring import COMPLAINT, RELAY_PATH
from tracemill.pipeline.http_client import CONNECTION_ERRORS, client_session, describe
from tracemill.pipeline.proofs.frames import BadFrame, Frame, FrameKind, FrameLimits, SignedFrame

_log = logging.getLogger(__name__)
_HEARTBEAT_SECONDS, _SILENT_SECONDS, _CLOSING_SECONDS = 0.5, 120, 2


class GroupEnded(Exception):
    pass


class Link:
    """It connects to the gateway's host alone, and only if the certificate is the seat's."""

    def __init__(
        self, gateway: str, seat: Seat, limits: FrameLimits, key: Ed25519PrivateKey, leads: bool
    ) -> None:
        host = urlsplit(gateway).hostname or ""
        self._url = f"https://{f'[{host}]' if ':' in host else host}:{seat.relay_port}"
        self._seat, self._limits, self._key, self._leads = seat, limits, key, leads
        self._inbox: SimpleQueue[SignedFrame | None] = SimpleQueue()
        self._outbox = asyncio.Queue[bytes | int]()
        """Frames, and at last the code to close with."""
        self._loop = asyncio.new_event_loop()
        self.ended = threading.Event()
        threading.Thread(target=self._run, name="link", daemon=True).start()

    def send(self, frame: Frame) -> None:
        self._put(frame.signed_by(self._key))

    def receive(self) -> SignedFrame:
        """Waits for the next frame. Raises GroupEnded."""
        if self.ended.is_set() or (signed := self._inbox.get()) is None:
            raise GroupEnded
        return signed

    def close(self, complains: bool = False) -> None:
        self._put(COMPLAINT if complains else aiohttp.WSCloseCode.OK)
        self.ended.wait(2 * _CLOSING_SECONDS)

    def _put(self, item: bytes | int) -> None:
        with suppress(RuntimeError):  # the link has ended, and its loop is closed
            self._loop.call_soon_threadsafe(self._outbox.put_nowait, item)

    def _run(self) -> None:
        try:
            with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
                runner.run(self._connect())
        finally:
            self.ended.set()
            self._inbox.put(None)

    async def _connect(self) -> None:
        async with await client_session(self._url) as session:
            try:
                socket = await session.ws_connect(
                    self._url + RELAY_PATH,
                    headers={"authorization": f"Bearer {self._seat.ticket}"},
                    ssl=exempting_proxy(pinned_context(self._seat.relay_pin), self._url),
                    timeout=aiohttp.ClientWSTimeout(_SILENT_SECONDS, _CLOSING_SECONDS),
                    max_msg_size=self._limits.frame_bytes + 1,
                )
            except aiohttp.WSServerHandshakeError:
                return  # the group has ended already
            except CONNECTION_ERRORS as error:
                _log.warning(
                    "The relay at %s does not answer (%s). Its owner may have to open that port.",
                    *(self._url, describe(error)),
                )
                return
            sending = asyncio.create_task(self._send_all(socket))
            with suppress(*CONNECTION_ERRORS, BadFrame):
                await self._receive_all(socket)
            self._outbox.put_nowait(aiohttp.WSCloseCode.OK)
            await asyncio.wait([sending], timeout=_CLOSING_SECONDS)

    async def _send_all(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        with suppress(*CONNECTION_ERRORS):
            while isinstance(item := await self._next_to_send(), bytes):
                await socket.send_bytes(item)
            await socket.close(code=item)

    async def _next_to_send(self) -> bytes | int:
        try:
            async with asyncio.timeout(_HEARTBEAT_SECONDS):
                return await self._outbox.get()
        except TimeoutError:
            return b""

    async def _receive_all(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        while (message := await socket.receive()).type is aiohttp.WSMsgType.BINARY:
            if not message.data:
                continue
            signed = SignedFrame.parse(message.data)
            self._limits.check(signed.frame)
            if self._inbox.qsize() > self._limits.in_flight:
                raise BadFrame("is past the limit of steps in flight")
            if self._leads:
                number = signed.frame.number
                receipt = Frame(FrameKind.RECEIPT, self._seat.group, number, signed.digest)
                self._outbox.put_nowait(receipt.signed_by(self._key))
            self._inbox.put(signed)
