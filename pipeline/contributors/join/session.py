"""Runs a contributor's worker, which takes leases from a gateway and sends traces back."""

import base64
import logging
import math
import re
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar, cast

from pydantic import ValidationError
from tenacity import RetryCallState, Retrying, retry_if_exception_type, stop_after_delay

from tracemill.pipeline.config.sampling import ADDED_SAMPLING, Sampling
from tracemill.pipeline.contributors import protocol as messages
from tracemill.pipeline.contributors.join.client import GatewayClient, Unanswered, Unreachable
from tracemill.pipeline.contributors.join.home import Home
from tracemill.pipeline.contributors.join.pick_model import (
    JoinOptions,
    ModelChoice,
    this_machine,
)
from tracemill.pipeline.contributors.join.pick_share import choose_work, weight_room
from tracemill.pipeline.contributors.protocol import MOST_TRACES, Refused
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.http_client import backoff
from tracemill.pipeline.terminal import pacer
from tracemill.pipeline.weights.working_copy import Fetch, Piece
from tracemill.pipeline.workers.protocol import Lease, Reload, Trial
from tracemill.pipeline.workers.worker import EngineLoader, EngineWorker

_log = logging.getLogger(__name__)
_T = TypeVar("_T")
_LEAST_PAUSE, _MOST_PAUSE, _LEAVING_SECONDS = 0.25, 15, 5
_FIRST_CONTACT_SECONDS, _OUTAGE_SECONDS, _MOST_BODY = 15, 24 * 3600, 2**24
# How long one that could run a smaller model alone waits for a group.
_GROUPING_SECONDS, _STARTING_SECONDS = 60, 900


@dataclass
class SessionCounts:
    worker: str = ""
    sent: int = 0
    too_late: int = 0
    traces: int = 0
    tokens: int = 0
    """With `traces`, the key's credit."""
    progress: float = 0


