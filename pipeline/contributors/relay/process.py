"""Starts the relay's process when the first group forms, and tells it of each group."""

import socket
import subprocess
from contextlib import suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.contributors.gateway.certificate import pin_at
from tracemill.pipeline.contributors.relay.ring import Ending, Opening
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

    def open(self, opening: Opening) -> RelayAddress:
        """Raises OSError if it cannot listen."""
        self._running = self._running or self._start()
        self._groups.add(opening.group)
        self._send(opening)
        return self._running.address

    def end(self, group: str) -> None:
        if group in self._groups:
            self._groups.remove(group)
            self._send(Ending(group, "the gateway has ended it"))

    def endings(self) -> list[Ending]:
        """Returns the groups that it has ended since the last call. If it has died, that is all."""
        endings: list[Ending] = []
        try:
            while self._running and self._running.line.poll():
                endings.append(self._running.line.recv())
        except (EOFError, OSError):
            endings += [Ending(group, "the relay's process ended") for group in self._groups]
            self.close()
        self._groups -= {ending.group for ending in endings}
        return endings

    def close(self) -> None:
        if running := self._running:
            self._running = None
            running.line.close()
            running.listener.close()
            running.process.kill()
            running.process.wait()

    def _send(self, order: Opening | Ending) -> None:
        if self._running:
            with suppress(OSError):  # `endings` tells of a relay that has died
                self._running.line.send(order)

    def _start(self) -> _Running:
        pin = pin_at(self._certificate)
        listener = listen(self._settings.host, self._settings.relay_port)
        process, line = start_server(f"{__package__}.server", listener)
        line.send((self._settings, str(self._certificate)))
        return _Running(process, line, listener, RelayAddress(listener.getsockname()[1], pin))
