"""`tracemill contributors`."""

import json
import time
from argparse import ArgumentParser, Namespace
from collections import Counter, defaultdict
from typing import Any

from tracemill.pipeline.cli.output import print_table
from tracemill.pipeline.contributors.gateway.invitations import invite
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.store.folder import RunFolder, find_run
from tracemill.pipeline.store.ledger.database import LedgerError, query_readonly, rebuild_advice
from tracemill.pipeline.store.open import disk_faults
from tracemill.pipeline.store.registry import Entry, Order, Registry
from tracemill.pipeline.terminal import say, show_messages
from tracemill.pipeline.trace.group_names import parties_to
from tracemill.pipeline.trace.trace import REJECTED
from tracemill.pipeline.trace.worker_names import fingerprint
from tracemill.tasks.errors import InputError

NOTES = """\
Others can join a run whose config has a gateway section. WHO is a name from the
list, or the part of it before or after the @.

--ban revokes a key's traces and queues their slots again. --pardon lets it back in,
without those traces, and clears its strikes. These work on a live or stopped run; after
a ban in a stopped one, resume it.

examples:
  tracemill contributors my-run --invite
  tracemill contributors my-run --ban eve"""
_ORDER_SECONDS = 30
_COUNTS = ("tokens", "traces", "audited", "rejected", "dropped", "strikes")


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("run", metavar="RUN", help="the run's folder; it may be running")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--invite", action="store_true", help="print a new invitation")
    add("--ban", metavar="WHO", help="revoke all traces of this name or key, and shut it out")
    add("--pardon", metavar="WHO", help="let it in again; its revoked traces stay revoked")


def main(args: Namespace) -> int:
    folder = find_run(args.run)
    registry = Registry(folder)
    if args.invite:
        with disk_faults(args.run):
            token = invite(registry, _pin(folder, registry))
        print(json.dumps({"invitation": token}) if args.json else token)
        return 0
    if (who := args.ban if args.pardon is None else args.pardon) is not None:
        key = _find(registry, who).key
        with show_messages(), disk_faults(args.run):
            _place(Order(action="ban" if args.pardon is None else "pardon", key=key), registry)
    rows = _rows(folder)
    if args.json:
        print(json.dumps({"contributors": rows}))
    elif rows:
        table = [["contributor", "state", "invitation", *_COUNTS]]
        for row in rows:
            state = "banned" if row["banned"] else "admitted"
            counts = ("?" if row[name] is None else f"{row[name]:,}" for name in _COUNTS)
            table.append([row["worker"], state, row["invitation"] or "-", *counts])
        print_table(table, text_columns=3)
    else:
        say("Nobody has joined this run.")
    return 0


def _pin(folder: RunFolder, registry: Registry) -> str | None:
    from tracemill.pipeline.config.load import load_config
    from tracemill.pipeline.contributors.gateway.certificate import own_pin

    if not folder.config.exists():
        raise InputError(f"{folder.path} is still loading its tasks. Invite once it has started.")
    return own_pin(load_config(folder.config).gateway, registry.certificate)


def _find(registry: Registry, who: str) -> Entry:
    entries = registry.entries.values()
    found = [each for each in entries if who in (each.worker, each.key, fingerprint(each.key))]
    found = found or [each for each in entries if who == each.name]
    if len(found) != 1:
        count = len(found) or "No"
        raise InputError(f'{count} contributors are called "{who}". Use a full name from the list.')
    return found[0]


def _place(order: Order, registry: Registry) -> None:
    """Waits for the running run to carry out the order, or does so itself if none is running."""
    placed, deadline = registry.place(order), time.monotonic() + _ORDER_SECONDS
    while placed.exists() and registry.folder.in_use():
        if time.monotonic() > deadline:
            raise RunFailed("The run has not taken the order yet. It will once its gateway is up.")
        time.sleep(0.1)
    if placed.exists():
        _carry_out(registry.folder)


def _carry_out(folder: RunFolder) -> None:
    from tracemill.pipeline.commands.offline_run import edit_stopped_run
    from tracemill.pipeline.config.load import load_config

    try:
        with edit_stopped_run(folder, load_config(folder.config)):
            pass
    except (InputError, RunFailed) as error:
        raise type(error)(f"{error} The order is kept, and a release already obeys it.") from None


def _rows(folder: RunFolder) -> list[dict[str, Any]]:
    if not (entries := Registry(folder).entries.values()):
        return []
    counts = _counts(folder)
    rows: list[dict[str, Any]] = [
        {"worker": entry.worker}
        | {name: None if counts is None else counts[entry.worker][name] for name in _COUNTS}
        | entry.model_dump(mode="json")
        for entry in entries
    ]
    return sorted(rows, key=lambda row: (-(row["tokens"] or 0), row["worker"]))


def _counts(folder: RunFolder) -> defaultdict[str, Counter[str]] | None:
    from tracemill.pipeline.release.credit import credit_in

    query = "SELECT worker, audit, count(*) FROM traces WHERE instr(worker, '@') GROUP BY 1, 2"
    try:
        groups = query_readonly(folder, query)
    except LedgerError as error:
        hint = "Resume the run, which rebuilds it."
        if (path := folder.ledger_file).exists():
            hint = f"Check who may read it. If it is damaged: {rebuild_advice(path)}"
        say(f"{path} cannot be read ({error}), so credit is unknown. {hint}")
        return None
    try:
        credit = credit_in(folder)
    except InputError as error:
        say(f"A file of the run cannot be read, so credit is unknown. {error}")
        return None
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for worker, traces in credit.traces.items():
        counts[worker].update(traces=traces, tokens=credit.tokens[worker])
    for worker, audit, traces in groups:
        for name in parties_to(worker):
            counts[name].update(
                audited=traces * (audit in ("passed", "failed")),
                rejected=traces * (audit in REJECTED),
            )
    return counts
