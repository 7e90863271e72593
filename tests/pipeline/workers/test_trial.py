import pytest

from tests.support.tiny_models import write_model
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.engines.base import EngineSpec
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.errors import RunFailed
from tracemill.pipeline.proofs.requests import Generate
from tracemill.pipeline.workers.trial import run_trial

REQUEST = Generate("trial", [5, 6, 7], Sampling(max_tokens=40, presence_penalty=1), 0)


@pytest.fixture
def engine(tmp_path):
    folder = str(write_model(tmp_path))
    engine = load_engine(EngineSpec("transformers", folder, "", (), context=1024, batch_size=4))
    engine.prefill_chunk = 512
    return engine


def spoil(engine, change):
    record = engine._batcher.recorder.record

    def spoilt(hidden, requests, starts, lengths):
        record(change(hidden.clone(), starts[0]), requests, starts, lengths)

    engine._batcher.recorder.record = spoilt


@pytest.mark.parametrize("context", [64, 300, 1024])
def test_a_sound_engine_passes_within_any_context(engine, context):
    assert run_trial(engine, REQUEST, context).finding.passed


def test_an_engine_that_computes_only_the_last_rows_of_a_prefill_fails(engine):
    """As DeepSeek-V4.1 does by default."""

    def last_rows(hidden, start):
        hidden[:-128] = 0
        return hidden

    spoil(engine, last_rows)
    with pytest.raises(RunFailed, match="longer than a prefill step failed the audit"):
        run_trial(engine, REQUEST, 1024)
    engine.prefill_chunk = 0
    assert run_trial(engine, REQUEST, 1024).finding.passed
