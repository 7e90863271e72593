"""Checks signatures, rates and sizes before the routes, from the headers alone where it can."""

import asyncio
import json
import secrets
import time
from collections import OrderedDict
from dataclasses import dataclass

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.contributors.protocol import VERSION, Refused
from tracemill.pipeline.contributors.servers import network_of
from tracemill.pipeline.contributors.signing import EPOCH_HEADER, Signed, check, digest_of

JOIN = f"{VERSION}/join"
_JOIN_BYTES, _BODY_SECONDS = 4096, 120
_BURST_SECONDS, _REMEMBERED = 5, 100_000


class Rate:
    """Token buckets. The ones used longest ago are forgotten, and are full again."""

    def __init__(self, per_second: float, burst: float) -> None:
        self._per_second, self._burst = per_second, burst
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def allows(self, who: str, now: float) -> bool:
        left, then = self._buckets.pop(who, (self._burst, now))
        left = min(self._burst, left + (now - then) * self._per_second)
        self._buckets[who] = left - (left >= 1), now
        if len(self._buckets) > _REMEMBERED:
            self._buckets.popitem(last=False)
        return left >= 1


@dataclass(frozen=True)
class Caller:
    key: str
    address: str


def problem(status: int, reason: str, **headers: str) -> Response:
    headers |= {"retry-after": "1"} if status in (429, 503) else {}
    return Response(json.dumps({"error": reason}), status, headers, "application/json")


class Guard:
    """`admitted` has each known key's last nonce. The routes add to it."""

    def __init__(
        self, app: ASGIApp, settings: GatewaySettings, most_bytes: int, admitted: dict[str, int]
    ) -> None:
        self._app, self._most_bytes, self._admitted = app, most_bytes, admitted
        self._per_second = settings.requests_per_second
        self._rate = Rate(self._per_second, _BURST_SECONDS * self._per_second)
        self._epoch = secrets.token_hex(16)
        self._reading: dict[str, asyncio.Timeout] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            if scope["path"] == "/openapi.json":
                self._limit(_address(scope))
                return await self._app(scope, receive, send)
            signed = self._signer(scope)
            body = await self._body(Request(scope, receive), signed)
        except ClientDisconnect:
            return None
        except Refused as refusal:
            headers = {EPOCH_HEADER: self._epoch, "www-authenticate": "Tracemill"}
            return await problem(refusal.status, refusal.reason, **headers)(scope, receive, send)

        async def again() -> Message:
            return {"type": "http.request", "body": body}

        return await self._app({**scope, "user": Caller(signed.key, _address(scope))}, again, send)

    def _signer(self, scope: Scope) -> Signed:
        signed = check(Headers(scope=scope), self._epoch, scope["path"])
        if signed is None or signed.nonce <= self._admitted.get(signed.key, -1):
            raise Refused(401, "The request is not freshly signed. Use: tracemill join URL")
        if signed.key in self._admitted:
            self._admitted[signed.key] = signed.nonce
            self._limit(signed.key)
        else:
            # Keys cost nothing, so those that have not joined share their address's limit.
            self._limit(_address(scope))
            if scope["path"] != JOIN:
                raise Refused(428, f"This key has not joined. Send {JOIN} first.")
        return signed

    def _limit(self, who: str) -> None:
        if not self._rate.allows(who, time.monotonic()):
            raise Refused(429, f"Over {self._per_second:g} requests a second. Slow down.")

    async def _body(self, request: Request, signed: Signed) -> bytes:
        most = _JOIN_BYTES if request.scope["path"] == JOIN else self._most_bytes
        too_large = Refused(413, f"The body is over {most:,} bytes. Send fewer traces at once.")
        if int(request.headers.get("content-length", 0)) > most:
            raise too_large
        # A key uploads one body at a time, which bounds the memory that it can take.
        if (earlier := self._reading.get(signed.key)) and not earlier.expired():
            earlier.reschedule(0)
        body, limit = bytearray(), asyncio.timeout(_BODY_SECONDS)
        try:
            async with limit:
                self._reading[signed.key] = limit
                async for chunk in request.stream():
                    if len(body) + len(chunk) > most:
                        raise too_large
                    body += chunk
        except TimeoutError:
            raise Refused(408, "The body came too slowly. Send it again.") from None
        finally:
            if self._reading.get(signed.key) is limit:
                del self._reading[signed.key]
        if digest_of(bytes(body)) != signed.digest:
            raise Refused(401, "The body is not the one that was signed. Send it again.")
        return bytes(body)


def _address(scope: Scope) -> str:
    return network_of((scope.get("client") or [""])[0])
