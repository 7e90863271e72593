"""Sends one request to an endpoint, and masks the key in all that comes back.

It calls aiohttp, since the `openai` client takes too much CPU time (docs/measurements.md).
"""

import asyncio
import re
import time
from dataclasses import replace
from typing import Any

import aiohttp

from tracemill.pipeline.config.endpoint import EndpointSettings
from tracemill.pipeline.config.sampling import ADDED_SAMPLING
from tracemill.pipeline.engines.chat import Chat, Reply
from tracemill.pipeline.engines.endpoint.answer import Answer, well_formed
from tracemill.pipeline.engines.endpoint.faults import Fault, Kind, http_fault
from tracemill.pipeline.engines.endpoint.served_models import not_found_hint
from tracemill.pipeline.http_client import CONNECTION_ERRORS, describe
from tracemill.pipeline.terminal import printable
from tracemill.verifiers.reasoning.formats import ReasoningFormat

# The widest range that servers agree on: some take a signed 32-bit seed, some an unsigned one.
_SEEDS = 2**31
_SILENT_SECONDS = 600
_SLOWEST_TOKENS_PER_SECOND = 5
_ERROR_BYTES = 2**16
_SHOWN_CHARACTERS = 400
_KEY_PIECE = 8
# A shorter key, such as "EMPTY", is a word that an honest trace may have.
_UNMISTAKABLE_KEY = 12
_HIDDEN = "[key]"
_NO_KEY = "No key was sent. Export it, and name its variable with --key-env (endpoint.key_env)"


class EndpointClient:
    def __init__(
        self,
        session: aiohttp.ClientSession,
        settings: EndpointSettings,
        model: str,
        key: str | None,
        form: ReasoningFormat | None,
    ) -> None:
        self._session = session
        self._settings = settings
        self._model = model
        self._key = key or ""
        self._form = form
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self._why_not_found: asyncio.Task[str | None] | None = None

    async def ask(self, chat: Chat, with_budget: bool) -> Reply | Fault:
        """Sends the chat once. Without a budget, the server stops at the end of its context."""
        answer, started = Answer(chat), time.monotonic()
        patience = self._patience(chat)
        try:
            try:
                await self._receive(self._body(chat, with_budget), answer, patience)
            except CONNECTION_ERRORS as error:
                if not answer.finish_reason:
                    raise _connection_fault(error, patience) from None
            reply = answer.reply(
                time.monotonic() - started, self._settings.reasoning_open, self._form
            )
        except Fault as fault:
            billed = answer.billed()
            if fault.kind is Kind.SILENT and not (self._settings.stream or any(billed)):
                billed = chat.prompt_estimate, chat.sampling.max_tokens  # it may have gone on
            words, hint = self._fit_to_show(fault.words), await self._hint(fault)
            return replace(fault, words=words, hint=hint, billed=billed)
        if len(self._key) >= _UNMISTAKABLE_KEY and self._key in reply.text:
            reply = replace(reply, text=reply.text.replace(self._key, _HIDDEN))
        return reply if with_budget else replace(reply, had_budget=False)

    async def _hint(self, fault: Fault) -> str:
        if fault.cause == "HTTP 401" and not self._key:
            return _NO_KEY
        if fault.cause != "HTTP 404":
            return fault.hint
        self._why_not_found = self._why_not_found or asyncio.create_task(
            not_found_hint(self._session, self._settings.url, self._headers, self._model)
        )
        return self._fit_to_show(await self._why_not_found or fault.hint)

    async def _receive(self, body: dict[str, Any], answer: Answer, patience: float) -> None:
        url, headers = f"{self._settings.url}/chat/completions", self._headers
        async with (
            asyncio.timeout(patience) as deadline,
            self._session.post(url, json=body, headers=headers, allow_redirects=False) as response,
        ):
            if response.status >= 300:
                raise http_fault(response.status, response.headers, await _error_text(response))
            while not answer.ended and (data := await response.content.readany()):
                if answer.feed(data):
                    deadline.reschedule(asyncio.get_running_loop().time() + patience)

    def _body(self, chat: Chat, with_budget: bool) -> dict[str, Any]:
        settings, sampling = self._settings, chat.sampling
        fields = {
            "model": self._model,
            "messages": chat.messages,
            "tools": chat.tools,
            "temperature": sampling.temperature,
            "top_p": sampling.top_p,
            "top_k": sampling.top_k,
            **{name: getattr(sampling, name) for name in ADDED_SAMPLING},
            "seed": chat.seed % _SEEDS,
            settings.max_tokens_field: sampling.max_tokens if with_budget else None,
            "stream": settings.stream,
            "stream_options": {"include_usage": True} if settings.stream else None,
            **settings.extra_body,
        }
        return {name: value for name, value in fields.items() if value is not None}

    def _patience(self, chat: Chat) -> float:
        unseen = 0 if self._settings.stream else chat.sampling.max_tokens
        default = _SILENT_SECONDS + unseen / _SLOWEST_TOKENS_PER_SECOND
        return self._settings.timeout_seconds or default

    def _fit_to_show(self, words: str) -> str:
        """Shortens a message, and masks any piece of the key: an echo may be cut or escaped."""
        words = " ".join(words.split())[: 4 * _SHOWN_CHARACTERS]
        if size := min(len(self._key), _KEY_PIECE):
            masked = list(words)
            for start in range(len(words) - size + 1):
                if words[start : start + size] in self._key:
                    masked[start : start + size] = "\n" * size
            words = re.sub(r"\n+", _HIDDEN, "".join(masked))
        if len(words) > _SHOWN_CHARACTERS:
            words = f"{words[:_SHOWN_CHARACTERS]}…"
        return printable(well_formed(words)).rstrip(". ")


async def _error_text(response: aiohttp.ClientResponse) -> str:
    try:
        body = await response.content.readexactly(_ERROR_BYTES)
    except asyncio.IncompleteReadError as shorter:
        body = shorter.partial
    except aiohttp.ClientError:
        body = b""
    return body.decode(errors="replace")


def _connection_fault(error: Exception, patience: float) -> Fault:
    if isinstance(error, aiohttp.ClientSSLError):
        hint = "Check that endpoint.url is https, and name a private authority in SSL_CERT_FILE"
        return Fault(Kind.FATAL, str(error), hint)
    if isinstance(error, aiohttp.InvalidURL):
        return Fault(Kind.FATAL, describe(error), "Check endpoint.url, and any proxy's")
    if isinstance(error, TimeoutError) and not isinstance(error, aiohttp.ClientError):
        hint = "If the server is only slow, raise endpoint.timeout_seconds"
        return Fault(Kind.SILENT, f"no text for {patience:g} s", hint, cause="time-out")
    if isinstance(error, aiohttp.ClientResponseError):
        return Fault(Kind.FAILED, describe(error))
    return Fault(Kind.FAILED, describe(error), cause="failed connection")
