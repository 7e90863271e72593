"""Runs compilers, and programs that are not Python."""

import _signal  # type: ignore[import-not-found]
import os
import sys

from .programs import write_all

ATTACHMENT = 3


def restore_signals() -> None:
    """Python ignores this one. Dying of it tells the caller that a file grew too large."""
    _signal.signal(_signal.SIGXFSZ, _signal.SIG_DFL)


def build(command: list[str], path: str, source_name: str, product_name: str) -> None:
    """Compiles the attached source, and writes the executable to standard output."""
    _save_attachment(source_name)
    environment = {**os.environ, "PATH": f"{path}:{os.environ['PATH']}"}
    messages_to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
    compiler = os.posix_spawn(command[0], command, environment, file_actions=messages_to_stderr)
    status = os.waitstatus_to_exitcode(os.waitpid(compiler, 0)[1])
    if status < 0:
        os.kill(os.getpid(), -status)
    if status:
        sys.exit(status)
    with open(product_name, "rb") as product:  # noqa: PTH123 - pathlib would slow each fork
        write_all(1, product.read())


def execute(command: list[str], source_name: str) -> None:
    """Runs the attachment: through an interpreter's command, or as an executable if none."""
    if command:
        _save_attachment(source_name)
        os.execv(command[0], command)
    os.set_inheritable(ATTACHMENT, False)
    os.execve(ATTACHMENT, ["main"], os.environ)


def _save_attachment(name: str) -> None:
    with open(ATTACHMENT, "rb") as source, open(name, "wb") as copy:  # noqa: PTH123
        copy.write(source.read())
