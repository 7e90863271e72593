"""Asks until a chat is answered, and tells a bad prompt from a bad server.

A refusal sets a task aside, so it is given only once the server has shown that it is up: by a
reply, or by answering a probe, which is a harmless prompt with the same settings. A server that is
mute, with only empty or broken replies, counts as down.

A failed request is sent again with jittered waits that double from 0.5 s to 30 s. From one prompt's
second 5xx with `Retry-After`, or its eleventh 429, a probe follows each. If five in a row are
answered, or the prompt would wait past `outage_seconds`, its task is set aside. The run ends if the
server goes down five times during one request's tries. Open requests are paid for, so they get up
to `outage_seconds` to finish first.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace

from tenacity import AsyncRetrying, RetryCallState, retry_if_exception_type
from tenacity.wait import wait_base

from tracemill.pipeline.config.endpoint import EndpointSettings
from tracemill.pipeline.engines.chat import Chat, Deferral, Ended, Overhead, Refusal, Reply
from tracemill.pipeline.engines.endpoint.faults import PAUSES, Fault, Kind
from tracemill.pipeline.engines.endpoint.throttle import Throttle
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.http_client import backoff
from tracemill.tasks.task import digest

PROBE = [{"role": "user", "content": "Reply with the word OK."}]
FIRST_BACKOFF_SECONDS = 0.5
_LONGEST_BACKOFF_SECONDS = 30
_FEWEST_PROBES = 3
_MOST_OUTAGES = 5
_MOST_PROMPTS_IN_VAIN = 16
# Pauses before a prompt is suspected. Under a rate limit, any prompt may get many 429s.
_PAUSES_BEFORE_PROBING = {Kind.UNAVAILABLE: 1, Kind.THROTTLED: 10}
_MOST_STRIKES = 5
_CHECK_SERVER = "Check endpoint.url and the server's log"


@dataclass
class _Tries:
    """One chat's retry counters."""

    replies_before: int
    failures: int = 0
    outages: int = 0
    last_chance: bool = False
    pauses: int = 0
    strikes: int = 0
    """The times in a row that it was told to wait while a probe was answered."""
    struck_at: float = 0
    probed: bool = False
    """Whether a probe followed its last request."""
    mute_probes: int = 0
    mute_since: float = 0


