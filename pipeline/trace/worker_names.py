"""Workers' names. The owner's end in `#` and a number, contributors' in `@` and a fingerprint."""

import hashlib
import re

CONTRIBUTOR = r".+@[0-9a-f]{16}(?::[0-9]+-[0-9]+)?"
"""Also matches a group of them, whose name `group_names.py` builds."""
_CONTRIBUTOR = re.compile(CONTRIBUTOR)


def is_contributor(worker: str) -> bool:
    return _CONTRIBUTOR.fullmatch(worker) is not None


def fingerprint(key: str) -> str:
    """Shortens a public key, given in hex."""
    return hashlib.sha256(bytes.fromhex(key)).hexdigest()[:16]


def key_of(worker: str) -> str:
    """Returns the fingerprint in a contributor's name."""
    return worker.rpartition("@")[2]
