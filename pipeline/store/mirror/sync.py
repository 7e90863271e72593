"""Keeps a copy of a run's folder elsewhere, from a thread of its own, and resumes from that.

Files go in an order that leaves a run to resume at every moment: tasks before their traces, and a
revoked trace to `rejected/` before it leaves `traces/`. Of two copies that run at once, the first
to write keeps the mirror.
"""

import logging
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.store.folder import RunFolder, Stamp, stamp_of
from tracemill.pipeline.store.mirror.files import FAULTS, UNSURE, Remote, in_order, local_files
from tracemill.pipeline.store.mirror.restore import restore
from tracemill.pipeline.store.writer_lease import LeaseLost
from tracemill.tasks.errors import first_line

_log = logging.getLogger(__name__)
_GLANCE_SECONDS, _SCAN_SECONDS, _WARN_SECONDS = 0.1, 5, 300
_CHECK_SECONDS = 300
_LAST_TRIES = 3


@contextmanager
def mirrored(folder: RunFolder, address: str | None) -> Iterator[Callable[[], None]]:
    """Restores the folder if it needs that, and gives the function that starts the copying.

    That is called once the settings are known to fit the run, since it takes the mirror over.
    """
    if address is None:
        yield lambda: None
        return
    mirror = _Mirror(folder, Remote(address, folder))
    try:
        yield mirror.start
    except BaseException:
        try:
            mirror.finish()
        except RunFailed as error:
            _log.warning("%s", error)
        raise
    mirror.finish()


class _Mirror:
    def __init__(self, folder: RunFolder, remote: Remote) -> None:
        self._folder, self._remote = folder, remote
        with self._reaching():
            self._record = restore(folder, remote)
        self._there: set[str] = set()
        self._check_at = time.monotonic() + _CHECK_SECONDS
        self._stop = threading.Event()
        self._fault: str | None = "its copying broke off"
        self._thread = threading.Thread(target=self._work, name="mirror", daemon=True)

    def start(self) -> None:
        record = self._record
        record.owner, record.place = record.owner or secrets.token_hex(16), str(self._folder.path)
        record.save(self._folder)
        with self._reaching():
            self._remote.claim(record.owner)
            self._there = set(self._remote.copies())
        record.restoring = False
        record.save(self._folder)
        self._thread.start()

    def finish(self) -> None:
        if self._thread.ident is None:
            return
        self._stop.set()
        self._thread.join(2)
        if self._thread.is_alive():
            _log.info("Waiting for the mirror to catch up.")
            self._thread.join()
        if self._fault:
            raise RunFailed(
                f"The traces are safe in {self._folder.path}, but the mirror {self._remote.name} "
                f"is behind: {self._fault}. Fix that, then run again."
            )

    def _work(self) -> None:
        """Follows the run, then makes the last copy. In this thread, no interrupt can cut it."""
        self._follow()
        self._check_at = 0
        for attempt in range(_LAST_TRIES):
            time.sleep(attempt)
            self._fault = self._try_to_copy()
            if self._fault is None:
                return

    def _follow(self) -> None:
        """A part is sent as soon as it is written. The other files are looked at now and then."""
        seen, due, warned = None, 0.0, None
        while not self._stop.wait(_GLANCE_SECONDS):
            changed = self._parts_changed_at()
            if time.monotonic() < due and (changed == seen or warned is not None):
                continue
            seen, fault = changed, self._try_to_copy()
            due = time.monotonic() + _SCAN_SECONDS
            if fault is None and warned is not None:
                warned = None
                _log.info("The mirror has caught up.")
            elif fault is not None and (warned is None or due - warned >= _WARN_SECONDS):
                warned = due
                _log.warning("The mirror is behind, and the run goes on: %s.", fault)

    def _parts_changed_at(self) -> list[int] | None:
        with suppress(OSError):
            return [
                path.stat().st_mtime_ns for path in (self._folder.traces, self._folder.rejected)
            ]
        return None

    def _try_to_copy(self) -> str | None:
        try:
            if time.monotonic() >= self._check_at:
                self._check_copies()
                self._check_at = time.monotonic() + _CHECK_SECONDS
            return self._copy()
        except LeaseLost:
            self._stop.set()
            return None  # the next writer sends what is left
        except FAULTS as error:
            return first_line(error)

    def _check_copies(self) -> None:
        """Finds copies that were deleted or replaced. A bucket lets even a frozen writer do so."""
        copies = self._remote.copies()
        if self._remote.owner() == self._record.owner:  # a drive that is unmounted lacks them all
            self._record.keep_only(copies)

    def _copy(self) -> str | None:
        """Copies what has changed, and says what stopped it. The mirror stays resumable."""
        record, local = self._record, local_files(self._folder)
        changed = [name for name in in_order(local) if record.copied.get(name) != local[name]]
        deleted = self._there - local.keys()
        if not changed and not deleted:
            return None
        if "run.json" not in local:
            return "the run's folder has gone, and the mirror is left as it is"
        if (owner := self._remote.owner()) is None or owner != record.owner:
            return "it has gone" if owner is None else "the run was resumed from it elsewhere"
        if not record.knows(self._remote.mark(owner)):
            return "a copy of the run's folder has written to it"
        # A status changes all the time, and an older one does no harm.
        mark = secrets.token_hex(16) if deleted or changed != [self._folder.status.name] else None
        # Saved first, so that after a crash no change of ours looks like a later folder's.
        record.marks += [mark] if mark else []
        record.copied |= dict.fromkeys(changed, UNSURE)
        record.save(self._folder)
        whole = True
        try:
            if mark:
                self._remote.set_mark(owner, mark)
                record.marks = [mark]
            for name in changed:
                whole &= self._send(name, local[name])
            for name in deleted if whole else ():
                self._remote.delete(name)
                self._there.discard(name)
                record.copied.pop(name, None)
        finally:
            record.save(self._folder)
        return None

    def _send(self, name: str, listed: Stamp) -> bool:
        """Sends a file. A part that changed since the listing waits for its revoked rows to go."""
        try:
            file = (self._folder.path / name).open("rb")
        except FileNotFoundError:
            return False
        with file:
            now = stamp_of(os.fstat(file.fileno()))
            if now != listed and name.startswith("traces/"):
                return False
            self._there.add(name)
            self._remote.put(name, file)
        self._record.copied[name] = now
        return True

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except FAULTS as error:
            raise RunFailed(
                f"The mirror {self._remote.name} cannot be used: {first_line(error)}. "
                "Check store.mirror, its credentials and the network."
            ) from None
