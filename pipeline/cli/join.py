"""`tracemill join`."""

import json
import os
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import closing, suppress
from dataclasses import asdict

from pydantic import ValidationError

from tracemill.pipeline.cli.arguments import add_engine, positive
from tracemill.pipeline.contributors.invitation import Invitation
from tracemill.pipeline.contributors.join.client import GatewayClient, gateway_url, is_loopback
from tracemill.pipeline.contributors.join.home import Home, open_home
from tracemill.pipeline.contributors.join.pick_model import JoinOptions
from tracemill.pipeline.contributors.join.session import Session
from tracemill.pipeline.contributors.protocol import Joining, Refused
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.terminal import printable, say, show_messages
from tracemill.pipeline.workers.worker import EngineLoader, load_configured_engine
from tracemill.tasks.errors import InputError

NOTES = """\
It runs the strongest offered model that fits, and only makes outbound connections.
If none fits, it shares one with others, and holds only some of the layers.
Ctrl-C sends what is finished and hands the other leases back.

For one worker per GPU, join once for each, with its own CUDA_VISIBLE_DEVICES and
--home. On a shared machine, put the invitation in TRACEMILL_INVITATION.

Your key and unsent traces are in ~/.tracemill. Traces survive a restart of either side,
or a network cut of up to the run's cluster.lease_seconds, and join keeps trying for a
day. An address without a scheme means https://, except on loopback.

If the Hub cannot confirm that a cached model is public, it needs --model or
HF_HUB_OFFLINE.

example:
  tracemill join https://pool.example:8750 --invitation TOKEN --name Ada"""
_HINTS = {
    "name": "--name takes up to 32 letters, digits, spaces and . _ ' -, and starts with a letter.",
    "invitation": "The invitation is damaged. Copy the token again.",
}


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("url", metavar="URL", help="the run's gateway, from its owner")
    add("--invitation", metavar="TOKEN", help="from the run's owner; or set TRACEMILL_INVITATION")
    add("--name", default="anonymous", help="your name in the published credit table")
    add(
        "--home",
        metavar="DIR",
        default="~/.tracemill",
        help="for your key and unsent traces; by default %(default)s",
    )
    add("--ca", metavar="FILE", help="the gateway's certificate, if no invitation pins it")
    add("--model", metavar="NAME", help="run only this one of the offered models")
    add_engine(parser)
    add("--batch-size", metavar="N", type=positive, help="traces at once; by default what fits")
    add("--memory-gb", metavar="GB", type=_gigabytes, help="the most that the weights may take")


def _gigabytes(text: str) -> float:
    with suppress(ValueError):
        if 0 < (number := float(text)) < 1e6:
            return number
    raise ArgumentTypeError(f'"{text}" is not a number of gigabytes above 0, such as 0.4 or 20')


def main(args: Namespace, load: EngineLoader = load_configured_engine) -> int:
    invitation = _invitation(args)
    url, joining = gateway_url(args.url, bool(invitation.pin)), _joining(args, invitation)
    if url.startswith("http:") and not is_loopback(url):
        say("This connection has no TLS, so others on the way can read it.")
    with (
        show_messages(),
        open_home(args.home, url) as home,
        closing(GatewayClient(url, home.key, args.ca, _pin(args, invitation, home))) as client,
    ):
        session, goes_on = Session(client, home, joining), False
        try:
            options = JoinOptions(args.engine, args.batch_size, args.model, args.memory_gb)
            goes_on = session.work(options, load)
            say("Starting again, for the run's other work." if goes_on else "The run is over.")
        except KeyboardInterrupt:
            say("Handing the leases back.")
            session.leave()
        except Refused as refusal:
            raise RunFailed(f"The gateway refuses: {refusal.reason}") from None
        except (RunFailed, InputError):
            session.leave()
            raise
    if goes_on:
        # Only a new process is sure to get all of the GPU's memory back.
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    tally = session.tally
    if args.json:
        print(json.dumps(asdict(tally)))
    elif tally.worker:
        print(
            printable(
                f"{tally.worker}: {tally.tokens:,} tokens of credit in {tally.traces:,} traces."
            )
        )
    return 0


def _invitation(args: Namespace) -> Invitation:
    text = (args.invitation or os.environ.get("TRACEMILL_INVITATION") or "").strip()
    if (invitation := Invitation.read(text)).is_damaged:
        raise InputError(_HINTS["invitation"])
    return invitation


def _pin(args: Namespace, invitation: Invitation, home: Home) -> str | None:
    """A key that was admitted needs no invitation again, and still knows its gateway."""
    return invitation.pin if invitation.text or args.ca else home.pin


def _joining(args: Namespace, invitation: Invitation) -> Joining:
    try:
        return Joining(name=args.name.strip(), invitation=invitation.token)
    except ValidationError as error:
        raise InputError(_HINTS[str(error.errors()[0]["loc"][0])]) from None
