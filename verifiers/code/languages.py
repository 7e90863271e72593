"""The languages that programs may be written in, and where their tools are."""

import re
import shutil
import subprocess
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tracemill.tasks.code_tests import LANGUAGE_NAMES
from tracemill.tasks.errors import InputError


@dataclass(frozen=True)
class Language:
    """`hello` prints 42. `sign` tells code from prose in a block that names no language."""

    key: str
    sign: str
    hello: str
    source_name: str = ""
    tool: str = ""
    flags: tuple[str, ...] = ()
    compiled: bool = False
    install: str = ""
    # Asks a version manager's shim where the real tool is: its arguments, and a path to add.
    locate: tuple[tuple[str, ...], str] | None = None

    @property
    def name(self) -> str:
        return LANGUAGE_NAMES[self.key]


PYTHON = Language(
    "python",
    sign=r"\b(def|import|return)\b|\b(print|input) ?\(",
    hello="import decimal; print(decimal.Decimal(42))",
)
LANGUAGES = {
    language.key: language
    for language in (
        PYTHON,
        Language(
            "cpp",
            sign=r"\bmain\s*\(",
            hello='#include <cstdio>\nint main() { std::puts("42"); }',
            source_name="main.cpp",
            tool="g++",
            # A char is signed on the judges that programs are written for, but not on aarch64.
            flags=(
                "-O2",
                "-std=gnu++20",
                "-fsigned-char",
                "-DONLINE_JUDGE",
                "-pthread",
                "-w",
                "-s",
            ),
            compiled=True,
            install="Install g++ 10 or later (apt install g++)",
        ),
        Language(
            "rust",
            sign=r"\bfn\s+main\b",
            hello='fn main() { println!("42"); }',
            source_name="main.rs",
            tool="rustc",
            flags=("-O", "--edition=2021", "-Awarnings", "-Ccodegen-units=1", "-Cstrip=symbols"),
            compiled=True,
            install="Install Rust with rustup, or apt install rustc",
            locate=(("--print", "sysroot"), "bin/rustc"),
        ),
        Language(
            "javascript",
            sign=r"\b(function|const|let|var|require)\b|\bconsole\.",
            hello="console.log(42)",
            tool="node",
            install="Install Node.js (apt install nodejs)",
            locate=(("--print", "process.execPath"), ""),
        ),
    )
}

_MODULE_SYNTAX = re.compile(
    r"^[ \t]*+(import\b\s*+[\w${*'\"]|export\b\s*+[\w{*])|\bimport\.meta\b", re.MULTILINE
)
_SCRIPT_NAMES = re.compile(r"\b(require|module|exports|__dirname|__filename)\b")
# Only a line that is not indented can be taken to be outside every function.
_TOP_LEVEL_AWAIT = re.compile(r"^(?![\s/*])(?:(?!\basync\b).)*?\bawait\b", re.MULTILINE)


def script_name(source: str) -> str:
    """Node tells a module from a script by its file's name."""
    awaits = _TOP_LEVEL_AWAIT.search(source) and not _SCRIPT_NAMES.search(source)
    return "main.mjs" if awaits or _MODULE_SYNTAX.search(source) else "main.cjs"


@cache
def find_tool(language: Language) -> Path:
    """The real compiler or interpreter. Raises InputError if there is none."""
    missing = f'{language.name} tasks need "{language.tool}", which {{}}. {language.install}.'
    if not (found := shutil.which(language.tool)):
        raise InputError(missing.format("is not on the PATH"))
    if language.locate:
        arguments, rest = language.locate
        try:
            said = subprocess.check_output(
                [found, *arguments], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd="/"
            )
        except (OSError, subprocess.CalledProcessError):
            raise InputError(missing.format("does not run")) from None
        found = str(Path(said.decode().strip(), rest))
    if Path(found).resolve().name in ("ccache", "sccache"):
        found = shutil.which(language.tool, path="/usr/local/bin:/usr/bin") or found
    return Path(found).resolve()


def tool_paths(language: Language) -> tuple[str, ...]:
    """What the tool reads, wherever it is installed."""
    tool = find_tool(language)
    prefix = tool.parent.parent
    parts = ["lib", "lib64", "share/nodejs"]
    if language.compiled:
        parts += ["bin", "libexec", "include"]
    return tuple(map(str, (tool, *(prefix / part for part in parts), *prefix.glob("*-linux-gnu"))))
