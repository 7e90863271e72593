"""Stand-ins for a stage's layers and a leader's model. Groups, links and frames are real."""

import time
from dataclasses import replace

import torch

from benchmarks.soak.engine import StandInEngine
from tests.support.models import resolved
from tracemill.pipeline.contributors.join import volunteer
from tracemill.pipeline.contributors.join.stage import GroupEngine
from tracemill.pipeline.engines.ranges.base import LayerRange

_RING_TOKENS, _STEP_SECONDS = 3, 0.02


class StandInLayers(LayerRange):
    name, cache_tokens = "scripted", 2**20

    def __init__(self, spec, layers):
        self._rows = torch.randn(512, resolved(spec.name).layer_sizes.width)

    def forward(self, spans, inputs):
        time.sleep(_STEP_SECONDS)
        return self._rows[: len(inputs)]

    def forget(self, sequences):
        pass

    def logits(self, rows):
        return rows


def stand_in(loader):
    """Has `tracemill join` serve as a stage with these."""

    class StandInGroup(GroupEngine):
        """Sends each prompt and a few tokens round the group, and then writes as scripted."""

        def __init__(self, stage, spec, limits):
            super().__init__(stage, spec, limits)
            self._writer, self._on_their_way = StandInEngine(loader, spec), {}

        def add(self, requests):
            self._on_their_way |= {request.id: request for request in requests}
            short = {"max_tokens": _RING_TOKENS}
            super().add(
                [replace(r, sampling=r.sampling.model_copy(update=short)) for r in requests]
            )

        def step(self):
            if not self._on_their_way:
                return self._writer.step()
            self._writer.add([self._on_their_way.pop(each.id) for each in super().step()])
            return []

    volunteer.load_layers, volunteer.GroupEngine = StandInLayers, StandInGroup
