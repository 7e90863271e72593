"""Asks a ledger that a run may be writing. That takes no lock, and leaves no file behind."""

import sqlite3
from contextlib import closing
from pathlib import Path
from typing import Any

from tracemill.pipeline.store.folder import RunFolder


def peek(folder: RunFolder, query: str) -> list[Any]:
    """Raises sqlite3.Error if the ledger is missing or cannot be read."""
    # Without a log nobody is writing, and an ordinary reader would make one.
    mode = "mode=ro" if Path(f"{folder.ledger}-wal").exists() else "immutable=1"
    address = f"{folder.ledger.absolute().as_uri()}?{mode}"
    with closing(sqlite3.connect(address, uri=True)) as ledger:
        return ledger.execute(query).fetchall()
