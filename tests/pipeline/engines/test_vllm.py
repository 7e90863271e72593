from dataclasses import replace
from importlib.util import find_spec

import pytest

from tests.support.models import audit, engine_spec, resolved
from tests.support.thresholds import BF16
from tests.support.vllm_probe import probe
from tracemill.pipeline.config.sampling import Sampling
from tracemill.pipeline.engines.load import load_engine
from tracemill.pipeline.proofs.requests import Generate

pytestmark = pytest.mark.skipif(not find_spec("vllm"), reason="vLLM is not installed")

# The cache holds all four prompts, and not their traces as well.
CRAMPED = {"block_size": 32, "num_gpu_blocks_override": 7, "max_num_batched_tokens": 48}
KEYS = {"min_p": 0.3, "presence_penalty": 1.5, "frequency_penalty": 1, "repetition_penalty": 1.3}


@pytest.fixture(scope="module")
def embedded():
    return load_engine(engine_spec())


@pytest.fixture(scope="module")
def requests():
    def ask(name, question, seed, **sampling):
        return Generate(name, resolved().prompt(question).input_ids, Sampling(**sampling), seed)

    story = "Write a long story about a miller, a river, a fox and a very hard winter in the hills."
    return [
        ask("nucleus", story, 2**62 + 1, max_tokens=50),
        ask("top-k", story, 2**40 + 2, max_tokens=33, temperature=1, top_k=20),
        ask("whole", story, 3, max_tokens=32, temperature=0.8, top_p=1),
        *(ask(key, story, 5, max_tokens=24, temperature=1, **{key: KEYS[key]}) for key in KEYS),
        ask("stops", "Hi", 4, temperature=0, max_tokens=40),
    ]


@pytest.fixture(scope="module")
def expected(embedded, requests):
    return embedded.complete(requests)


# Triton's interpreter is slow over a real vocabulary. test_speculation.py has V2 on a tiny one.
@pytest.fixture(scope="module", params=["old", pytest.param("V2", marks=pytest.mark.slow)])
def outcome(request, requests, expected):
    spec = replace(engine_spec(), engine="vllm", context=160, batch_size=4, vllm_args=CRAMPED)
    (found,) = probe(request.param, [spec], requests, [trace.output_ids for trace in expected])
    assert f"({request.param} runner)" in found.name
    return requests, expected, found.events, found.traces, found.audits


def test_proofs_made_under_pressure_pass_the_transformers_audit(outcome, embedded):
    requests, _, events, traces, _ = outcome
    assert set(events) >= {"chunked", "cached", "preempted"}
    for request, trace in zip(requests, traces, strict=True):
        finding = audit(
            request, trace, *embedded.complete([request.prefill("a", trace.output_ids)])
        )
        assert finding.passed, finding.reason
        # Both compute in fp32, so a single misplaced row would show.
        assert finding.drift.chunk_mantissa < 0.2


def test_both_engines_draw_the_same_tokens_from_a_seed(outcome):
    _, expected, _, traces, _ = outcome
    assert [trace.output_ids for trace in traces] == [trace.output_ids for trace in expected]
    assert traces[-1].output_ids[-1] == 2


def test_vllm_audits_the_traces_of_the_transformers_engine(outcome):
    requests, expected, _, _, recomputed = outcome
    for request, trace, again in zip(requests, expected, recomputed, strict=True):
        finding = audit(request, trace, again)
        assert finding.passed, finding.reason
    assert not audit(replace(requests[0], seed=9), expected[0], recomputed[0]).passed
    assert not audit(
        requests[0], replace(expected[0], peaks=expected[1].peaks), recomputed[0]
    ).passed


# The audit applies every key in one place, and the tests above show that each is drawn with.
@pytest.mark.parametrize(
    "key", [pytest.param(key, marks=() if key == "min_p" else pytest.mark.slow) for key in KEYS]
)
def test_a_worker_that_ignores_a_sampling_key_is_caught(key, embedded, requests):
    (request,) = (each for each in requests if each.id == key)
    request = replace(request, sampling=request.sampling.model_copy(update={"max_tokens": 64}))
    careless = replace(request, sampling=request.sampling.model_copy(update={key: None}))
    (trace,) = embedded.complete([careless])
    (again,) = embedded.complete([request.prefill("a", trace.output_ids)])
    finding = audit(request, trace, again, BF16)
    assert not finding.passed and "gap" in finding.reason
