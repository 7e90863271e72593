"""Changes a run that is not going, as a ban, a regrade and `--audit-all` do."""

from collections.abc import Iterator
from contextlib import contextmanager

from tracemill.pipeline.config import Config
from tracemill.pipeline.figures import update_figures
from tracemill.pipeline.gateway.bans import enforce_bans
from tracemill.pipeline.gateway.registry import Registry
from tracemill.pipeline.store.folder import RunFolder
from tracemill.pipeline.store.ledger import Ledger
from tracemill.pipeline.store.opening import open_store
from tracemill.pipeline.store.revocation import move_revoked


@contextmanager
def changing(folder: RunFolder, config: Config, dry_run: bool = False) -> Iterator[Ledger]:
    """The owner's orders are carried out first. The figures and the mirror follow the change."""
    with open_store(folder.path, None if dry_run else config.store.mirror) as store:
        store.start_mirror()
        if not dry_run:
            enforce_bans(Registry(folder), store.ledger)
        while move_revoked(folder, store.ledger):
            pass
        yield store.ledger
        if not dry_run:
            update_figures(config, folder, store.ledger)
