"""Signed requests to a gateway, whose answers are untrusted and checked."""

import asyncio
import ssl
import time
from typing import Any, TypeVar
from urllib.parse import urlsplit

import aiohttp
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from pydantic import ValidationError

from tracemill.pipeline.config import gateway as settings
from tracemill.pipeline.contributors.invitation import pin_of
from tracemill.pipeline.contributors.protocol import VERSION, Message, Problem, Refused
from tracemill.pipeline.contributors.signing import EPOCH_HEADER, sign
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.http_client import CONNECTION_ERRORS, client_session, describe, proxy_for
from tracemill.tasks.errors import InputError, first_line
from tracemill.tasks.paths import user_path

_A = TypeVar("_A", bound=Message)
_MOST_BYTES = 64 * 2**20
_SILENT_SECONDS, _WHOLE_SECONDS = 30, 300
_PASSING = (401, 408, 429)


class Unreachable(Exception):
    """Asking again later may work."""


class Unanswered(Unreachable):
    """The request was taken and not answered, as while a run starts."""


def gateway_url(text: str, pinned: bool = False) -> str:
    """Checks and normalises a gateway's address. Beyond loopback, the default is https."""
    try:
        scheme = "" if "://" in text else "https://"
        if scheme and not pinned and is_loopback(scheme + text):
            scheme = "http://"
        parts = urlsplit(scheme + text)
        whole = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        (parts.hostname or "").encode("idna")
    except ValueError:
        whole = False
    if not whole or parts.username or parts.query or parts.fragment or not _is_one_word(text):
        raise InputError(f'"{text}" is not a gateway\'s address. Give one like https://host:8750.')
    if pinned and parts.scheme == "http":
        raise InputError("The invitation is for a gateway that speaks TLS. Write https:// for it.")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def _is_one_word(text: str) -> bool:
    return text.isprintable() and " " not in text


def is_loopback(url: str) -> bool:
    return settings.is_loopback(urlsplit(url).hostname or "")


class GatewayClient:
    def __init__(
        self, url: str, key: Ed25519PrivateKey, authority: str | None = None, pin: str | None = None
    ) -> None:
        self.url, self.pin, self._key = url, pin, key
        self._epoch, self._nonce = "", 0
        try:
            context = ssl.create_default_context(cafile=authority and user_path(authority))
        except OSError as error:
            raise InputError(f"--ca {authority}: {first_line(error)}. Name a PEM file.") from None
        self._tls = exempting_proxy(pinned_context(pin) if pin else context, url)
        self._runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        self._session = self._runner.run(client_session(url, _SILENT_SECONDS))

    def close(self) -> None:
        self._runner.run(self._session.close())
        self._runner.close()

    def post(self, route: str, message: Message, answer: type[_A]) -> _A:
        """Raises Unreachable, or Refused if sending the same again cannot help."""
        path, body, epoch = f"{VERSION}/{route}", message.model_dump_json().encode(), self._epoch
        status, text = self._send(path, body)
        if status == 401 and self._epoch != epoch:
            status, text = self._send(path, body)
        if status >= 500:
            raise Unreachable(f"HTTP {status}")
        try:
            if status == 200:
                return answer.model_validate_json(text)
            reason = Problem.model_validate_json(text).error[:300]
        except ValidationError as error:
            first = error.errors()[0]
            raise RunFailed(
                f"{self.url} does not answer as a gateway of version {VERSION[2:]} may (HTTP "
                f"{status}; {'.'.join(map(str, first['loc']))[:80] or 'body'}: {first['msg']}). "
                "Check the address, or ask its owner."
            ) from None
        raise Unreachable(reason) if status in _PASSING else Refused(status, reason)

    def _send(self, path: str, body: bytes) -> tuple[int, bytes]:
        try:
            return self._runner.run(self._request(path, body))
        except KeyboardInterrupt:
            # After SIGTERM the request is still pending, and would go on beside the next one.
            for task in asyncio.all_tasks(self._runner.get_loop()):
                task.cancel()
            raise

    async def _request(self, path: str, body: bytes) -> tuple[int, bytes]:
        self._nonce = max(self._nonce + 1, time.time_ns())
        headers = sign(self._key, self._epoch, path, self._nonce, body)
        headers |= {"content-type": "application/json", "accept-encoding": "identity"}
        text = bytearray()
        try:
            async with (
                asyncio.timeout(_WHOLE_SECONDS),
                self._session.post(
                    self.url + path,
                    data=body,
                    headers=headers,
                    ssl=self._tls,
                    allow_redirects=False,
                    auto_decompress=False,
                ) as reply,
            ):
                async for chunk in reply.content.iter_any():
                    text += chunk
                    if len(text) > _MOST_BYTES:
                        raise RunFailed(f"{self.url} sends an answer without end. Ask its owner.")
        except CONNECTION_ERRORS as error:
            raise self._explained(error) from None
        self._epoch = reply.headers.get(EPOCH_HEADER, self._epoch)[:64]
        return reply.status, bytes(text)

    def _explained(self, error: Exception) -> Exception:
        cause = " ".join(describe(error).split())[:300].rstrip(".")
        if NOT_PINNED in str(error):
            return InputError(
                f"The certificate of {self.url} is not the one that your invitation pins, so "
                "nothing was sent. Check the address, or ask its owner for a new invitation."
            )
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return InputError(
                f"The certificate of {error.host} is not trusted: {error.certificate_error}. "
                "Ask its owner for the --invitation that pins it, or for the file, "
                "and pass it as --ca."
            )
        if self.url.startswith("http:") and not isinstance(error, aiohttp.ClientConnectorError):
            cause += "; if it speaks TLS, write https://"
        is_taken = isinstance(error, aiohttp.SocketTimeoutError)
        return Unanswered(cause) if is_taken else Unreachable(cause)


NOT_PINNED = "it is not the certificate that the invitation pins"


def pinned_context(pin: str) -> ssl.SSLContext:
    """Checks the pin in the handshake, so that nothing is sent to any other server."""

    class Pinned(ssl.SSLObject):
        def do_handshake(self) -> None:
            super().do_handshake()
            if pin_of(self.getpeercert(binary_form=True) or b"") != pin:
                raise ssl.SSLCertVerificationError(NOT_PINNED)

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_mode = ssl.CERT_NONE
    context.sslobject_class = Pinned
    return context


def exempting_proxy(context: ssl.SSLContext, url: str) -> ssl.SSLContext:
    """Returns `context`, except that the system's authorities vouch for an https:// proxy.

    aiohttp uses one context, or one `Fingerprint`, for both the proxy and the server behind it.
    """
    proxy = urlsplit(proxy_for(url) or "")
    if proxy.scheme != "https" or proxy.hostname == urlsplit(url).hostname:
        return context

    class ByHost(ssl.SSLContext):
        def wrap_bio(self, *args: Any, **named: Any) -> ssl.SSLObject:
            is_proxy = named["server_hostname"] == proxy.hostname
            return (ssl.create_default_context() if is_proxy else context).wrap_bio(*args, **named)

    return ByHost(ssl.PROTOCOL_TLS_CLIENT)
