# Qwen3.5 with and without thinking, each with the sampling that its makers advise for general tasks.
# It has never run on a GPU.
#
#   ray job submit --runtime-env configs/ray/runtime-env-vllm.yaml -- \
#       python -m tracemill doctor configs/qwen3.5.yaml
#
# Every worker should say "audit passed". Then submit the same line with `run` for `doctor`.

out: ~/tracemill-runs/qwen3.5

tasks:
  source: PrimeIntellect/verifiable-math-problems
  limit: 50000
  on_bad_row: skip

models:
  - name: Qwen/Qwen3.5-27B  # 56 GB; only its language model is loaded
    label: direct
    engine: vllm
    writes_data: false  # its pass rate shows which tasks need reasoning
    template_args: {enable_thinking: false}
    sampling: {temperature: 0.7, top_p: 0.8, max_tokens: 8192}
  - name: Qwen/Qwen3.5-27B
    label: thinking
    engine: vllm
    template_args: {enable_thinking: true}

samples: 4

sampling:
  temperature: 1.0
  top_p: 0.95
  top_k: 20
  presence_penalty: 1.5  # for code, they advise none, and a temperature of 0.6
  max_tokens: 32768

audit:
  rate: 0.05

verify:
  workers: 4

store:
  flush_seconds: 600
