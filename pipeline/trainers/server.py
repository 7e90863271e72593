"""The trainer's HTTP server, on loopback and behind a token.

Its threads check and store new weights, so that the coordinator never waits for a hash. Requests
for groups are passed to the coordinator's loop.
"""

import hmac
import json
import logging
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import SimpleQueue
from typing import NamedTuple

from pydantic import ValidationError

from tracemill.pipeline.contributors.protocol import Refused
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.trainers import protocol
from tracemill.pipeline.trainers.protocol import GroupsAnswer, TrainerAddress, Wanted
from tracemill.pipeline.trainers.service import TrainerService
from tracemill.pipeline.weights.patch import Patch
from tracemill.pipeline.weights.snapshot import CHUNK_BYTES, BadWeights
from tracemill.tasks.errors import InputError, first_line

_log = logging.getLogger(__name__)
_HOLD_SECONDS, _SILENT_SECONDS, _POLL_SECONDS = 5, 120, 0.05
_MOST_JSON_BYTES = 64 * 2**20


class _Held(NamedTuple):
    wanted: Wanted
    answer: Future[GroupsAnswer]
    until: float


class TrainerServer(ThreadingHTTPServer):
    def __init__(self, service: TrainerService, token: str) -> None:
        self.service, self.token = service, token
        self.details = service.details().model_dump_json()
        self.publishing = threading.Lock()
        self._new: SimpleQueue[_Held] = SimpleQueue()
        self._held: list[_Held] = []
        try:
            super().__init__(("127.0.0.1", service.settings.port or 0), _Handler)
        except OSError as error:
            raise InputError(
                f"Port {service.settings.port} is not free: {first_line(error)}. "
                "Change rollouts.port."
            ) from None

    def ask(self, wanted: Wanted) -> GroupsAnswer:
        """Waits for `serve`, which holds a request for a while if its groups have not ended."""
        self._new.put(held := _Held(wanted, Future(), time.monotonic() + _HOLD_SECONDS))
        try:
            return held.answer.result(2 * _HOLD_SECONDS)
        except TimeoutError:  # the run is still starting, or is busy
            return GroupsAnswer(groups=None) if held.answer.cancel() else held.answer.result()

    def serve(self) -> bool:
        """Answers what it can. Call it from the coordinator's loop. True if a request was new."""
        new = [self._new.get() for _ in range(self._new.qsize())]
        new = [held for held in new if held.answer.set_running_or_notify_cancel()]
        for held in new:
            with _refusing(held):
                self.service.want(held.wanted)
                self._held.append(held)
        for held in self._held:
            with _refusing(held):
                answer = self.service.answer(held.wanted)
                if answer.groups is not None or time.monotonic() > held.until:
                    held.answer.set_result(answer)
        self._held = [held for held in self._held if not held.answer.done()]
        return bool(new)


@contextmanager
def _refusing(held: _Held) -> Iterator[None]:
    try:
        yield
    except Refused as refusal:
        held.answer.set_exception(refusal)


class _Handler(BaseHTTPRequestHandler):
    server: TrainerServer
    timeout = _SILENT_SECONDS

    def do_GET(self) -> None:
        try:
            status, text = 200, self._answer()
        except Refused as refusal:
            status, text = refusal.status, json.dumps({"error": refusal.reason})
        with suppress(OSError):  # the trainer may have been killed
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("content-length", str(len(body := text.encode())))
            self.end_headers()
            self.wfile.write(body)

    do_POST = do_PUT = do_GET

    def log_message(self, *_: object, **__: object) -> None:
        pass

    def _answer(self) -> str:
        server, given = self.server, self.headers.get("authorization", "")
        if not hmac.compare_digest(given.encode(), f"Bearer {server.token}".encode()):
            raise Refused(401, "The token is missing or wrong. It is in trainer/address.json.")
        route, _, version = self.path.rpartition("/")
        if (self.command, self.path) == ("GET", protocol.RUN):
            return server.details
        if (self.command, self.path) == ("POST", protocol.GROUPS):
            return server.ask(self._wanted()).model_dump_json()
        if self.command == "PUT" and route in (protocol.SNAPSHOTS, protocol.PATCHES):
            self._publish(version, is_patch=route == protocol.PATCHES)
        elif (self.command, route) != ("GET", protocol.VERSIONS):
            raise Refused(404, "No such route. Use tracemill.rollouts, of the run's release.")
        return json.dumps(version in server.service.versions)

    def _wanted(self) -> Wanted:
        try:
            return Wanted.model_validate_json(b"".join(self._body(_MOST_JSON_BYTES)))
        except ValidationError as error:
            first = error.errors()[0]
            raise Refused(422, f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from None

    def _publish(self, version: str, is_patch: bool) -> None:
        service, kind = self.server.service, "patch" if is_patch else "snapshot"
        try:
            with self.server.publishing:
                if is_patch:
                    service.versions.add_patch(Patch.read(b"".join(self._body(service.most_bytes))))
                else:
                    service.versions.add_snapshot(version, self._body(service.most_bytes))
        except BadWeights as error:
            raise Refused(422, f"The {kind} was refused: {str(error).rstrip('.')}.") from None
        except OSError as error:
            cause = first_line(error)
            raise Refused(507, f"The {kind} cannot be stored: {cause}. Make room.") from None

    def _body(self, most: int) -> Iterator[bytes]:
        length = self.headers.get("content-length", "")
        if not length.isdecimal() or (left := int(length)) > most:
            raise Refused(413, f"The body must state a length of at most {most:,} bytes.")
        with suppress(OSError):
            while left and (chunk := self.rfile.read(min(left, CHUNK_BYTES))):
                left -= len(chunk)
                yield chunk
        if left:
            raise Refused(400, "The body was cut short. Send it again.")


@contextmanager
def serving_trainer(service: TrainerService, folder: RunFolder) -> Iterator[TrainerServer]:
    """Listens, and writes the address. The token stays the same over a resume."""
    old = TrainerAddress.of(folder)
    with TrainerServer(service, old.token if old else secrets.token_urlsafe(32)) as server:
        address = TrainerAddress(url=f"http://127.0.0.1:{server.server_port}", token=server.token)
        with folder.replacing(folder.trainer_address) as draft:
            draft.touch(mode=0o600)
            draft.write_text(address.model_dump_json())
        threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
        _log.info("A trainer connects as %s says.", folder.trainer_address)
        try:
            yield server
        finally:
            server.shutdown()
            with server.publishing:
                service.versions.close()
