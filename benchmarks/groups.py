"""How near a group comes to the bound of its links and compute, and what the relay costs.

Usage: python -m benchmarks.groups [--stages 4] [--traces 64 144] [--seconds 15]

The relay, the links, the frames, the leader's batching and its proofs are real. A stage has no
model: a step takes 15 ms, however full it is, and the head has 1,000 tokens. Each stage reaches the
relay through a proxy that adds 25 ms and allows 100 Mbit/s each way, so a hop is two such links.

In one lap each trace gains a token. A lap takes as long as one step needs to go round, or as a
stage or a link needs for all steps. The bound is for the best number of steps, with nothing else
taking time. The relay's cost is measured with no proxy and no pause, at R1's width.
"""

import argparse
import asyncio
import multiprocessing
import socket
import tempfile
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
import torch
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from tests.support.relays import open_group
from tracemill.pipeline.config.gateway import GatewaySettings
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.contributors.join.link import Link
from tracemill.pipeline.contributors.join.stage import GroupEngine, GroupStage
from tracemill.pipeline.contributors.relay.process import Relay
from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.ranges.base import LayerRange
from tracemill.pipeline.proofs.frames import FrameLimits
from tracemill.pipeline.proofs.requests import Generate

STEP_SECONDS, LINK_SECONDS, LINK_BYTES = 0.015, 0.025, 100e6 / 8
WIDTH, R1_WIDTH, VOCABULARY, CONTEXT = 5120, 7168, 1000, 32768
_WARM_UP_TOKENS = 8


class PacedLayers(LayerRange):
    name, cache_tokens = "paced", 2**40

    def __init__(self, width, seconds):
        self._rows, self._seconds = torch.randn(512, width).bfloat16(), seconds

    def forward(self, spans, inputs):
        time.sleep(self._seconds)
        return self._rows[: len(inputs)]

    def forget(self, sequences):
        pass

    def logits(self, rows):
        return rows[:, :VOCABULARY]


async def _carry(reader, writer):
    """One direction of a link."""
    loop, free_at = asyncio.get_running_loop(), 0
    with suppress(OSError):
        while data := await reader.read(2**14):
            free_at = max(free_at, loop.time()) + len(data) / LINK_BYTES
            loop.call_at(
                free_at + LINK_SECONDS, lambda d=data: writer.is_closing() or writer.write(d)
            )
    loop.call_at(free_at + LINK_SECONDS, writer.close)


def _proxy(listener, port):
    async def connect(near_reader, near_writer):
        near_writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(_carry(near_reader, far_writer), _carry(far_reader, near_writer))

    async def serve():
        await (await asyncio.start_server(connect, sock=listener)).serve_forever()

    asyncio.run(serve())


@contextmanager
def in_a_process(target, *args):
    process = multiprocessing.Process(target=target, args=args, daemon=True)
    process.start()
    try:
        yield
    finally:
        process.kill()


def _stage(seat, limits, key, seconds, leads):
    layers = PacedLayers(limits.row_bytes // 2, seconds)
    return GroupStage(layers, Link("//127.0.0.1", seat, limits, key, leads), seat, VOCABULARY)


def _follow(*args):
    _stage(*args, leads=False).follow()


def measure(stages, traces, width, seconds, paced):
    """Returns the tokens a second, the bytes kept for each, and the relay's CPU for each."""
    keys = [Ed25519PrivateKey.generate() for _ in range(stages)]
    limits = FrameLimits(stages, traces, CONTEXT, 2 * width)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        settings = GatewaySettings() if paced else GatewaySettings(relay_mbit=1e6)
        relay = stack.enter_context(closing(Relay(settings, folder / "certificate.pem")))
        leases = [f"{n:032x}" for n in range(traces)]
        seats = open_group(relay, keys, limits, folder / "frames", leases)
        if paced:
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            stack.enter_context(in_a_process(_proxy, listener, seats[0].relay_port))
            for seat in seats:
                seat.relay_port = listener.getsockname()[1]
        for seat, key in zip(seats[:-1], keys, strict=False):
            stack.enter_context(in_a_process(_follow, seat, limits, key, STEP_SECONDS * paced))
        stage = _stage(seats[-1], limits, keys[-1], STEP_SECONDS * paced, leads=True)
        stack.callback(stage.link.close)
        engine = GroupEngine(stage, EngineSpec("", "", "", (), CONTEXT, traces), limits)
        sampling = Sampling(max_tokens=CONTEXT - 8)
        engine.add([Generate(name, [1, 2], sampling, n) for n, name in enumerate(leases)])

        def counters():
            kept = sum(file.stat().st_size for file in folder.rglob("*.frames"))
            cpu = sum(psutil.Process(relay._running.process.pid).cpu_times()[:2])
            return sum(engine.written().values()), time.monotonic(), kept, cpu

        while counters()[0] < _WARM_UP_TOKENS * traces:
            engine.step()
        before = counters()
        while time.monotonic() < before[1] + seconds:
            engine.step()
        tokens, taken, kept, cpu = (b - a for a, b in zip(before, counters(), strict=True))
    return tokens / taken, kept / tokens, cpu / tokens


def bound(stages, traces):
    row_seconds = 2 * WIDTH / LINK_BYTES

    def lap(steps):
        sending = 2 * (stages - 1) * row_seconds * traces / steps
        going_round = stages * (STEP_SECONDS + 2 * LINK_SECONDS) + sending
        return max(going_round, steps * STEP_SECONDS, traces * row_seconds)

    return traces / min(map(lap, range(1, traces + 1)))


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.groups", description=__doc__)
    parser.add_argument("--stages", type=int, nargs="+", default=[4])
    parser.add_argument("--traces", type=int, nargs="+", default=[64, 144])
    parser.add_argument("--seconds", type=float, default=15)
    args = parser.parse_args()
    torch.set_num_threads(1)
    for stages in args.stages:
        for traces in args.traces:
            speed, *_ = measure(stages, traces, WIDTH, args.seconds, paced=True)
            most = bound(stages, traces)
            print(
                f"{stages} stages, {traces} traces: {speed:.0f} tokens/s, "
                f"{speed / most:.0%} of the bound of {most:.0f}"
            )
        _, kept, cpu = measure(stages, args.traces[-1], R1_WIDTH, args.seconds / 3, paced=False)
        print(
            f"{stages} stages of R1: {kept:,.0f} bytes are sent to the relay, passed on and kept "
            f"for each token. The relay carries {kept / cpu / 1e6:.0f} MB for each CPU-second."
        )


if __name__ == "__main__":
    main()