class Session:
    def __init__(self, client: GatewayClient, home: Home, joining: messages.Joining) -> None:
        self._client, self._home = client, home
        self.url, self.key = client.url, home.key
        declared = {"sampling_keys": list(ADDED_SAMPLING), "kv_cache_dtypes": ["fp8"]}
        self.joining = joining.model_copy(update={**declared, "reloads": True})
        self._worker: EngineWorker | None = None
        self._group: str | None = None
        self._running: set[str] = set()
        self._steps = self._steps_told = self._body_bytes = 0
        self._places: int | None = None
        self._written: dict[str, int] | None = None
        self._version: str | None = None
        self._is_reloading = False
        self._fetch: Fetch | None = None
        self._line_due = pacer()
        self.tally = SessionCounts()

    def offer(self) -> list[messages.OfferedModel]:
        """Waits until the owner can audit something. Empty if the run is over."""
        told = 0.0
        while True:
            # An address that has never answered may be mistyped.
            patience = _OUTAGE_SECONDS if self._home.has_joined else _FIRST_CONTACT_SECONDS
            offer = self._persist(self._join, patience)
            self._persist(self._hand_in)
            if not offer.more_to_come or (told and offer.models and time.monotonic() > told + 60):
                return offer.models
            if not told:
                _log.info("Waiting for the run's own workers to start.")
                told = time.monotonic()
            time.sleep(1)

    def work(self, options: JoinOptions, load: EngineLoader) -> bool:
        """Serves one model, alone or in groups. True if the run goes on with other work."""
        if not (offers := self.offer()):
            return False
        node = this_machine()
        choice, shared = choose_work(offers, node, options)
        if shared:
            from tracemill.pipeline.contributors.join.volunteer import Volunteer  # it needs torch

            volunteer = Volunteer(self, shared, node, weight_room(node, options))
            if (state := volunteer.work(_GROUPING_SECONDS if choice else math.inf)) != "running":
                return state == "model_done"
        assert choice is not None
        _log.info(
            "You are %s. Loading %s on %s.",
            *(self.tally.worker, choice.model.label, node.accelerator or "the CPU"),
        )
        worker = EngineWorker(choice.spec, load)
        engine = worker.start()
        try:
            return self.serve(choice, worker) == "model_done"
        finally:
            # torch aborts a process that ends in the middle of a step.
            worker.stop()
            engine.join(_LEAVING_SECONDS)

    def serve(
        self,
        choice: ModelChoice,
        worker: EngineWorker,
        group: str | None = None,
        has_ended: Callable[[], bool] = lambda: False,
    ) -> messages.RunState:
        """Feeds a worker with leases, until the gateway has no more or its `group` has ended."""
        self._worker, self._group, self._steps_told = worker, group, 0
        self._running.clear()
        while not (trial := self._collect(1)):
            pass
        while not has_ended():
            asked_at = time.monotonic()
            granted = self._persist(lambda: self._exchange(choice, trial))
            if granted.state != "running":
                return granted.state
            self._start(granted.leases, choice)
            self._persist(partial(self._follow_weights, granted.reload))
            self._collect(granted.wait_seconds)
            time.sleep(max(0, asked_at + _LEAST_PAUSE - time.monotonic()))
        self._worker = None
        self._running.clear()
        return "running"

    def volunteer(self, offer: messages.Volunteering) -> messages.Seating:
        """Asks for a seat in a group. Traces that an earlier one left are handed in first."""
        self._persist(self._hand_in)
        seating = self._persist(lambda: self._client.post("groups", offer, messages.Seating))
        self._note(seating.account)
        return seating

    def _follow_weights(self, wanted: str | None) -> None:
        """Has the engine load a trainer's weights, and brings it the piece that it waits for."""
        assert self._worker is not None
        if wanted and not self._is_reloading:
            self._is_reloading = True
            self._worker.deliver([Reload(wanted)])
        if self._fetch:
            asked = messages.Fetching(**vars(self._fetch))
            got = self._client.post("weights", asked, messages.Fetched)
            self._fetch = None
            data = base64.b64decode(got.data)
            self._worker.supply(Piece(got.version, got.is_snapshot, got.size, data))

    def leave(self) -> None:
        """Sends finished traces and returns leases. On failure, traces stay on disk."""
        if not self.tally.worker:
            return
        with suppress(RunFailed):
            self._collect(0)
        # The gateway may still be busy with a request that was interrupted.
        deadline = time.monotonic() + _LEAVING_SECONDS
        with suppress(Refused, RunFailed):
            while time.monotonic() < deadline:
                with suppress(Unreachable):
                    self._hand_in()
                    self._note(self._client.post("leave", messages.Leaving(), messages.Account))
                    break
                time.sleep(_LEAST_PAUSE)

    def _join(self) -> messages.Offer:
        offer = self._client.post("join", self.joining, messages.Offer)
        self.tally.worker, self._body_bytes = offer.worker, min(_MOST_BODY, offer.max_body_bytes)
        self._home.note_joined(self._client.pin)
        return offer

    def _exchange(self, choice: ModelChoice, trial: Trial) -> messages.Granted:
        self._hand_in()
        asking = messages.Asking(
            model=choice.offered.id,
            group=self._group,
            engine=_label(trial.engine),
            dtype=cast(messages.Precision, trial.dtype),
            accelerator=_label(trial.accelerator),
            capacity=min(choice.capacity, self._places or choice.capacity),
            steps=min(10**6, self._steps - self._steps_told),
            held=list(self._running),
            written=self._written,
            version=self._version,
            reloads=True,
            sampling_keys=self.joining.sampling_keys,
            kv_cache_dtypes=self.joining.kv_cache_dtypes,
        )
        granted = self._client.post("leases", asking, messages.Granted)
        self._steps_told = self._steps
        self._note(granted.account)
        return granted

    def _hand_in(self) -> None:
        while self._home.traces:
            batch, size = list[messages.TraceIn](), 100
            for trace in self._home.traces.values():
                size += len(trace.model_dump_json()) + 1
                if batch and (size > self._body_bytes or len(batch) == MOST_TRACES):
                    break
                batch.append(trace)
            sending = messages.Submitting(traces=batch)
            outcomes = self._client.post("traces", sending, messages.Receipt).outcomes
            self.tally.sent += outcomes.count("stored")
            self.tally.too_late += len(batch) - outcomes.count("stored")
            for trace in batch:
                self._home.forget(trace.lease)

    def _start(self, leases: list[messages.LeaseOut], choice: ModelChoice) -> None:
        assert self._worker is not None
        for lease in leases:
            if lease.id in self._running:
                continue
            if len(self._running) >= choice.capacity:
                raise RunFailed("The gateway sent more leases than were asked for. Ask its owner.")
            self._worker.deliver([_checked(lease, choice)])
            self._running.add(lease.id)

    def _collect(self, wait: float) -> Trial | None:
        if self._worker is None:
            time.sleep(wait)
            return None
        report = self._worker.report(wait)
        self._steps = report.steps
        self._places = report.places
        self._written = report.written
        self._version = report.version
        self._is_reloading &= not report.reloaded
        self._fetch = report.fetch or self._fetch
        for done in report.submissions:
            proof = base64.b64encode(done.proof or b"").decode()
            self._home.keep(
                messages.TraceIn(lease=done.lease, output_ids=done.ids.tolist(), proof=proof)
            )
            self._running.discard(done.lease)
        if report.error:
            raise RunFailed(f"The engine failed: {report.error.rstrip('.')}.")
        return report.trial

    def _persist(self, action: Callable[[], _T], patience: float = _OUTAGE_SECONDS) -> _T:
        """Retries `action` while the gateway is unreachable, for `patience` seconds."""

        def gives_up(state: RetryCallState) -> bool:
            # The address is right, so a first contact need not give up early.
            is_there = state.outcome and isinstance(state.outcome.exception(), Unanswered)
            return stop_after_delay(max(patience, _STARTING_SECONDS) if is_there else patience)(
                state
            )

        retrying = Retrying(
            retry=retry_if_exception_type(Unreachable),
            wait=backoff(0.5, _MOST_PAUSE),
            stop=gives_up,
            before_sleep=self._warn_once,
            sleep=self._collect_for,
            reraise=True,
        )
        try:
            found: _T = retrying(self._rejoining, action)
        except Unreachable as error:
            raise RunFailed(f"{self._outage(error)}. Check the address, and join again.") from None
        if retrying.statistics["attempt_number"] > 1:
            _log.info("The gateway answers again.")
        return found

    def _rejoining(self, action: Callable[[], _T]) -> _T:
        """Runs `action`, and joins again if the gateway has forgotten this key."""
        try:
            return action()
        except Refused as refusal:
            if refusal.status != 428:
                raise
        self._join()
        return action()

    def _warn_once(self, state: RetryCallState) -> None:
        if state.attempt_number == 1 and state.outcome:
            outage = self._outage(state.outcome.exception())
            _log.warning("%s. Trying again; finished traces are kept.", outage)

    def _outage(self, error: object) -> str:
        return f"{self._client.url} does not answer ({str(error).rstrip('.')})"

    def _collect_for(self, seconds: float) -> None:
        """Waits, while the engine goes on and its traces go to disk."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self._collect(left)

    def _note(self, account: messages.Account) -> None:
        tally = self.tally
        tally.traces = account.traces
        tally.tokens = account.tokens
        tally.progress = account.progress
        if self._line_due():
            # In a group, only the leader holds traces.
            here = f" Here: {len(self._running)} traces under way, {tally.sent:,} sent."
            here *= bool(self._running or tally.sent)
            _log.info(
                f"The run is {tally.progress:.0%} done.{here} Your credit: {tally.tokens:,} tokens."
            )


def _checked(lease: messages.LeaseOut, choice: ModelChoice) -> Lease:
    model = choice.model
    with suppress(ValidationError):
        sampling = Sampling(**lease.model_dump(include=set(Sampling.model_fields)))
        fits = len(lease.input_ids) + sampling.max_tokens <= model.context
        if fits and max(lease.input_ids) < model.vocabulary:
            return Lease(
                lease.id, lease.input_ids, sampling, lease.seed, lease.ends_loops, lease.version
            )
    raise RunFailed(f"The gateway sent a lease that {model.label} cannot run. Join again.")


def _label(text: str) -> str:
    return re.sub(r"^[^A-Za-z0-9]+|[^A-Za-z0-9 ()+,._/-]", "", text)[:64] or "unknown"