class Retrier:
    """Retries chats. `note` gets each retried fault, and all that is billed beside replies."""

    def __init__(
        self,
        settings: EndpointSettings,
        ask: Callable[[Chat, bool], Awaitable[Reply | Fault]],
        note: Callable[[Overhead], None],
    ) -> None:
        self._settings = settings
        self._ask = ask
        self._note = note
        self._open = 0
        self._replies = 0
        self._in_vain: set[str] = set()
        self._deferred: dict[str, list[_Tries]] = {}
        self._throttle = Throttle()
        self._probe: asyncio.Task[bool] | None = None
        self._pause_probe: asyncio.Task[bool] | None = None
        self._mute_probe: asyncio.Task[Reply | Fault] | None = None
        self._replied_as_of = 0.0
        """When the latest request that got a usable reply was sent."""
        self._pause_shown_until = 0.0
        self._failure: str | None = None
        self._give_up_at = 0.0

    def check(self) -> None:
        """Raises RunFailed if it is no use going on. Open requests end first: they are paid for."""
        throttle = self._throttle
        if not self._open and throttle.left > 0 and self._paused_too_long:
            hint = "Run again later, or raise endpoint.outage_seconds"
            self._fail(
                f"takes no request for {throttle.length:,.0f} s or more", throttle.words, hint
            )
        if self._failure and (not self._open or time.monotonic() > self._give_up_at):
            raise RunFailed(self._failure)

    async def settle(self, chat: Chat) -> Ended:
        """Asks until the chat has an outcome. Raises RunFailed once the endpoint has failed."""
        tries = self._tries_of(chat)
        while isinstance(fault := await self._attempt(chat, bool(tries.strikes)), Fault):
            tries.probed = False
            if not await self._may_retry(chat, fault, tries):
                reason = f"the endpoint gave {fault.words}. {fault.hint}"
                return Refusal(chat.id, reason.removesuffix(". "))
            self._note(Overhead(retried=fault.cause))
            if self._settings.priced and (tries.probed or any(fault.billed)):
                self._deferred.setdefault(digest(chat.messages, chat.seed), []).append(tries)
                return Deferral(chat.id)
        self._replies += 1
        self._in_vain.clear()
        return fault

    async def probe(self, like: Chat) -> Reply | Fault:
        """Sends one probe, even during a pause."""
        return self._discard(await self._send(replace(like, messages=PROBE)))

    def _tries_of(self, chat: Chat) -> _Tries:
        """Returns a chat's counters. A deferred chat keeps them under its new id."""
        key = digest(chat.messages, chat.seed) if self._deferred else ""
        if (earlier := self._deferred.get(key)) is None:
            return _Tries(self._replies)
        if len(earlier) == 1:
            del self._deferred[key]
        return earlier.pop()

    async def _may_retry(self, chat: Chat, fault: Fault, tries: _Tries) -> bool:
        """Returns whether to ask again, after waiting until that is due."""
        if fault.kind is Kind.WITHHELD:
            return False
        if fault.kind in PAUSES:
            return await self._may_wait(chat, fault, tries)
        tries.failures += 1
        if fault.kind is Kind.FAILED and tries.failures <= self._settings.retries:
            await asyncio.sleep(_seconds_after(tries.failures))
            return True
        tries.probed = True
        if fault.replied and await self._is_mute(chat, tries):
            tries.last_chance = False
            await self._wait_out_muteness(fault, tries)
        elif not fault.replied and await self._was_down(chat):
            tries.outages += 1
            tries.last_chance = False
            if tries.outages == _MOST_OUTAGES:
                raise self._fail("keeps going down", fault.words, _CHECK_SERVER)
        elif fault.kind in (Kind.REJECTED, Kind.OVERFLOW):
            return False
        elif tries.last_chance:
            self._count_in_vain(chat, fault, tries)
            return False
        else:
            # The server may have come back only just now.
            tries.last_chance = True
        return True

    async def _is_mute(self, chat: Chat, tries: _Tries) -> bool:
        """Whether others get no usable reply either.

        It sends one probe at most: the server may bill them, and the next try is under the cap.
        """
        if tries.mute_probes and self._replied_as_of > tries.mute_since:
            return False
        if self._mute_probe is None or self._mute_probe.done():
            # With the same seed, the model may well draw the same end token at once.
            other = replace(chat, seed=chat.seed + tries.failures)
            self._mute_probe = asyncio.create_task(self.probe(other))
        return not _is_usable(await self._mute_probe)

    async def _wait_out_muteness(self, fault: Fault, tries: _Tries) -> None:
        tries.mute_since = tries.mute_since or time.monotonic()
        tries.mute_probes += 1
        too_long = time.monotonic() > tries.mute_since + self._patience
        if too_long and tries.mute_probes >= _FEWEST_PROBES:
            raise self._fail("fails every request", fault.words, _CHECK_SERVER)
        await asyncio.sleep(_seconds_after(tries.failures))

    @property
    def _patience(self) -> float:
        """A server that has never answered is more likely a wrong address than an outage."""
        return self._settings.outage_seconds if self._replies else 0

    async def _may_wait(self, chat: Chat, fault: Fault, tries: _Tries) -> bool:
        """Returns False once probes show that only this prompt is told to wait."""
        tries.pauses += 1
        if tries.pauses <= _PAUSES_BEFORE_PROBING[fault.kind] and not self._paused_too_long:
            return True
        if not await self._takes_others(chat):
            tries.strikes = 0
            return True
        now, wait = time.monotonic(), fault.wait or _seconds_after(tries.pauses)
        tries.struck_at = tries.struck_at if tries.strikes else now
        tries.strikes += 1
        tries.probed = True
        too_long = now + wait - tries.struck_at > self._settings.outage_seconds
        if too_long or tries.strikes >= _MOST_STRIKES:
            self._throttle.lift()
            self._count_in_vain(chat, fault, tries)
            return False
        # A limit on tokens may let a short prompt through. The others then wait, to make room.
        if fault.kind is Kind.UNAVAILABLE:
            self._throttle.lift()
            await asyncio.sleep(wait)
        return True

    @property
    def _paused_too_long(self) -> bool:
        return self._throttle.length > self._settings.outage_seconds

    async def _takes_others(self, chat: Chat) -> bool:
        """Whether a probe is answered during the pause. One that is not ends the probing in it."""

        async def ask() -> bool:
            if not (answered := _is_answer(await self.probe(chat))):
                self._pause_shown_until = time.monotonic() + self._throttle.left
            return answered

        if self._failure or time.monotonic() < self._pause_shown_until:
            return False
        if self._pause_probe is None or self._pause_probe.done():
            self._pause_probe = asyncio.create_task(ask())
        self._open += 1  # or `check` could take the pause for an outage before the probe is sent
        try:
            return await self._pause_probe
        finally:
            self._open -= 1

    async def _attempt(self, chat: Chat, first: bool = False) -> Reply | Fault:
        await self._throttle.wait(first)
        if self._failure:
            raise RunFailed(self._failure)
        outcome = await self._send(chat)
        if isinstance(outcome, Fault) and outcome.kind is Kind.FATAL:
            raise self._fail("cannot be used", outcome.words, outcome.hint)
        return outcome

    async def _send(self, chat: Chat) -> Reply | Fault:
        self._open += 1
        sent_at = time.monotonic()
        outcome = await self._ask(chat, True)
        if isinstance(outcome, Fault) and outcome.kind is Kind.OVERFLOW:
            self._bill(outcome)
            outcome = await self._ask(chat, False)
        self._open -= 1
        if _is_usable(outcome):
            self._replied_as_of = max(self._replied_as_of, sent_at)
        if _is_answer(outcome):
            self._throttle.note_answer()
        if isinstance(outcome, Fault):
            self._bill(outcome)
            if outcome.kind in PAUSES:
                wait = _seconds_after(self._throttle.count())
                self._throttle.hold(outcome.wait or wait, outcome.words)
        return outcome

    def _bill(self, fault: Fault) -> None:
        if any(fault.billed):
            self._note(Overhead(*fault.billed))

    def _discard(self, outcome: Reply | Fault) -> Reply | Fault:
        if isinstance(outcome, Reply):
            self._note(Overhead(outcome.prompt_tokens, outcome.tokens))
        return outcome

    async def _was_down(self, chat: Chat) -> bool:
        """Waits until the server answers a probe, and says whether that took more than one."""
        if self._probe is None or self._probe.done():
            self._probe = asyncio.create_task(self._await_server(replace(chat, messages=PROBE)))
        return await self._probe

    async def _await_server(self, probe: Chat) -> bool:
        deadline = time.monotonic() + self._patience
        async for attempt in AsyncRetrying(retry=retry_if_exception_type(Fault), wait=_waits()):
            tries = attempt.retry_state.attempt_number
            with attempt:
                await self._expect_answer(probe, tries, deadline)
        return tries > 1

    async def _expect_answer(self, probe: Chat, tries: int, deadline: float) -> None:
        """Sends a probe. Raises its Fault if another is worth sending, and else RunFailed."""
        while isinstance(fault := await self._attempt(probe), Fault) and fault.kind in PAUSES:
            continue
        if _is_answer(self._discard(fault)):
            return
        assert isinstance(fault, Fault)
        if fault.kind in (Kind.REJECTED, Kind.OVERFLOW):
            hint = "Check the model's name, sampling and endpoint.extra_body"
            raise self._fail("rejects every request", fault.words, hint)
        if time.monotonic() > deadline and (tries >= _FEWEST_PROBES or fault.kind is Kind.SILENT):
            raise self._fail("fails every request", fault.words, fault.hint or _CHECK_SERVER)
        raise fault

    def _count_in_vain(self, chat: Chat, fault: Fault, tries: _Tries) -> None:
        """Counts a refused prompt, since a server may answer probes and fail every real one."""
        if chat.refused_before or tries.replies_before != self._replies:
            return
        self._in_vain.add(chat.messages[-1]["content"])
        if len(self._in_vain) >= _MOST_PROMPTS_IN_VAIN:
            raise self._fail("fails every task", fault.words, fault.hint or _CHECK_SERVER)

    def _fail(self, what: str, words: str, hint: str) -> RunFailed:
        if self._failure is None:
            self._failure = f"The endpoint {self._settings.url} {what} ({words}). {hint}."
            self._give_up_at = time.monotonic() + self._settings.outage_seconds
        return RunFailed(self._failure)


def _is_usable(outcome: Reply | Fault) -> bool:
    """Whether the model behind the server works."""
    return isinstance(outcome, Reply) or outcome.kind is Kind.WITHHELD


def _is_answer(outcome: Reply | Fault) -> bool:
    """Whether the server took the request."""
    return _is_usable(outcome) or (isinstance(outcome, Fault) and outcome.replied)


def _waits() -> wait_base:
    return backoff(FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS)


def _seconds_after(failures: int) -> float:
    """Returns the backoff for a count that outlives one call, as a deferred chat's does."""
    state = RetryCallState(AsyncRetrying(), None, (), {})
    state.attempt_number = failures
    return _waits()(state)
