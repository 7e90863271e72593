"""Downloads from the Hub, and tries again after an error that will pass."""

import glob
import json
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import tenacity
from huggingface_hub import constants, list_repo_files, snapshot_download
from huggingface_hub.utils import httpx  # type: ignore[attr-defined]

from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.hub_errors import announce, cause_of, response_of, wait_asked
from tracemill.tasks.errors import InputError

T = TypeVar("T")
# Safetensors only, since pickled weights can run code.
_MODEL_FILES = ["*.safetensors", "*.json"]
_OTHER_FORMATS = ["*/*", "consolidated*"]
# About 15 minutes without `Retry-After`. A try keeps the files that the one before finished.
_TRIES_FOR_WEIGHTS = 20
# Xet raises built-in errors, and so does the client for a file that arrived cut short.
_BROKEN_TRANSFER = re.compile(r"CAS (service|Client) error|Reqwest|Consistency check", re.I)


class _Incomplete(OSError):
    pass


def patiently(download: Callable[[], T], tries: int, unreachable: bool = False) -> T:
    """Retries passing errors. A Hub that is `unreachable` counts once it is known to exist."""
    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception(lambda error: _will_pass(error, unreachable)),
        stop=tenacity.stop_after_attempt(tries),
        wait=wait_asked,
        before_sleep=announce,
        sleep=time.sleep,
        reraise=True,
    )
    return retrying(download)


def download_weights(name: str, revision: str, only: list[str] | None = None) -> str:
    """Returns the folder of a model's weights, or of its settings and `only` these weight files."""
    patterns = _MODEL_FILES if only is None else ["*.json", *map(glob.escape, only)]

    def download() -> str:
        folder = snapshot_download(
            name, revision=revision, allow_patterns=patterns, ignore_patterns=_OTHER_FORMATS
        )
        # If the Hub does not answer, the client returns whatever part the cache holds.
        if missing := _missing_weights(Path(folder), only):
            if constants.HF_HUB_OFFLINE or not _has_safetensors(name, revision):
                raise InputError(
                    f"{name} has no {missing} in {folder}. Use a model with safetensors weights, "
                    "and unset HF_HUB_OFFLINE unless it is downloaded."
                )
            raise _Incomplete(f"{missing} did not arrive")
        return folder

    try:
        return patiently(download, _TRIES_FOR_WEIGHTS, unreachable=True)
    except Exception as error:  # the Hub client and its HTTP library share no base class
        if not _will_pass(error, unreachable=True):
            raise
        # A worker is not started again after RunFailed, which would only repeat the tries.
        raise RunFailed(
            f"{name} could not be downloaded in {_TRIES_FOR_WEIGHTS} tries: {cause_of(error)}. "
            "Check the node's network and HF_TOKEN, and run again: finished files are kept."
        ) from None


def _has_safetensors(name: str, revision: str) -> bool:
    files = list_repo_files(name, revision=revision)
    return any(re.fullmatch(r"(?!consolidated)[^/]*\.safetensors", each) for each in files)


def _missing_weights(folder: Path, shards: list[str] | None) -> str | None:
    index = folder / "model.safetensors.index.json"
    if shards is None and not index.exists():
        return None if any(folder.glob("*.safetensors")) else "model.safetensors"
    if shards is None:
        shards = list(json.loads(index.read_bytes()).get("weight_map", {}).values())
    return min((each for each in shards if not (folder / each).exists()), default=None)


def _will_pass(error: BaseException, unreachable: bool) -> bool:
    if (response := response_of(error)) is not None:
        return response.status_code >= 500 or response.status_code in (408, 429)
    if isinstance(error, httpx.ConnectError | httpx.ConnectTimeout):
        return unreachable
    if isinstance(error, httpx.TransportError | _Incomplete) or _BROKEN_TRANSFER.search(str(error)):
        return True
    return error.__cause__ is not None and _will_pass(error.__cause__, unreachable)
