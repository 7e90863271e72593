"""The trainer's side: publishes weights, orders groups and takes them. It knows nothing of TRL."""

import http.client
import itertools
import json
import logging
import operator
import secrets
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, Protocol
from urllib.parse import urlsplit

from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.trainers import protocol
from tracemill.pipeline.trainers.protocol import (
    EndedGroup,
    GroupOrder,
    GroupsAnswer,
    RunDetails,
    TrainerAddress,
    Wanted,
)
from tracemill.pipeline.weights.patch import Patch
from tracemill.pipeline.weights.snapshot import Snapshot
from tracemill.tasks.errors import InputError

if TYPE_CHECKING:
    import torch

_log = logging.getLogger(__name__)
# The run answers a patch only once it has hashed the whole model.
_SILENT_SECONDS, _RETRY_SECONDS = 3600, 0.2

Body = Callable[[], Iterable[bytes | memoryview]]
Share = Callable[[Callable[[], RunDetails]], RunDetails]


class RunLocator(Protocol):
    def address(self) -> TrainerAddress | None: ...

    def note_outage(self, seconds: float, has_answered: bool) -> None:
        """Called while the run does not answer. Raises an error to give up."""

    def note_progress(self) -> None:
        """Called when the run has returned groups."""


class TrainerClient:
    """Waits out a restart of the run, and then orders its groups again."""

    def __init__(self, run: RunLocator, share: Share = operator.call) -> None:
        """`share` lets one of a trainer's processes ask for the run's details for all."""
        self._run = run
        self._has_answered = False
        self._snapshot: Snapshot | None = None
        self._numbers = itertools.count()
        self._orders: dict[str, GroupOrder] = {}
        self._trainer = secrets.token_hex(8)
        self.version: str | None = None
        self.batch = 0
        self.progress = 0.0
        self.revoked = 0
        """How many of the rollouts that it took were revoked afterwards."""
        self.details = share(
            lambda: RunDetails.model_validate_json(self._request("GET", protocol.RUN))
        )

    def begin(self) -> None:
        """Forgets all orders, for a training that starts or resumes."""
        self._trainer = secrets.token_hex(8)
        self._orders.clear()

    def publish(self, tensors: Mapping[str, "torch.Tensor"]) -> int:
        """Makes these the current weights, and returns the bytes that had to be sent."""
        old, new = self._snapshot, Snapshot.of(tensors)
        version, sent = new.version(), 0
        if not self._is_known(version):
            if old and self.version and old.shapes == new.shapes and self._is_known(self.version):
                data = Patch.between(old, new, self.version, version).data
                self._request("PUT", f"{protocol.PATCHES}/{version}", lambda: [data])
                sent = len(data)
            else:
                self._request("PUT", f"{protocol.SNAPSHOTS}/{version}", new.chunks)
                sent = new.size
        self._snapshot, self.version = new, version
        if old:
            old.close()
        return sent

    def order(self, tasks: Sequence[str], size: int) -> str:
        """Notes a group for the current weights, which the next request sends. Returns its id."""
        assert self.version is not None
        name = f"{self._trainer}-{next(self._numbers)}"
        self._orders[name] = GroupOrder(id=name, version=self.version, size=size, tasks=list(tasks))
        return name

    def take(self, names: Sequence[str]) -> list[EndedGroup]:
        """Waits for these groups. One that has become too old is made anew, by current weights."""
        while True:
            groups = self._exchange(take=list(names))
            if groups is not None and not any(group.too_old for group in groups):
                break
            for group in (each for each in groups or () if each.too_old):
                assert self.version is not None
                self._orders[group.id].version = self.version
        for name in names:
            del self._orders[name]
        self._run.note_progress()
        return groups

    def cancel_orders(self, ends_run: bool = False) -> None:
        self._orders.clear()
        while self._exchange(take=[], ends_run=ends_run) is None:
            pass

    def close(self) -> None:
        if self._snapshot:
            self._snapshot.close()
        self._snapshot = None

    def _exchange(self, take: list[str], ends_run: bool = False) -> list[EndedGroup] | None:
        wanted = Wanted(
            trainer=self._trainer,
            batch=self.batch,
            version=self.version,
            progress=self.progress,
            groups=list(self._orders.values()),
            take=take,
            ends_run=ends_run,
        )
        body = wanted.model_dump_json().encode()
        text = self._request("POST", protocol.GROUPS, lambda: [body])
        answer = GroupsAnswer.model_validate_json(text)
        if answer.revoked:
            self.revoked += answer.revoked
            _log.warning(
                "Rollouts that were trained on, and whose worker has since been removed: %d. Each "
                "had passed its own audit. To undo them, resume from an earlier checkpoint.",
                answer.revoked,
            )
        return answer.groups

    def _is_known(self, version: str) -> bool:
        return self._request("GET", f"{protocol.VERSIONS}/{version}") == b"true"

    def _request(self, method: str, path: str, body: Body = tuple) -> bytes:
        down_since: float | None = None
        while not (address := self._run.address()) or not (
            answer := _send(address, method, path, body)
        ):
            down_since = down_since or time.monotonic()
            self._run.note_outage(time.monotonic() - down_since, self._has_answered)
            time.sleep(_RETRY_SECONDS)
        status, text = answer
        self._has_answered = True
        if status == 200:
            return text
        reason = f"HTTP {status}. Check that this is the address of a run."
        with suppress(ValueError, LookupError, TypeError):
            reason = str(json.loads(text)["error"])
        raise (RunFailed if status >= 500 else InputError)(f"{address.url} refuses: {reason}")


def _send(address: TrainerAddress, method: str, path: str, body: Body) -> tuple[int, bytes] | None:
    """Returns the status and the answer, or None if there was none."""
    length = sum(map(len, body()))
    headers = {"authorization": f"Bearer {address.token}", "content-length": str(length)}
    host = urlsplit(address.url).netloc
    with (
        suppress(OSError, http.client.HTTPException),
        closing(http.client.HTTPConnection(host, timeout=_SILENT_SECONDS)) as connection,
    ):
        connection.connect()
        with suppress(ConnectionError):  # a refusal may come before all of the body is sent
            connection.request(method, path, body(), headers)
        response = connection.getresponse()
        return response.status, response.read()
    return None
