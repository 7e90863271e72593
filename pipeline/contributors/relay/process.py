"""Starts the relay's process when the first group forms, and tells it of each group."""

import socket
import subprocess
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.contributors.gateway.certificate import pin_at
from tracemill.pipeline.contributors.relay.messages import (
    Computed,
    Ending,
    FromRelay,
    Leased,
    Opening,
    Reached,
    ToRelay,
)
from tracemill.pipeline.contributors.servers import listen, start_server


class RelayAddress(NamedTuple):
    port: int
    pin: str


class _Running(NamedTuple):
    process: "subprocess.Popen[bytes]"
    line: Connection
    listener: socket.socket
    address: RelayAddress


class Relay:
    def __init__(self, settings: GatewaySettings, certificate: Path) -> None:
        self._settings, self._certificate = settings, certificate
        self._running: _Running | None = None
        self._groups: set[str] = set()
        self._news: list[Computed | Ending] = []
        self.is_reached = False
        """Whether any stage has ever connected."""

    def open(self, opening: Opening) -> RelayAddress:
        """Raises OSError if it cannot listen."""
        self._running = self._running or self._start()
        self._groups.add(opening.group)
        self._send(opening)
        return self._running.address

    def allow(self, leased: Leased) -> None:
        self._send(leased)

    def end(self, group: str) -> None:
        if group in self._groups:
            self._groups.remove(group)
            self._send(Ending(group, "the gateway has ended it"))

    def news(self) -> list[Computed | Ending]:
        """Returns what it has told since the last call. If it has died, all groups have ended."""
        try:
            self._receive()
        except (EOFError, OSError):
            self._news += [Ending(group, "the relay's process ended") for group in self._groups]
            self.close()
        news, self._news = self._news, []
        self._groups -= {each.group for each in news if isinstance(each, Ending)}
        return news

    def close(self) -> None:
        if running := self._running:
            self._running = None
            running.line.close()
            running.listener.close()
            running.process.kill()
            running.process.wait()

    def _receive(self) -> None:
        while self._running and self._running.line.poll():
            told: FromRelay = self._running.line.recv()
            if isinstance(told, Reached):
                self.is_reached = True
            else:
                self._news.append(told)

    def _send(self, order: ToRelay) -> None:
        if self._running:
            with suppress(EOFError, OSError):  # `news` tells of a relay that has died
                self._receive()  # or each could wait for the other to read
                self._running.line.send(order)

    def _start(self) -> _Running:
        pin = pin_at(self._certificate)
        listener = listen(self._settings.host, self._settings.relay_port)
        process, line = start_server(f"{__package__}.server", listener)
        line.send((self._settings, str(self._certificate)))
        return _Running(process, line, listener, RelayAddress(listener.getsockname()[1], pin))
