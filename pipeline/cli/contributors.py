"""`tracemill contributors`."""

import json
import sqlite3
import time
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from contextlib import closing, suppress
from typing import Any

from tracemill.pipeline.cli.output import print_table
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.gateway.bans import enforce_bans
from tracemill.pipeline.gateway.registry import Entry, Order, Registry
from tracemill.pipeline.gateway.signing import fingerprint
from tracemill.pipeline.progress import say, show_messages
from tracemill.pipeline.store.contributions import ACCEPTED
from tracemill.pipeline.store.database import open_database
from tracemill.pipeline.store.folder import RunFolder, open_folder
from tracemill.pipeline.store.ledger import REJECTED, Ledger
from tracemill.pipeline.store.recovery import reconcile
from tracemill.pipeline.store.revocation import move_revoked
from tracemill.tasks.errors import InputError
from tracemill.tasks.paths import user_path

_ORDER_SECONDS = 30
_COUNTS = ("tokens", "traces", "audited", "rejected", "dropped")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder; it may be running")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--invite", action="store_true", help="print a new invitation token")
    add("--ban", metavar="WHO", help="revoke all traces of this name or key, and shut it out")
    add("--pardon", metavar="WHO", help="let it in again; its revoked traces stay revoked")


def main(args: Namespace) -> int:
    folder = RunFolder(user_path(args.run))
    if not folder.exists():
        raise InputError(f"{args.run} is not a run's folder. Name the one that has run.json.")
    registry = Registry(folder)
    if args.invite:
        token = registry.invite()
        print(json.dumps({"invitation": token}) if args.json else token)
        return 0
    if (who := args.ban if args.pardon is None else args.pardon) is not None:
        order = Order(
            action="ban" if args.pardon is None else "pardon", key=_find(registry, who).key
        )
        with show_messages():
            _give(order, folder, registry)
    rows = _rows(folder)
    if args.json:
        print(json.dumps({"contributors": rows}))
    elif rows:
        table = [["contributor", "state", "invitation", *_COUNTS]]
        for row in rows:
            texts = (
                row["worker"],
                "banned" if row["banned"] else "admitted",
                row["invitation"] or "-",
            )
            table.append([*texts, *(f"{row[name]:,}" for name in _COUNTS)])
        print_table(table, text_columns=3)
    else:
        say("Nobody has joined this run.")
    return 0


def _find(registry: Registry, who: str) -> Entry:
    entries = registry.entries.values()
    found = [each for each in entries if who in (each.worker, each.key, fingerprint(each.key))]
    found = found or [each for each in entries if who == each.name]
    if len(found) != 1:
        count = len(found) or "No"
        raise InputError(
            f'{count} contributors are called "{who}". Give a whole name from the list.'
        )
    return found[0]


def _give(order: Order, folder: RunFolder, registry: Registry) -> None:
    placed, deadline = registry.place(order), time.monotonic() + _ORDER_SECONDS
    while placed.exists() and folder.in_use():
        if time.monotonic() > deadline:
            raise RunFailed(
                "The run has not taken the order yet. It will, once its gateway serves."
            )
        time.sleep(0.1)
    if placed.exists():
        with open_folder(str(folder.path)) as held, open_database(held.ledger) as database:
            reconcile(held, ledger := Ledger(database))
            enforce_bans(Registry(held), ledger)
            while move_revoked(held, ledger):
                pass


def _rows(folder: RunFolder) -> list[dict[str, Any]]:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    query = (
        "SELECT worker, audit, count(*), sum(tokens) FROM traces "
        "WHERE instr(worker, '@') GROUP BY 1, 2"
    )
    address = f"{folder.ledger.absolute().as_uri()}?mode=ro"
    with suppress(sqlite3.Error), closing(sqlite3.connect(address, uri=True)) as ledger:
        for worker, audit, traces, tokens in ledger.execute(query):
            counts[worker].update(
                tokens=tokens * (audit in ACCEPTED),
                traces=traces * (audit in ACCEPTED),
                audited=traces * (audit in ("passed", "failed")),
                rejected=traces * (audit in REJECTED),
            )
    rows = [
        {"worker": entry.worker, **{name: counts[entry.worker][name] for name in _COUNTS}}
        | entry.model_dump()
        for entry in Registry(folder).entries.values()
    ]
    return sorted(rows, key=lambda row: (-row["tokens"], row["worker"]))
