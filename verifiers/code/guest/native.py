"""Runs compilers, and programs that are not Python."""

import _signal  # type: ignore[import-not-found]
import os
import re
import sys

from .programs import write_all

ATTACHMENT = 3

# How GCC and rustc say that a process of theirs was killed. They then exit as for a bad program.
_HELPER_KILLED = rb"(Killed|Terminated) signal terminated|signal:? (9|15) [\[(]"
_MESSAGE_BYTES = 1 << 16


def restore_signals() -> None:
    """Python takes these over. Dying of them tells the caller of too large a file, or a kill."""
    for number in (_signal.SIGXFSZ, _signal.SIGINT):
        _signal.signal(number, _signal.SIG_DFL)


def build(command: list[str], path: str, source_name: str, product_name: str) -> None:
    """Compiles the attached source, and writes the executable to standard output."""
    _save_attachment(source_name)
    environment = {**os.environ, "PATH": f"{path}:{os.environ['PATH']}"}
    messages_to_stderr = [(os.POSIX_SPAWN_DUP2, 2, 1)]
    compiler = os.posix_spawn(command[0], command, environment, file_actions=messages_to_stderr)
    status = os.waitstatus_to_exitcode(os.waitpid(compiler, 0)[1])
    if status > 0 and re.search(_HELPER_KILLED, os.pread(2, _MESSAGE_BYTES, 0)):
        status = -_signal.SIGKILL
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
