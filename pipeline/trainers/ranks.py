"""Passes a run's details from a trainer's first process to its others, on any node.

It uses the store at which torch's processes meet. A process group would have to be made before the
trainer's own settings for it are known.
"""

import os
from collections.abc import Callable
from datetime import timedelta

from torch.distributed import PrefixStore, rendezvous  # type: ignore[attr-defined]

from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.trainers.protocol import RunDetails

_LONGEST_START = timedelta(days=1)
_PIECE_BYTES = 4 * 2**20  # the store takes at most 8 MiB in a value


class Ranks:
    """Keep it until training starts, since the first process may be the store's host."""

    def __init__(self) -> None:
        self._is_first = True
        self._store: PrefixStore | None = None
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            store, rank, _ = next(rendezvous("env://", timeout=_LONGEST_START))
            # The store may outlast a restart of the processes, and each may open several fleets.
            start = f"tracemill/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '0')}"
            self._store = PrefixStore(f"{start}/{store.add(f'{start}/rank-{rank}', 1)}", store)
            self._is_first = rank == 0

    def details(self, ask: Callable[[], RunDetails]) -> RunDetails:
        """Calls `ask` in the first process, and returns its answer in all."""
        if (store := self._store) is None:
            return ask()
        if not self._is_first:
            if not (count := int(store.get("pieces"))):
                raise RunFailed("The trainer's first process has no run. See its error.")
            return RunDetails.model_validate_json(b"".join(store.get(str(n)) for n in range(count)))
        count = 0
        try:
            details = ask()
            text = details.model_dump_json().encode()
            for start in range(0, len(text), _PIECE_BYTES):
                store.set(str(count), text[start : start + _PIECE_BYTES])  # type: ignore[arg-type]
                count += 1
        finally:
            store.set("pieces", str(count))
        return details
