"""Asks until a chat is answered, and tells a bad prompt from a bad server.

A refusal sets a task aside, so it is given only once the server has answered a probe: a harmless
prompt with the same settings.
"""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace
from itertools import count

from tracemill.pipeline.engines.chat import Chat, Refusal, Reply
from tracemill.pipeline.engines.endpoint_faults import Fault, Kind
from tracemill.pipeline.engines.endpoint_settings import EndpointSettings
from tracemill.pipeline.errors import RunFailed

PROBE = [{"role": "user", "content": "Reply with the word OK."}]
FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
_FEWEST_PROBES = 3
_MOST_OUTAGES = 5
_MOST_PROMPTS_IN_VAIN = 16
_CHECK_SERVER = "Check endpoint.url and the server's log"


class Retrier:
    def __init__(
        self, settings: EndpointSettings, ask: Callable[[Chat, bool], Awaitable[Reply | Fault]]
    ) -> None:
        self._settings, self._ask = settings, ask
        self._open = 0
        self._replies = 0
        self._in_vain: set[str] = set()
        self._probe: asyncio.Task[bool] | None = None
        self._held_until = 0.0
        self._throttled_since: float | None = None
        self._holds = 0
        self._throttle_words = ""
        self._failure: str | None = None
        self._give_up_at = 0.0

    def check(self) -> None:
        """Raises RunFailed if it is no use going on. Open requests end first: they are paid for."""
        now, outage = time.monotonic(), self._settings.outage_seconds
        wait = self._held_until - (self._throttled_since or now)
        if not self._open and self._held_until > now and wait > outage:
            cure = "Run again later, or raise endpoint.outage_seconds"
            self._fail(f"takes no request for {wait:,.0f} s or more", self._throttle_words, cure)
        if self._failure and (not self._open or now > self._give_up_at):
            raise RunFailed(self._failure)

    async def settle(self, chat: Chat) -> Reply | Refusal:
        """Raises RunFailed once the endpoint has failed."""
        replies, failures, outages, last_chance = self._replies, 0, 0, False
        while isinstance(fault := await self._attempt(chat), Fault):
            if fault.kind is Kind.WITHHELD:
                return _refusal(chat, fault)
            failures += 1
            if fault.kind is Kind.FAILED and failures <= self._settings.retries:
                await asyncio.sleep(_backoff(failures))
            elif await self._was_down(chat):
                outages, last_chance = outages + 1, False
                if outages == _MOST_OUTAGES:
                    raise self._fail("keeps going down", fault.words, _CHECK_SERVER)
            elif fault.kind in (Kind.REJECTED, Kind.OVERFLOW):
                return _refusal(chat, fault)
            elif last_chance:
                if replies == self._replies:
                    self._count_in_vain(chat, fault)
                return _refusal(chat, fault)
            else:
                # The server may have come back only just now.
                last_chance = True
        self._replies += 1
        self._in_vain.clear()
        return fault

    async def _attempt(self, chat: Chat) -> Reply | Fault:
        """One try, however often it is throttled."""
        with_budget = True
        while True:
            while (wait := self._held_until - time.monotonic()) > 0:
                await asyncio.sleep(wait + random.uniform(0, min(wait / 4, 1)))
            if self._failure:
                raise RunFailed(self._failure)
            self._open += 1
            outcome = await self._ask(chat, with_budget)
            self._open -= 1
            if isinstance(outcome, Reply):
                self._throttled_since, self._holds = None, 0
                return outcome
            if outcome.kind is Kind.FATAL:
                raise self._fail("cannot be used", outcome.words, outcome.cure)
            if outcome.kind is Kind.THROTTLED:
                self._hold(outcome)
            elif outcome.kind is Kind.OVERFLOW and with_budget:
                with_budget = False
            else:
                return outcome

    def _hold(self, fault: Fault) -> None:
        now = time.monotonic()
        # Requests that were sent together are throttled together, and count once.
        self._holds += now >= self._held_until or not self._holds
        self._held_until = max(self._held_until, now + (fault.wait or _backoff(self._holds)))
        self._throttled_since = self._throttled_since or now
        self._throttle_words = fault.words

    async def _was_down(self, chat: Chat) -> bool:
        """Waits until the server answers a probe, and says whether that took more than one."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._await_server(replace(chat, messages=PROBE)))
        return await self._probe

    async def _await_server(self, probe: Chat) -> bool:
        # A server that has never answered is more likely a wrong address than an outage.
        deadline = time.monotonic() + (self._settings.outage_seconds if self._replies else 0)
        for tries in count(1):
            fault = await self._attempt(probe)
            if isinstance(fault, Reply) or fault.kind is Kind.WITHHELD:
                break
            if fault.kind in (Kind.REJECTED, Kind.OVERFLOW):
                cure = "Check the model's name, sampling and endpoint.extra_body"
                raise self._fail("rejects every request", fault.words, cure)
            if time.monotonic() > deadline and (
                tries >= _FEWEST_PROBES or fault.kind is Kind.SILENT
            ):
                raise self._fail("fails every request", fault.words, fault.cure or _CHECK_SERVER)
            await asyncio.sleep(_backoff(tries))
        return tries > 1

    def _count_in_vain(self, chat: Chat, fault: Fault) -> None:
        """A server can answer the short probe and still fail every real prompt."""
        self._in_vain.add(chat.messages[-1]["content"])
        if len(self._in_vain) >= _MOST_PROMPTS_IN_VAIN:
            raise self._fail("fails every task", fault.words, fault.cure or _CHECK_SERVER)

    def _fail(self, what: str, words: str, cure: str) -> RunFailed:
        if self._failure is None:
            self._failure = f"The endpoint {self._settings.url} {what} ({words}). {cure}."
            self._give_up_at = time.monotonic() + self._settings.outage_seconds
        return RunFailed(self._failure)


def _refusal(chat: Chat, fault: Fault) -> Refusal:
    return Refusal(chat.id, f"the endpoint gave {fault.words}. {fault.cure}".removesuffix(". "))


def _backoff(failures: int) -> float:
    longest = min(FIRST_BACKOFF_SECONDS * 2 ** min(failures - 1, 20), _LONGEST_BACKOFF_SECONDS)
    return random.uniform(longest / 2, longest)
