"""Stages that cheat, or that try to get a neighbour banned.

`python -m tests.support.cheating_stages ARGUMENTS...` is `tracemill join` with 4-bit weights.
"""

import sys
from dataclasses import replace
from functools import partial

import torch

from benchmarks.audits.cheats import quantise
from tests.support.groups import Honest
from tracemill.pipeline.engines.load import load_layers
from tracemill.pipeline.proofs.frames import FrameKind
from tracemill.pipeline.proofs.toploc import CHUNK_TOKENS, TOP_K


class FourBits(Honest):
    def load(self, spec, layers):
        return quantise(load_layers(spec, layers), 4, group=64)


class InBf16(Honest):
    """It is honest, and rounds as a GPU does."""

    def load(self, spec, layers):
        return load_layers(replace(spec, dtype="bfloat16"), layers)


class InOtherBf16(InBf16):
    """It is honest, and unlike the replay rounds each half of a sum, as tensor parallelism does."""

    def load(self, spec, layers):
        held = super().load(spec, layers)
        for layer in held.model.model.layers.modules():
            if isinstance(layer, torch.nn.Linear):
                layer.forward = partial(_in_halves, layer.weight)
        return held


def _in_halves(weight, rows):
    halves = zip(rows.float().chunk(2, -1), weight.float().chunk(2, -1), strict=True)
    return sum((part @ weights.T).bfloat16() for part, weights in halves)


class Alters(Honest):
    """Signs and sends other rows than its layers gave."""

    def alter(self, rows, positions):
        raise NotImplementedError

    def load(self, spec, layers):
        held = load_layers(spec, layers)
        forward = held.forward

        def altered(spans, inputs):
            positions = torch.cat([torch.arange(span.start, span.end) for span in spans])
            return self.alter(forward(spans, inputs).clone(), positions)

        held.forward = altered
        return held


class KeepsPeaks(Alters):
    """A TOPLOC proof of its output would pass, since every chunk has its peaks."""

    def alter(self, rows, positions):
        least = rows.abs().topk(min(TOP_K, rows.shape[1] // 4)).values[:, -1:]
        return rows * (rows.abs() >= least)


class SpoilsOneRow(Alters):
    """Hopes that the next stage is then the first whose replay fails."""

    def alter(self, rows, positions):
        rows[positions % CHUNK_TOKENS == 5] *= -300
        return rows


class CheatsLate(Alters):
    position = 0

    def alter(self, rows, positions):
        rows[positions >= self.position] = rows[positions >= self.position].roll(1, dims=1)
        return rows


class SendsNan(Honest):
    def sign(self, frame, key):
        return replace(frame, rows=b"\xff" * len(frame.rows)).signed_by(key)


class SignsAnother(Honest):
    """Signs its true output, and sends other rows under that signature."""

    def sign(self, frame, key):
        data = bytearray(frame.signed_by(key))
        if frame.rows:
            data[-70] ^= 0x40
        return bytes(data)


class ClaimsAnotherInput(Honest):
    def sign(self, frame, key):
        claimed = frame.answers if frame.kind is FrameKind.TOKENS else b"garbage".ljust(32)
        return replace(frame, answers=claimed).signed_by(key)


class ClaimsGarbage(Honest):
    """Complains of an input that is sound."""

    def load(self, spec, layers):
        held = load_layers(spec, layers)
        held.forward = lambda spans, inputs: torch.full((1,), torch.nan)
        return held


class FeedsOtherTokens(Honest):
    """A leader that has the others compute another prompt than its trace claims."""

    def request(self, request):
        return replace(request, input_ids=request.input_ids[::-1])


class DrawsOtherTokens(Honest):
    """A leader whose layers and proof are honest, and whose tokens are not the seed's."""

    def request(self, request):
        return replace(request, seed=request.seed + 1)


class RenamesSequences(FourBits):
    """A leader that hopes that no frames of its traces are found."""

    def request(self, request):
        return replace(request, id=request.id[::-1])


class StopsEarly(Honest):
    def request(self, request):
        return replace(request, sampling=request.sampling.model_copy(update={"max_tokens": 5}))


class SubmitsMoreTokens(StopsEarly):
    def result(self, finished):
        return replace(finished, output_ids=[*finished.output_ids, 7])


class SubmitsOtherTokens(Honest):
    def result(self, finished):
        return replace(finished, output_ids=[7, *finished.output_ids[1:]])


if __name__ == "__main__":
    from tracemill.pipeline.cli.main import main
    from tracemill.pipeline.contributors.join import volunteer

    volunteer.load_layers = FourBits().load
    sys.exit(main(["join", *sys.argv[1:]]))
