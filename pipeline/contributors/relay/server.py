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
from typing import cast

from aiohttp import WSMsgType, web

from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.contributors.relay.admission import Admission, StageConnection
from tracemill.pipeline.contributors.relay.messages import (
    Ending,
    FromRelay,
    Leased,
    Opening,
    Reached,
    ToRelay,
)
from tracemill.pipeline.contributors.relay.ring import COMPLAINT, RELAY_PATH, Ring
from tracemill.pipeline.open_files import allow_open_files
from tracemill.pipeline.proofs.frames import BadFrame
from tracemill.pipeline.store.kept_frames import FrameWriter

_TICK_SECONDS, _CLOSING_SECONDS, _HEARTBEAT_SECONDS = 0.25, 2, 0.01
_NICENESS, _MOST_CONNECTIONS = 5, 8192
# A frame costs at least this much of a group's rate, and a burst may use a second's worth.
_LEAST_BYTES, _BURST_SECONDS = 2048, 1


class _Circuit:
    """One group's links."""

    def __init__(self, opening: Opening, patience: float) -> None:
        self.now = 0.0
        """It counts the ticks in which the relay does not hold the group up."""
        self.opening, self.ring = opening, Ring(opening, patience, self.now)
        self.frames = FrameWriter(opening.folder, f"{time.time_ns():020}")
        # The ring's limit of steps in flight bounds these. None closes the link.
        self.outboxes = [asyncio.Queue[bytes | None]() for _ in opening.keys]
        self.connections: list[StageConnection] = []
        self.paid_until = 0.0
        self.ended = False


class RelayServer:
    def __init__(self, line: Connection, settings: GatewaySettings, certificate: str) -> None:
        self._line, self._settings = line, settings
        self._circuits: dict[str, _Circuit] = {}
        self._tickets: dict[str, tuple[_Circuit, int]] = {}
        self._sending = 0
        """The groups that have lately sent a frame."""
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
        self._admission = Admission(web.Server(self._handle), tls)

    async def serve(self, listener: socket.socket) -> None:
        asyncio.get_running_loop().add_reader(self._line.fileno(), self._take_orders)
        await asyncio.gather(self._admission.serve(listener), self._watch())

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            now, circuits = time.monotonic(), list(self._circuits.values())
            self._sending = sum(each.paid_until > now - _BURST_SECONDS for each in circuits)
            for circuit in (each for each in circuits if each.paid_until <= now):
                circuit.now += _TICK_SECONDS
                if ending := circuit.ring.review(circuit.now):
                    self._end(ending)

    def _take_orders(self) -> None:
        while self._line.poll():
            try:
                order: ToRelay = self._line.recv()
            except (EOFError, OSError):
                os._exit(0)
            if isinstance(order, Ending):
                self._end(order)
            elif isinstance(order, Leased):
                if circuit := self._circuits.get(order.group):
                    circuit.ring.allow(order.leases, circuit.now)
            else:
                self._circuits[order.group] = new = _Circuit(order, self._settings.stage_seconds)
                self._tickets |= {name: (new, place) for place, name in enumerate(order.tickets)}

    def _tell(self, news: FromRelay) -> None:
        with suppress(OSError):
            self._line.send(news)

    def _end(self, ending: Ending) -> None:
        if (circuit := self._circuits.pop(ending.group, None)) is None:
            return
        circuit.ended = True
        for ticket, outbox in zip(circuit.opening.tickets, circuit.outboxes, strict=True):
            self._tickets.pop(ticket, None)
            outbox.put_nowait(None)
        for connection in circuit.connections:
            asyncio.get_running_loop().call_later(_CLOSING_SECONDS, connection.drop)
        with suppress(OSError):
            circuit.frames.close()
        self._tell(ending)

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
        connection = cast(StageConnection, request.protocol)
        connection.on_data = lambda: circuit.ring.hear(place, circuit.now)
        self._admission.admit(connection)
        circuit.connections.append(connection)
        self._tell(Reached())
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
            circuit.ring.hear(place, circuit.now)
            message = await link.receive()
            if place == len(circuit.outboxes) - 1:
                self._take_orders()  # a lease is always announced before its leader has it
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
        frame, receiver, computed = circuit.ring.accept(place, data, circuit.now)
        circuit.frames.keep(frame, data)
        for each in computed:
            self._tell(each)
        if receiver is not None:
            circuit.outboxes[receiver].put_nowait(data)

    async def _pace(self, circuit: _Circuit, size: int) -> None:
        """Holds a group to an equal share of the relay's rate, among those that send."""
        if not size:  # or a flood of heartbeats would stop the group's clock
            await asyncio.sleep(_HEARTBEAT_SECONDS)
            return
        rate, now = self._settings.relay_mbit * 1e6 / 8 / max(1, self._sending), time.monotonic()
        start = max(circuit.paid_until, now - _BURST_SECONDS)
        circuit.paid_until = start + max(size, _LEAST_BYTES) / rate
        await asyncio.sleep(max(0, circuit.paid_until - now))


def main(line: int, listener: int) -> None:
    connection = Connection(line)
    settings, certificate = connection.recv()
    os.nice(_NICENESS)
    allow_open_files(_MOST_CONNECTIONS)

    async def serve() -> None:
        await RelayServer(connection, settings, certificate).serve(socket.socket(fileno=listener))

    asyncio.run(serve())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
