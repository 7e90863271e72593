"""Stand-ins for a stage's layers and a leader's model. Groups, links and frames are real."""

import time
from dataclasses import replace

import torch

from benchmarks.soak.engine import StandInEngine
from tests.support.models import resolved
from tracemill.pipeline.contributors.join import volunteer
from tracemill.pipeline.contributors.join.stage import GroupEngine
from tracemill.pipeline.engines.ranges.base import LayerRange

_STEP_SECONDS = 0.02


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
        """Writes each trace as scripted, and then sends its tokens round the group."""

        def __init__(self, stage, spec, limits):
            super().__init__(stage, spec, limits)
            self._writer, self._requests, self._on_their_way = StandInEngine(loader, spec), {}, {}

        def add(self, requests):
            self._requests |= {request.id: request for request in requests}
            self._writer.add(requests)

        def step(self):
            if self._on_their_way:
                return [self._on_their_way.pop(each.id) for each in super().step()]
            for finished in self._writer.step():
                request = self._requests.pop(finished.id)
                tokens = [*request.input_ids, *finished.output_ids[:-1]]
                sampling = request.sampling.model_copy(update={"max_tokens": 1})
                super().add([replace(request, input_ids=tokens, sampling=sampling)])
                self._on_their_way[finished.id] = finished
            return []

    volunteer.load_layers, volunteer.GroupEngine = StandInLayers, StandInGroup
