"""Starts the gateway's process, and brings its requests into the coordinator's loop."""

import logging
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.contributors.gateway.service import GatewayService
from tracemill.pipeline.contributors.protocol import Answer, Refused
from tracemill.pipeline.contributors.servers import listen, start_server
from tracemill.pipeline.errors import RunFailed
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.paths import user_path

_log = logging.getLogger(__name__)
_TURN_SECONDS, _LEAST_LIFE_SECONDS, _SHORT_LIVES = 0.05, 10, 3


@contextmanager
def listening(settings: GatewaySettings) -> Iterator[socket.socket]:
    """Finds a taken port or a bad certificate before any long work."""
    if (tls := _with_whole_paths(settings)).tls_certificate:
        try:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.tls_certificate, tls.tls_key, password="")
        except OSError as error:
            raise InputError(
                f"gateway.tls_certificate and tls_key did not load: {first_line(error)}. "
                "Name PEM files that belong together, with no password."
            ) from None
    try:
        listener = listen(settings.host, settings.port)
    except (OSError, UnicodeError, TypeError) as error:
        raise InputError(
            f"The gateway cannot listen on {settings.host}, port {settings.port}: "
            f"{first_line(error)}. Change gateway.host or gateway.port."
        ) from None
    with listener:
        yield listener


@contextmanager
def serving(service: GatewayService, listener: socket.socket) -> Iterator["Gateway"]:
    with closing(Gateway(service, listener)) as gateway:
        try:
            yield gateway
        finally:
            service.registry.save()
        gateway.say_farewell()


def _with_whole_paths(settings: GatewaySettings) -> GatewaySettings:
    files = {name: getattr(settings, name) for name in ("tls_certificate", "tls_key")}
    return settings.model_copy(update={k: str(user_path(v)) for k, v in files.items() if v})


class Gateway:
    def __init__(self, service: GatewayService, listener: socket.socket) -> None:
        self.service, self._listener, self._short_lives = service, listener, 0
        self._start()
        settings = service.settings
        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        url = f"{settings.scheme}://{host}:{settings.port}"
        _log.info("Contributors join with: tracemill join %s", url + service.entry_advice())
        if settings.host in ("0.0.0.0", "::"):
            _log.info("In place of %s, give them this machine's name or address.", host)

    def serve(self) -> None:
        """Answers what waits, for a short turn."""
        ends = time.monotonic() + _TURN_SECONDS
        while time.monotonic() < ends and self._line.poll():
            try:
                number, *request = self._line.recv()
            except (EOFError, OSError):
                return self._restart()
            answer: Answer | Refused
            try:
                answer = self.service.answer(*request)
            except Refused as refusal:
                answer = refusal
            with suppress(OSError):
                self._line.send((number, answer))
        return None

    @property
    def waiting(self) -> bool:
        return self._line.poll()

    def say_farewell(self) -> None:
        """Stays until those who were here have heard that the run is over."""
        ends = time.monotonic() + self.service.close()
        while self.service.untold and time.monotonic() < ends:
            self._line.poll(0.1)
            self.serve()
        time.sleep(0.2)  # for the last answers to leave

    def close(self) -> None:
        self._stop()
        self.service.groups.close()

    def _stop(self) -> None:
        self._line.close()
        self._process.kill()
        self._process.wait()

    def _start(self) -> None:
        self._process, self._line = start_server(f"{__package__}.server", self._listener)
        self._started = time.monotonic()
        service = self.service
        settings = _with_whole_paths(service.settings)
        if settings.makes_certificate:
            own = str(service.registry.certificate)
            settings = settings.model_copy(update={"tls_certificate": own})
        self._line.send((settings, service.most_bytes, service.registry.keys()))

    def _restart(self) -> None:
        self._stop()
        short = time.monotonic() < self._started + _LEAST_LIFE_SECONDS
        self._short_lives = self._short_lives + 1 if short else 0
        if self._process.returncode > 0 or self._short_lives >= _SHORT_LIVES:
            raise RunFailed(
                "The gateway's process failed; any cause is above. Run again to resume."
            )
        _log.warning("The gateway's process ended, and is being replaced.")
        self._start()
