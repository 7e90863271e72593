"""The run folder: who may write to it, its format version, and files that appear whole."""

import errno
import glob
import json
import operator
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from tracemill.pipeline.config.questions import WRITER
from tracemill.pipeline.store.writer_lease import SCRATCH, has_writer, held_lease, holding_lease
from tracemill.tasks.errors import InputError
from tracemill.tasks.paths import user_path

FORMAT = 1
_MANIFEST, _IGNORE = "run.json", ".gitignore"
_OWN_PART = re.compile(r"part-[0-9]{6,}\.parquet")

Stamp = tuple[int, int, int]
"""A file's size, time of change and inode. It changes whenever the file does."""


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_size, status.st_mtime_ns, status.st_ino


def parquet_files(place: Path) -> list[Path]:
    """Lists the Parquet files in and below a folder, except hidden ones."""
    # Path.rglob would also enter hidden folders.
    names = glob.glob("**/*.parquet", root_dir=place, recursive=True)  # noqa: PTH207
    return [place / name for name in sorted(names)]


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.traces = path / "traces"
        self.rejected = path / "rejected"
        self.config = path / "config.yaml"
        self.tasks = path / "tasks.parquet"
        self.ledger = path / "ledger.sqlite"
        self.journal = path / "ledger.journal"
        self.removed = path / "removed.jsonl"
        self.set_aside = path / "set_aside.jsonl"
        self.status = path / "status.json"
        self.pass_rates = path / "pass_rates.parquet"
        self.corrections = path / "corrections.jsonl"
        self.regraded = path / "regraded.jsonl"
        self.weights = path / "weights"
        self.trainer_address = path / "trainer" / "address.json"
        self.questions = path / "question_yield.json"

    @property
    def writer(self) -> "RunFolder":
        """The run that writes this one's questions, if it has any."""
        return RunFolder(self.path / WRITER)

    def parts(self, *places: Path) -> list[Path]:
        """Lists the parts in `places`, by default `traces/` and `rejected/`, oldest first."""
        places = places or (self.traces, self.rejected)
        found = (path for place in places for path in parquet_files(place))
        return sorted(found, key=lambda path: path.name)

    def own_parts(self, *places: Path) -> list[Path]:
        """Those of `parts` that the run wrote. It leaves alone any file that a user has added."""
        named = (path for path in self.parts(*places) if _OWN_PART.fullmatch(path.name))
        return [path for path in named if path.parent in (self.traces, self.rejected)]

    def name_of(self, part: Path) -> str:
        """The ledger's name for a part, such as `traces/part-000000.parquet`."""
        return part.relative_to(self.path).as_posix()

    def exists(self) -> bool:
        return (self.path / _MANIFEST).is_file()

    def in_use(self) -> bool:
        """Whether a run holds the folder now, on any host."""
        return has_writer(self.path)

    def ledgers(self) -> list[Path]:
        """Lists the files that hold the ledger: `journal`, `ledger`, seldom both, or neither."""
        # NFS may remember that a name is missing, but lists a folder afresh.
        there = set(self.path.iterdir())
        return [path for path in (self.journal, self.ledger) if path in there]

    @property
    def ledger_file(self) -> Path:
        """The file that a message about the ledger should name."""
        return self.journal if self.journal.exists() else self.ledger

    def calibration(self, model_key: str) -> Path:
        return self.path / "calibrations" / f"{model_key}.json"

    def manifest(self) -> dict[str, Any]:
        path = self.path / _MANIFEST
        try:
            manifest: dict[str, Any] = json.loads(path.read_bytes())
            version = operator.index(manifest["format"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{path} is damaged. Restore it, or choose another --out.") from None
        if version != FORMAT:
            raise InputError(
                f"{self.path} has format {version}, and this tracemill reads format {FORMAT}. "
                "Upgrade tracemill."
            )
        return manifest

    def write_manifest(self, **entries: Any) -> None:
        self.write_text(_MANIFEST, json.dumps({"format": FORMAT, **entries}, indent=2) + "\n")

    def write_text(self, name: str | Path, text: str) -> None:
        with self.replacing(self.path / name) as draft:
            draft.write_text(text, encoding="utf-8")

    @contextmanager
    def replacing(self, target: Path) -> Iterator[Path]:
        """Gives a path to write, which then takes the place of `target`, durably and at once."""
        draft = self._scratch() / f"{target.name}.draft"
        target.parent.mkdir(exist_ok=True)
        try:
            yield draft
            _sync(draft)
            self.check_lease()
            draft.replace(target)
            _sync(target.parent)
        finally:
            draft.unlink(missing_ok=True)

    def note_regraded(self, lines: str) -> None:
        """Appends to `regraded.jsonl`, durably. It is too long to replace for every change."""
        if not self.regraded.exists():
            self.write_text(self.regraded, "")
        with self.regraded.open("r+b") as file:
            # Checked once the file is open, since the next writer puts a copy in its place.
            self.check_lease()
            end = file.seek(0, os.SEEK_END)
            is_torn = end > 0 and os.pread(file.fileno(), 1, end - 1) != b"\n"
            file.write(b"\n" * is_torn + lines.encode())
            file.flush()
            os.fsync(file.fileno())

    def remove(self, target: Path) -> None:
        """Deletes a file, if it is there. Unlike `unlink`, this fails once the lease is lost."""
        removed = self._scratch() / f"{target.name}.removed"
        with suppress(FileNotFoundError):
            target.replace(removed)
            _sync(target.parent)
            removed.unlink()
        self.check_lease()

    def remove_sqlite(self) -> None:
        for suffix in ("", "-wal", "-shm"):
            self.remove(Path(f"{self.ledger}{suffix}"))

    def check_lease(self) -> None:
        """Raises LeaseLost if another process has taken the folder over from this one."""
        if lease := held_lease(self.path):
            lease.check()

    def _scratch(self) -> Path:
        self.check_lease()
        lease = held_lease(self.path)
        return lease.scratch if lease else self.path / SCRATCH


def find_run(name: str | Path, or_release: bool = False) -> RunFolder:
    """Finds the run that a user has named and checks its format, without locking it."""
    folder = RunFolder(user_path(name).resolve())
    try:
        if folder.exists():
            folder.manifest()
        elif not folder.path.exists():
            # A notebook or a Ray job has another working folder than the shell.
            where = "" if user_path(name).is_absolute() else f" in {Path.cwd()}"
            raise InputError(f"{name}: no such folder{where}. Check the path.")
        elif not or_release:
            hint = f"Name the one that has {_MANIFEST}."
            if folder.traces.is_dir():
                hint = "If it is a release, name the run that it was made from."
            raise InputError(f"{name} is not a run's folder. {hint}")
        elif not folder.traces.is_dir():
            raise InputError(
                f"{name} is neither a run nor a release. Name the folder that holds traces/."
            )
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror}. Check its owner.") from None
    return folder


@contextmanager
def open_folder(out: str) -> Iterator[RunFolder]:
    """Creates or opens a run folder, and keeps other processes out of it."""
    path = user_path(out).resolve()
    _refuse_temporary_copy(path)
    with ExitStack() as stack:
        try:
            path.mkdir(parents=True, exist_ok=True)
            _refuse_foreign(path)
            lease = stack.enter_context(holding_lease(path))
        except OSError as error:
            cause = "it is a file" if error.errno == errno.EEXIST else error.strerror
            raise InputError(
                f"{path} cannot be a run folder: {cause}. Choose another --out."
            ) from None
        folder = RunFolder(path)
        if not (path / _MANIFEST).exists():
            if not (path / _IGNORE).exists():
                folder.write_text(_IGNORE, "# Keeps this run from git and from Ray's uploads.\n*\n")
            folder.write_manifest()
        folder.manifest()
        folder.traces.mkdir(exist_ok=True)
        folder.rejected.mkdir(exist_ok=True)
        if not lease.exclusive and folder.regraded.exists():  # a former writer may have it open
            with folder.replacing(folder.regraded) as draft:
                shutil.copyfile(folder.regraded, draft)
        yield folder


def _refuse_temporary_copy(path: Path) -> None:
    if "/runtime_resources/working_dir_files/" in f"{path}/":
        raise InputError(
            f"{path} is inside Ray's temporary copy of the working directory, which Ray deletes "
            "after the job. Give --out an absolute path."
        )


def _refuse_foreign(path: Path) -> None:
    names = {entry.name for entry in path.iterdir()}
    if _MANIFEST not in names and any(n[0] != "." and n != "lost+found" for n in names):
        raise InputError(
            f"{path} holds other files and no {_MANIFEST}. Give --out a new or empty folder."
        )


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        # Some network file systems cannot sync a folder, since their renames are durable at once.
        if error.errno not in (errno.EINVAL, errno.ENOTSUP) or not path.is_dir():
            raise
    finally:
        os.close(descriptor)
