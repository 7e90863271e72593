"""The relay's server, in its own process and at a lower priority than the gateway.

Each stage holds one WebSocket over TLS. A binary message is a frame, and an empty one a heartbeat.
The relay checks each frame, keeps it and passes it on, so no stage learns another's address.
"""

import asyncio
import os
import socket
import ssl
import sys
import time
from contextlib import suppress
from multiprocessing.connection import Connection

from aiohttp import WSMsgType, web

from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.contributors.relay.ring import COMPLAINT, RELAY_PATH, Ending, Opening, Ring
from tracemill.pipeline.open_files import allow_open_files
from tracemill.pipeline.proofs.frames import BadFrame
from tracemill.pipeline.store.kept_frames import FrameWriter

_TICK_SECONDS, _ADMISSION_SECONDS, _CLOSING_SECONDS = 0.25, 15, 2
_NICENESS, _MOST_CONNECTIONS = 5, 8192
# A message costs at least this much of a group's rate, and a burst may use a second's worth.
_LEAST_BYTES, _BURST_SECONDS = 2048, 1


class _Circuit:
    """One group's links."""

    def __init__(self, opening: Opening, ring: Ring) -> None:
        self.opening, self.ring = opening, ring
        self.frames = FrameWriter(opening.folder, f"{time.time_ns():020}")
        # The ring's limit of steps in flight bounds these. None closes the link.
        self.outboxes = [asyncio.Queue[bytes | None]() for _ in opening.keys]
        self.connections: list[web.RequestHandler] = []
        self.paid_until = 0.0
        self.ended = False


class RelayServer:
    def __init__(self, line: Connection, settings: GatewaySettings) -> None:
        self._line, self._settings = line, settings
        self._circuits: dict[str, _Circuit] = {}
        self._tickets: dict[str, tuple[_Circuit, int]] = {}
        self._admitted: set[object] = set()
        self._now = 0.0
        """It counts ticks, so that a relay which is held up takes no stage for silent."""

    async def serve(self, listener: socket.socket, certificate: str) -> None:
        loop, http = asyncio.get_running_loop(), web.Server(self._handle, access_log=None)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)

        def connect() -> web.RequestHandler:
            protocol = http()
            loop.call_later(_ADMISSION_SECONDS, self._turn_away, protocol)
            return protocol

        loop.add_reader(self._line.fileno(), self._take_orders)
        await loop.create_server(
            connect, sock=listener, ssl=tls, ssl_handshake_timeout=_ADMISSION_SECONDS
        )
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            self._now += _TICK_SECONDS
            for circuit in list(self._circuits.values()):
                if ending := circuit.ring.review(self._now):
                    self._end(ending)

    def _turn_away(self, protocol: web.RequestHandler) -> None:
        if protocol not in self._admitted and protocol.transport:
            protocol.transport.abort()

    def _take_orders(self) -> None:
        while self._line.poll():
            try:
                order: Opening | Ending = self._line.recv()
            except (EOFError, OSError):
                os._exit(0)
            if isinstance(order, Ending):
                self._end(order)
                continue
            circuit = _Circuit(order, Ring(order, self._settings.stage_seconds, self._now))
            self._circuits[order.group] = circuit
            self._tickets |= {name: (circuit, place) for place, name in enumerate(order.tickets)}

    def _end(self, ending: Ending) -> None:
        if (circuit := self._circuits.pop(ending.group, None)) is None:
            return
        circuit.ended = True
        for ticket, outbox in zip(circuit.opening.tickets, circuit.outboxes, strict=True):
            self._tickets.pop(ticket, None)
            outbox.put_nowait(None)
        for protocol in circuit.connections:
            self._admitted.remove(protocol)
            asyncio.get_running_loop().call_later(_CLOSING_SECONDS, self._turn_away, protocol)
        with suppress(OSError):
            circuit.frames.close()
        with suppress(OSError):
            self._line.send(ending)

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        self._take_orders()  # a group is always announced before its tickets are handed out
        ticket = request.headers.get("authorization", "").removeprefix("Bearer ")
        if request.path != RELAY_PATH or ticket not in self._tickets:
            refusal = web.Response(status=403, text="This takes a ticket from the gateway.")
            refusal.force_close()
            return refusal
        circuit, place = self._tickets.pop(ticket)
        link = web.WebSocketResponse(
            timeout=_CLOSING_SECONDS,
            autoping=False,
            compress=False,
            max_msg_size=circuit.opening.limits.frame_bytes + 1,
        )
        self._admitted.add(request.protocol)
        circuit.connections.append(request.protocol)
        ending = Ending(circuit.opening.group, f"stage {place + 1} has left", absent=place)
        try:
            await link.prepare(request)
            sending = asyncio.create_task(self._send(link, circuit.outboxes[place]))
            ending = await self._receive(link, circuit, place) or ending
            self._end(ending)
            await asyncio.wait([sending], timeout=_CLOSING_SECONDS)
            sending.cancel()
        finally:
            self._end(ending)
        return link

    async def _send(
        self, link: web.WebSocketResponse, outbox: "asyncio.Queue[bytes | None]"
    ) -> None:
        with suppress(OSError):
            while (data := await outbox.get()) is not None:
                await link.send_bytes(data)
            await link.close()

    async def _receive(
        self, link: web.WebSocketResponse, circuit: _Circuit, place: int
    ) -> Ending | None:
        """Passes on a stage's frames. Returns None if it merely leaves."""
        group, stage = circuit.opening.group, f"stage {place + 1}"
        while True:
            circuit.ring.hear(place, self._now)
            message = await link.receive()
            if circuit.ended:
                break
            if message.type is WSMsgType.CLOSE and message.data == COMPLAINT:
                everyone = range(len(circuit.outboxes))
                return Ending(group, f"{stage} cannot compute on its input", suspects=everyone)
            if message.type in (WSMsgType.CLOSE, WSMsgType.CLOSING, WSMsgType.CLOSED):
                break
            if message.type is WSMsgType.ERROR and isinstance(message.data, OSError):
                break
            try:
                if message.type is not WSMsgType.BINARY:
                    raise BadFrame("is past the limits, or is no frame")
                self._pass_on(circuit, place, message.data)
            except BadFrame as fault:
                return Ending(group, f"{stage} sent a frame that {fault}", suspects=[place])
            except OSError as error:
                return Ending(group, f"the relay cannot keep its frames: {error.strerror}")
            await self._pace(circuit, len(message.data))
        return None

    def _pass_on(self, circuit: _Circuit, place: int, data: bytes) -> None:
        if not data:
            if circuit.outboxes[place].empty():
                circuit.outboxes[place].put_nowait(b"")
            return
        frame, receiver = circuit.ring.accept(place, data, self._now)
        circuit.frames.keep(frame, data)
        if receiver is not None:
            circuit.outboxes[receiver].put_nowait(data)

    async def _pace(self, circuit: _Circuit, size: int) -> None:
        """Holds a group to an equal share of the relay's rate."""
        rate, now = self._settings.relay_mbit * 1e6 / 8 / len(self._circuits), time.monotonic()
        start = max(circuit.paid_until, now - _BURST_SECONDS)
        circuit.paid_until = start + max(size, _LEAST_BYTES) / rate
        await asyncio.sleep(max(0, circuit.paid_until - now))


def main(line: int, listener: int) -> None:
    connection = Connection(line)
    settings, certificate = connection.recv()
    os.nice(_NICENESS)
    allow_open_files(_MOST_CONNECTIONS)
    server = RelayServer(connection, settings)
    asyncio.run(server.serve(socket.socket(fileno=listener), certificate))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
