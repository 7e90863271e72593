"""Groups on a real relay, with no gateway."""

import secrets

from tracemill.pipeline.contributors.protocol import Holding, Seat
from tracemill.pipeline.contributors.relay.messages import Leased, Opening
from tracemill.pipeline.contributors.signing import public_key


def open_group(relay, keys, limits, folder, leases):
    """Returns a seat for each key. Each holds one layer."""
    group, *tickets = (secrets.token_hex(16) for _ in range(len(keys) + 1))
    port, pin = relay.open(Opening(group, list(map(public_key, keys)), tickets, limits, folder))
    relay.allow(Leased(group, leases))
    shared = {"group": group, "stages": len(keys), "sequences": limits.sequences}
    shared |= {"dtype": "bfloat16", "relay_port": port, "relay_pin": pin}
    return [
        Seat(holds=Holding.of("0" * 12, range(place, place + 1)), ticket=ticket, **shared)
        for place, ticket in enumerate(tickets)
    ]
