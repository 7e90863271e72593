"""Finds a trainer's run: at a given address, or in a folder, where it is started if need be."""

import logging
import os
import subprocess
import sys
from contextlib import suppress
from multiprocessing import Pipe
from pathlib import Path
from urllib.parse import urlsplit

from tracemill import version
from tracemill.pipeline.config.gateway import is_loopback
from tracemill.pipeline.config.load import out_of
from tracemill.pipeline.config.run import Config
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.trainers.gpus import gpu_environment
from tracemill.pipeline.trainers.protocol import TrainerAddress
from tracemill.pipeline.workers.worker import EngineLoader
from tracemill.tasks.errors import InputError
from tracemill.tasks.paths import user_path

_log = logging.getLogger(__name__)
_CHILD = "tracemill.pipeline.cli.trainers_run"
_FIRST_CONTACT_SECONDS, _OUTAGE_SECONDS = 15, 600
_STARTS = 5


class RemoteRun:
    def __init__(self, url: str, token: str | None) -> None:
        parts = urlsplit(url if "://" in url else f"http://{url}")
        if parts.scheme != "http" or not is_loopback(parts.hostname or ""):
            raise InputError(
                f"{url} is not on loopback, and the token and weights travel unencrypted. Forward "
                "the run's port with ssh -L, and give http://127.0.0.1:PORT."
            )
        if not (token and token.isascii() and token.strip().isprintable()):
            raise InputError("The run needs a token. Pass the one in its trainer/address.json.")
        self._address = TrainerAddress(url=parts.geturl(), token=token.strip())

    def address(self) -> TrainerAddress:
        return self._address

    def stop(self) -> None:
        """Leaves the run up, since its owner started it."""

    def note_progress(self) -> None:
        """Does nothing, since its owner restarts it."""

    def note_outage(self, seconds: float, has_answered: bool) -> None:
        # An address that has never answered may be mistyped.
        if seconds > (_OUTAGE_SECONDS if has_answered else _FIRST_CONTACT_SECONDS):
            raise RunFailed(
                f"{self._address.url} has not answered for {seconds:.0f} s. "
                "Start the run, and resume the trainer from its checkpoint."
            )


class LocalRun:
    """Uses the run that holds the folder, or else starts one that ends with this process."""

    def __init__(
        self, config: Config, load: EngineLoader | None = None, devices: str | None = None
    ) -> None:
        self._config, self._load, self._devices = config, load, devices
        self.folder = RunFolder(user_path(out_of(config)).resolve())
        self.process: subprocess.Popen[bytes] | None = None
        self._starts = 0

    def address(self) -> TrainerAddress | None:
        # A run that has ended leaves its address, whose port may be another program's now.
        return TrainerAddress.of(self.folder) if self._is_up() else None

    def note_outage(self, seconds: float, has_answered: bool) -> None:
        if self.process and self.process.poll() is None:
            return
        if self.process:
            self._raise_its_error()
            _log.warning("The run in %s was killed, and is being resumed.", self.folder.path)
            self.stop()
        if not self._is_up():
            self._start()
        elif seconds > _OUTAGE_SECONDS:
            raise RunFailed(
                f"No run in {self.folder.path} has answered for {seconds:.0f} s. "
                "Stop any other command that uses that folder, and resume the trainer."
            )

    def note_progress(self) -> None:
        self._starts = 1

    def wait(self) -> None:
        """Waits for a run that has been told to end."""
        assert self.process is not None
        self.process.wait()
        self._raise_its_error(may_end=True)

    def stop(self) -> None:
        """Interrupts the run, if this process started it."""
        if self.process:
            # Closing would not do while a process that the trainer has forked holds the line.
            with suppress(OSError), self._line:
                self._line.send(None)
            self.process.wait()
            self.process = None

    def _is_up(self) -> bool:
        return self.folder.exists() and self.folder.in_use()

    def _start(self) -> None:
        self._starts += 1
        if self._starts > _STARTS:
            raise RunFailed(
                f"The run was killed {_STARTS} times in a row. Check this machine's memory."
            )
        gpus = gpu_environment(self._config, self._devices)
        self._line, theirs = Pipe()
        # The run must see the line close when the trainer is killed.
        os.register_at_fork(after_in_child=self._line.close)
        paths = str(Path(version.__file__).parents[1]), os.environ.get("PYTHONPATH")
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", _CHILD, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=os.environ | gpus | {"PYTHONPATH": os.pathsep.join(filter(None, paths))},
                stdin=subprocess.DEVNULL,
                process_group=0,  # Ctrl-C is for the trainer, which then ends it
            )
        self._line.send((self._config, self._load))

    def _raise_its_error(self, may_end: bool = False) -> None:
        """Does nothing for a run that was killed, which has said nothing."""
        with suppress(EOFError, OSError):
            if isinstance(outcome := self._line.recv(), Exception):
                raise outcome
            if not may_end:
                raise RunFailed(f"The run has stopped at {outcome}. Raise it, and resume.")
